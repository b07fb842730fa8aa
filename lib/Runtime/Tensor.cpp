//===- Tensor.cpp - Dense tensors in row-major order ----------------------===//

#include "qdq/Runtime/Tensor.h"
#include "qdq/Runtime/Error.h"

#include <algorithm>

using namespace qdqrt;

namespace {
struct DTypeInfo {
  std::string_view storedName;
  std::string_view shownName;
  size_t byteWidth;
};
} // namespace

static constexpr DTypeInfo kDTypes[] = {
    {"BOOL", "bool", 1},   {"U8", "uint8", 1},      {"I8", "int8", 1},
    {"I16", "int16", 2},   {"I32", "int32", 4},     {"I64", "int64", 8},
    {"F16", "float16", 2}, {"BF16", "bfloat16", 2}, {"F32", "float32", 4},
    {"F64", "float64", 8}};

static const DTypeInfo &getInfo(DType dtype) {
  auto index = static_cast<size_t>(dtype);
  if (index >= std::size(kDTypes))
    fail("unknown dtype number ", index);
  return kDTypes[index];
}

size_t qdqrt::getByteWidth(DType dtype) { return getInfo(dtype).byteWidth; }

std::string_view qdqrt::getStoredName(DType dtype) {
  return getInfo(dtype).storedName;
}

DType qdqrt::parseStoredName(std::string_view name) {
  for (const DTypeInfo &info : kDTypes)
    if (info.storedName == name)
      return static_cast<DType>(&info - kDTypes);
  fail("unsupported dtype '", name, "'");
}

size_t TensorType::getByteSize() const {
  auto total = static_cast<int64_t>(getByteWidth(dtype));
  for (int64_t size : shape)
    if (size < 0 || __builtin_mul_overflow(total, size, &total))
      fail("no tensor can have the shape ", str());
  return total;
}

bool TensorType::admits(const TensorType &actual) const {
  return dtype == actual.dtype &&
         std::equal(shape.begin(), shape.end(), actual.shape.begin(),
                    actual.shape.end(), [](int64_t wanted, int64_t size) {
                      return wanted == kDynamicSize || wanted == size;
                    });
}

std::string TensorType::str() const {
  std::string text = std::string(getInfo(dtype).shownName) + "[";
  for (const int64_t &size : shape) {
    text += &size == shape.data() ? "" : ", ";
    text += size == kDynamicSize ? "?" : std::to_string(size);
  }
  return text + "]";
}

Tensor Tensor::allocate(TensorType type) {
  Bytes bytes = Bytes::allocate(type.getByteSize());
  return {std::move(type), std::move(bytes)};
}

Tensor Tensor::borrow(TensorType type, void *data, int device) {
  Bytes bytes = Bytes::borrow(data, type.getByteSize());
  return {std::move(type), std::move(bytes), device};
}

std::string qdqrt::nameDevice(int device) {
  return device == kHost ? "cpu" : "cuda:" + std::to_string(device);
}

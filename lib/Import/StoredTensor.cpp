//===- StoredTensor.cpp - A tensor as a view of a record ------------------===//

#include "qdq/Import/StoredTensor.h"
#include "qdq/Import/Importer.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qdq;

static std::vector<int64_t> readStaticSizes(const JsonView &list) {
  std::vector<int64_t> values;
  for (const JsonView &item : list.getItems())
    values.push_back(item["as_int"].getInt());
  return values;
}

qdqrt::Tensor qdq::readStoredTensor(StringRef name, const JsonView &meta,
                                    const qdqrt::Bytes &storage,
                                    Allowance &allowance) {
  qdqrt::TensorType type{readDType(meta["dtype"]),
                         readStaticSizes(meta["sizes"])};
  std::vector<int64_t> strides = readStaticSizes(meta["strides"]);
  int64_t offset = meta["storage_offset"]["as_int"].getInt();
  size_t numBytes = type.getByteSize(), width = qdqrt::getByteWidth(type.dtype);
  if (numBytes == 0)
    return qdqrt::Tensor::allocate(type);

  uint64_t last = offset;
  for (auto [size, stride] : llvm::zip(type.shape, strides))
    last = llvm::SaturatingMultiplyAdd<uint64_t>(size - 1, stride, last);
  bool isBackward = llvm::any_of(strides, [](int64_t x) { return x < 0; });
  if (strides.size() != type.shape.size() || isBackward ||
      last >= storage.size() / width)
    qdqrt::fail("the tensor '", name.str(), "' lies outside its record");
  SmallVector<int64_t> dense = computeStrides(type.shape);
  bool isDense = true;
  for (auto [size, stride, step] : llvm::zip(type.shape, strides, dense))
    isDense &= size == 1 || stride == step;
  if (isDense)
    return {type, storage.slice(offset * width, numBytes)};

  allowance.spend(numBytes, "the tensor '" + name.str() + "'");
  qdqrt::Tensor tensor = qdqrt::Tensor::allocate(type);
  char *target = tensor.bytes.data();
  int64_t rowSize = type.shape.back(), count = numBytes / width;
  for (int64_t first = 0; first < count; first += rowSize) {
    int64_t row = offset + linearize(delinearize(first, dense), strides);
    for (int64_t column : llvm::seq(rowSize))
      target =
          std::copy_n(storage.data() + (row + column * strides.back()) * width,
                      width, target);
  }
  return tensor;
}

//===- Tensor.h - Dense tensors in row-major order --------------*- C++ -*-===//

#ifndef QDQ_RUNTIME_TENSOR_H
#define QDQ_RUNTIME_TENSOR_H

#include "qdq/Runtime/ABI.h"
#include "qdq/Runtime/Files.h"

#include <cstdint>
#include <vector>

namespace qdqrt {

size_t getByteWidth(DType dtype);
/// The name in a safetensors file, such as `F32`.
std::string_view getStoredName(DType dtype);
DType parseStoredName(std::string_view name);

/// The size of an axis that may vary between calls.
inline constexpr int64_t kDynamicSize = -1;

struct TensorType {
  /// Throws if a size is negative, or the product overflows.
  size_t getByteSize() const;
  /// Whether `actual` has this dtype, rank and static sizes.
  bool admits(const TensorType &actual) const;
  /// As in `float32[?, 768]`.
  std::string str() const;

  DType dtype = DType::F32;
  std::vector<int64_t> shape;
};

struct Tensor {
  static Tensor allocate(TensorType type);
  static Tensor borrow(TensorType type, void *data, int device = kHost);

  TensorType type;
  Bytes bytes;
  int device = kHost;
};

/// `cpu`, or as in `cuda:0`.
std::string nameDevice(int device);

using TensorMap = std::map<std::string, Tensor>;

/// The tensors share `file`; `path` is for messages.
TensorMap parseSafetensors(const Bytes &file, const std::string &path);
TensorMap readSafetensors(const std::string &path);
Bytes serializeSafetensors(const TensorMap &tensors);

} // namespace qdqrt

#endif // QDQ_RUNTIME_TENSOR_H

//===- Wrap.h - The C++ side of the C types ---------------------*- C++ -*-===//

#ifndef QDQ_LIB_CAPI_WRAP_H
#define QDQ_LIB_CAPI_WRAP_H

#include "qdq-c/Cuda.h"
#include "qdq/Runtime/Model.h"

struct QdqError {
  std::string message;
};

struct QdqArtifact {
  qdqrt::Artifact artifact;
  /// Whether the code for other CPUs is still to be generated.
  bool isPartial = false;
};

namespace qdqrt {

/// Borrows the tensors' data.
TensorMap unwrap(const QdqTensor *tensors, size_t count);
RunOptions unwrap(const QdqRunOptions *options);
CudaHooks unwrap(const QdqCudaHooks *hooks);

/// Runs `action`, and returns what it throws as an error.
template <typename Action>
QdqError *catchError(Action action) {
  try {
    action();
    return nullptr;
  } catch (const std::exception &error) {
    return new QdqError{error.what()};
  }
}

} // namespace qdqrt

#endif // QDQ_LIB_CAPI_WRAP_H

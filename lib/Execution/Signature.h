//===- Signature.h - What generated code offers and expects -----*- C++ -*-===//

#ifndef QDQ_LIB_EXECUTION_SIGNATURE_H
#define QDQ_LIB_EXECUTION_SIGNATURE_H

#include "qdq/Runtime/Artifact.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qdq {

/// For a module whose kernels are formed.
FailureOr<qdqrt::Signature> describeSignature(ModuleOp module,
                                              std::optional<int> cudaArch);

} // namespace mlir::qdq

#endif // QDQ_LIB_EXECUTION_SIGNATURE_H

//===- Program.h - IR, and the values of its globals ------------*- C++ -*-===//

#ifndef QDQ_UTILS_PROGRAM_H
#define QDQ_UTILS_PROGRAM_H

#include "qdq/Runtime/Tensor.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir::qdq {

struct Program {
  /// Erases dead ops, and then the globals and tensors that nothing reads.
  void eraseUnusedWeights();

  OwningOpRef<ModuleOp> module;
  /// By the names of the globals that have no value in the IR.
  qdqrt::TensorMap weights;
};

} // namespace mlir::qdq

#endif // QDQ_UTILS_PROGRAM_H

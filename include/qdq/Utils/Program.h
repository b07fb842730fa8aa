//===- Program.h - IR, and the values of its globals ------------*- C++ -*-===//

#ifndef QDQ_UTILS_PROGRAM_H
#define QDQ_UTILS_PROGRAM_H

#include "qdq/Runtime/Tensor.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir::qdq {

/// Erases dead ops, and then the `qdq` globals that nothing reads. Returns the
/// symbols that are still in use.
DenseSet<StringRef> eraseUnusedGlobals(ModuleOp module);

struct Program {
  /// Erases dead ops, and then the globals and tensors that nothing reads.
  void eraseUnusedWeights();
  /// Makes weights of the large constants and values of globals, which would
  /// else be part of the code for each instruction set.
  void extractConstants();

  OwningOpRef<ModuleOp> module;
  /// By the names of the globals that have no value in the IR.
  qdqrt::TensorMap weights;
};

} // namespace mlir::qdq

#endif // QDQ_UTILS_PROGRAM_H

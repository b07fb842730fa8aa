//===- Program.h - IR, and the values of its globals ------------*- C++ -*-===//

#ifndef QDQ_PROGRAM_PROGRAM_H
#define QDQ_PROGRAM_PROGRAM_H

#include "qdq/Runtime/Artifact.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir::qdq {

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

/// Reads IR as text or bytecode. `weightsPath` is empty for the file that the
/// module names.
FailureOr<Program> readProgram(MLIRContext *context, StringRef path,
                               StringRef weightsPath);

/// The quantized IR and the weights of an artifact.
FailureOr<Program> readProgram(MLIRContext *context,
                               const qdqrt::Artifact &artifact);

/// Makes sure that each global without a value has its data.
LogicalResult verifyHasWeights(const Program &program);
/// The same for one weight, which may have any type if `type` is null.
LogicalResult verifyWeight(const qdqrt::TensorMap &weights, StringRef name,
                           Type type, Location loc);

} // namespace mlir::qdq

#endif // QDQ_PROGRAM_PROGRAM_H

//===- EmbedWeights.h - Weights for the passes that run IR ------*- C++ -*-===//

#ifndef QDQ_EXECUTION_EMBEDWEIGHTS_H
#define QDQ_EXECUTION_EMBEDWEIGHTS_H

#include "qdq/Runtime/Tensor.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qdq {

/// Adds the dialects that compiling a module to run it needs.
void addDialectsForRunning(DialectRegistry &registry);

/// Reads the file at `path`, or if that is empty, any that the module names.
FailureOr<qdqrt::TensorMap> readWeights(ModuleOp module, StringRef path);

/// Gives the globals that only `all` has data for their values.
void embedNewWeights(ModuleOp module, const qdqrt::TensorMap &all,
                     const qdqrt::TensorMap &known);

/// What `qdq-embed-weights` does.
LogicalResult embedWeights(ModuleOp module, StringRef path);

} // namespace mlir::qdq

#endif // QDQ_EXECUTION_EMBEDWEIGHTS_H

//===- Passes.h - Passes that every back end shares -------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_TRANSFORMS_PASSES_H
#define QDQ_CODEGEN_TRANSFORMS_PASSES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qdq {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Codegen/Transforms/Passes.h.inc"

/// From `qdq`, `aten` or `linalg` to generic ops. Without `keepsDevices`,
/// everything is then on the CPU.
void buildNormalizationPipeline(OpPassManager &pm, bool keepsDevices);

/// Drops the rows that nothing reads, and chooses the order of each tensor's
/// axes.
void buildLayoutPipeline(OpPassManager &pm);

/// From generic ops to launches of kernels.
void buildOutliningPipeline(OpPassManager &pm);

/// Adds the function that the runtime calls at load time. Its terminator, which
/// this returns, has copies of `results` as its operands.
func::ReturnOp addInitializer(SymbolTable &symbols, ArrayRef<Value> results);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_TRANSFORMS_PASSES_H

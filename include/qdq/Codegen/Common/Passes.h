//===- Passes.h - Passes that every back end shares -------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_COMMON_PASSES_H
#define QDQ_CODEGEN_COMMON_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qdq {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Codegen/Common/Passes.h.inc"

/// From `qdq`, `aten` or `linalg` to generic ops. Without `keepsDevices`,
/// everything is then on the CPU.
void buildNormalizationPipeline(OpPassManager &pm, bool keepsDevices);

/// Drops the rows that nothing reads, and chooses the order of each tensor's
/// axes.
void buildLayoutPipeline(OpPassManager &pm);

/// From generic ops to calls of kernels.
void buildOutliningPipeline(OpPassManager &pm);

/// Polynomials for `exp`, `erf`, `log` and `tanh` up to f32, so that every
/// target gives the same bits.
void populateMathApproximations(RewritePatternSet &patterns);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_COMMON_PASSES_H

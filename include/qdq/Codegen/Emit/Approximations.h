//===- Approximations.h - Polynomials that every target shares --*- C++ -*-===//

#ifndef QDQ_CODEGEN_EMIT_APPROXIMATIONS_H
#define QDQ_CODEGEN_EMIT_APPROXIMATIONS_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::qdq {

/// Polynomials for `exp`, `erf`, `log` and `tanh` up to f32, so that every
/// target gives the same bits.
void populateMathApproximations(RewritePatternSet &patterns);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_EMIT_APPROXIMATIONS_H

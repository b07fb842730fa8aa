//===- Approximations.h - Polynomials that every target shares --*- C++ -*-===//

#ifndef QDQ_CODEGEN_EMIT_APPROXIMATIONS_H
#define QDQ_CODEGEN_EMIT_APPROXIMATIONS_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::qdq {

/// Polynomials for `exp`, `erf`, `log` and `tanh` up to f32, so that every
/// target gives the same bits.
void populateMathApproximations(RewritePatternSet &patterns);

/// `fptosi(clamp(roundeven(x) + offset, least, most))` to i32, as a quantizer
/// ends. The limits are whole constants, and the offset is an integer or null.
struct ClampedRounding {
  static std::optional<ClampedRounding> match(arith::FPToSIOp op);

  Value x, offset, least, most;
};

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_EMIT_APPROXIMATIONS_H

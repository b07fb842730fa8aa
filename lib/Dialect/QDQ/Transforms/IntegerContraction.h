//===- IntegerContraction.h - Contractions on codes -------------*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_TRANSFORMS_INTEGERCONTRACTION_H
#define QDQ_LIB_DIALECT_QDQ_TRANSFORMS_INTEGERCONTRACTION_H

#include "qdq/Interfaces/Roles.h"

namespace mlir::qdq {

/// Builds what replaces a contraction of two dequantized factors: an exact sum
/// of their codes, then the scales. Null, with nothing built, if it cannot.
Value buildIntegerContraction(ImplicitLocOpBuilder &b, ContractionRole op);

/// A factor that is `(codes - zeroPoint) * scale`.
struct AffineCodes {
  static std::optional<AffineCodes> match(OpOperand *factor);

  /// The greatest `|code - zeroPoint|`, for a zero point that is a code.
  int64_t getReach();
  bool isUnsigned() const { return range.lo >= 0; }

  DequantizeOp op;
  CodeRange range;
};

/// The f32 value of an i32 sum, given the scales of its two factors.
Value buildScaledSum(ImplicitLocOpBuilder &b, ValueRange sumAndScales,
                     const AffineCodes &lhs, const AffineCodes &rhs);

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_TRANSFORMS_INTEGERCONTRACTION_H

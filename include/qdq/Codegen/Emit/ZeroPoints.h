//===- ZeroPoints.h - Zero points, outside the loop over K ------*- C++ -*-===//

#ifndef QDQ_CODEGEN_EMIT_ZEROPOINTS_H
#define QDQ_CODEGEN_EMIT_ZEROPOINTS_H

#include "mlir/IR/Builders.h"

namespace mlir::qdq {

/// One operand's part in the correction. Both are null if its zero point is 0.
struct ZeroPointTerm {
  Value zeroPoint;
  /// The sum along K of the other operand.
  Value otherSum;
};

/// Turns `sum(a b)` into `sum((a - za)(b - zb))`, which is
///
///   sum(a b) - za sum(b) - zb (sum(a) - K za)
///
/// All values are i32, or all are vectors of i32.
Value correctForZeroPoints(ImplicitLocOpBuilder &b, Value accumulator,
                           ZeroPointTerm lhs, ZeroPointTerm rhs, Value sizeK);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_EMIT_ZEROPOINTS_H

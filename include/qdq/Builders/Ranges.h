//===- Ranges.h - The extremes of finite values -----------------*- C++ -*-===//

#ifndef QDQ_BUILDERS_RANGES_H
#define QDQ_BUILDERS_RANGES_H

#include "mlir/IR/Builders.h"

namespace mlir::qdq {

/// Two f32 values or tensors. An empty range is `[inf, -inf]`.
struct RealRange {
  Value min, max;
};

/// A float as f32 if it is finite, and else `standIn`.
Value buildFiniteOr(ImplicitLocOpBuilder &b, Value scalar, double standIn);

/// Reduces `axes` to size 1, skipping NaN and infinity. With `holdsZero`, each
/// range is widened to hold 0.
RealRange buildFiniteRange(ImplicitLocOpBuilder &b, Value tensor,
                           ArrayRef<int64_t> axes, bool holdsZero);

/// The same, holding 0, but `max` is infinite where any value is not finite.
RealRange buildStrictRange(ImplicitLocOpBuilder &b, Value tensor,
                           ArrayRef<int64_t> axes);

/// The finite range of the whole tensor, as 0-d tensors.
RealRange buildFiniteRange(ImplicitLocOpBuilder &b, Value tensor);

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_RANGES_H

//===- Ranges.cpp - The extremes of finite values -------------------------===//

#include "qdq/Builders/Ranges.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qdq;

static constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value qdq::buildFiniteOr(ImplicitLocOpBuilder &b, Value scalar,
                         double standIn) {
  Type f32 = b.getF32Type();
  Value real = buildCast(b, scalar, f32);
  Value isFinite = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT,
                                         math::AbsFOp::create(b, real),
                                         buildNumber(b, f32, kInfinity));
  return arith::SelectOp::create(b, isFinite, real,
                                 buildNumber(b, f32, standIn));
}

static Value keepFinite(ImplicitLocOpBuilder &b, Value tensor, double standIn) {
  return buildElementwise(b, getSizes(b, tensor), tensor, [&](ValueRange x) {
    return buildFiniteOr(b, x[0], standIn);
  });
}

/// Without NaN or signed zeros to care for, a step is one instruction.
template <typename ExtremeOp>
static Value reduce(ImplicitLocOpBuilder &b, Value tensor,
                    ArrayRef<int64_t> axes, double start) {
  constexpr auto kFlags =
      arith::FastMathFlags::nnan | arith::FastMathFlags::nsz;
  return buildReduction(
      b, tensor, axes, buildNumber(b, b.getF32Type(), start),
      [&](ValueRange x) { return ExtremeOp::create(b, x[1], x[0], kFlags); });
}

RealRange qdq::buildFiniteRange(ImplicitLocOpBuilder &b, Value tensor,
                                ArrayRef<int64_t> axes, bool holdsZero) {
  double noMin = holdsZero ? 0 : kInfinity, noMax = holdsZero ? 0 : -kInfinity;
  Value forMin = keepFinite(b, tensor, noMin);
  // Made from the other, so that one kernel reads the tensor for both.
  Value forMax = holdsZero ? forMin : keepFinite(b, forMin, noMax);
  return {reduce<arith::MinimumFOp>(b, forMin, axes, noMin),
          reduce<arith::MaximumFOp>(b, forMax, axes, noMax)};
}

RealRange qdq::buildStrictRange(ImplicitLocOpBuilder &b, Value tensor,
                                ArrayRef<int64_t> axes) {
  Value values = keepFinite(b, tensor, kInfinity);
  return {reduce<arith::MinimumFOp>(b, values, axes, 0),
          reduce<arith::MaximumFOp>(b, values, axes, 0)};
}

RealRange qdq::buildFiniteRange(ImplicitLocOpBuilder &b, Value tensor) {
  SmallVector<int64_t> axes =
      llvm::to_vector(llvm::seq(getTensorType(tensor).getRank()));
  // Rows first, so that threads can share the work.
  RealRange range = buildFiniteRange(b, tensor, ArrayRef(axes).take_back(),
                                     /*holdsZero=*/false);
  if (axes.size() > 1)
    range = {reduce<arith::MinimumFOp>(b, range.min, axes, kInfinity),
             reduce<arith::MaximumFOp>(b, range.max, axes, -kInfinity)};
  return {buildReshape(b, range.min, {}), buildReshape(b, range.max, {})};
}

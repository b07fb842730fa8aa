//===- Pooling.cpp - Maxima and means of windows --------------------------===//
//
// A window is a box, so its axes are pooled one after the other.
//
//===----------------------------------------------------------------------===//

#include "qdq/Builders/Pooling.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;

/// Up to this many, the taps along an axis are written out.
static constexpr int64_t kMaxUnrolledPoolTaps = 16;

namespace {
/// The positions `[begin, end)` that one output covers, padding included.
struct Window {
  Value begin, end;
};

class PoolingBuilder {
public:
  PoolingBuilder(ImplicitLocOpBuilder &b, const PoolingShape &shape,
                 Value input, bool isUnsigned)
      : b(b), shape(shape), input(input), inputSizes(getSizes(b, input)),
        firstAxis(inputSizes.size() - shape.axes.size()),
        type(getTensorType(input).getElementType()),
        computeType(isHalf(type) ? b.getF32Type() : type),
        isUnsigned(isUnsigned) {}

  Value build();

private:
  template <typename Op>
  Value apply(Value lhs, Value rhs) {
    return b.createOrFold<Op>(lhs, rhs);
  }
  Value number(OpFoldResult size) { return buildIndex(b, size); }
  Value number(int64_t value) { return buildIndex(b, value); }
  const PoolingShape::Axis &getAxis(int64_t axis) {
    return shape.axes[axis - firstAxis];
  }

  Value buildNeutral();
  Value combine(Value lhs, Value rhs);
  Window getWindow(int64_t axis);
  Value readTap(Value tensor, int64_t axis, Value tap);
  Value poolAxis(Value tensor, int64_t axis);
  Value buildDivisor();

  ImplicitLocOpBuilder &b;
  const PoolingShape &shape;
  Value input;
  Sizes inputSizes;
  size_t firstAxis;
  Type type, computeType;
  bool isUnsigned;
};
} // namespace

Value PoolingBuilder::buildNeutral() {
  double value = 0;
  if (shape.isMaximum && isa<FloatType>(type))
    value = -std::numeric_limits<double>::infinity();
  else if (shape.isMaximum && !isUnsigned)
    value = static_cast<double>(llvm::minIntN(type.getIntOrFloatBitWidth()));
  return buildNumber(b, computeType, value);
}

Value PoolingBuilder::combine(Value lhs, Value rhs) {
  if (!shape.isMaximum)
    return arith::AddFOp::create(b, lhs, rhs);
  if (isa<FloatType>(type))
    return arith::MaximumFOp::create(b, lhs, rhs);
  if (isUnsigned)
    return arith::MaxUIOp::create(b, lhs, rhs);
  return arith::MaxSIOp::create(b, lhs, rhs);
}

/// That of the output which the surrounding op is building.
Window PoolingBuilder::getWindow(int64_t axis) {
  const PoolingShape::Axis &rule = getAxis(axis);
  Value output = buildPosition(b, axis), length = number(inputSizes[axis]);
  if (!rule.isAdaptive()) {
    Value begin =
        apply<arith::SubIOp>(apply<arith::MulIOp>(output, number(rule.stride)),
                             number(rule.padding));
    return {begin, apply<arith::AddIOp>(
                       begin, number((rule.taps - 1) * rule.dilation + 1))};
  }
  if (isOneInteger(shape.resultSizes[axis]))
    return {number(0), length};
  Value count = number(shape.resultSizes[axis]);
  Value scaled = apply<arith::MulIOp>(output, length);
  Value last =
      apply<arith::SubIOp>(apply<arith::AddIOp>(scaled, length), number(1));
  return {apply<arith::DivUIOp>(scaled, count),
          apply<arith::AddIOp>(apply<arith::DivUIOp>(last, count), number(1))};
}

Value PoolingBuilder::readTap(Value tensor, int64_t axis, Value tap) {
  const PoolingShape::Axis &rule = getAxis(axis);
  SmallVector<Value> at;
  for (int64_t each : llvm::seq(getTensorType(tensor).getRank()))
    at.push_back(buildPosition(b, each));
  Window window = getWindow(axis);
  Value position = apply<arith::AddIOp>(
      window.begin, apply<arith::MulIOp>(tap, number(rule.dilation)));
  Value length = number(inputSizes[axis]);
  // Compared as unsigned, a position before the start is beyond the end.
  Value isInside =
      b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, position,
                                    rule.isAdaptive() ? window.end : length);
  bool isAlwaysInside = rule.isAdaptive()
                            ? isOneInteger(shape.resultSizes[axis])
                            : rule.padding == 0 && !shape.roundsUp;
  at[axis] = isAlwaysInside
                 ? position
                 : arith::SelectOp::create(b, isInside, position, number(0));
  Value element =
      buildCast(b, tensor::ExtractOp::create(b, tensor, at), computeType);
  return isAlwaysInside
             ? element
             : arith::SelectOp::create(b, isInside, element, buildNeutral());
}

Value PoolingBuilder::poolAxis(Value tensor, int64_t axis) {
  Value taps = number(getAxis(axis).taps);
  if (getAxis(axis).isAdaptive()) {
    // No window is longer than its share by two.
    OpFoldResult count = shape.resultSizes[axis];
    taps = apply<arith::AddIOp>(
        apply<arith::DivUIOp>(number(inputSizes[axis]),
                              apply<arith::MaxUIOp>(number(count), number(1))),
        number(isOneInteger(count) ? 0 : 2));
  }
  Sizes sizes = getSizes(b, tensor);
  sizes[axis] = shape.resultSizes[axis];
  if (std::optional<int64_t> count = getConstantIntValue(taps);
      count && *count <= kMaxUnrolledPoolTaps)
    return buildIndexed(b, sizes, {}, [&](ValueRange) {
      Value pooled = buildNeutral();
      for (int64_t tap : llvm::seq(*count))
        pooled = combine(pooled, readTap(tensor, axis, number(tap)));
      return pooled;
    });

  auto tapAxis = static_cast<int64_t>(sizes.size());
  Sizes withTaps = sizes;
  withTaps.push_back(getAsOpFoldResult(taps));
  Value windows = buildIndexed(b, withTaps, {}, [&](ValueRange) {
    return readTap(tensor, axis, buildPosition(b, tapAxis));
  });
  Value pooled =
      buildReduction(b, windows, tapAxis, buildNeutral(),
                     [&](ValueRange x) { return combine(x[1], x[0]); });
  return buildReshape(b, pooled, sizes);
}

Value PoolingBuilder::buildDivisor() {
  if (shape.divisor != 0)
    return number(shape.divisor);
  Value count = number(1);
  for (auto axis : llvm::seq<int64_t>(firstAxis, inputSizes.size())) {
    Window window = getWindow(axis);
    int64_t margin = shape.countsPadding ? getAxis(axis).padding : 0;
    Value limit =
        apply<arith::AddIOp>(number(inputSizes[axis]), number(margin));
    count = apply<arith::MulIOp>(
        count, apply<arith::SubIOp>(
                   apply<arith::MinSIOp>(window.end, limit),
                   apply<arith::MaxSIOp>(window.begin, number(-margin))));
  }
  return count;
}

Value PoolingBuilder::build() {
  Value pooled = input;
  // The last axis last, when least is left: only its reads are strided.
  for (auto axis : llvm::seq<int64_t>(firstAxis, inputSizes.size()))
    pooled = poolAxis(pooled, axis);
  return buildElementwise(b, shape.resultSizes, pooled, [&](ValueRange x) {
    Value value = x[0];
    if (!shape.isMaximum)
      value = arith::DivFOp::create(b, value,
                                    buildCast(b, buildDivisor(), computeType));
    return buildCast(b, value, type);
  });
}

Value qdq::buildPooling(ImplicitLocOpBuilder &b, const PoolingShape &shape,
                        Value input, bool isUnsigned) {
  return PoolingBuilder(b, shape, input, isUnsigned).build();
}

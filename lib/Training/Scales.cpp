//===- Scales.cpp - Kernels that choose and apply scales ------------------===//

#include "KernelBody.h"
#include "qdq/Builders/FloatTypes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::qdq;

static Value keepIfUsed(Value zeroPoint, FormatAttr format) {
  return format.needsZeroPoint(/*symmetric=*/false) ? zeroPoint : nullptr;
}

SmallVector<Value> KernelBody::round(Value x, QuantParams params,
                                     DenseI64ArrayAttr lengths, bool hasMask) {
  Value y = FakeQuantOp::create(b, x.getType(), x, params.scale,
                                keepIfUsed(params.zeroPoint, spec.format),
                                spec.format, lengths);
  if (!hasMask)
    return {y};
  int64_t rank = getTensorType(x).getRank();
  AffineMap all = b.getMultiDimIdentityMap(rank),
            toBlocks = getBlockMap(b, rank, lengths.asArrayRef());
  // Reading `y` puts the mask into its kernel.
  SmallVector<IndexedTensor> inputs = {
      {x, all}, {y, all}, {params.scale, toBlocks}};
  if (params.zeroPoint)
    inputs.push_back({params.zeroPoint, toBlocks});
  return {y, buildIndexed(b, getSizes(b, x), inputs, [&](ValueRange v) {
            Value passed = spec.format.emitGradient(
                b, buildNumber(b, f32, 1), buildCast(b, v[0], f32),
                {v[2], params.zeroPoint ? v[3] : nullptr});
            return buildCast(b, passed, b.getI1Type());
          })};
}

SmallVector<Value> KernelBody::buildForward() {
  Value x = takeTensor(spec.type), scale = takeBlocks(f32);
  return round(x, {scale, takeBlocks(b.getI32Type())}, block,
               spec.kind == TrainingKernelKind::FakeQuantWithMask);
}

Value KernelBody::applyMask(Value gradient, Value mask) {
  return buildElementwise(
      b, getSizes(b, gradient), {gradient, mask}, [&](ValueRange v) {
        // As bits, since a select of 16-bit floats would go by f32.
        Type real = v[0].getType();
        Type bits = b.getIntegerType(real.getIntOrFloatBitWidth());
        Value passed = arith::SelectOp::create(
            b, v[1], arith::BitcastOp::create(b, bits, v[0]),
            buildNumber(b, bits, 0));
        return arith::BitcastOp::create(b, real, passed);
      });
}

Value KernelBody::buildMaskGradient() {
  Value gradient = takeTensor(spec.type);
  return applyMask(gradient, takeTensor(b.getI1Type()));
}

SmallVector<Value> KernelBody::buildBackward() {
  Value gradient = takeTensor(spec.type), x = takeTensor(spec.type);
  Value scale = takeBlocks(f32), zeroPoint = takeBlocks(b.getI32Type());
  Value ofInput = FakeQuantGradOp::create(b, x.getType(), gradient, x, scale,
                                          keepIfUsed(zeroPoint, spec.format),
                                          spec.format, block);
  if (spec.kind == TrainingKernelKind::Gradient)
    return {ofInput};

  Value terms = buildElementwise(
      b, getSizes(b, x), {gradient, x, scale, zeroPoint}, [&](ValueRange v) {
        Value derivative = spec.format.emitScaleDerivative(
            b, buildCast(b, v[1], f32), {v[2], v[3]});
        return arith::MulFOp::create(b, buildCast(b, v[0], f32), derivative);
      });
  return {ofInput, sumBlocks(terms)};
}

SmallVector<Value> KernelBody::buildRange() {
  Value x = takeTensor(spec.type);
  auto findRange = [&](Value tensor) {
    return buildFiniteRange(b, tensor, sharedAxes, /*holdsZero=*/false);
  };
  auto lesser = [](Scalar lhs, Scalar rhs) { return lhs.atMost(rhs); };
  auto greater = [](Scalar lhs, Scalar rhs) { return lhs.atLeast(rhs); };
  if (sharesColumns())
    return {findRange(shortenColumns(x, INFINITY, lesser)).min,
            findRange(shortenColumns(x, -INFINITY, greater)).max};
  RealRange range = isOneBlock() ? buildFiniteRange(b, x) : findRange(x);
  return {range.min, range.max};
}

Value qdq::buildMovedEnd(ImplicitLocOpBuilder &b, RealRange batch,
                         RealRange recorded, Value momentum, bool isMax) {
  Scalar next(b, isMax ? batch.max : batch.min), share(b, momentum);
  Scalar old(b, isMax ? recorded.max : recorded.min);
  Scalar low(b, recorded.min), high(b, recorded.max);
  Scalar wider = isMax ? old.atLeast(next) : old.atMost(next);
  Scalar moved = (share < 1).select(old + share * (next - old), next);
  // An average would take hundreds of steps to leave a range of only zeros.
  Scalar wasZero = low.equals(0) & high.equals(0) & (share > 0);
  return (Scalar(b, batch.max) < Scalar(b, batch.min))
      .select(old, ((high < low) | wasZero)
                       .select(next, (share < 0).select(wider, moved)));
}

QuantParams KernelBody::chooseParams(RealRange range) {
  auto choose = [&](bool isScale) {
    return buildElementwise(
        b, getSizes(b, range.min), {range.min, range.max}, [&](ValueRange v) {
          // An empty range gets the parameters of 0.
          Scalar low(b, v[0]), high(b, v[1]);
          QuantParams params = spec.format.emitParams(
              b, low.atMost(0), high.atLeast(0), spec.symmetric);
          if (isScale)
            return params.scale;
          return params.zeroPoint ? params.zeroPoint
                                  : buildNumber(b, b.getI32Type(), 0);
        });
  };
  return {choose(/*isScale=*/true), choose(/*isScale=*/false)};
}

SmallVector<Value> KernelBody::buildObserver() {
  SmallVector<Value> inputs;
  while (inputs.size() < 4)
    inputs.push_back(takeBlocks(f32));
  inputs.push_back(take(f32, {}));
  auto move = [&](bool isMax) {
    return buildElementwise(
        b, getSizes(b, inputs[0]), inputs, [&](ValueRange v) {
          return buildMovedEnd(b, {v[0], v[1]}, {v[2], v[3]}, v[4], isMax);
        });
  };
  RealRange range{move(/*isMax=*/false), move(/*isMax=*/true)};
  QuantParams params = chooseParams(range);
  return {range.min, range.max, params.scale, params.zeroPoint};
}

Value KernelBody::buildRoundBlocks() {
  Value gradient = spec.kind == TrainingKernelKind::RoundBlocksGradient
                       ? takeTensor(spec.type)
                       : nullptr;
  Value x = takeTensor(spec.type);
  auto params =
      ChooseParamsOp::create(b, x, spec.format, spec.symmetric, block);
  if (gradient)
    return FakeQuantGradOp::create(b, x.getType(), gradient, x,
                                   params.getScale(), params.getZeroPoint(),
                                   spec.format, block);
  return FakeQuantOp::create(b, x.getType(), x, params.getScale(),
                             params.getZeroPoint(), spec.format, block);
}

Value KernelBody::buildRotation() {
  SmallVector<int64_t> shape(spec.block.size() + 1, ShapedType::kDynamic);
  shape[1] = spec.block[0];
  Value x = buildFloatCast(b, take(spec.type, shape), f32);
  return buildFloatCast(b, RotateOp::create(b, x, 1, shape[1]), spec.type);
}

//===- Scales.cpp - Kernels that choose and apply scales ------------------===//

#include "KernelBody.h"
#include "qdq/Builders/FloatTypes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::qdq;

static Value keepIfUsed(Value zeroPoint, FormatAttr format) {
  return format.needsZeroPoint(/*symmetric=*/false) ? zeroPoint : nullptr;
}

SmallVector<Value> KernelBody::buildForward() {
  Value x = takeTensor(spec.type), scale = takeBlocks(f32);
  Value zeroPoint = takeBlocks(b.getI32Type());
  Value y = FakeQuantOp::create(b, x.getType(), x, scale,
                                keepIfUsed(zeroPoint, spec.format), spec.format,
                                block);
  if (spec.kind == TrainingKernelKind::FakeQuant)
    return {y};
  // Reading `y` puts the mask into its kernel.
  return {y, buildElementwise(b, getSizes(b, x), {x, scale, zeroPoint, y},
                              [&](ValueRange v) {
                                Value passed = spec.format.emitGradient(
                                    b, buildNumber(b, f32, 1),
                                    buildCast(b, v[0], f32), {v[1], v[2]});
                                return buildCast(b, passed, b.getI1Type());
                              })};
}

Value KernelBody::buildMaskGradient() {
  Value gradient = takeTensor(spec.type), mask = takeTensor(b.getI1Type());
  return buildElementwise(
      b, getSizes(b, gradient), {gradient, mask}, [&](ValueRange v) {
        // As bits, since a select of 16-bit floats would go by f32.
        Type bits = b.getIntegerType(spec.type.getIntOrFloatBitWidth());
        Value passed = arith::SelectOp::create(
            b, v[1], arith::BitcastOp::create(b, bits, v[0]),
            buildNumber(b, bits, 0));
        return arith::BitcastOp::create(b, spec.type, passed);
      });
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

SmallVector<Value> KernelBody::buildObserver() {
  SmallVector<Value> inputs;
  while (inputs.size() < 4)
    inputs.push_back(takeBlocks(f32));
  inputs.push_back(take(f32, {}));
  Sizes sizes = getSizes(b, inputs[0]);

  auto isLess = [&](Value lhs, Value rhs) -> Value {
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, lhs, rhs);
  };
  auto update = [&](bool isMax) {
    return buildElementwise(b, sizes, inputs, [&](ValueRange v) {
      Value batch = v[isMax], old = v[2 + isMax], momentum = v[4];
      Value wider = isMax ? Value(arith::MaxNumFOp::create(b, old, batch))
                          : arith::MinNumFOp::create(b, old, batch);
      Value step = arith::MulFOp::create(b, momentum,
                                         arith::SubFOp::create(b, batch, old));
      Value moved =
          arith::SelectOp::create(b, isLess(momentum, buildNumber(b, f32, 1)),
                                  arith::AddFOp::create(b, old, step), batch);
      // Widening also gives the one range if the other is empty.
      Value isEitherEmpty =
          arith::OrIOp::create(b, isLess(v[1], v[0]), isLess(v[3], v[2]));
      Value widens = arith::OrIOp::create(
          b, isEitherEmpty, isLess(momentum, buildNumber(b, f32, 0)));
      return arith::SelectOp::create(b, widens, wider, moved);
    });
  };
  SmallVector<Value> results = {update(/*isMax=*/false),
                                update(/*isMax=*/true)};
  for (bool isScale : {true, false})
    results.push_back(
        buildElementwise(b, sizes, {results[0], results[1]}, [&](ValueRange v) {
          Value zero = buildNumber(b, f32, 0);
          QuantParams params = spec.format.emitParams(
              b, arith::MinNumFOp::create(b, v[0], zero),
              arith::MaxNumFOp::create(b, v[1], zero), spec.symmetric);
          if (isScale)
            return params.scale;
          return params.zeroPoint ? params.zeroPoint
                                  : buildNumber(b, b.getI32Type(), 0);
        }));
  return results;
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

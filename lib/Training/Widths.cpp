//===- Widths.cpp - Kernels for fixed point with learned widths -----------===//

#include "KernelBody.h"

using namespace mlir;
using namespace mlir::qdq;

/// HGQ's bound on the integer bits that it stores.
static constexpr int kMostStoredBits = 23;

Value KernelBody::buildRoundToWidths() {
  Value x = takeTensor(spec.type), sign = takeBlocks(f32);
  Value integer = takeBlocks(f32), fraction = takeBlocks(f32);
  return FakeQuantWidthsOp::create(b, x.getType(), x, sign, integer, fraction,
                                   spec.format);
}

SmallVector<Value> KernelBody::buildWidthsGradient() {
  SmallVector<Value> inputs = {takeTensor(spec.type), takeTensor(spec.type),
                               takeBlocks(f32), takeBlocks(f32),
                               takeBlocks(f32)};
  Sizes sizes = getSizes(b, inputs[0]);
  auto getParams = [&](ValueRange v) {
    return QuantParams{
        Scalar::real(b, 1), nullptr, nullptr, {v[2], v[3], v[4]}};
  };
  SmallVector<Value> terms = {
      buildElementwise(b, sizes, inputs, [&](ValueRange v) {
        Value passed = spec.format.emitGradient(
            b, buildCast(b, v[0], f32), buildCast(b, v[1], f32), getParams(v));
        return buildCast(b, passed, spec.type);
      })};
  for (Value Widths::*width : {&Widths::integer, &Widths::fraction}) {
    // Reading the result before it puts each into the same kernel.
    inputs.push_back(terms.back());
    terms.push_back(buildElementwise(b, sizes, inputs, [&](ValueRange v) {
      Widths derivatives = spec.format.emitWidthDerivatives(
          b, buildCast(b, v[1], f32), getParams(v));
      return Scalar(b, v[0]).toReal() * Scalar(b, derivatives.*width);
    }));
  }
  return {terms[0], sumBlocks(terms[1]), sumBlocks(terms[2])};
}

Value KernelBody::buildTrackWidth() {
  SmallVector<Value> inputs = {takeRow(f32), takeRow(f32), takeRow(f32),
                               takeRow(f32), take(f32, {})};
  return buildElementwise(b, getSizes(b, inputs[0]), inputs, [&](ValueRange v) {
    Scalar min(b, v[0]), max(b, v[1]), integer(b, v[2]), fraction(b, v[3]);
    // Rounding keeps the order, so the greatest magnitude is at one of the
    // ends.
    auto getMagnitude = [&](Scalar end) {
      QuantParams params{
          Scalar::real(b, 1), nullptr, nullptr, {nullptr, integer, fraction}};
      return Scalar(b, spec.format.emitRounding(b, end, params)).abs();
    };
    Scalar reach = getMagnitude(min).atLeast(getMagnitude(max)) +
                   (-fraction.roundEven()).exp2();
    Scalar wanted =
        reach.log2NearWhole().ceil().atLeast(integer - Scalar(b, v[4]));
    Scalar hasFiniteRange = max - min >= 0;
    return hasFiniteRange.select(
        wanted.clamp(-kMostStoredBits, kMostStoredBits), integer);
  });
}

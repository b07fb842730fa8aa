//===- Nibbles.cpp - Groups of 4-bit codes, in integer products -----------===//

#include "Nibbles.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;

Value cpu::takeNibble(LoopBuilder &k, const PanelLayout &layout, Value bytes,
                      int64_t half) {
  auto number = [&](int64_t value) { return k.splat(bytes.getType(), value); };
  if (layout.weightDot == qdqrt::WeightDot::ShortSums)
    return half == 0 ? Value(arith::AndIOp::create(k.b, bytes, number(15)))
                     : arith::ShRUIOp::create(k.b, bytes, number(4));
  if (half == 0)
    return arith::ShLIOp::create(k.b, bytes, number(4));
  return arith::AndIOp::create(k.b, bytes, number(-16));
}

void cpu::unpackNibbles(LoopBuilder &k, const PanelLayout &layout, Value panel,
                        Index numBytes, Value copy) {
  int64_t stepBytes = layout.microPanelColumns * layout.stepK;
  k.forRange(numBytes, stepBytes, [&](Index position) {
    Value both = k.loadVector(k.b.getI8Type(), stepBytes, panel, position);
    for (int64_t half : {0, 1})
      vector::StoreOp::create(k.b, takeNibble(k, layout, both, half), copy,
                              ValueRange{position * 2 + half * stepBytes});
  });
}

Value cpu::loadGroupScales(LoopBuilder &k, Value scales, Index offset,
                           int64_t numLanes) {
  Type stored = getElementTypeOrSelf(scales);
  auto type = VectorType::get({numLanes}, k.b.getF32Type());
  Value some = k.loadVector(stored, numLanes, scales, offset);
  if (!stored.isF32())
    some = arith::ExtFOp::create(k.b, type, some);
  return arith::MulFOp::create(
      k.b, some,
      createScalarOrSplatConstant(k.b, k.b.getLoc(), type, APFloat(1.0F / 16)));
}

Value cpu::buildGroupOffset(LoopBuilder &k, const PanelLayout &layout,
                            Value sum, Index length) {
  // An unsigned nibble is 8 too large, and counts 16 times.
  Index offset = k.index(buildCast(k.b, sum, k.b.getIndexType())) * (-8 * 16);
  if (layout.weightDot == qdqrt::WeightDot::ShortSums)
    offset =
        offset - length.ceilDiv(kShortSumNibbles) * (2 * 16 * kShortSumStart);
  return buildCast(k.b, offset, k.b.getI32Type());
}

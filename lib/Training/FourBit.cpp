//===- FourBit.cpp - Kernels for the layout of bitsandbytes ---------------===//

#include "KernelBody.h"
#include "qdq/Builders/Packing.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

static constexpr int64_t kNestedTableSize = 256;

static IndexedTensor readByElement(Value row) {
  return {row, AffineMap::getMultiDimIdentityMap(1, row.getContext())};
}

static IndexedTensor readByBlock(Value row, int64_t length) {
  AffineExpr element = getAffineDimExpr(0, row.getContext());
  return {row, AffineMap::get(1, 0, element.floorDiv(length))};
}

/// Returns what `encode` makes of each element's share of the greatest
/// magnitude in its block, and those magnitudes. bitsandbytes treats a short
/// last block apart: it raises the stored magnitude, and divides by it.
static SmallVector<Value> buildBlockCodes(ImplicitLocOpBuilder &b, Value x,
                                          int64_t length,
                                          function_ref<Value(Scalar)> encode) {
  constexpr double kLeastMagnitude = 1e-38;
  Value magnitudes =
      ChooseParamsOp::create(
          b, x, TableFormatAttr::get(b.getContext(), TableKind::NF4),
          /*symmetric=*/true, b.getDenseI64ArrayAttr(length))
          .getScale();
  Scalar numWhole = Scalar(b, buildIndex(b, getSize(b, x, 0))) / length;
  Value stored = buildElementwise(
      b, getSizes(b, magnitudes), magnitudes, [&](ValueRange v) {
        Scalar magnitude(b, v[0]);
        return (Scalar(b, buildPosition(b, 0)) < numWhole)
            .select(magnitude, magnitude.atLeast(kLeastMagnitude));
      });
  Value codes = buildIndexed(
      b, getSizes(b, x), {readByElement(x), readByBlock(stored, length)},
      [&](ValueRange v) {
        Scalar real = Scalar(b, v[0]).toReal();
        cf::AssertOp::create(
            b, real.abs() < INFINITY,
            "cannot quantize a weight that holds NaN or infinity");
        Scalar magnitude = Scalar(b, v[1]).atLeast(kLeastMagnitude);
        Scalar isInWhole = Scalar(b, buildPosition(b, 0)) < numWhole * length;
        return encode(
            isInWhole.select(real * (1 / magnitude), real / magnitude));
      });
  return {codes, stored};
}

SmallVector<Value> KernelBody::buildPack4Bit() {
  SmallVector<Value> results =
      buildBlockCodes(b, takeRow(spec.type), spec.block[0], [&](Scalar share) {
        return spec.format.emitEncode(b, share, {Scalar::real(b, 1), nullptr});
      });
  return {buildPacked(b, results[0], spec.format, 0), results[1]};
}

Value KernelBody::buildUnpack4Bit() {
  Value bytes = takeRow(b.getI8Type()), magnitudes = takeRow(f32);
  Value like = takeRow(spec.type);
  Value codes = buildUnpacked(b, bytes, spec.format, 0, getSizes(b, like)[0]);
  return DequantizeOp::create(b, like.getType(), codes, magnitudes, nullptr,
                              spec.format, block);
}

SmallVector<Value> KernelBody::buildCompressScales() {
  Value x = takeRow(f32), table = take(f32, kNestedTableSize);
  auto read = [&](Scalar code) {
    return Scalar(b,
                  tensor::ExtractOp::create(b, table, Value(code.toIndex())));
  };
  return buildBlockCodes(b, x, spec.block[0], [&](Scalar share) {
    Scalar code = Scalar::integer(b, 0);
    for (int64_t step = kNestedTableSize / 2; step > 0; step /= 2) {
      Scalar above = code + step;
      code = (share > (read(above - 1) + read(above)) / 2).select(above, code);
    }
    return code.toInteger(8);
  });
}

Value KernelBody::buildExpandScales() {
  Value bytes = takeRow(b.getI8Type()), magnitudes = takeRow(f32);
  Value table = take(f32, kNestedTableSize), offset = take(f32, {});
  IndexedTensor inputs[] = {readByElement(bytes),
                            readByBlock(magnitudes, spec.block[0]),
                            {offset, getBroadcastMap(offset, 1)}};
  return buildIndexed(b, getSizes(b, bytes), inputs, [&](ValueRange v) {
    Value code = Scalar(b, v[0]).toInteger(32, /*isSigned=*/false).toIndex();
    Scalar share(b, tensor::ExtractOp::create(b, table, code));
    return share * Scalar(b, v[1]) + Scalar(b, v[2]);
  });
}

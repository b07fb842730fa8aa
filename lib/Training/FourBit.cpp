//===- FourBit.cpp - Kernels for the layout of bitsandbytes ---------------===//

#include "KernelBody.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Builders/Packing.h"
#include "qdq/Codegen/IR/Kernel.h"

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
  return buildExpandedScales(b, bytes, magnitudes, table, offset,
                             spec.block[0]);
}

/// A copy in memory whose element at each row and column is what `read` gives.
/// Without inputs it has no layout to follow, and so keeps its own.
static Value buildCopy(ImplicitLocOpBuilder &b, int64_t numRows,
                       int64_t numColumns,
                       function_ref<Value(Scalar, Scalar)> read) {
  Value copy = buildIndexed(
      b, {b.getIndexAttr(numRows), b.getIndexAttr(numColumns)}, {},
      [&](ValueRange) {
        return read({b, buildPosition(b, 0)}, {b, buildPosition(b, 1)});
      });
  copy.getDefiningOp()->setDiscardableAttr(kStoredAttrName, b.getUnitAttr());
  return copy;
}

/// The code at `position` of a row, from the byte that holds it.
static Scalar pickNibble(Scalar byte, Scalar position) {
  Scalar shift = 4 - (position.toInteger() & 1) * 4;
  return byte.toInteger(32, /*isSigned=*/false) >> shift & 15;
}

Value KernelBody::buildLinear4Bit() {
  bool isGradient = spec.kind == TrainingKernelKind::Linear4BitGradient;
  int64_t numOutputs = spec.block[0], numInputs = spec.block[1];
  int64_t length = spec.block[2];
  int64_t sizeN = isGradient ? numInputs : numOutputs,
          sizeK = isGradient ? numOutputs : numInputs;
  Value x = take(spec.type, {ShapedType::kDynamic, sizeK});
  Value bytes = take(b.getI8Type(), {numOutputs, numInputs / 2});
  Value magnitudes = take(f32, {numOutputs, numInputs / length});

  // The decoded weight is `N x K` where its codes lie along K, and else `K x
  // N`. A GPU's loader needs the first, for which it copies the codes.
  bool isTransposed = isGradient && spec.isForGPU;
  AffineExpr row = b.getAffineDimExpr(0), column = b.getAffineDimExpr(1);
  auto getMap = [&](unsigned rank, ArrayRef<AffineExpr> axes) {
    return AffineMap::get(rank, 0, axes, b.getContext());
  };
  Sizes sizes = {b.getIndexAttr(numOutputs), b.getIndexAttr(numInputs)};
  IndexedTensor scales{magnitudes, getMap(2, {row, column.floorDiv(length)})};
  if (isTransposed) {
    std::swap(sizes[0], sizes[1]);
    auto read = [&](Value tensor, Value output, Value input) {
      return Scalar(
          b, tensor::ExtractOp::create(b, tensor, ValueRange{output, input}));
    };
    bytes =
        buildCopy(b, numInputs, numOutputs / 2, [&](Scalar input, Scalar pair) {
          auto pick = [&](Scalar output) {
            return pickNibble(read(bytes, output, input / 2), input);
          };
          return (pick(pair * 2) << 4 | pick(pair * 2 + 1)).toInteger(8);
        });
    scales = {buildCopy(b, numInputs / length, numOutputs,
                        [&](Scalar block, Scalar output) {
                          return read(magnitudes, output, block);
                        }),
              getMap(2, {row.floorDiv(length), column})};
  }
  Value weight = buildIndexed(
      b, sizes, {{bytes, getMap(2, {row, column.floorDiv(2)})}, scales},
      [&](ValueRange v) {
        Scalar code = pickNibble({b, v[0]}, {b, buildPosition(b, 1)});
        Value real =
            spec.format.emitDecode(b, code.toInteger(8), {v[1], nullptr});
        return buildCast(b, buildCast(b, real, spec.fused.resultType),
                         spec.type);
      });
  if (spec.isForGPU)
    weight.getDefiningOp()->setDiscardableAttr(kDequantizesAttrName,
                                               b.getUnitAttr());

  AffineExpr m, n, k;
  bindDims(b.getContext(), m, n, k);
  Value zeros = buildFilled(b, {getSize(b, x, 0), b.getIndexAttr(sizeN)},
                            Scalar::real(b, 0));
  Value sums = buildAccumulation(
      b,
      {{x, getMap(3, {m, k})},
       {weight,
        isGradient && !isTransposed ? getMap(3, {k, n}) : getMap(3, {n, k})}},
      {zeros, getMap(3, {m, n})}, [&](ValueRange v) -> Value {
        return Scalar(b, v[2]) + Scalar(b, buildCast(b, v[0], f32)) *
                                     Scalar(b, buildCast(b, v[1], f32));
      });
  return buildFloatCast(b, sums, spec.type);
}

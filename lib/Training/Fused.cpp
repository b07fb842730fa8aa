//===- Fused.cpp - All of a quantizer in one call -------------------------===//

#include "KernelBody.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Codegen/IR/Kernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::qdq;

Value KernelBody::rotateRows(Value tensor) {
  if (spec.fused.rotation > 0)
    tensor = RotateOp::create(b, buildFloatCast(b, tensor, f32), 1,
                              spec.fused.rotation);
  return buildFloatCast(b, tensor, spec.type);
}

RealRange KernelBody::observeRows(Value x, RealRange recorded) {
  RealRange rows = buildFiniteRange(b, x, 1, /*holdsZero=*/false);
  auto move = [&](bool isMax) {
    return buildElementwise(
        b, getSizes(b, rows.min),
        {rows.min, rows.max, recorded.min, recorded.max}, [&](ValueRange v) {
          return buildMovedEnd(b, {v[0], v[1]}, {v[2], v[3]},
                               Scalar::real(b, spec.fused.momentum), isMax);
        });
  };
  return {move(/*isMax=*/false), move(/*isMax=*/true)};
}

/// Reduces the column `parts` once for each of `numCopies` rows.
template <typename ExtremeOp>
static Value mergeParts(ImplicitLocOpBuilder &b, Value parts,
                        OpFoldResult numCopies, double start) {
  auto takeColumn = [&](unsigned loop) {
    return AffineMap::get(
        2, 0, {b.getAffineDimExpr(loop), b.getAffineConstantExpr(0)},
        b.getContext());
  };
  return buildAccumulation(
      b, IndexedTensor{parts, takeColumn(1)},
      {buildFilled(b, {numCopies, b.getIndexAttr(1)}, Scalar::real(b, start)),
       takeColumn(0)},
      [&](ValueRange v) {
        return ExtremeOp::create(b, v[1], v[0], arith::FastMathFlags::nnan);
      });
}

/// Each part of the tensor moves the recorded range by itself. That is
/// monotonic, so the extremes of the results are what the whole would give.
/// After that, the recorded range counts only if it stays as it is, which is
/// why the new one may be written over it.
///
/// On a GPU there are as many parts as a row has elements, so that each row can
/// merge them as it is rounded. That saves a launch.
RealRange KernelBody::observeWhole(Value x, std::optional<RealRange> recorded) {
  Sizes sizes = getSizes(b, x);
  Value parts = spec.isForGPU ? buildReshape(b, x, {sizes[1], sizes[0]}) : x;
  RealRange range = buildFiniteRange(b, parts, 1, /*holdsZero=*/false);
  if (recorded) {
    SmallVector<Value> inputs = {range.min, range.max, recorded->min,
                                 recorded->max};
    if (spec.fused.skipsOverflow)
      inputs.push_back(buildStrictRange(b, parts, 1).max);
    auto move = [&](bool isMax) {
      return buildElementwise(
          b, getSizes(b, range.min), inputs, [&](ValueRange v) -> Value {
            Scalar end(b, buildMovedEnd(b, {v[0], v[1]}, {v[2], v[3]},
                                        Scalar::real(b, spec.fused.momentum),
                                        isMax));
            end = (Scalar(b, v[1]) < Scalar(b, v[0]))
                      .select(isMax ? -INFINITY : INFINITY, end);
            if (!isMax || !spec.fused.skipsOverflow)
              return end;
            return (Scalar(b, v[4]).equals(INFINITY) &
                    (Scalar(b, v[2]) <= Scalar(b, v[3])))
                .select(INFINITY, end);
          });
    };
    range = {move(/*isMax=*/false), move(/*isMax=*/true)};
  }
  OpFoldResult numCopies = spec.isForGPU ? sizes[0] : b.getIndexAttr(1);
  range = {mergeParts<arith::MinimumFOp>(b, range.min, numCopies, INFINITY),
           mergeParts<arith::MaximumFOp>(b, range.max, numCopies, -INFINITY)};
  if (!recorded)
    return range;
  auto keepIfNotFinite = [&](Value end, Value old) {
    return buildElementwise(b, getSizes(b, end), {end, old, range.max},
                            [&](ValueRange v) -> Value {
                              return (Scalar(b, v[2]).abs() < INFINITY)
                                  .select(Scalar(b, v[0]), Scalar(b, v[1]));
                            });
  };
  return {keepIfNotFinite(range.min, recorded->min),
          keepIfNotFinite(range.max, recorded->max)};
}

/// One element for a column of equal ones.
static Value pickCopy(ImplicitLocOpBuilder &b, Value copies) {
  Type type = getElementTypeOrSelf(copies);
  bool isReal = isa<FloatType>(type);
  Value one = buildReduction(
      b, copies, 0, buildNumber(b, type, isReal ? -INFINITY : INT32_MIN),
      [&](ValueRange v) {
        return isReal ? Value(arith::MaximumFOp::create(b, v[1], v[0]))
                      : arith::MaxSIOp::create(b, v[1], v[0]);
      });
  one.getDefiningOp()->setDiscardableAttr(kUniformAttrName, b.getUnitAttr());
  return one;
}

SmallVector<Value> KernelBody::buildFused() {
  const FusedSpec &fused = spec.fused;
  Value x = rotateRows(take(spec.type, {ShapedType::kDynamic, fused.length}));
  int64_t numGroups = spec.block[1] > 0 ? fused.length / spec.block[1] : 1;
  auto takeState = [&](Type type) {
    return take(type, {isOneBlock() ? 1 : ShapedType::kDynamic, numGroups});
  };
  DenseI64ArrayAttr lengths = block;
  QuantParams params;
  SmallVector<Value> state;
  if (fused.source == ParamSource::Given) {
    params = {takeState(f32), takeState(b.getI32Type())};
    if (!spec.format.needsZeroPoint(spec.symmetric))
      params.zeroPoint = nullptr;
  } else if (fused.source == ParamSource::Blocks) {
    auto op = ChooseParamsOp::create(b, x, spec.format, spec.symmetric, block);
    params = {op.getScale(), op.getZeroPoint()};
  } else {
    std::optional<RealRange> recorded;
    if (fused.source == ParamSource::Observed)
      recorded = {takeState(f32), takeState(f32)};
    RealRange range;
    if (isOneBlock())
      range = observeWhole(x, recorded);
    else
      range = recorded ? observeRows(x, *recorded)
                       : buildFiniteRange(b, x, 1, /*holdsZero=*/false);
    params = chooseParams(range);
    if (recorded)
      state = {range.min, range.max, params.scale, params.zeroPoint};
    if (isOneBlock() && spec.isForGPU) {
      lengths = b.getDenseI64ArrayAttr({1, kWholeAxis});
      for (Value &each : state)
        each = pickCopy(b, each);
    }
  }
  SmallVector<Value> results = round(x, params, lengths, fused.hasMask);
  results[0] = buildFloatCast(b, rotateRows(results[0]), fused.resultType);
  llvm::append_range(results, state);
  return results;
}

Value KernelBody::buildFusedGradient() {
  int64_t shape[] = {ShapedType::kDynamic, spec.fused.length};
  Value gradient = take(spec.fused.resultType, shape);
  // The matrix is symmetric.
  return rotateRows(
      applyMask(rotateRows(buildFloatCast(b, gradient, spec.type)),
                take(b.getI1Type(), shape)));
}

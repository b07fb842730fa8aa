//===- Statistics.cpp - Lowers the ops that look at whole blocks ----------===//

#include "Statistics.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Builders/Ranges.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

/// Gives each axis that has groups a second axis, for the place in the group. A
/// short last group repeats its last element, which changes no extreme.
static Value splitGroups(ImplicitLocOpBuilder &b, Value tensor,
                         ArrayRef<int64_t> lengths) {
  Sizes sizes = getSizes(b, tensor), split = sizes;
  // Where no group can be short, the place in a group is a plain offset.
  llvm::SmallBitVector mayBeShort(sizes.size());
  for (auto [axis, length] : llvm::enumerate(lengths)) {
    if (length <= 1)
      continue;
    Value numGroups = b.createOrFold<arith::CeilDivUIOp>(
        buildIndex(b, sizes[axis]), buildIndex(b, length));
    split[axis] =
        isa<Value>(sizes[axis]) ? numGroups : getAsOpFoldResult(numGroups);
    split.push_back(b.getIndexAttr(length));
    mayBeShort[axis] =
        getConstantIntValue(sizes[axis]).value_or(1) % length != 0;
  }
  if (split.size() == sizes.size())
    return tensor;
  return buildIndexed(b, split, {}, [&](ValueRange) {
    auto placeAxis = static_cast<int64_t>(sizes.size());
    SmallVector<Value> position;
    for (auto [axis, length] : llvm::enumerate(lengths)) {
      Value &index = position.emplace_back(buildPosition(b, axis));
      if (length <= 1)
        continue;
      Value start = arith::MulIOp::create(b, index, buildIndex(b, length));
      Value last = arith::SubIOp::create(b, buildIndex(b, sizes[axis]),
                                         buildIndex(b, 1));
      index = arith::AddIOp::create(b, start, buildPosition(b, placeAxis++));
      if (mayBeShort[axis])
        index = arith::MinUIOp::create(b, index, last);
    }
    return tensor::ExtractOp::create(b, tensor, position);
  });
}

static SmallVector<Value> emitMeans(ImplicitLocOpBuilder &b, ValueRange sums,
                                    Value count) {
  return llvm::map_to_vector(sums, [&](Value sum) -> Value {
    return Scalar(b, sum) / Scalar(b, count);
  });
}

/// The sums over `axes` from which the format's means follow, given `count`.
static SmallVector<Value> buildSums(ImplicitLocOpBuilder &b, FormatAttr format,
                                    Value values, ArrayRef<int64_t> axes,
                                    Value count) {
  SmallVector<Value> inputs = {values};
  while (inputs.size() <= format.getTraits().numMeans) {
    Value terms =
        buildElementwise(b, getSizes(b, values), inputs, [&](ValueRange x) {
          return format.emitMeanTerm(b, buildCast(b, x[0], b.getF32Type()),
                                     emitMeans(b, x.drop_front(), count));
        });
    inputs.push_back(axes.empty() ? terms : buildSum(b, terms, axes));
  }
  return llvm::to_vector(llvm::drop_begin(inputs));
}

/// What the search multiplies a scale by.
static SmallVector<float> listSearchFactors(FormatAttr format) {
  if (format.getScaleFormat())
    return {1, 2};
  return llvm::map_to_vector(llvm::seq(10), [](int quarters) {
    return 7.5F / (7 + static_cast<float>(quarters) / 4);
  });
}

/// The scales to try, along a new first axis.
static Value buildCandidates(ImplicitLocOpBuilder &b, FormatAttr format,
                             Value scales, RealRange range) {
  SmallVector<float> factors = listSearchFactors(format);
  Sizes sizes = getSizes(b, scales);
  sizes.insert(sizes.begin(), b.getIndexAttr(factors.size()));
  return buildElementwise(
      b, sizes, {scales, range.min, range.max}, [&](ValueRange x) -> Value {
        Scalar number(b, buildCast(b, buildPosition(b, 0), b.getI32Type()));
        Scalar scale = Scalar(b, x[0]) * number.lookUp(factors);
        if (format.getScaleFormat())
          return scale;
        // To the nearest bf16.
        scale = ((scale.toBits() + 0x8000) & ~0xFFFF).fromBits();
        if (!isa<IntFormatAttr>(format))
          return scale;
        Scalar isTopHeavy = Scalar(b, x[2]) > -Scalar(b, x[1]);
        return isTopHeavy.select(-scale, scale);
      });
}

/// Of the candidates for each block of `values`, the one that rounds it best.
static Value buildBestScales(ImplicitLocOpBuilder &b, FormatAttr format,
                             Value values, Value candidates) {
  Sizes sizes = getSizes(b, candidates);
  auto rank = static_cast<int64_t>(sizes.size());
  AffineMap byBlock = getBroadcastMap(candidates, rank);
  Value errors =
      buildAccumulation(b,
                        {{values, b.getMultiDimIdentityMap(rank).dropResult(0)},
                         {candidates, byBlock}},
                        {buildFilled(b, sizes, Scalar::real(b, 0)), byBlock},
                        [&](ValueRange x) -> Value {
                          Value real = buildFiniteOr(b, x[0], 0);
                          QuantParams params{x[1], nullptr};
                          Value rounded = format.emitRounding(b, real, params);
                          if (!rounded)
                            rounded = format.emitDecode(
                                b, format.emitEncode(b, real, params), params);
                          Scalar error = Scalar(b, rounded) - Scalar(b, real);
                          return Scalar(b, x[2]) + error * error;
                        });
  return buildIndexed(b, ArrayRef(sizes).drop_front(), {}, [&](ValueRange) {
    SmallVector<Value> place = {nullptr};
    for (int64_t axis : llvm::seq(rank - 1))
      place.push_back(buildPosition(b, axis));
    auto read = [&](Value tensor, int64_t number) {
      place[0] = buildIndex(b, number);
      return Scalar(b, tensor::ExtractOp::create(b, tensor, place));
    };
    Scalar best = read(candidates, 0), least = read(errors, 0);
    for (int64_t number :
         llvm::seq<int64_t>(1, getTensorType(errors).getDimSize(0))) {
      Scalar error = read(errors, number), isBetter = error < least;
      best = isBetter.select(read(candidates, number), best);
      least = isBetter.select(error, least);
    }
    return Value(best);
  });
}

/// Rounds `scales` to codes of `format` that share one scale. None becomes 0.
static Value buildCodedScales(ImplicitLocOpBuilder &b, FormatAttr format,
                              Value scales) {
  RealRange range = buildFiniteRange(b, scales);
  return buildElementwise(
      b, getSizes(b, scales), {scales, range.max}, [&](ValueRange x) -> Value {
        Scalar unit(b, format.emitParams(b, x[1], x[1], true).scale);
        unit = (unit.atLeast(0x1p-100).toBits() & ~15).fromBits();
        QuantParams params{unit, nullptr};
        Scalar rounded(b, format.emitRounding(b, x[0], params));
        Scalar least(
            b, format.emitDecode(b, buildNumber(b, b.getI8Type(), 1), params));
        Scalar wanted(b, x[0]);
        return wanted.isNaN().select(wanted, rounded.atLeast(least));
      });
}

LogicalResult qdq::lowerChooseParams(ChooseParamsOp op,
                                     PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  FormatAttr format = op.getFormat();
  FormatTraits traits = format.getTraits();
  ArrayRef<int64_t> lengths = op.getBlock().value_or(ArrayRef<int64_t>());
  Value values = splitGroups(b, op.getInput(), lengths);
  SmallVector<int64_t> axes;
  Sizes sizes = getSizes(b, values), blockSizes;
  for (int64_t axis : llvm::seq(getTensorType(values).getRank())) {
    if (axis < static_cast<int64_t>(lengths.size()) &&
        lengths[axis] != kWholeAxis)
      continue;
    axes.push_back(axis);
    blockSizes.push_back(std::exchange(sizes[axis], b.getIndexAttr(1)));
  }
  if (traits.scaling == Scaling::None) {
    sizes.truncate(lengths.size());
    rewriter.replaceOp(op, buildFilled(b, sizes, Scalar::real(b, 1)));
    return success();
  }

  // One range for a whole tensor would spoil rows that have no part in it.
  bool isStrict = op.getBlockAttr() || traits.scaling == Scaling::Own;
  Value count;
  SmallVector<Value> statistics;
  if (traits.numMeans > 0) {
    count = buildCast(b, buildProduct(b, blockSizes), b.getF32Type());
    statistics = buildSums(b, format, values, axes, count);
  } else {
    RealRange range =
        isStrict ? buildStrictRange(b, values, axes)
                 : buildFiniteRange(b, values, axes, /*holdsZero=*/true);
    statistics = {range.min, range.max};
  }
  SmallVector<Value> results;
  for (OpResult result : op->getResults()) {
    Value blocks =
        buildElementwise(b, sizes, statistics, [&](ValueRange x) -> Value {
          QuantParams params =
              count ? format.emitParamsOfMeans(b, emitMeans(b, x, count))
                    : format.emitParams(b, x[0], x[1], op.getSymmetric());
          if (result != op.getScale())
            return params.zeroPoint;
          if (!isStrict)
            return params.scale;
          Scalar witness(b, count ? x[0] : x[1]);
          return (witness < INFINITY).select(Scalar(b, params.scale), NAN);
        });
    if (hasTensorScale(format))
      blocks = buildCodedScales(b, format.getScaleFormat(), blocks);
    if (op.getSearch())
      blocks = buildBestScales(
          b, format, values,
          buildCandidates(b, format, blocks, {statistics[0], statistics[1]}));
    results.push_back(
        buildReshape(b, blocks, ArrayRef(sizes).take_front(lengths.size())));
  }
  rewriter.replaceOp(op, results);
  return success();
}

LogicalResult qdq::lowerObserve(ObserveOp op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto [min, max] = buildFiniteRange(b, op.getInput());
  Value range = ml_program::GlobalLoadOp::create(
      b, ObserveOp::getEmptyRange(b.getContext()).getType(),
      op.getGlobalAttr());
  range = buildElementwise(
      b, getSizes(b, range), {range, min, max}, [&](ValueRange x) {
        Value isMax = buildCast(b, buildPosition(b, 0), b.getI1Type());
        Value lower = arith::MinNumFOp::create(b, x[0], x[1]);
        Value upper = arith::MaxNumFOp::create(b, x[0], x[2]);
        return arith::SelectOp::create(b, isMax, upper, lower);
      });
  rewriter.replaceOpWithNewOp<ml_program::GlobalStoreOp>(op, op.getGlobalAttr(),
                                                         range);
  return success();
}

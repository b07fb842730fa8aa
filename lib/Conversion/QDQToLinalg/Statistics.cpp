//===- Statistics.cpp - Lowers the ops that look at whole blocks ----------===//

#include "Statistics.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Utils/LinalgBuilders.h"
#include "qdq/Utils/Ranges.h"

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
          return format.emitMeanTerm(b, buildFiniteOr(b, x[0], 0),
                                     emitMeans(b, x.drop_front(), count));
        });
    inputs.push_back(axes.empty() ? terms : buildSum(b, terms, axes));
  }
  return llvm::to_vector(llvm::drop_begin(inputs));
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

  Value count;
  SmallVector<Value> statistics;
  if (traits.numMeans > 0) {
    count = buildCast(b, buildProduct(b, blockSizes), b.getF32Type());
    statistics = buildSums(b, format, values, axes, count);
  } else {
    RealRange range = buildFiniteRange(b, values, axes, /*holdsZero=*/true);
    statistics = {range.min, range.max};
  }
  SmallVector<Value> results;
  for (OpResult result : op->getResults()) {
    Value blocks = buildElementwise(b, sizes, statistics, [&](ValueRange x) {
      QuantParams params =
          count ? format.emitParamsOfMeans(b, emitMeans(b, x, count))
                : format.emitParams(b, x[0], x[1], op.getSymmetric());
      return result == op.getScale() ? params.scale : params.zeroPoint;
    });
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

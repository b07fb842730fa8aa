//===- Attention.cpp - The launches of flash attention --------------------===//

#include "Attention.h"
#include "RowKernel.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;
using linalg::GenericOp;

/// Merging more would take longer than they save.
static constexpr int64_t kMostSplits = 32;
static constexpr int64_t kMergingWarps = 4;

AttentionShape::AttentionShape(KernelBuilder &k, kernel::AttentionOp op,
                               kernel::GpuAttentionAttr config)
    : op(op), config(config),
      layout(op, config.getRows(), config.getKeys() * config.getKeyWarps()),
      nest(op.getScores()),
      headLoops(llvm::to_vector(llvm::seq(op.getQueryLoop()))),
      kvGroup(static_cast<int64_t>(op.getKvGroup())),
      numKvHeads(k.countPoints(nest, headLoops) / kvGroup),
      numQueries(k.getLoopSize(nest, op.getQueryLoop())),
      numRows(numQueries * kvGroup),
      numKeys(k.getLoopSize(nest, op.getScores().getN())),
      numRowTiles(numRows.ceilDiv(config.getRows())),
      numKeyTiles(numKeys.ceilDiv(layout.tileKeys)), numSplits(k.index(1)) {
  if (config.getSplitBlocks() > 0)
    numSplits = k.index(config.getSplitBlocks())
                    .ceilDiv((numKvHeads * numRowTiles).max(1))
                    .min(numKeyTiles.max(1))
                    .min(kMostSplits);
}

AttentionBuilder::AttentionBuilder(DeviceKernel &k, kernel::AttentionOp op,
                                   kernel::GpuAttentionAttr config)
    : AttentionShape(k, op, config), k(k), b(k.b), scores(k, op.getScores()),
      output(k, op.getOutput()),
      softmax(*Softmax::match(output.lhs.values.tensor)) {}

SmallVector<Value> AttentionBuilder::locateRow(Index kvHead, Index row,
                                               unsigned numMore) {
  SmallVector<Value> point(headLoops.size() + 1 + numMore);
  k.locate(nest, headLoops, kvHead * kvGroup, point);
  row = row.min(numRows - 1);
  if (kvGroup > 1)
    point[headLoops.back()] = k.index(point[headLoops.back()]) + row % kvGroup;
  point[headLoops.size()] = row / kvGroup;
  return point;
}

Index AttentionBuilder::locatePart(Index kvHead, Index row, Index part) const {
  return ((kvHead * numRows + row) * countParts() + part) * getPartLength();
}

Scalar AttentionBuilder::getShift(Value max) {
  return Scalar(b, max).equals(-INFINITY).select(0, Scalar(b, max));
}

Value AttentionBuilder::foldThreads(Value value, int64_t count, bool takesMax) {
  for (int64_t distance = 1; distance < count; distance *= 2) {
    Value other = k.exchange(value, distance);
    value = takesMax ? Value(arith::MaxNumFOp::create(b, value, other))
                     : arith::AddFOp::create(b, value, other);
  }
  return value;
}

Value AttentionBuilder::normalize(Value accumulators, Value sum) {
  llvm::SaveAndRestore width(
      k.numLanes, cast<VectorType>(accumulators.getType()).getNumElements());
  LaneEmitter lanes = k.getLanes(SmallVector<Value>(headLoops.size() + 2),
                                 std::nullopt, k.index(0));
  lanes.bind(softmax.exp.getResult(0), accumulators);
  // Without any key, the product is an empty sum.
  lanes.bind(softmax.sum.getResult(0),
             Value(Scalar(b, numKeys < 1).select(1, Scalar(b, sum))));
  return lanes.compute(softmax.normalize).value;
}

void AttentionBuilder::forEachAfterMax(LaneEmitter &lanes, Value score,
                                       Value max, Value sum,
                                       function_ref<void(GenericOp)> visit) {
  lanes.bind(softmax.scores, score);
  lanes.bind(softmax.max.getResult(0), max);
  lanes.bind(softmax.sum.getResult(0),
             Value(Scalar(b, numKeys < 1).select(1, Scalar(b, sum))));
  SmallVector<GenericOp> members = getMembers(op.getSoftmax().getRegion());
  for (GenericOp member :
       llvm::make_range(llvm::find(members, softmax.exp), members.end()))
    if (member != softmax.sum)
      visit(member);
}

AttentionBuilder::RowValues
AttentionBuilder::describeRow(ArrayRef<Value> rowPoint, Value max, Value sum) {
  llvm::SaveAndRestore width(k.numLanes, int64_t{1});
  SmallVector<Value> point(rowPoint.take_front(headLoops.size() + 1));
  point.emplace_back();
  LaneEmitter lanes = k.getLanes(point, std::nullopt, k.index(0));
  RowValues values;
  forEachAfterMax(lanes, max, max, sum, [&](GenericOp member) {
    Lanes value;
    if (Operation *combiner = matchCombiner(member)) {
      Value term = combiner->getOperand(combiner->getOperand(0) ==
                                        member.getRegionOutputArgs()[0]);
      value = lanes.apply(
          combiner, {lanes.compute(member, term), k.zero(term.getType())});
    } else {
      value = lanes.compute(member);
    }
    lanes.bind(member.getResult(0), value);
    if (isReduction(member) ||
        !llvm::is_contained(getStageLoops(member), headLoops.size() + 1))
      values[member.getResult(0)] = value;
  });
  return values;
}

Value AttentionBuilder::quantizeWeight(LaneEmitter &lanes, Value score,
                                       Value max, Value sum,
                                       const RowValues &row) {
  forEachAfterMax(lanes, score, max, sum, [&](GenericOp member) {
    Value result = member.getResult(0);
    lanes.bind(result, row.contains(result) ? row.lookup(result)
                                            : lanes.compute(member));
  });
  Value steps =
      k.split(lanes.toVector(lanes.getBinding(output.lhs.values.tensor)))[0];
  return buildCast(b, steps, b.getF32Type());
}

namespace {
/// A warp takes a vector of columns of one row, and its threads share the
/// parts.
class PartMerger : AttentionBuilder {
public:
  using AttentionBuilder::AttentionBuilder;

  static Index countWarps(const AttentionShape &shape) {
    return shape.numKvHeads * shape.numRows *
           (shape.layout.values.width / shape.config.getLanes());
  }
  void emit();

private:
  void merge(Index kvHead, Index row, Index column);
};
} // namespace

void PartMerger::merge(Index kvHead, Index row, Index column) {
  Type f32 = b.getF32Type();
  auto readTotals = [&](Index part) {
    return k.split(k.loadVector(f32, 2, k.scratch,
                                locatePart(kvHead, row, part) +
                                    layout.values.paddedWidth));
  };
  Value max = k.forRange(
      k.laneId, countParts(), kWarpThreads, Value(Scalar::real(b, -INFINITY)),
      [&](Index part, ValueRange soFar) -> SmallVector<Value> {
        return {arith::MaxNumFOp::create(b, soFar[0], readTotals(part)[0])};
      })[0];
  Scalar shift = getShift(foldThreads(max, kWarpThreads, /*takesMax=*/true));
  // The columns, and then the sum.
  SmallVector<Value> merged(k.numLanes + 1, k.zero(f32));
  merged = k.forRange(
      k.laneId, countParts(), kWarpThreads, merged,
      [&](Index part, ValueRange soFar) {
        SmallVector<Value> totals = readTotals(part), updated = soFar;
        SmallVector<Value> terms =
            k.split(k.loadVector(f32, k.numLanes, k.scratch,
                                 locatePart(kvHead, row, part) + column));
        terms.push_back(totals[1]);
        Value weight = (Scalar(b, totals[0]) - shift).exp();
        for (auto [term, total] : llvm::zip_equal(terms, updated))
          k.fma(term, weight, total);
        return updated;
      });
  for (Value &total : merged)
    total = foldThreads(total, kWarpThreads, /*takesMax=*/false);
  Value sum = merged.pop_back_val();
  output.point = locateRow(kvHead, row, 2);
  output.finishRow(column, normalize(k.join(merged), sum), k.laneId < 1);
}

void PartMerger::emit() {
  Index number = k.block * kMergingWarps + k.warp;
  int64_t rowVectors = layout.values.width / k.numLanes;
  k.when(number < countWarps(*this), [&] {
    Index row = number / rowVectors;
    merge(row / numRows, row % numRows, number % rowVectors * k.numLanes);
  });
}

LogicalResult cuda::addAttention(Launcher &launcher, kernel::FuncOp function,
                                 kernel::GpuAttentionAttr config) {
  auto op = cast<kernel::AttentionOp>(function.getMainStage());
  AttentionShape shape(launcher, op, config);
  int64_t threads =
      config.getRows() / kMmaM * config.getKeyWarps() * kWarpThreads;
  int64_t maxQueries = config.getMaxQueries();
  Variant variant{config.getName(),
                  maxQueries > 0 ? shape.numQueries < maxQueries + 1 : Value(),
                  shape.countBlocks(),
                  threads,
                  config.getLanes(),
                  shape.layout.countBytes()};
  variant.overlapOn(findTarget(config.getOverlapsOn()));
  if (config.getSplitBlocks() > 0)
    variant.scratchLength = shape.numKvHeads * shape.numRows *
                            shape.countParts() * shape.getPartLength();

  SmallVector<kernel::RowsOp> prologue;
  if (config.getPrologueLanes() > 0)
    prologue = function.getPrologue();
  auto countBlocks = [&](KernelBuilder &k, kernel::RowsOp rows) {
    return countVectors(k, rows, config.getPrologueLanes()).ceilDiv(threads);
  };
  for (kernel::RowsOp rows : prologue)
    variant.numBlocks = variant.numBlocks + countBlocks(launcher, rows);
  auto emit = [&](DeviceKernel &k) {
    Index numMain = AttentionShape(k, op, config).countBlocks();
    k.when(k.block < numMain, [&] { emitFlashAttention(k, op, config); });
    // It wraps around in the earlier blocks.
    Index block = k.block - numMain;
    k.numLanes = config.getPrologueLanes();
    for (kernel::RowsOp rows : prologue) {
      k.when(block < countBlocks(k, rows),
             [&] { emitElementwise(k, rows, block * threads + k.thread); });
      block = block - countBlocks(k, rows);
    }
    return Value();
  };
  if (failed(launcher.add(variant, emit)))
    return failure();
  if (config.getSplitBlocks() == 0)
    return success();

  Variant merging =
      variant.getMerge(PartMerger::countWarps(shape).ceilDiv(kMergingWarps),
                       kMergingWarps * kWarpThreads);
  return launcher.add(merging, [&](DeviceKernel &k) {
    PartMerger(k, op, config).emit();
    return Value();
  });
}

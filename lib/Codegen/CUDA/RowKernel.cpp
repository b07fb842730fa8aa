//===- RowKernel.cpp - Elementwise ops and reductions over rows -----------===//
//
// Without reductions, a thread takes one vector. With them, a team of threads
// in one warp takes a row, and a later sweep computes again what it needs of an
// earlier one. A thread past the end repeats the last vector, and stores
// nothing. Float sums keep the order that they have on the CPU.
//
//===----------------------------------------------------------------------===//

#include "Launcher.h"
#include "qdq/Codegen/Emit/RowPlan.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;
using linalg::GenericOp;

namespace {
class RowKernel {
public:
  RowKernel(DeviceKernel &k, const RowPlan &plan, kernel::GpuRowsAttr config)
      : k(k), b(k.b), plan(plan), config(config), teamSize(config.getTeam()),
        rank(k.thread % teamSize),
        numVectors(plan.getLaneLoopSize(k) / k.numLanes),
        point(plan.nest.getNumLoops()) {}

  void emit();

private:
  LaneEmitter getLanes(std::optional<unsigned> loop, Index start, Value stores);
  LaneEmitter getRowLanes();
  Value combine(GenericOp reduction, Value lhs, Value rhs);
  Value accumulate(GenericOp reduction, Value soFar, Value elements);
  SmallVector<Value> emitStep(const Sweep &sweep, Index first,
                              ValueRange partial);
  Value finishReduction(GenericOp reduction, Value partial);
  void emitSweep(const Sweep &sweep);

  DeviceKernel &k;
  ImplicitLocOpBuilder &b;
  const RowPlan &plan;
  kernel::GpuRowsAttr config;
  int64_t teamSize;
  /// The thread's position in its team.
  Index rank;
  Index numVectors;
  SmallVector<Value> point;
  Value isRealRow;
  DenseMap<Value, Value> rowValues;
};
} // namespace

/// Whether the result depends on the order of the elements.
static bool isOrdered(GenericOp reduction) {
  return isa<arith::AddFOp, arith::MulFOp>(matchCombiner(reduction));
}

LaneEmitter RowKernel::getLanes(std::optional<unsigned> loop, Index start,
                                Value stores) {
  LaneEmitter lanes = k.getLanes(point, loop, start);
  lanes.guardStores(arith::AndIOp::create(b, isRealRow, stores));
  for (auto [tensor, value] : rowValues)
    lanes.bind(tensor, value);
  return lanes;
}

LaneEmitter RowKernel::getRowLanes() {
  return getLanes(std::nullopt, k.index(0), rank < 1);
}

Value RowKernel::combine(GenericOp reduction, Value lhs, Value rhs) {
  return LaneEmitter(k).apply(matchCombiner(reduction), {lhs, rhs}).value;
}

Value RowKernel::accumulate(GenericOp reduction, Value soFar, Value elements) {
  // This many threads hold one set of partial sums. Each set takes all
  // elements.
  int64_t holders = kPartialSums / k.numLanes;
  if (!isOrdered(reduction) || holders == teamSize)
    return combine(reduction, soFar, elements);
  Index first = k.laneId - rank + rank % holders;
  for (int64_t offset = 0; offset < teamSize; offset += holders)
    soFar = combine(reduction, soFar, k.shuffle(elements, first + offset));
  return soFar;
}

SmallVector<Value> RowKernel::emitStep(const Sweep &sweep, Index first,
                                       ValueRange partial) {
  Index vector = first + rank;
  bool isWhole = numVectors.getConstant().value_or(1) % teamSize == 0;
  Value isInside = isWhole ? k.index(0) < 1 : vector < numVectors;
  LaneEmitter lanes = getLanes(
      plan.laneLoop,
      (isWhole ? vector : vector.min(numVectors - 1)) * k.numLanes, isInside);
  for (const Sweep *earlier = plan.sweeps.data();
       earlier != &sweep && !sweep.reloaded.empty(); ++earlier)
    for (GenericOp member : earlier->perElement)
      lanes.bind(member.getResult(0), lanes.compute(member));
  for (GenericOp member : sweep.perElement)
    lanes.define(member, lanes.compute(member));

  SmallVector<Value> updated;
  for (auto [member, soFar] : llvm::zip_equal(sweep.reductions, partial)) {
    Value elements =
        lanes.toVector(lanes.compute(member, getReducedElement(member)));
    elements = b.createOrFold<arith::SelectOp>(
        isInside, elements, lanes.toVector(buildNeutral(b, member)));
    updated.push_back(accumulate(member, soFar, elements));
  }
  return updated;
}

/// Leaves the result in every thread of the team.
Value RowKernel::finishReduction(GenericOp reduction, Value partial) {
  int64_t holders = isOrdered(reduction) ? kPartialSums / k.numLanes : teamSize;
  auto foldLanes = [&] {
    SmallVector<Value> lanes = k.split(partial);
    for (size_t half = lanes.size() / 2; half > 0; half /= 2)
      for (size_t lane : llvm::seq(half))
        lanes[lane] = combine(reduction, lanes[lane], lanes[lane + half]);
    return lanes[0];
  };
  // Where the order is free, that saves shuffles.
  if (!isOrdered(reduction))
    partial = foldLanes();
  for (int64_t distance = holders / 2; distance > 0; distance /= 2)
    partial =
        combine(reduction, partial, k.shuffle(partial, k.laneId ^ distance));
  return isOrdered(reduction) ? foldLanes() : partial;
}

void RowKernel::emitSweep(const Sweep &sweep) {
  auto defineForRow = [&](LaneEmitter &lanes, GenericOp member, Lanes value) {
    lanes.define(member, value);
    rowValues[member.getResult(0)] =
        value.isVector() ? k.split(value.value)[0] : value.value;
  };
  for (GenericOp member : sweep.perRow) {
    LaneEmitter lanes = getRowLanes();
    defineForRow(lanes, member, lanes.compute(member));
  }
  if (sweep.perElement.empty() && sweep.reductions.empty())
    return;

  SmallVector<Value> partial;
  for (GenericOp member : sweep.reductions)
    partial.push_back(LaneEmitter(k).toVector(buildNeutral(b, member)));
  if (config.getUnrolled()) {
    int64_t mostVectors = config.getMaxLength() > 0
                              ? config.getMaxLength() / k.numLanes
                              : *numVectors.getConstant();
    for (int64_t first = 0; first < mostVectors; first += teamSize)
      partial = emitStep(sweep, k.index(first), partial);
  } else {
    auto sweepSegment = [&](const Segment &segment, ValueRange values) {
      return k.forRange(segment.firstLine, segment.endLine, 1, values,
                        [&](Index middle, ValueRange carried) {
                          k.locate(plan.nest, plan.middleLoops, middle, point);
                          return k.forRange(
                              segment.begin / k.numLanes,
                              segment.end / k.numLanes, teamSize, carried,
                              [&](Index first, ValueRange soFar) {
                                return emitStep(sweep, first, soFar);
                              });
                        });
    };
    partial = plan.hasLongSums(k, sweep)
                  ? plan.sumSegments(k, sweep, partial, sweepSegment)
                  : sweepSegment(plan.getWholeRow(k), partial);
    for (unsigned loop : plan.middleLoops)
      point[loop] = nullptr;
  }

  for (auto [member, soFar] : llvm::zip_equal(sweep.reductions, partial)) {
    GenericOp op = member;
    Value total = finishReduction(op, soFar);
    LaneEmitter lanes = getRowLanes();
    Lanes initial = lanes.read(op, *op.getDpsInitOperand(0));
    defineForRow(lanes, op, lanes.apply(matchCombiner(op), {initial, total}));
  }
}

void RowKernel::emit() {
  Index numRows = k.countPoints(plan.nest, plan.rowLoops);
  Index blockStart = k.block * (config.getThreads() / teamSize);
  Index row = blockStart + k.thread / teamSize;
  // Whole warps stay together for the shuffles.
  k.when(blockStart + k.warp * (kWarpThreads / teamSize) < numRows, [&] {
    isRealRow = row < numRows;
    k.locate(plan.nest, plan.rowLoops, row.min(numRows - 1), point);
    for (const Sweep &sweep : plan.sweeps)
      emitSweep(sweep);
  });
}

static void emitElementwise(DeviceKernel &k, const RowPlan &plan,
                            int64_t numThreads) {
  Index numVectors = plan.getLaneLoopSize(k) / k.numLanes;
  Index vector = k.block * numThreads + k.thread;
  k.when(vector < k.countPoints(plan.nest, plan.rowLoops) * numVectors, [&] {
    SmallVector<Value> point(plan.nest.getNumLoops());
    k.locate(plan.nest, plan.rowLoops, vector / numVectors, point);
    LaneEmitter lanes =
        k.getLanes(point, plan.laneLoop, vector % numVectors * k.numLanes);
    for (const Sweep &sweep : plan.sweeps)
      for (GenericOp member :
           llvm::concat<const GenericOp>(sweep.perRow, sweep.perElement))
        lanes.define(member, lanes.compute(member));
  });
}

LogicalResult cuda::addRows(Launcher &launcher, kernel::RowsOp op,
                            kernel::GpuRowsAttr config) {
  RowPlan plan(op);
  Index length = plan.getLaneLoopSize(launcher);
  Index numRows = launcher.countPoints(plan.nest, plan.rowLoops);
  int64_t lanes = config.getLanes(), threads = config.getThreads();
  Value fits = length % lanes < 1;
  // 0 wraps around, and so is too long.
  if (config.getMaxLength() > 0)
    fits = launcher.b.createOrFold<arith::AndIOp>(
        fits, length - 1 < config.getMaxLength());
  Index numBlocks = config.getTeam() > 0
                        ? numRows.ceilDiv(threads / config.getTeam())
                        : (numRows * (length / lanes)).ceilDiv(threads);
  return launcher.add({config.getName(), fits, numBlocks, threads, lanes},
                      [&](DeviceKernel &k) -> Value {
                        if (config.getTeam() > 0)
                          RowKernel(k, plan, config).emit();
                        else
                          emitElementwise(k, plan, threads);
                        return plan.getLaneLoopSize(k);
                      });
}

//===- RowKernel.cpp - Elementwise ops and reductions over rows -----------===//
//
// Without reductions, a thread takes one vector. With them, a team of threads
// takes a row. Unless that is unrolled, a later sweep computes again what it
// needs of an earlier one. A thread past the end repeats the last vector, and
// stores nothing.
//
//===----------------------------------------------------------------------===//

#include "RowKernel.h"
#include "Launcher.h"
#include "TeamReducer.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;
using linalg::GenericOp;

/// One load for each thread does not cover the memory's latency.
static constexpr int64_t kLoadsInFlight = 4;

/// Of an unrolled row; else 0.
static int64_t countSteps(kernel::RowsOp op, RowSchedule schedule,
                          int64_t numLanes) {
  if (!schedule.isUnrolled)
    return 0;
  int64_t length =
      schedule.maxLength > 0 ? schedule.maxLength : *op.getStaticLength();
  return llvm::divideCeilSigned(length / numLanes, schedule.team);
}

namespace {
class RowKernel {
public:
  RowKernel(DeviceKernel &k, kernel::RowsOp op, RowSchedule schedule)
      : k(k), b(k.b), plan(op), schedule(schedule),
        numSteps(countSteps(op, schedule, k.numLanes)),
        reducer(k, op, schedule, numSteps), rank(k.thread % schedule.team),
        numVectors(plan.getLaneLoopSize(k) / k.numLanes),
        point(plan.nest.getNumLoops()) {}

  void emit(Index block);

private:
  /// One vector of a thread.
  struct Step {
    LaneEmitter lanes;
    Value isInside;
  };

  LaneEmitter getLanes(std::optional<unsigned> loop, Index start, Value stores);
  LaneEmitter getRowLanes();
  Step beginStep(Index first);
  SmallVector<Value> runStep(const Sweep &sweep, Step &step);
  SmallVector<Value> sweepUnrolled(const Sweep &sweep,
                                   SmallVector<Value> partial);
  SmallVector<Value> sweepInLoops(const Sweep &sweep,
                                  SmallVector<Value> partial);
  void emitSweep(const Sweep &sweep);

  DeviceKernel &k;
  ImplicitLocOpBuilder &b;
  RowPlan plan;
  RowSchedule schedule;
  int64_t numSteps;
  TeamReducer reducer;
  /// The thread's position in its team.
  Index rank;
  Index numVectors;
  SmallVector<Value> point;
  Value isRealRow;
  DenseMap<Value, Value> rowValues;
  /// Of an unrolled row. They remember what earlier sweeps computed.
  SmallVector<Step, 0> steps;
};
} // namespace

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

RowKernel::Step RowKernel::beginStep(Index first) {
  Index vector = first + rank;
  bool isWhole = numVectors.getConstant().value_or(1) % schedule.team == 0;
  Value isInside = isWhole ? k.index(0) < 1 : vector < numVectors;
  return {getLanes(plan.laneLoop,
                   (isWhole ? vector : vector.min(numVectors - 1)) * k.numLanes,
                   isInside),
          isInside};
}

/// Returns the elements for each reduction.
SmallVector<Value> RowKernel::runStep(const Sweep &sweep, Step &step) {
  LaneEmitter &lanes = step.lanes;
  for (GenericOp member : sweep.perElement)
    lanes.run(member);
  return llvm::map_to_vector(sweep.reductions, [&](GenericOp member) {
    Value elements =
        lanes.toVector(lanes.compute(member, getReducedElement(member)));
    return b.createOrFold<arith::SelectOp>(
        step.isInside, elements, lanes.toVector(buildNeutral(b, member)));
  });
}

/// These two return the result of each reduction.
SmallVector<Value> RowKernel::sweepUnrolled(const Sweep &sweep,
                                            SmallVector<Value> partial) {
  SmallVector<SmallVector<Value>> elements(partial.size());
  for (Step &step : steps) {
    for (auto [tensor, value] : rowValues)
      step.lanes.bind(tensor, value);
    for (auto [all, vector] : llvm::zip_equal(elements, runStep(sweep, step)))
      all.push_back(vector);
  }
  for (auto [member, soFar, all] :
       llvm::zip_equal(sweep.reductions, partial, elements)) {
    if (reducer.isStaged(member)) {
      soFar = reducer.sumStaged(
          member, all, isFloatSum(member) && plan.hasLongSums(k, sweep));
      continue;
    }
    for (Value vector : all)
      soFar = reducer.accumulate(member, soFar, vector);
    soFar = reducer.finish(member, soFar);
  }
  return partial;
}

SmallVector<Value> RowKernel::sweepInLoops(const Sweep &sweep,
                                           SmallVector<Value> partial) {
  auto emitStep = [&](Index first, ValueRange carried) {
    Step step = beginStep(first);
    for (const Sweep *earlier = plan.sweeps.data();
         earlier != &sweep && !sweep.reloaded.empty(); ++earlier)
      for (GenericOp member : earlier->perElement)
        if (!reducesByStoring(member))
          step.lanes.bind(member.getResult(0), step.lanes.compute(member));
    SmallVector<Value> updated = runStep(sweep, step);
    for (auto [member, soFar, elements] :
         llvm::zip_equal(sweep.reductions, carried, updated))
      elements = reducer.accumulate(member, soFar, elements);
    return updated;
  };
  auto emitSteps = [&](Index first, ValueRange carried) {
    SmallVector<Value> values = carried;
    for (int64_t number : llvm::seq(kLoadsInFlight))
      values = emitStep(first + number * schedule.team, values);
    return values;
  };
  bool streams = schedule.team == schedule.threads && !sweep.reductions.empty();
  auto sweepLine = [&](Index begin, Index end, SmallVector<Value> values) {
    if (streams) {
      int64_t stride = kLoadsInFlight * schedule.team;
      Index rest = end - (end - begin) % stride;
      values = k.forRange(begin, rest, stride, values, emitSteps);
      begin = rest;
    }
    return k.forRange(begin, end, schedule.team, values, emitStep);
  };
  auto sweepSegment = [&](const Segment &segment, ValueRange values) {
    return k.forRange(segment.firstLine, segment.endLine, 1, values,
                      [&](Index middle, ValueRange carried) {
                        k.locate(plan.nest, plan.middleLoops, middle, point);
                        return sweepLine(segment.begin / k.numLanes,
                                         segment.end / k.numLanes, carried);
                      });
  };
  partial = plan.hasLongSums(k, sweep)
                ? plan.sumSegments(k, sweep, partial, sweepSegment)
                : sweepSegment(plan.getWholeRow(k), partial);
  for (unsigned loop : plan.middleLoops)
    point[loop] = nullptr;
  for (auto [member, soFar] : llvm::zip_equal(sweep.reductions, partial))
    soFar = reducer.finish(member, soFar);
  return partial;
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

  SmallVector<Value> totals;
  for (GenericOp member : sweep.reductions)
    totals.push_back(LaneEmitter(k).toVector(buildNeutral(b, member)));
  totals = schedule.isUnrolled ? sweepUnrolled(sweep, totals)
                               : sweepInLoops(sweep, totals);
  for (auto [member, total] : llvm::zip_equal(sweep.reductions, totals)) {
    GenericOp op = member;
    LaneEmitter lanes = getRowLanes();
    Lanes initial = lanes.read(op, *op.getDpsInitOperand(0));
    defineForRow(lanes, op, lanes.apply(matchCombiner(op), {initial, total}));
  }
}

void RowKernel::emit(Index block) {
  Index numRows = k.countPoints(plan.nest, plan.rowLoops);
  Index blockStart = block * (schedule.threads / schedule.team);
  Index row = blockStart + k.thread / schedule.team;
  auto emitRow = [&] {
    k.locate(plan.nest, plan.rowLoops, row.min(numRows - 1), point);
    for (int64_t step : llvm::seq(numSteps))
      steps.push_back(beginStep(k.index(step * schedule.team)));
    for (const Sweep &sweep : plan.sweeps)
      emitSweep(sweep);
  };
  if (schedule.team == schedule.threads) {
    row = block;
    isRealRow = k.index(0) < 1;
    return emitRow();
  }
  // Whole warps stay together for the shuffles.
  isRealRow = row < numRows;
  k.when(blockStart + k.warp * (kWarpThreads / schedule.team) < numRows,
         emitRow);
}

int64_t cuda::countSharedBytes(kernel::RowsOp op, RowSchedule schedule,
                               int64_t numLanes) {
  return TeamReducer::countSharedBytes(op, schedule,
                                       countSteps(op, schedule, numLanes) *
                                           schedule.team * numLanes);
}

void cuda::emitRows(DeviceKernel &k, kernel::RowsOp op, RowSchedule schedule,
                    Index block) {
  RowKernel(k, op, schedule).emit(block);
}

Index cuda::countVectors(KernelBuilder &k, kernel::RowsOp op,
                         int64_t numLanes) {
  RowPlan plan(op);
  return k.countPoints(plan.nest, plan.rowLoops) *
         (plan.getLaneLoopSize(k) / numLanes);
}

void cuda::emitElementwise(DeviceKernel &k, kernel::RowsOp op, Index vector) {
  RowPlan plan(op);
  Index total = countVectors(k, op, k.numLanes);
  Index rowVectors = plan.getLaneLoopSize(k) / k.numLanes;
  // Whole warps stay together for the shuffles.
  bool exchanges = getExchangeSpan(op) > k.numLanes;
  k.when((exchanges ? vector - k.laneId : vector) < total, [&] {
    Index own = exchanges ? vector.min(total - 1) : vector;
    SmallVector<Value> point(plan.nest.getNumLoops());
    k.locate(plan.nest, plan.rowLoops, own / rowVectors, point);
    LaneEmitter lanes =
        k.getLanes(point, plan.laneLoop, own % rowVectors * k.numLanes);
    if (exchanges)
      lanes.guardStores(vector < total);
    for (const Sweep &sweep : plan.sweeps)
      for (GenericOp member :
           llvm::concat<const GenericOp>(sweep.perRow, sweep.perElement))
        lanes.run(member);
  });
}

LogicalResult cuda::addRows(Launcher &launcher, kernel::FuncOp function,
                            kernel::GpuRowsAttr config) {
  auto op = cast<kernel::RowsOp>(function.getStages()[config.getStage()]);
  RowPlan plan(op);
  Index length = plan.getLaneLoopSize(launcher);
  int64_t lanes = config.getLanes(), threads = config.getThreads();
  Value fits = length % lanes < 1;
  auto require = [&](Value condition) {
    fits = launcher.b.createOrFold<arith::AndIOp>(fits, condition);
  };
  // 0 wraps around, and so is too long.
  if (config.getMaxLength() > 0)
    require(length - 1 < config.getMaxLength());
  if (config.getMinLength() > 0)
    require(launcher.index(config.getMinLength() - 1) < length);
  if (config.getTeam() == 0)
    return launcher.add({config.getName(), fits,
                         countVectors(launcher, op, lanes).ceilDiv(threads),
                         threads, lanes},
                        [&](DeviceKernel &k) -> Value {
                          emitElementwise(k, op, k.block * threads + k.thread);
                          return plan.getLaneLoopSize(k);
                        });

  RowSchedule schedule{threads, config.getTeam(), config.getMaxLength(),
                       config.getUnrolled()};
  Index numRows = launcher.countPoints(plan.nest, plan.rowLoops);
  return launcher.add({config.getName(), fits,
                       numRows.ceilDiv(threads / schedule.team), threads, lanes,
                       countSharedBytes(op, schedule, lanes)},
                      [&](DeviceKernel &k) -> Value {
                        emitRows(k, op, schedule, k.block);
                        return plan.getLaneLoopSize(k);
                      });
}

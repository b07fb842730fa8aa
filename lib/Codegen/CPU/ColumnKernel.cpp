//===- ColumnKernel.cpp - Reductions across rows --------------------------===//
//
// The lanes are neighboring columns, each with a reduction of its own. Elements
// are added in the order of a row kernel, and so give the same bits. Where
// columns are few, a first phase shares out the partial sums of each.
//
//===----------------------------------------------------------------------===//

#include "RowKernel.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

/// A shorter column is done before threads would have passed its sums on.
static constexpr int64_t kLeastSplitElements = 512;

namespace {
class ColumnKernel : RowPlan {
public:
  ColumnKernel(CpuKernel &k, kernel::RowsOp op, unsigned columnLoop)
      : RowPlan(op), k(k), columnLoop(columnLoop), point(nest.getNumLoops()) {}
  void emit();

private:
  LaneEmitter getEmitter(const VectorStep &columns);
  void emitElement(const Sweep &sweep, const VectorStep &columns, Index number,
                   Index partial);
  void emitSegment(const Sweep &sweep, const VectorStep &columns,
                   const Segment &segment);
  void emitLongSums(const Sweep &sweep, const VectorStep &columns);
  void sumPartials(const Sweep &sweep, const VectorStep &columns);
  void combinePartials(const Sweep &sweep, const VectorStep &columns);
  void emitSweep(const Sweep &sweep, const VectorStep &columns);
  void emitSplitSweep(Value isFirst, const VectorStep &columns, Index vector);
  void emitWholeColumns();
  void withColumns(Index task, Index width,
                   function_ref<void(const VectorStep &)> body);
  int64_t countPartials(const Sweep &sweep);

  CpuKernel &k;
  unsigned columnLoop;
  /// Scratch: a vector for each element that is reloaded, and each partial sum.
  DenseMap<Value, Value> caches;
  /// Scratch: a vector of f64 for each partial sum of a long sum.
  DenseMap<Value, Value> totals;

  /// Null if there is only one phase.
  Value isSplit;
  /// The partial sums that the first phase leaves.
  DenseMap<Value, Value> handovers;

  /// The current task takes every `stride`-th partial sum from `firstPartial`.
  Index firstPartial = k.index(0), stride = k.index(1);
  SmallVector<Value> point;
  DenseMap<Value, Lanes> columnValues;
};
} // namespace

static VectorType getLanesType(Value tensor) {
  return getVectorType(getElementTypeOrSelf(tensor));
}

/// A few terms whose order does not matter need no more than one.
int64_t ColumnKernel::countPartials(const Sweep &sweep) {
  bool isShort = middleLoops.empty() && nest.getStaticSize(*laneLoop).value_or(
                                            kPartialSums) < kPartialSums;
  return isShort && llvm::none_of(sweep.reductions, isOrdered) ? 1
                                                               : kPartialSums;
}

LaneEmitter ColumnKernel::getEmitter(const VectorStep &columns) {
  LaneEmitter lanes(k, {columns.start, columns.mask, {}});
  lanes.setPoint(point, columnLoop);
  for (auto [tensor, value] : columnValues)
    lanes.bind(tensor, value);
  return lanes;
}

void ColumnKernel::emitElement(const Sweep &sweep, const VectorStep &columns,
                               Index number, Index partial) {
  LaneEmitter lanes = getEmitter(columns);
  for (Value tensor : sweep.reloaded)
    lanes.bind(tensor,
               k.recall(getLanesType(tensor), caches[tensor], number * kLanes));
  for (GenericOp member : sweep.perElement) {
    Lanes value = lanes.compute(member);
    lanes.define(member, value);
    if (Value cache = caches.lookup(member.getResult(0)))
      k.keep(lanes.toVector(value), cache, number * kLanes);
  }
  for (GenericOp member : sweep.reductions) {
    Value result = member.getResult(0);
    Value element =
        lanes.toVector(lanes.compute(member, getReducedElement(member)));
    Value soFar = k.recall(element.getType(), caches[result], partial * kLanes);
    k.keep(accumulate(k, member, soFar, element), caches[result],
           partial * kLanes);
  }
}

void ColumnKernel::emitSegment(const Sweep &sweep, const VectorStep &columns,
                               const Segment &segment) {
  Index length = getLaneLoopSize(k);
  k.forRange(segment.endLine - segment.firstLine, 1, [&](Index line) {
    Index middle = segment.firstLine + line;
    k.locate(nest, middleLoops, middle, point);
    // A segment starts at a multiple of `kPartialSums`.
    Index begin = segment.end.min(segment.begin + firstPartial);
    k.forRange((segment.end - begin).ceilDiv(stride), 1, [&](Index number) {
      Index position = begin + number * stride;
      point[*laneLoop] = position;
      emitElement(sweep, columns, middle * length + position,
                  position % countPartials(sweep));
    });
  });
}

void ColumnKernel::emitLongSums(const Sweep &sweep, const VectorStep &columns) {
  Type f64 = k.b.getF64Type();
  auto forEachPartialSum = [&](function_ref<void(GenericOp, Index)> body) {
    for (GenericOp sum : llvm::make_filter_range(sweep.reductions, isFloatSum))
      k.forRange(k.index(kPartialSums * kLanes), kLanes,
                 [&](Index at) { body(sum, at); });
  };
  forEachPartialSum([&](GenericOp sum, Index at) {
    k.keep(castPartialSums(k.b, buildEmptyPartials(k, sum), f64),
           totals[sum.getResult(0)], at);
  });
  forEachSegment(k, {}, [&](const Segment &segment, ValueRange) {
    emitSegment(sweep, columns, segment);
    forEachPartialSum([&](GenericOp sum, Index at) {
      Value result = sum.getResult(0);
      Value partial = k.recall(getLanesType(result), caches[result], at);
      Value total = k.recall(getVectorType(f64), totals[result], at);
      k.keep(
          arith::AddFOp::create(k.b, total, castPartialSums(k.b, partial, f64)),
          totals[result], at);
      k.keep(buildEmptyPartials(k, sum), caches[result], at);
    });
    return SmallVector<Value>();
  });
  forEachPartialSum([&](GenericOp sum, Index at) {
    Value result = sum.getResult(0);
    Value total = k.recall(getVectorType(f64), totals[result], at);
    k.keep(castPartialSums(k.b, total, getElementTypeOrSelf(result)),
           caches[result], at);
  });
}

void ColumnKernel::sumPartials(const Sweep &sweep, const VectorStep &columns) {
  for (GenericOp member : sweep.reductions)
    k.forRange(k.index(countPartials(sweep)), 1, [&](Index partial) {
      k.keep(buildEmptyPartials(k, member), caches[member.getResult(0)],
             partial * kLanes);
    });
  if (hasLongSums(k, sweep))
    emitLongSums(sweep, columns);
  else
    emitSegment(sweep, columns, getWholeRow(k));
  point[*laneLoop] = nullptr;
  for (unsigned loop : middleLoops)
    point[loop] = nullptr;
}

void ColumnKernel::combinePartials(const Sweep &sweep,
                                   const VectorStep &columns) {
  int64_t count = countPartials(sweep);
  for (GenericOp member : sweep.reductions) {
    Value result = member.getResult(0);
    SmallVector<Value> sums;
    for (int64_t partial : llvm::seq(count))
      sums.push_back(k.recall(getLanesType(result), caches[result],
                              k.index(partial * kLanes)));
    for (int64_t distance = count / 2; distance > 0; distance /= 2)
      for (int64_t i : llvm::seq(distance))
        sums[i] = accumulate(k, member, sums[i], sums[i + distance]);
    LaneEmitter lanes = getEmitter(columns);
    Value initial =
        lanes.toVector(lanes.read(member, *member.getDpsInitOperand(0)));
    Value total = accumulate(k, member, initial, sums[0]);
    lanes.define(member, total);
    columnValues[result] = total;
  }
}

void ColumnKernel::emitSweep(const Sweep &sweep, const VectorStep &columns) {
  for (GenericOp member : sweep.perRow) {
    LaneEmitter lanes = getEmitter(columns);
    Lanes value = lanes.compute(member);
    lanes.define(member, value);
    columnValues[member.getResult(0)] = value;
  }
  if (!sweep.perElement.empty() || !sweep.reductions.empty())
    sumPartials(sweep, columns);
  combinePartials(sweep, columns);
}

void ColumnKernel::emitSplitSweep(Value isFirst, const VectorStep &columns,
                                  Index vector) {
  const Sweep &sweep = sweeps.front();
  auto move = [&](Index partial, bool handsOver) {
    for (GenericOp member : sweep.reductions) {
      Value result = member.getResult(0), own = caches[result];
      Type element = getElementTypeOrSelf(own);
      Value shared = k.view(handovers[result],
                            (vector * kPartialSums + partial) * kLanes *
                                getByteWidth(element),
                            element, k.index(kLanes));
      if (handsOver)
        k.keep(k.loadVector(element, kLanes, own, partial * kLanes), shared,
               k.index(0));
      else
        k.keep(k.loadVector(element, kLanes, shared, k.index(0)), own,
               partial * kLanes);
    }
  };
  Value isSummed = arith::XOrIOp::create(k.b, isSplit, isFirst);
  k.unless(isSummed, [&] { sumPartials(sweep, columns); });
  k.when(isFirst, [&] { move(firstPartial, /*handsOver=*/true); });
  k.when(isSummed, [&] {
    k.forRange(k.index(kPartialSums), 1,
               [&](Index partial) { move(partial, /*handsOver=*/false); });
  });
  k.unless(isFirst, [&] {
    combinePartials(sweep, columns);
    for (const Sweep &later : ArrayRef(sweeps).drop_front())
      emitSweep(later, columns);
  });
}

/// `task` counts the runs of `width` columns in all rows.
void ColumnKernel::withColumns(Index task, Index width,
                               function_ref<void(const VectorStep &)> body) {
  Index numColumns = k.getLoopSize(nest, columnLoop);
  Index tasksOfRow = numColumns.ceilDiv(width).max(1);
  k.locate(nest, rowLoops, task / tasksOfRow, point);
  Index first = task % tasksOfRow * width;
  k.forEachVector(first, numColumns.min(first + width), numColumns,
                  [&](const VectorStep &columns) {
                    columnValues.clear();
                    body(columns);
                  });
}

/// A task is one vector of columns, or all of a row's if rows are plenty.
void ColumnKernel::emitWholeColumns() {
  Index numRows = k.countPoints(nest, rowLoops);
  Index numColumns = k.getLoopSize(nest, columnLoop);
  Index width = k.select(numRows < k.countWantedTasks() * 2, k.index(kLanes),
                         numColumns.max(1).roundUp(kLanes));
  k.forEachTask(numRows * numColumns.ceilDiv(width), [&](Index task, Index) {
    withColumns(task, width, [&](const VectorStep &columns) {
      for (const Sweep &sweep : sweeps)
        emitSweep(sweep, columns);
    });
    return task;
  });
}

void ColumnKernel::emit() {
  Index numElements = k.countPoints(nest, middleLoops) * getLaneLoopSize(k);
  auto reserveFor = [&](Value tensor, Index count) {
    if (!caches.contains(tensor))
      caches[tensor] = k.reserve(getElementTypeOrSelf(tensor), count * kLanes);
  };
  for (const Sweep &sweep : sweeps) {
    for (Value tensor : sweep.reloaded)
      reserveFor(tensor, numElements);
    for (GenericOp member : sweep.reductions) {
      reserveFor(member.getResult(0), k.index(kPartialSums));
      if (isFloatSum(member) && hasLongSums(k, sweep))
        totals[member.getResult(0)] =
            k.reserve(k.b.getF64Type(), k.index(kPartialSums * kLanes));
    }
  }

  llvm::erase(rowLoops, columnLoop);
  Index numVectors = k.countPoints(nest, rowLoops) *
                     k.getLoopSize(nest, columnLoop).ceilDiv(kLanes);
  bool passesOnce =
      sweeps.front().perRow.empty() &&
      llvm::all_of(ArrayRef(sweeps).drop_front(), [](const Sweep &later) {
        return later.perElement.empty() && later.reductions.empty();
      });
  if (!passesOnce || numElements.getConstant().value_or(kLeastSplitElements) <
                         kLeastSplitElements)
    return emitWholeColumns();

  isSplit =
      arith::AndIOp::create(k.b, numVectors < k.countThreads(),
                            k.index(kLeastSplitElements - 1) < numElements);
  Index numPartials = numVectors * kPartialSums;
  for (GenericOp member : sweeps.front().reductions)
    handovers[member.getResult(0)] = k.reserveShared(
        k.select(isSplit, numPartials, k.index(0)) * kLanes *
        getByteWidth(getElementTypeOrSelf(member.getResult(0))));
  k.forEachTask(isSplit, numPartials, numVectors,
                [&](Value isFirst, Index task, Index) {
                  stride = k.select(isFirst, k.index(kPartialSums), k.index(1));
                  firstPartial = task % stride;
                  withColumns(task / stride, k.index(kLanes),
                              [&](const VectorStep &columns) {
                                emitSplitSweep(isFirst, columns, task / stride);
                              });
                  return task;
                });
}

void cpu::emitColumnKernel(CpuKernel &k, kernel::RowsOp op,
                           kernel::CpuColumnsAttr config) {
  ColumnKernel(k, op, config.getLoop()).emit();
}

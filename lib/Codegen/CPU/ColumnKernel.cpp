//===- ColumnKernel.cpp - Reductions across rows --------------------------===//
//
// The lanes are neighboring columns, each with a reduction of its own. Elements
// are added in the order of a row kernel, and so give the same bits.
//
//===----------------------------------------------------------------------===//

#include "RowKernel.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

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
  void emitSweep(const Sweep &sweep, const VectorStep &columns);

  CpuKernel &k;
  unsigned columnLoop;
  /// Scratch: a vector for each element that is reloaded, and each partial sum.
  DenseMap<Value, Value> caches;
  /// Scratch: a vector of f64 for each partial sum of a long sum.
  DenseMap<Value, Value> totals;

  SmallVector<Value> point;
  DenseMap<Value, Lanes> columnValues;
};
} // namespace

static VectorType getLanesType(Value tensor) {
  return getVectorType(getElementTypeOrSelf(tensor));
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
    k.forRange(segment.end - segment.begin, 1, [&](Index offset) {
      Index position = segment.begin + offset;
      point[*laneLoop] = position;
      emitElement(sweep, columns, middle * length + position,
                  position % kPartialSums);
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

void ColumnKernel::emitSweep(const Sweep &sweep, const VectorStep &columns) {
  for (GenericOp member : sweep.perRow) {
    LaneEmitter lanes = getEmitter(columns);
    Lanes value = lanes.compute(member);
    lanes.define(member, value);
    columnValues[member.getResult(0)] = value;
  }
  for (GenericOp member : sweep.reductions)
    k.forRange(k.index(kPartialSums), 1, [&](Index partial) {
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

  for (GenericOp member : sweep.reductions) {
    Value result = member.getResult(0);
    SmallVector<Value> sums;
    for (int64_t partial : llvm::seq(kPartialSums))
      sums.push_back(k.recall(getLanesType(result), caches[result],
                              k.index(partial * kLanes)));
    for (int64_t distance = kPartialSums / 2; distance > 0; distance /= 2)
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
  Index numColumns = k.getLoopSize(nest, columnLoop);
  Index numVectors = numColumns.ceilDiv(kLanes);
  k.forEachTask(k.countPoints(nest, rowLoops) * numVectors,
                [&](Index task, Index) {
                  k.locate(nest, rowLoops, task / numVectors.max(1), point);
                  Index first = task % numVectors.max(1) * kLanes;
                  k.forEachVector(first, numColumns.min(first + kLanes),
                                  numColumns, [&](const VectorStep &columns) {
                                    columnValues.clear();
                                    for (const Sweep &sweep : sweeps)
                                      emitSweep(sweep, columns);
                                  });
                  return task;
                });
}

void cpu::emitColumnKernel(CpuKernel &k, kernel::RowsOp op,
                           kernel::CpuColumnsAttr config) {
  ColumnKernel(k, op, config.getLoop()).emit();
}

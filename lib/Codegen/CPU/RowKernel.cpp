//===- RowKernel.cpp - Elementwise ops and reductions over rows -----------===//

#include "RowKernel.h"
#include "qdq/Codegen/IR/Reads.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

/// For a maximum that skips NaN and starts at a number: that number. No partial
/// result is then NaN, and a step is one instruction instead of three.
static std::optional<APFloat> getFloorOfMaximum(GenericOp reduction) {
  Value filling = getFilling(reduction.getOutputs()[0]);
  APFloat start(0.0);
  if (isa<arith::MaxNumFOp>(matchCombiner(reduction)) && filling &&
      matchPattern(filling, m_ConstantFloat(&start)) && !start.isNaN())
    return start;
  return std::nullopt;
}

Value cpu::buildEmptyPartials(CpuKernel &k, GenericOp reduction) {
  std::optional<APFloat> floor = getFloorOfMaximum(reduction);
  return LaneEmitter(k).toVector(
      floor ? k.getScalar(getFilling(reduction.getOutputs()[0]))
            : buildNeutral(k.b, reduction));
}

Value cpu::accumulate(CpuKernel &k, GenericOp reduction, Value soFar,
                      Value element) {
  Operation *combiner = matchCombiner(reduction);
  // LLVM forgets these flags where it narrows a vector to one lane.
  bool isPlain = isa<arith::MinimumFOp, arith::MaximumFOp>(combiner) &&
                 arith::bitEnumContainsAll(
                     cast<arith::ArithFastMathInterface>(combiner)
                         .getFastMathFlagsAttr()
                         .getValue(),
                     arith::FastMathFlags::nnan | arith::FastMathFlags::nsz);
  if (!isPlain && !getFloorOfMaximum(reduction))
    return LaneEmitter(k).apply(combiner, {soFar, element}).value;
  auto isBeyond = isa<arith::MinimumFOp>(combiner) ? arith::CmpFPredicate::OLT
                                                   : arith::CmpFPredicate::OGT;
  return arith::SelectOp::create(
      k.b, arith::CmpFOp::create(k.b, isBeyond, element, soFar), element,
      soFar);
}

Index RowSweeper::countRowElements() {
  return k.countPoints(nest, middleLoops) * getLaneLoopSize(k).roundUp(kLanes);
}

/// For a short row, its tree of partial sums and the scale that follows would
/// take longer than its elements.
void RowSweeper::findAcrossRows() {
  constexpr int64_t kMostElements = 1024;
  if (countRowElements().getConstant().value_or(0) > kMostElements ||
      rowLoops.empty())
    return;
  auto isKnown = [&](Value operand) {
    return !isa<TensorType>(operand.getType()) || getFilling(operand) ||
           acrossRows.contains(operand);
  };
  // Lanes past the last row hold anything.
  auto isHarmless = [](Operation &op) {
    return isa<arith::ArithDialect, math::MathDialect>(op.getDialect()) &&
           isPure(&op);
  };
  for (auto [sweep, next] : llvm::zip(sweeps, llvm::drop_begin(sweeps))) {
    for (GenericOp member : sweep.reductions)
      if (getFilling(member.getOutputs()[0]))
        acrossRows.insert(member.getResult(0));
    for (GenericOp member : next.perRow)
      if (member.isAllParallelLoops() && member.getNumDpsInputs() > 0 &&
          member.getRegionOutputArgs()[0].use_empty() &&
          llvm::all_of(member.getInputs(), isKnown) &&
          llvm::all_of(member.getBody()->without_terminator(), isHarmless))
        acrossRows.insert(member.getResult(0));
  }
}

void RowSweeper::reserve(Index mostRows) {
  findAcrossRows();
  Index paddedRows = mostRows.roundUp(kLanes);
  auto reserveFor = [&](Value tensor, Index count) {
    if (!caches.contains(tensor))
      caches[tensor] = k.reserve(getElementTypeOrSelf(tensor), count);
  };
  for (const Sweep &sweep : sweeps)
    for (Value tensor : sweep.reloaded)
      reserveFor(tensor, mostRows * countRowElements());
  for (Sweep &sweep : sweeps) {
    for (GenericOp member :
         llvm::concat<GenericOp>(sweep.perRow, sweep.reductions)) {
      Value result = member.getResult(0);
      if (&sweep != &sweeps.back() || acrossRows.contains(result))
        reserveFor(result, paddedRows);
      if (isReduction(member) && acrossRows.contains(result))
        partials[result] =
            k.reserve(getElementTypeOrSelf(result), paddedRows * kLanes);
    }
  }
}

/// For the values of the whole row if `step` is null.
LaneEmitter RowSweeper::getEmitter(const VectorStep *step) {
  LaneEmitter lanes = step ? LaneEmitter(k, *step) : LaneEmitter(k);
  lanes.setPoint(point, step ? laneLoop : std::nullopt);
  for (auto [tensor, value] : rowValues)
    lanes.bind(tensor, value);
  return lanes;
}

void RowSweeper::defineRowValue(GenericOp member, LaneEmitter &lanes,
                                Lanes value, Index slot) {
  Value scalar = value.isVector() ? vector::ExtractOp::create(b, value.value, 0)
                                  : value.value;
  lanes.define(member, scalar);
  rowValues[member.getResult(0)] = scalar;
  if (Value cache = caches.lookup(member.getResult(0)))
    k.keep(scalar, cache, slot);
}

SmallVector<Value> RowSweeper::emitStep(const Sweep &sweep,
                                        const VectorStep &step,
                                        Index cacheOffset, ValueRange partial) {
  LaneEmitter lanes = getEmitter(&step);
  // A cache is padded to whole vectors, and so needs no mask.
  Index offset = cacheOffset + step.start;
  for (Value tensor : sweep.reloaded)
    lanes.bind(tensor, k.recall(getVectorType(getElementTypeOrSelf(tensor)),
                                caches[tensor], offset));
  for (GenericOp member : sweep.perElement) {
    Lanes value = lanes.compute(member);
    lanes.define(member, value);
    if (Value cache = caches.lookup(member.getResult(0)))
      k.keep(lanes.toVector(value), cache, offset);
  }

  SmallVector<Value> updated;
  for (auto [member, soFar] : llvm::zip_equal(sweep.reductions, partial)) {
    Value next = accumulate(
        k, member, soFar,
        lanes.toVector(lanes.compute(member, getReducedElement(member))));
    updated.push_back(
        step.mask ? arith::SelectOp::create(b, step.mask, next, soFar) : next);
  }
  return updated;
}

void RowSweeper::emitSweep(const Sweep &sweep, Index slot, Index begin,
                           Index end) {
  for (auto &[tensor, value] : rowValues)
    value = k.recall(getElementTypeOrSelf(tensor), caches[tensor], slot);
  for (GenericOp member : std::exchange(unstored, {}))
    getEmitter(nullptr).define(member, rowValues[member.getResult(0)]);
  for (GenericOp member : sweep.perRow) {
    if (acrossRows.contains(member.getResult(0)))
      continue;
    LaneEmitter lanes = getEmitter(nullptr);
    defineRowValue(member, lanes, lanes.compute(member), slot);
  }
  if (sweep.perElement.empty() && sweep.reductions.empty())
    return;

  SmallVector<Value> partial;
  for (GenericOp member : sweep.reductions)
    partial.push_back(buildEmptyPartials(k, member));
  Index length = getLaneLoopSize(k),
        numMiddles = k.countPoints(nest, middleLoops);
  auto sweepSegment = [&](const Segment &segment, ValueRange values) {
    auto sweepLine = [&](Index middle, ValueRange carried) {
      k.locate(nest, middleLoops, middle, point);
      Index cacheOffset = (slot * numMiddles + middle) * length.roundUp(kLanes);
      return k.forEachVector(segment.begin, segment.end.min(end), length,
                             carried,
                             [&](const VectorStep &step, ValueRange soFar) {
                               return emitStep(sweep, step, cacheOffset, soFar);
                             });
    };
    return middleLoops.empty() ? sweepLine(k.index(0), values)
                               : k.forRange(segment.firstLine, segment.endLine,
                                            1, values, sweepLine);
  };
  partial = hasLongSums(k, sweep)
                ? sumSegments(k, sweep, partial, sweepSegment)
                : sweepSegment({k.index(0), numMiddles, begin, end}, partial);
  for (unsigned loop : middleLoops)
    point[loop] = nullptr;

  for (auto [member, lanesSoFar] : llvm::zip_equal(sweep.reductions, partial)) {
    GenericOp op = member;
    if (Value scratch = partials.lookup(op.getResult(0))) {
      k.keep(lanesSoFar, scratch, slot * kLanes);
      continue;
    }
    // A fixed tree, unlike `vector.reduction`, whose order is the target's.
    Value total = lanesSoFar;
    for (int64_t distance = kLanes / 2; distance > 0; distance /= 2) {
      SmallVector<int64_t> partners = llvm::map_to_vector(
          llvm::seq(kLanes), [&](int64_t lane) { return lane ^ distance; });
      total = accumulate(k, op, total,
                         vector::ShuffleOp::create(b, total, total, partners));
    }
    LaneEmitter lanes = getEmitter(nullptr);
    Value initial = lanes.toVector(lanes.read(op, *op.getDpsInitOperand(0)));
    defineRowValue(op, lanes, accumulate(k, op, initial, total), slot);
  }
}

/// The same tree as for one row. Each level puts the halved sums of two rows
/// into one vector, and the last has the total of a row in each lane.
static Value reduceSquare(CpuKernel &k, GenericOp reduction,
                          SmallVector<Value> rows) {
  for (int64_t bit = kLanes / 2; bit > 0; bit /= 2)
    for (int64_t row : llvm::seq(bit)) {
      auto take = [&](int64_t half) -> Value {
        return vector::ShuffleOp::create(
            k.b, rows[row], rows[row + bit],
            llvm::map_to_vector(llvm::seq(kLanes), [&](int64_t lane) {
              return ((lane & bit) ? kLanes : 0) + (lane & ~bit) + half;
            }));
      };
      Value lower = take(0);
      rows[row] = accumulate(k, reduction, lower, take(bit));
    }
  return rows[0];
}

/// For `kLanes` rows from `slot` on.
void RowSweeper::finishAcrossRows(const Sweep &sweep, const Sweep &next,
                                  Index slot) {
  LaneEmitter lanes(k);
  lanes.setPoint(SmallVector<Value>(nest.getNumLoops()), std::nullopt);
  for (Value tensor : llvm::make_first_range(rowValues))
    if (acrossRows.contains(tensor))
      lanes.bind(tensor, k.recall(getVectorType(getElementTypeOrSelf(tensor)),
                                  caches[tensor], slot));
  auto keep = [&](GenericOp member, Value values) {
    lanes.bind(member.getResult(0), values);
    k.keep(values, caches[member.getResult(0)], slot);
    rowValues[member.getResult(0)] = nullptr;
    unstored.push_back(member);
  };
  for (GenericOp member : sweep.reductions) {
    Value result = member.getResult(0);
    if (!acrossRows.contains(result))
      continue;
    auto rows = llvm::map_to_vector(llvm::seq(kLanes), [&](int64_t row) {
      return k.recall(getVectorType(getElementTypeOrSelf(result)),
                      partials[result], (slot + row) * kLanes);
    });
    Value initial =
        lanes.toVector(lanes.read(member, *member.getDpsInitOperand(0)));
    keep(member, accumulate(k, member, initial, reduceSquare(k, member, rows)));
  }
  for (GenericOp member : next.perRow)
    if (acrossRows.contains(member.getResult(0)))
      keep(member, lanes.toVector(lanes.compute(member)));
}

void RowSweeper::emit(const Rows &rows, Index begin, Index end) {
  for (const Sweep &sweep : sweeps) {
    k.forEachRow(rows, [&](SmallVector<Value> row, Index slot) {
      point = std::move(row);
      emitSweep(sweep, slot, begin, end);
    });
    if (&sweep != &sweeps.back() && !acrossRows.empty())
      k.forRange(rows.count, kLanes, [&](Index first) {
        finishAcrossRows(sweep, *std::next(&sweep), rows.slot + first);
      });
  }
}

void cpu::emitRowKernel(CpuKernel &k, kernel::RowsOp op,
                        kernel::CpuRowsAttr config) {
  RowSweeper sweeper(k, op);
  int64_t taskElements = config.getTaskElements();
  // A task is several short rows, or, if nothing is reduced, part of a long
  // one.
  bool splitsRows = sweeper.sweeps[0].reductions.empty();
  Index length = sweeper.getLaneLoopSize(k);
  Index numRows = k.countPoints(sweeper.nest, sweeper.rowLoops);
  Index rowsPerTask =
      (k.index(taskElements) / sweeper.countRowElements().max(1))
          .min(numRows / k.countWantedTasks())
          .max(1);
  Index numParts = splitsRows ? length.ceilDiv(taskElements) : k.index(1);
  sweeper.reserve(rowsPerTask);
  k.forEachTask(numRows.ceilDiv(rowsPerTask) * numParts, [&](Index task,
                                                             Index) {
    Index firstRow = task / numParts.max(1) * rowsPerTask;
    Index begin = task % numParts.max(1) * taskElements;
    sweeper.emit({sweeper.nest, SmallVector<Value>(sweeper.nest.getNumLoops()),
                  sweeper.rowLoops, firstRow,
                  rowsPerTask.min(numRows - firstRow), k.index(0)},
                 begin, splitsRows ? length.min(begin + taskElements) : length);
    return task;
  });
}

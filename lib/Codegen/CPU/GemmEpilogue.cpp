//===- GemmEpilogue.cpp - From accumulators to results --------------------===//

#include "Gemm.h"
#include "qdq/Codegen/IR/Reads.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// Of one row of a tile that spans a panel.
static constexpr int64_t kTileVectors = kPanelColumns / kLanes;

namespace {
/// Builds one task of matmuls whose epilogues feed each other.
class TaskEmitter {
public:
  TaskEmitter(CpuKernel &k, MutableArrayRef<Gemm> gemms, const GemmTask &task,
              Value lookahead)
      : k(k), gemms(gemms), first(gemms.front()), task(task),
        lookahead(lookahead), firstColumn(task.panel * kPanelColumns) {}

  void emit();

private:
  size_t countJoinedLoops() const;
  bool mayOverlap();
  int64_t countParts() const {
    int64_t numVectors = first.schedule.tile.m * kTileVectors;
    return first.schedule.overlapParts < numVectors ? kTileVectors : numVectors;
  }
  Rows takeRows(Index offset, Index count) const;
  void multiply(const Rows &chunk);
  void finish(const Rows &chunk, Index begin, Index end, Index whole,
              function_ref<void()> advance = nullptr);
  void overlapTiles(Index numTiles);

  CpuKernel &k;
  MutableArrayRef<Gemm> gemms;
  Gemm &first;
  const GemmTask &task;
  Value lookahead;
  Index firstColumn;
  size_t numJoined = countJoinedLoops();
};
} // namespace

/// The lines of an image are short, so it pays to run through them as one.
size_t TaskEmitter::countJoinedLoops() const {
  auto joins = [&](kernel::MatmulOp op, unsigned outer, unsigned inner) {
    return llvm::all_of(ArrayRef{op.getAccumulators(), op.getIndexedInit(),
                                 op.getLhs().zeroPoint, op.getRhs().zeroPoint},
                        [&](IndexedTensor operand) {
                          return areJoinable(operand, outer, inner);
                        }) &&
           llvm::all_of(getMembers(op.getEpilogue()), [&](auto member) {
             ArrayRef<int64_t> loops = getStageLoops(member);
             auto find = [&](unsigned loop) {
               return llvm::find(loops, loop) - loops.begin();
             };
             return areJoinable(member, find(outer), find(inner));
           });
  };
  auto loops = llvm::filter_to_vector(first.loops.mLoops, [&](unsigned loop) {
    return first.nest.getStaticSize(loop) != 1;
  });
  size_t count = 1;
  for (; count < loops.size(); ++count)
    if (!llvm::all_of(gemms, [&](const Gemm &gemm) {
          return joins(gemm.op, loops.rbegin()[count],
                       loops.rbegin()[count - 1]);
        }))
      break;
  return count;
}

bool TaskEmitter::mayOverlap() {
  const GemmSchedule &schedule = first.schedule;
  return schedule.overlapParts >= kTileVectors && first.canInterleave() &&
         schedule.chunkRows >= schedule.tile.m &&
         first.sizeN.getConstant().value_or(kPanelColumns) >= kPanelColumns &&
         llvm::all_of(gemms, [](Gemm &gemm) { return gemm.op.hasPackedRhs(); });
}

Rows TaskEmitter::takeRows(Index offset, Index count) const {
  Rows chunk = task.rows;
  chunk.first = chunk.first + offset;
  chunk.count = count;
  chunk.slot = offset;
  chunk.numJoined = numJoined;
  return chunk;
}

void TaskEmitter::multiply(const Rows &chunk) {
  for (Gemm &gemm : gemms)
    gemm.multiply(task, chunk);
}

/// Runs the epilogues for the columns from `begin` to `end`. The rows are the
/// inner loop, so a column's scale and bias stay in registers.
void TaskEmitter::finish(const Rows &chunk, Index begin, Index end, Index whole,
                         function_ref<void()> advance) {
  bool advancesByColumn = countParts() == kTileVectors;
  auto finishVector = [&](const VectorStep &step, ArrayRef<Value> point,
                          Index slot) {
    if (advance && !advancesByColumn)
      advance();
    LaneEmitter lanes(k, {step.start, step.mask, {}});
    lanes.setPoint(point, first.loops.nLoop);
    for (Gemm &gemm : gemms) {
      Value sums = gemm.readAccumulators(lanes, task, chunk, slot,
                                         step.start - firstColumn);
      lanes.define(gemm.op.getAccumulators(),
                   lanes.add(sums, lanes.read(gemm.op.getIndexedInit())));
      for (linalg::GenericOp member : getMembers(gemm.op.getEpilogue()))
        lanes.define(member, lanes.compute(member));
    }
  };
  k.forEachRun(chunk, [&](const Rows &run) {
    Operation *columns = nullptr;
    k.forEachVector(begin, end, whole, [&](const VectorStep &step) {
      if (!step.mask)
        columns = k.b.getBlock()->getParentOp();
      if (advance && advancesByColumn)
        advance();
      k.forEachRow(
          run,
          [&](ArrayRef<Value> point, Index slot) {
            finishVector(step, point, slot);
          },
          lookahead);
    });
    if (columns)
      hoistInvariants(columns);
  });
}

/// Finishes all tiles but the last, whose sums stay in the accumulators. Each
/// part of an epilogue comes with a few steps of the next tile.
void TaskEmitter::overlapTiles(Index numTiles) {
  int64_t m = first.schedule.tile.m;
  multiply(takeRows(k.index(0), k.index(m)));
  k.forRange((numTiles - 1) * m, m, [&](Index offset) {
    Rows done = takeRows(offset, k.index(m));
    Rows next = takeRows(offset + m, k.index(m));
    first.multiplyBetween(
        task, next, countParts(), [&](function_ref<void()> advance) {
          finish(done, firstColumn, firstColumn + kPanelColumns,
                 k.index(kPanelColumns), advance);
        });
    for (Gemm &gemm : gemms.drop_front())
      gemm.multiply(task, next);
  });
}

void TaskEmitter::emit() {
  Index begin = firstColumn, end = firstColumn + kPanelColumns;
  if (task.isStrip) {
    begin = begin + k.index(task.stripColumn);
    end = k.select(task.isStrip, begin + kLanes, end);
  }
  end = end.min(first.countColumns(task));
  int64_t m = first.schedule.tile.m, chunkRows = first.schedule.chunkRows;
  Index numRows = task.rows.count;
  if (!mayOverlap())
    return k.forRange(numRows, chunkRows, [&](Index offset) {
      Rows chunk = takeRows(offset, (numRows - offset).min(chunkRows));
      multiply(chunk);
      finish(chunk, begin, end, first.sizeN);
    });

  Index numTiles = numRows / m;
  Value overlaps = arith::AndIOp::create(k.b, k.index(1) < numTiles,
                                         begin + (kPanelColumns - 1) < end);
  k.when(overlaps, [&] { overlapTiles(numTiles); });
  // The last overlapped tile is a chunk that is multiplied already.
  Index start = k.select(overlaps, (numTiles - 1) * m, k.index(0));
  Index step = k.select(overlaps, k.index(m), k.index(chunkRows));
  k.forRange((numRows - start).ceilDiv(step), 1, [&](Index number) {
    Index offset = start + number * step;
    Rows chunk = takeRows(offset, (numRows - offset).min(step));
    k.when(k.select(overlaps, number, k.index(1)).differsFrom(0),
           [&] { multiply(chunk); });
    finish(chunk, begin, end, first.sizeN);
  });
}

void cpu::emitGemmTask(CpuKernel &k, MutableArrayRef<Gemm> gemms,
                       const GemmTask &task, Value lookahead) {
  TaskEmitter(k, gemms, task, lookahead).emit();
}

//===- ScatterKernel.cpp - Updates in order, in place ---------------------===//
//
// Threads and lanes share out only the independent loops, so the updates of one
// element keep their order, and a sum its bits.
//
//===----------------------------------------------------------------------===//

#include "HostKernel.h"
#include "qdq/Codegen/Common/LaneEmitter.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// About how many updates make a task worth handing out.
static constexpr int64_t kTaskUpdates = 4096;
/// How much of an independent last loop a task takes.
static constexpr int64_t kTaskColumns = 128;

namespace {
class ScatterKernel {
public:
  ScatterKernel(HostKernel &kernel, const ScatterNest &nest)
      : k(kernel), nest(nest), point(nest.loops.size()),
        lastLoop(nest.loops.size() - 1) {}

  void emit();

private:
  Index getLength(unsigned loop) {
    return k.index(k.getScalar(nest.getLength(loop)));
  }
  void emitColumns(Index begin, Index end);
  /// Runs the loops from `loop` on, and of the last one `begin` to `end`.
  void emitLoops(unsigned loop, Index begin, Index end);

  HostKernel &k;
  const ScatterNest &nest;
  SmallVector<Value> point;
  unsigned lastLoop;
};
} // namespace

/// What is left after whole vectors goes one by one: a masked store is slow to
/// read back.
void ScatterKernel::emitColumns(Index begin, Index end) {
  std::optional<int64_t> length = getLength(lastLoop).getConstant();
  if (nest.isIndependent(lastLoop) && length.value_or(kLanes) >= kLanes) {
    Index tail = end - end % kLanes;
    k.forRange(tail - begin, kLanes, [&](Index offset) {
      LaneEmitter lanes(k, {begin + offset, nullptr, {}});
      point[lastLoop] = nullptr;
      lanes.setPoint(point, lastLoop);
      lanes.update(nest);
    });
    if (length.value_or(1) % kLanes == 0)
      return;
    begin = tail;
  }
  llvm::SaveAndRestore<int64_t> single(k.numLanes, 1);
  k.forRange(end - begin, 1, [&](Index offset) {
    LaneEmitter lanes(k);
    point[lastLoop] = begin + offset;
    lanes.setPoint(point, std::nullopt);
    lanes.update(nest);
  });
}

void ScatterKernel::emitLoops(unsigned loop, Index begin, Index end) {
  if (loop == lastLoop)
    return emitColumns(begin, end);
  k.forRange(getLength(loop), 1, [&](Index position) {
    point[loop] = position;
    emitLoops(loop + 1, begin, end);
  });
}

void ScatterKernel::emit() {
  // A row is a point of the independent loops that come first.
  unsigned numRowLoops = 0;
  Index numRows = k.index(1), rowUpdates = k.index(1);
  while (numRowLoops < lastLoop && nest.isIndependent(numRowLoops))
    numRows = numRows * getLength(numRowLoops++);
  for (unsigned loop : llvm::seq(numRowLoops, lastLoop + 1))
    rowUpdates = rowUpdates * getLength(loop);
  Index length = getLength(lastLoop);
  Index width =
      nest.isIndependent(lastLoop) ? k.index(kTaskColumns) : length.max(1);
  Index numStrips = length.ceilDiv(width);
  Index rowsPerTask = (k.index(kTaskUpdates) / rowUpdates.max(1)).max(1);

  k.forEachTask(
      numRows.ceilDiv(rowsPerTask) * numStrips, [&](Index task, Index) {
        Index firstRow = task / numStrips.max(1) * rowsPerTask;
        Index begin = task % numStrips.max(1) * width;
        k.forRange(rowsPerTask.min(numRows - firstRow), 1, [&](Index offset) {
          Index row = firstRow + offset;
          for (unsigned loop : llvm::reverse(llvm::seq(numRowLoops))) {
            point[loop] = loop == 0 ? row : row % getLength(loop).max(1);
            row = row / getLength(loop).max(1);
          }
          emitLoops(numRowLoops, begin, length.min(begin + width));
        });
        return task;
      });
}

void cpu::emitScatterKernel(HostKernel &kernel, const ScatterNest &nest) {
  ScatterKernel(kernel, nest).emit();
}

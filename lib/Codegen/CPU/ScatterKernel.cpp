//===- ScatterKernel.cpp - Updates in order, in place ---------------------===//
//
// Threads and lanes share out only the independent loops, so the updates of one
// element keep their order, and a sum its bits.
//
//===----------------------------------------------------------------------===//

#include "CpuKernel.h"
#include "qdq/Codegen/Emit/LaneEmitter.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

namespace {
class ScatterKernel {
public:
  ScatterKernel(CpuKernel &k, kernel::ScatterOp op)
      : k(k), nest(op.getNest()), point(nest.loops.size()),
        lastLoop(nest.loops.size() - 1) {}

  void emit(kernel::CpuScatterAttr config);

private:
  Index getLength(unsigned loop) {
    return k.index(k.getScalar(nest.getLength(loop)));
  }
  void emitColumns(Index begin, Index end);
  /// Runs the loops from `loop` on, and of the last one `begin` to `end`.
  void emitLoops(unsigned loop, Index begin, Index end);

  CpuKernel &k;
  ScatterNest nest;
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

void ScatterKernel::emit(kernel::CpuScatterAttr config) {
  // A row is a point of the independent loops that come first.
  unsigned numRowLoops = 0;
  Index numRows = k.index(1), rowUpdates = k.index(1);
  while (numRowLoops < lastLoop && nest.isIndependent(numRowLoops))
    numRows = numRows * getLength(numRowLoops++);
  for (unsigned loop : llvm::seq(numRowLoops, lastLoop + 1))
    rowUpdates = rowUpdates * getLength(loop);
  Index length = getLength(lastLoop);
  Index width = nest.isIndependent(lastLoop) ? k.index(config.getTaskColumns())
                                             : length.max(1);
  Index numParts = length.ceilDiv(width);
  Index rowsPerTask =
      (k.index(config.getTaskUpdates()) / rowUpdates.max(1)).max(1);

  k.forEachTask(
      numRows.ceilDiv(rowsPerTask) * numParts, [&](Index task, Index) {
        Index firstRow = task / numParts.max(1) * rowsPerTask;
        Index begin = task % numParts.max(1) * width;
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

void cpu::emitScatterKernel(CpuKernel &k, kernel::ScatterOp op,
                            kernel::CpuScatterAttr config) {
  ScatterKernel(k, op).emit(config);
}

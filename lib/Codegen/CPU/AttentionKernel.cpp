//===- AttentionKernel.cpp - Two matmuls and the softmax between them -----===//
//
// A task takes a few queries of one head through all three stages, so only
// their scores ever exist. It has each row whole, and so gives the bits that
// three kernels would. A thread packs a head's keys and values once.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"
#include "RowKernel.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

namespace {
/// What one stage leaves for the next.
struct Handover {
  Value tensor, scratch;
  Index rowStride;
};
} // namespace

static Handover reserveHandover(CpuKernel &k, Value tensor, int64_t numRows) {
  Index length = k.getSize(tensor, getTensorType(tensor).getRank() - 1);
  // An odd number of vectors keeps the rows out of each other's cache sets.
  Index stride = length.getConstant() == 1
                     ? k.index(kLanes)
                     : length.roundUp(2 * kLanes) + kLanes;
  return {tensor, k.reserve(getElementTypeOrSelf(tensor), stride * numRows),
          stride};
}

void cpu::emitAttentionKernel(CpuKernel &k, kernel::AttentionOp op,
                              kernel::CpuAttentionAttr config) {
  int64_t taskQueries = config.getQueries();
  GemmSchedule schedule{{config.getM(), config.getN()}, taskQueries, 0};
  Gemm scores(k, op.getScores(), schedule), output(k, op.getOutput(), schedule);
  RowSweeper softmax(k, op.getSoftmax());
  SmallVector<Handover> handovers;
  for (ValueRange results :
       {op.getScores().getResults(), op.getSoftmax().getResults()})
    for (Value tensor : results)
      handovers.push_back(reserveHandover(k, tensor, taskQueries));
  auto placeWindows = [&](Index firstRow) {
    for (const Handover &each : handovers)
      k.setWindow(each.tensor, each.scratch, {firstRow, each.rowStride});
  };
  placeWindows(k.index(0));
  Index blockRows = k.index(taskQueries);
  scores.reserve(blockRows, scores.numPanels);
  softmax.reserve(blockRows);
  output.reserve(blockRows, output.numPanels);

  unsigned queryLoop = op.getQueryLoop();
  auto headLoops = llvm::to_vector(llvm::seq(queryLoop));
  auto kvGroup = static_cast<int64_t>(op.getKvGroup());
  Index numQueries = k.getLoopSize(scores.nest, queryLoop);
  Index numBlocks = numQueries.ceilDiv(taskQueries);
  auto emitTask = [&](Index task, Index packedKvHead) {
    Index head = task / numBlocks.max(1),
          firstRow = task % numBlocks.max(1) * taskQueries;
    SmallVector<Value> point(scores.nest.getNumLoops());
    k.locate(scores.nest, headLoops, head, point);
    auto getRows = [&](const LoopNest &nest) {
      return Rows{nest,
                  point,
                  {queryLoop},
                  firstRow,
                  blockRows.min(numQueries - firstRow),
                  k.index(0)};
    };
    auto multiply = [&](Gemm &gemm) {
      Rows rows = getRows(gemm.nest);
      gemm.prepareRows(rows);
      k.forRange(gemm.numPanels, 1, [&](Index panel) {
        k.when((head / kvGroup).differsFrom(packedKvHead),
               [&] { gemm.preparePanel({rows, panel, panel}); });
        emitGemmTask(k, gemm, {rows, panel, panel}, /*lookahead=*/nullptr);
      });
    };
    placeWindows(firstRow);
    multiply(scores);
    softmax.emit(getRows(softmax.nest), k.index(0), softmax.getLaneLoopSize(k));
    multiply(output);
    return head / kvGroup;
  };
  k.forEachTask(k.countPoints(scores.nest, headLoops) * numBlocks, emitTask);
}

//===- MatmulKernel.cpp - Matmuls that share their rows -------------------===//
//
// A task multiplies a block of rows by one panel of one of the matmuls.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// Blocks of about equal size, each a whole number of tiles. They are smaller
/// than the cache allows if some threads would otherwise have no task.
static Index splitRows(CpuKernel &k, Gemm &gemm, Index sizeM,
                       Index tasksOfBlock, kernel::CpuGemmAttr config) {
  int64_t unit = gemm.getRowUnit();
  Index mostRows = (k.index(config.getBlockBytes()) / gemm.getRowBytes())
                       .min(config.getBlockRows())
                       .max(1)
                       .roundUp(unit);
  Index numBlocks = sizeM.ceilDiv(mostRows).max(
      k.countWantedTasks().ceilDiv(tasksOfBlock.max(1)));
  // Fewer rows would do better in a GEMV, which reads the weight for each.
  Index rows = sizeM.ceilDiv(numBlocks).max(config.getGemvRows() + 1);
  return k.index(arith::SelectOp::create(
      k.b, rows < unit, rows.roundUp(config.getM()), rows.roundUp(unit)));
}

void cpu::emitMatmulKernel(CpuKernel &k, ArrayRef<kernel::MatmulOp> ops,
                           kernel::CpuGemmAttr config) {
  std::vector<Gemm> gemms;
  for (kernel::MatmulOp op : ops)
    gemms.emplace_back(k, op,
                       GemmSchedule{{config.getM(), config.getN()},
                                    config.getChunkRows(),
                                    config.getGemvRows()});
  SmallVector<MutableArrayRef<Gemm>> chains;
  MutableArrayRef<Gemm> rest = gemms;
  for (ArrayRef<kernel::MatmulOp> chain :
       findChains(ops[0]->getParentOfType<kernel::FuncOp>())) {
    chains.push_back(rest.take_front(chain.size()));
    rest = rest.drop_front(chain.size());
  }
  Gemm &first = gemms.front();
  const MatmulLoops &loops = first.loops;
  Index sizeM = k.countPoints(first.nest, loops.mLoops);
  Index numPanels = k.index(0);
  for (MutableArrayRef<Gemm> chain : chains)
    numPanels = numPanels + chain.front().numPanels;
  Index tasksOfBlock = k.countPoints(first.nest, loops.batchLoops) * numPanels;
  Index blockRows = splitRows(k, first, sizeM, tasksOfBlock, config);
  Index numBlocks = sizeM.ceilDiv(blockRows);
  SmallVector<Gemm *> packers;
  unsigned numLoops = 0;
  for (MutableArrayRef<Gemm> chain : chains) {
    for (Gemm &gemm : chain) {
      gemm.reserve(blockRows, k.index(1));
      numLoops = std::max(numLoops, gemm.nest.getNumLoops());
      if (&gemm == &first || !gemm.tryToShareRows(first))
        packers.push_back(&gemm);
    }
  }

  // One row has no blocks to share out, so many threads take strips of panels.
  Value hasStrips;
  Index numStrips = k.index(1);
  if (llvm::all_of(gemms, [](Gemm &gemm) { return gemm.hasStrips(); })) {
    hasStrips = arith::AndIOp::create(k.b, sizeM < 2,
                                      tasksOfBlock * 2 < k.countWantedTasks());
    numStrips = k.index(arith::SelectOp::create(
        k.b, hasStrips, k.index(kPanelColumns / kLanes), numStrips));
  }

  k.forEachTask(numBlocks * tasksOfBlock * numStrips, [&](Index task,
                                                          Index packedBlock) {
    Index stripColumn = task % numStrips * kLanes;
    task = task / numStrips;
    Index block = task / numPanels.max(1), panel = task % numPanels.max(1);
    Index firstRow = block % numBlocks.max(1) * blockRows;
    Rows rows{first.nest, SmallVector<Value>(numLoops),    loops.mLoops,
              firstRow,   blockRows.min(sizeM - firstRow), k.index(0)};
    k.locate(first.nest, loops.batchLoops, block / numBlocks.max(1),
             rows.point);
    k.when(block.differsFrom(packedBlock), [&] {
      for (Gemm *gemm : packers)
        gemm->prepareRows(rows);
    });
    for (MutableArrayRef<Gemm> chain : chains) {
      const Gemm &main = chain.front();
      Value isOwn = arith::AndIOp::create(k.b, panel < main.numPanels,
                                          panel * kPanelColumns + stripColumn <
                                              main.sizeN);
      k.when(isOwn, [&] {
        GemmTask own{rows, panel, k.index(0)};
        own.isStrip = hasStrips;
        own.stripColumn = stripColumn;
        for (Gemm &gemm : chain)
          gemm.preparePanel(own);
        // After the last panel comes the first of the next block.
        Index wraps = (panel + 1) / main.numPanels.max(1);
        emitGemmTask(
            k, chain, own,
            wraps * (blockRows * main.sizeN - main.numPanels * kPanelColumns) +
                kPanelColumns);
      });
      // It wraps around, and is then in no later chain.
      panel = panel - main.numPanels;
    }
    return block;
  });
}

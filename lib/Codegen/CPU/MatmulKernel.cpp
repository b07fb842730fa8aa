//===- MatmulKernel.cpp - Matmuls that share their rows -------------------===//
//
// A task multiplies a block of rows by one panel of one of the matmuls.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// Blocks of about equal size, each a whole number of tiles.
static Index splitRows(CpuKernel &k, Index sizeM, Index rowBytes,
                       kernel::CpuGemmAttr config) {
  Index mostRows = (k.index(config.getBlockBytes()) / rowBytes)
                       .min(config.getBlockRows())
                       .max(1)
                       .roundUp(config.getM());
  return sizeM.ceilDiv(sizeM.ceilDiv(mostRows).max(1))
      .max(1)
      .roundUp(config.getM());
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
  Index blockRows = splitRows(k, sizeM, first.getRowBytes(), config);
  Index numBlocks = sizeM.ceilDiv(blockRows), numPanels = k.index(0);
  SmallVector<Gemm *> packers;
  unsigned numLoops = 0;
  for (MutableArrayRef<Gemm> chain : chains) {
    numPanels = numPanels + chain.front().numPanels;
    for (Gemm &gemm : chain) {
      gemm.reserve(blockRows, k.index(1));
      numLoops = std::max(numLoops, gemm.nest.getNumLoops());
      if (&gemm == &first || !gemm.tryToShareRows(first))
        packers.push_back(&gemm);
    }
  }

  Index numTasks =
      k.countPoints(first.nest, loops.batchLoops) * numBlocks * numPanels;
  k.forEachTask(numTasks, [&](Index task, Index packedBlock) {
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
      k.when(panel < main.numPanels, [&] {
        for (Gemm &gemm : chain)
          gemm.preparePanel({rows, panel, k.index(0)});
        // After the last panel comes the first of the next block.
        Index wraps = (panel + 1) / main.numPanels.max(1);
        emitGemmTask(
            k, chain, {rows, panel, k.index(0)},
            wraps * (blockRows * main.sizeN - main.numPanels * kPanelColumns) +
                kPanelColumns);
      });
      // It wraps around, and is then in no later chain.
      panel = panel - main.numPanels;
    }
    return block;
  });
}

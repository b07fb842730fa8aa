//===- MatmulKernel.cpp - Matmuls that share their rows -------------------===//
//
// A task multiplies a block of rows by one panel of one of the matmuls. One row
// has no blocks to share out, so many threads take strips of its panels, and
// then parts of K.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// A shorter strip is done before threads would have passed its parts on.
static constexpr int64_t kLeastSplitK = 512;

namespace {
class MatmulKernel {
public:
  MatmulKernel(CpuKernel &k, ArrayRef<kernel::MatmulOp> ops,
               kernel::CpuGemmAttr config);
  void emit();

private:
  Index splitRows();
  void reserve();
  void planStrips();
  Rows prepareBlock(Index block, Index packedBlock);
  /// `body` gets the chain that has this one of all panels, and its own number.
  void withChain(Index panel,
                 function_ref<void(MutableArrayRef<Gemm>, Index)> body);
  Index emitTask(Value isPart, Index task, Index packedBlock);

  CpuKernel &k;
  kernel::CpuGemmAttr config;
  std::vector<Gemm> gemms;
  SmallVector<MutableArrayRef<Gemm>> chains;
  /// Those that do not share the rows of the first.
  SmallVector<Gemm *> packers;
  unsigned numLoops = 0;

  Index sizeM = k.index(0), numPanels = k.index(0), tasksOfBlock = k.index(0);
  Index blockRows = k.index(0), numBlocks = k.index(0);
  /// Null where there can be no strips, or no split-K.
  Value isStrip, isSplit;
  Index numStrips = k.index(1), numParts = k.index(1);
};
} // namespace

MatmulKernel::MatmulKernel(CpuKernel &k, ArrayRef<kernel::MatmulOp> ops,
                           kernel::CpuGemmAttr config)
    : k(k), config(config) {
  for (kernel::MatmulOp op : ops)
    gemms.emplace_back(k, op,
                       GemmSchedule{{config.getM(), config.getN()},
                                    config.getChunkRows(),
                                    config.getGemvRows(),
                                    config.getOverlapParts()});
  MutableArrayRef<Gemm> rest = gemms;
  for (ArrayRef<kernel::MatmulOp> chain :
       findChains(ops[0]->getParentOfType<kernel::FuncOp>())) {
    chains.push_back(rest.take_front(chain.size()));
    numPanels = numPanels + rest.front().numPanels;
    rest = rest.drop_front(chain.size());
  }
  Gemm &first = gemms.front();
  sizeM = k.countPoints(first.nest, first.loops.mLoops);
  tasksOfBlock = k.countPoints(first.nest, first.loops.batchLoops) * numPanels;
  blockRows = splitRows();
  numBlocks = sizeM.ceilDiv(blockRows);
}

/// Blocks of about equal size, each a whole number of tiles. They are smaller
/// than the cache allows if some threads would otherwise have no task.
Index MatmulKernel::splitRows() {
  Gemm &gemm = gemms.front();
  int64_t unit = gemm.getRowUnit();
  Index mostRows = (k.index(config.getBlockBytes()) / gemm.getRowBytes())
                       .min(config.getBlockRows())
                       .max(1)
                       .roundUp(unit);
  Index count = sizeM.ceilDiv(mostRows).max(
      k.countWantedTasks().ceilDiv(tasksOfBlock.max(1)));
  // Fewer rows would do better in a GEMV, which reads the weight for each.
  Index rows = sizeM.ceilDiv(count).max(config.getGemvRows() + 1);
  return k.select(rows < unit, rows.roundUp(config.getM()), rows.roundUp(unit));
}

void MatmulKernel::reserve() {
  for (Gemm &gemm : gemms) {
    gemm.reserve(blockRows, k.index(1));
    numLoops = std::max(numLoops, gemm.nest.getNumLoops());
    if (packers.empty() || !gemm.tryToShareRows(gemms.front()))
      packers.push_back(&gemm);
  }
}

void MatmulKernel::planStrips() {
  if (!llvm::all_of(gemms, [](Gemm &gemm) { return gemm.hasStrips(); }))
    return;
  isStrip =
      arith::AndIOp::create(k.b, sizeM < 2, tasksOfBlock < k.countThreads());
  numStrips = k.select(isStrip, k.index(kPanelColumns / kLanes), numStrips);

  Index sizeK = gemms.front().sizeK;
  if (sizeK.getConstant().value_or(0) < kLeastSplitK ||
      !llvm::all_of(gemms, [](Gemm &gemm) { return gemm.canSplitK(); }))
    return;
  Index usefulStrips = k.index(0);
  for (MutableArrayRef<Gemm> chain : chains)
    usefulStrips = usefulStrips + chain.front().sizeN.ceilDiv(kLanes);
  isSplit = arith::AndIOp::create(
      k.b, arith::AndIOp::create(k.b, isStrip, sizeM.differsFrom(0)),
      usefulStrips < k.countThreads());
  Index length = sizeK / k.countThreads().ceilDiv(numPanels.max(1));
  length = k.select(isSplit, length.max(1), k.index(0));
  for (Gemm &gemm : gemms)
    numParts = numParts.max(gemm.reserveParts(length));
}

Rows MatmulKernel::prepareBlock(Index block, Index packedBlock) {
  const Gemm &first = gemms.front();
  Index firstRow = block % numBlocks.max(1) * blockRows;
  Rows rows{first.nest, SmallVector<Value>(numLoops),    first.loops.mLoops,
            firstRow,   blockRows.min(sizeM - firstRow), k.index(0)};
  k.locate(first.nest, first.loops.batchLoops, block / numBlocks.max(1),
           rows.point);
  k.when(block.differsFrom(packedBlock), [&] {
    for (Gemm *gemm : packers)
      gemm->prepareRows(rows);
  });
  return rows;
}

void MatmulKernel::withChain(
    Index panel, function_ref<void(MutableArrayRef<Gemm>, Index)> body) {
  for (MutableArrayRef<Gemm> chain : chains) {
    k.when(panel < chain.front().numPanels, [&] { body(chain, panel); });
    // It wraps around, and is then in no later chain.
    panel = panel - chain.front().numPanels;
  }
}

Index MatmulKernel::emitTask(Value isPart, Index task, Index packedBlock) {
  Index numPieces = isPart ? k.select(isPart, numParts, numStrips) : numStrips;
  Index piece = task % numPieces, whole = task / numPieces;
  Index block = whole / numPanels.max(1);
  Rows rows = prepareBlock(block, packedBlock);
  withChain(whole % numPanels.max(1), [&](MutableArrayRef<Gemm> chain,
                                          Index panel) {
    const Gemm &main = chain.front();
    GemmTask own{rows, panel, k.index(0)};
    Value finishes = panel * kPanelColumns + piece * kLanes < main.sizeN;
    if (isPart) {
      k.when(isPart, [&] {
        for (Gemm &gemm : chain)
          gemm.multiplyPart(own, piece);
      });
      finishes = arith::SelectOp::create(k.b, isPart,
                                         k.zero(finishes.getType()), finishes);
    }
    k.when(finishes, [&] {
      own.isStrip = isStrip;
      own.stripColumn = piece * kLanes;
      own.isSplit = isSplit;
      for (Gemm &gemm : chain)
        gemm.preparePanel(own);
      // After the last panel comes the first of the next block.
      Index wraps = (panel + 1) / main.numPanels.max(1);
      emitGemmTask(
          k, chain, own,
          wraps * (blockRows * main.sizeN - main.numPanels * kPanelColumns) +
              kPanelColumns);
    });
  });
  return block;
}

void MatmulKernel::emit() {
  reserve();
  planStrips();
  Index count = numBlocks * tasksOfBlock * numStrips;
  if (!isSplit)
    return k.forEachTask(count, [&](Index task, Index packedBlock) {
      return emitTask(nullptr, task, packedBlock);
    });
  k.forEachTask(isSplit, numPanels * numParts, count,
                [&](Value isPart, Index task, Index packedBlock) {
                  return emitTask(isPart, task, packedBlock);
                });
}

void cpu::emitMatmulKernel(CpuKernel &k, ArrayRef<kernel::MatmulOp> ops,
                           kernel::CpuGemmAttr config) {
  MatmulKernel(k, ops, config).emit();
}

//===- Gemm.cpp - A matmul by tiles in shared memory ----------------------===//

#include "Gemm.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

static Index countTiles(KernelBuilder &k, kernel::MatmulOp op,
                        kernel::GpuGemmAttr config) {
  MatmulShape shape(k, op);
  return shape.numBatches * shape.sizeM.ceilDiv(config.getM()) *
         shape.sizeN.ceilDiv(config.getN());
}

/// The next matmul of a chain finds the results in memory, where the same
/// thread has left them. Registers would not hold two tiles.
static void emitTile(DeviceKernel &k, kernel::MatmulOp op,
                     kernel::GpuGemmAttr config, Index number) {
  MatmulBuilder matmul(k, op);
  Tile tile = scheduleTile(matmul, config, number);
  TileLoader loader(matmul, config, tile);
  auto createMma = config.getWarpgroup() ? createWarpgroupMma : createWarpMma;
  SmallVector<Value> accumulators =
      createMma(matmul, config, tile, loader)->emitMainLoop();
  k.waitForCopies(0);
  k.waitForBlock();
  emitTileEpilogue(matmul, config, tile, accumulators);
  for (Value result : op.getResults())
    k.markStored(result);
  if (op.feedsNextEpilogue())
    k.waitForBlock();
}

static LogicalResult addSplitGemm(Launcher &launcher, kernel::MatmulOp op,
                                  kernel::GpuGemmAttr config, Variant variant) {
  MatmulShape shape(launcher, op);
  Index numSums = shape.sizeM * shape.sizeN;
  variant.scratchLength = numSums * config.getSplitK();
  if (failed(launcher.add(variant, [&](DeviceKernel &k) {
        emitTile(k, op, config, k.block);
        return Value();
      })))
    return failure();
  Variant merging =
      variant.getMerge(numSums.ceilDiv(variant.numThreads * variant.numLanes),
                       variant.numThreads);
  return launcher.add(merging, [&](DeviceKernel &k) {
    MatmulBuilder matmul(k, op);
    emitSplitEpilogue(matmul, config);
    return Value();
  });
}

LogicalResult cuda::addGemm(Launcher &launcher, kernel::FuncOp function,
                            kernel::GpuGemmAttr config) {
  SmallVector<SmallVector<kernel::MatmulOp>> chains = findChains(function);
  Index numTiles = launcher.index(0);
  for (ArrayRef<kernel::MatmulOp> chain : chains)
    numTiles = numTiles + countTiles(launcher, chain.front(), config);
  Value fits = buildNumber(launcher.b, launcher.b.getI1Type(), 1);
  if (config.getMinTiles() > 0)
    fits = launcher.index(config.getMinTiles() - 1) < numTiles;
  if (config.getMaxM() > 0)
    fits = launcher.b.createOrFold<arith::AndIOp>(
        fits, MatmulShape(launcher, chains[0][0]).sizeM < config.getMaxM() + 1);
  if (config.getMaxTiles() > 0)
    fits = launcher.b.createOrFold<arith::AndIOp>(
        fits, numTiles < config.getMaxTiles() + 1);
  StringAttr arch = config.getArch();
  Variant variant{config.getName(),
                  fits,
                  numTiles * config.getSplitK(),
                  config.getNumThreads(),
                  config.getLanes(),
                  config.getSharedBytes(),
                  arch ? qdqrt::findGpuTarget(arch.getValue()) : nullptr};
  if (config.getSplitK() > 1)
    return addSplitGemm(launcher, chains[0][0], config, variant);
  return launcher.add(variant, [&](DeviceKernel &k) {
    shareOutChains(
        k, chains, k.block,
        [&](kernel::MatmulOp op) { return countTiles(k, op, config); },
        [&](ArrayRef<kernel::MatmulOp> chain, Index number) {
          for (kernel::MatmulOp op : chain)
            emitTile(k, op, config, number);
        });
    return Value();
  });
}

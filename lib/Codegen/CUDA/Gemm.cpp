//===- Gemm.cpp - A matmul by tiles in shared memory ----------------------===//

#include "Gemm.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

static void emitGemm(DeviceKernel &k, kernel::MatmulOp op,
                     kernel::GpuGemmAttr config) {
  MatmulBuilder matmul(k, op);
  Tile tile = scheduleTile(matmul, config);
  TileLoader loader(matmul, config, tile);
  auto createMma = config.getWarpgroup() ? createWarpgroupMma : createWarpMma;
  SmallVector<Value> accumulators =
      createMma(matmul, config, tile, loader)->emitMainLoop();
  loader.waitForCopies(0);
  k.waitForBlock();
  emitTileEpilogue(matmul, config, tile, accumulators);
}

LogicalResult cuda::addGemm(Launcher &launcher, kernel::MatmulOp op,
                            kernel::GpuGemmAttr config) {
  MatmulShape shape(launcher, op);
  Index numTiles = shape.numBatches * shape.sizeM.ceilDiv(config.getM()) *
                   shape.sizeN.ceilDiv(config.getN());
  int64_t minTiles = config.getMinTiles();
  StringAttr arch = config.getArch();
  return launcher.add(
      {config.getName(),
       minTiles ? launcher.index(minTiles - 1) < numTiles : Value(), numTiles,
       config.getNumThreads(), config.getLanes(), config.getSharedBytes(),
       arch ? qdqrt::findGpuTarget(arch.getValue()) : nullptr},
      [&](DeviceKernel &k) {
        emitGemm(k, op, config);
        return Value();
      });
}

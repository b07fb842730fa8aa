//===- TileEpilogue.cpp - From a warp's accumulators to results -----------===//
//
// Each warp passes 16 rows at a time through shared memory, so that a thread
// gets adjacent columns, and the epilogue is built only once.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

void cuda::emitTileEpilogue(MatmulBuilder &matmul, kernel::GpuGemmAttr config,
                            const Tile &tile, ArrayRef<Value> accumulators) {
  DeviceKernel &k = matmul.k;
  int64_t rowBytes = config.getEpilogueRowBytes();
  int64_t across = config.getWarpN() / kMmaN;
  int64_t rowVectors = config.getWarpN() / k.numLanes;
  Index base = k.warp * (kMmaM * rowBytes);
  Index quad = k.laneId / kQuadThreads, inQuad = k.laneId % kQuadThreads;
  auto finishRows = [&](Index top) {
    for (int64_t i : llvm::seq(config.getWarpM() / kMmaM))
      k.when((top ^ (i * kMmaM)) < 1, [&] {
        for (int64_t pair : llvm::seq(across * 2))
          k.storeShared(
              base + (quad + pair % 2 * 8) * rowBytes + inQuad * 8 +
                  pair / 2 * (kMmaN * 4),
              k.join(accumulators.slice((i * across * 2 + pair) * 2, 2)));
      });
    k.waitForWarp();
    // By whole rows, so that what a column needs is loaded only once.
    int64_t numSteps = std::max(config.getUnroll(), rowVectors / kWarpThreads);
    int64_t stepRows = numSteps * kWarpThreads / rowVectors;
    k.forRange(k.index(kMmaM), stepRows, [&](Index first) {
      for (int64_t each : llvm::seq(numSteps)) {
        int64_t skipped = each * kWarpThreads;
        Index row = first + k.laneId / rowVectors + skipped / rowVectors;
        Index column =
            (k.laneId % rowVectors + skipped % rowVectors) * k.numLanes;
        matmul.finish(tile.firstRow + tile.warpRow +
                          top * (tile.rowStep / kMmaM) + row,
                      tile.firstColumn + tile.warpColumn + column,
                      k.loadShared(base + row * rowBytes + column * 4,
                                   matmul.accumulatorType, k.numLanes));
      }
    });
    k.waitForWarp();
  };
  if (config.getWarpM() == kMmaM)
    finishRows(k.index(0));
  else
    k.forRange(k.index(config.getWarpM()), kMmaM, finishRows);
}

//===- TileScheduler.cpp - Which tile each block and warp takes -----------===//

#include "Gemm.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

Tile cuda::scheduleTile(MatmulBuilder &matmul, kernel::GpuGemmAttr config,
                        Index number) {
  DeviceKernel &k = matmul.k;
  int64_t warpsAcross = config.getN() / config.getWarpN();
  Index warpRow = k.warp / warpsAcross * config.getWarpM();
  Index warpColumn = k.warp % warpsAcross * config.getWarpN();
  // The four warps of a group take turns, within the 64 rows of each `wgmma`.
  int64_t rowStep = config.getWarpgroup() ? kWarpgroupM : kMmaM;
  if (config.getWarpgroup())
    warpRow = k.warp / 4 * (4 * config.getWarpM()) + k.warp % 4 * kMmaM;

  Index share = number % config.getSplitK();
  number = number / config.getSplitK();
  Index numSlices =
      matmul.sizeK.ceilDiv(config.getSplitK() * config.getKBytes() /
                           getByteWidth(matmul.elementType));

  Index down = matmul.sizeM.ceilDiv(config.getM()),
        across = matmul.sizeN.ceilDiv(config.getN());
  if (!matmul.batchLoops.empty()) {
    matmul.goToBatch(number / (down * across));
    number = number % (down * across);
  }
  // Column-major within a group of rows, so that neighbors share both operands.
  int64_t groupM = config.getGroupM();
  Index groupStart = number / (across * groupM) * groupM;
  Index inGroup = number % (across * groupM);
  Index height = (down - groupStart).min(groupM);
  return {warpRow,
          warpColumn,
          (groupStart + inGroup % height) * config.getM(),
          inGroup / height * config.getN(),
          rowStep,
          share,
          share * numSlices,
          numSlices};
}

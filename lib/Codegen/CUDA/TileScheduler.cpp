//===- TileScheduler.cpp - Which tile each block and warp takes -----------===//

#include "Gemm.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

Tile cuda::scheduleTile(MatmulBuilder &matmul, kernel::GpuGemmAttr config) {
  DeviceKernel &k = matmul.k;
  int64_t warpsAcross = config.getN() / config.getWarpN();
  Index warpRow = k.warp / warpsAcross * config.getWarpM();
  Index warpColumn = k.warp % warpsAcross * config.getWarpN();

  Index down = matmul.sizeM.ceilDiv(config.getM()),
        across = matmul.sizeN.ceilDiv(config.getN());
  Index number = k.block;
  if (!matmul.batchLoops.empty()) {
    matmul.goToBatch(number / (down * across));
    number = number % (down * across);
  }
  // Column-major within a group of rows, so that neighbors share both operands.
  int64_t groupM = config.getGroupM();
  Index groupStart = number / (across * groupM) * groupM;
  Index inGroup = number % (across * groupM);
  Index height = (down - groupStart).min(groupM);
  return {warpRow, warpColumn, (groupStart + inGroup % height) * config.getM(),
          inGroup / height * config.getN()};
}

//===- TileEpilogue.cpp - From a warp's accumulators to results -----------===//
//
// Each warp passes 16 rows at a time through shared memory, so that a thread
// gets adjacent columns, and the epilogue is built only once.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

/// The element of the scratch that has one share's sum.
static Index locateSum(MatmulBuilder &matmul, Index share, Index row,
                       Index column) {
  return (share * matmul.sizeM + row) * matmul.sizeN + column;
}

static void storeSums(MatmulBuilder &matmul, Index share, Index row,
                      Index column, Value sums) {
  DeviceKernel &k = matmul.k;
  k.when(arith::AndIOp::create(k.b, row < matmul.sizeM, column < matmul.sizeN),
         [&] {
           auto type = VectorType::get({k.numLanes}, k.b.getF32Type());
           vector::StoreOp::create(
               k.b, k.b.createOrFold<arith::BitcastOp>(type, sums), k.scratch,
               Value(locateSum(matmul, share, row, column)))
               .setAlignment(k.numLanes * 4);
         });
}

void cuda::emitSplitEpilogue(MatmulBuilder &matmul,
                             kernel::GpuGemmAttr config) {
  DeviceKernel &k = matmul.k;
  Index number = k.block * config.getNumThreads() + k.thread;
  Index rowVectors = matmul.sizeN / k.numLanes;
  Index row = number / rowVectors, column = number % rowVectors * k.numLanes;
  auto type = VectorType::get({k.numLanes}, matmul.accumulatorType);
  Value total = k.zero(type);
  for (int64_t share : llvm::seq(config.getSplitK())) {
    Value sums = k.b.createOrFold<arith::BitcastOp>(
        type, k.loadVector(k.b.getF32Type(), k.numLanes, k.scratch,
                           locateSum(matmul, k.index(share),
                                     row.min(matmul.sizeM - 1), column)));
    total = matmul.op.isInteger()
                ? Value(arith::AddIOp::create(k.b, total, sums))
                : arith::AddFOp::create(k.b, total, sums);
  }
  matmul.finish(row, column, total);
}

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
        // Two such rows are read at once. They share no bank if two apart.
        if (config.getWarpN() == 2 * kMmaN)
          row = row / 4 * 4 + row % 2 * 2 + row / 2 % 2;
        Index column =
            (k.laneId % rowVectors + skipped % rowVectors) * k.numLanes;
        Value sums = k.loadShared(base + row * rowBytes + column * 4,
                                  matmul.accumulatorType, k.numLanes);
        row = tile.firstRow + tile.warpRow + top * (tile.rowStep / kMmaM) + row;
        column = tile.firstColumn + tile.warpColumn + column;
        if (config.getSplitK() > 1)
          storeSums(matmul, tile.share, row, column, sums);
        else
          matmul.finish(row, column, sums);
      }
    });
    k.waitForWarp();
  };
  if (config.getWarpM() == kMmaM)
    finishRows(k.index(0));
  else
    k.forRange(k.index(config.getWarpM()), kMmaM, finishRows);
}

//===- WarpMma.cpp - The main loop with mma.sync --------------------------===//
//
// Each warp loads the fragments of its next step while `mma.sync` multiplies
// those of this one. Tensor cores would round f32, so that takes plain
// multiply-adds.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

namespace {
class WarpMma final : public Mma {
public:
  using Mma::Mma;

private:
  SmallVector<Value> emitMainLoop() override;
  void waitForNextSlice();
  SmallVector<Value> loadFragments(Index slice, int64_t step);
  void multiplyFragments(ArrayRef<Value> words,
                         MutableArrayRef<Value> accumulators);
  SmallVector<Value> addSlice(Index slice, ValueRange carried);

  bool isF32 = matmul.elementType.isF32();
};
} // namespace

void WarpMma::waitForNextSlice() {
  k.waitForCopies(config.getStages() - 2);
  k.waitForBlock();
}

/// The thread's words for one step of its warp's rows, and then of its columns.
SmallVector<Value> WarpMma::loadFragments(Index slice, int64_t step) {
  Type i32 = b.getI32Type();
  SmallVector<Value> words;
  int64_t firstChunk = isF32 ? step : 2 * step;
  Index left = loader.locateRow(slice, tile.warpRow, firstChunk);
  Index right = loader.locateColumn(slice, tile.warpColumn, firstChunk);
  int64_t rowBytes = std::min(config.getKBytes(), kSwizzleBytes);
  if (isF32) {
    auto load = [&](Index base, Index row, int64_t first) {
      Index byte = base + loader.swizzle(row, k.index(step)) + first * rowBytes;
      llvm::append_range(words, k.split(k.loadShared(byte, i32, 4)));
    };
    for (int64_t first = 0; first < config.getWarpM(); first += kMmaM / 2)
      load(left, k.laneId / kQuadThreads, first);
    for (int64_t first = 0; first < config.getWarpN(); first += kMmaN)
      for (int64_t next : {0, 1})
        load(right, k.laneId % kQuadThreads * 2 + next, first);
    return words;
  }

  auto load = [&](Index base, Index row, Index chunk, int64_t numRows) {
    for (int64_t first = 0; first < numRows; first += 16)
      llvm::append_range(
          words, k.loadMatrices(base + loader.swizzle(row, chunk + firstChunk) +
                                first * rowBytes));
  };
  load(left, k.laneId % 16, k.laneId / 16, config.getWarpM());
  load(right, k.laneId / 16 * 8 + k.laneId % 8, k.laneId / 8 % 2,
       config.getWarpN());
  return words;
}

void WarpMma::multiplyFragments(ArrayRef<Value> words,
                                MutableArrayRef<Value> accumulators) {
  int64_t down = config.getWarpM() / kMmaM, across = config.getWarpN() / kMmaN;
  for (int64_t i : llvm::seq(down))
    for (int64_t j : llvm::seq(across)) {
      MutableArrayRef<Value> own = accumulators.slice((i * across + j) * 4, 4);
      if (!isF32) {
        k.mma(matmul.op.getLhsType(), words.slice(i * 4, 4),
              matmul.op.getRhsType(), words.slice(down * 4 + j * 2, 2), own);
        continue;
      }
      // In the order of K, as on the CPU.
      for (int64_t element : llvm::seq(4))
        for (auto [number, accumulator] : llvm::enumerate(own))
          k.fma(words[i * 8 + number / 2 * 4 + element],
                words[(down + j) * 8 + number % 2 * 4 + element], accumulator);
    }
}

/// Carries the accumulators, and the fragments of the slice's first step.
SmallVector<Value> WarpMma::addSlice(Index slice, ValueRange carried) {
  SmallVector<Value> accumulators = carried.take_front(countAccumulators());
  SmallVector<Value> current = carried.drop_front(countAccumulators());
  // Into the stage that every warp left before the last barrier.
  Index ahead = slice + (config.getStages() - 1);
  SmallVector<Value> weights = loader.fetchWeights(ahead);
  int64_t numSteps = config.getKBytes() / (isF32 ? 1 : 2) / kChunkBytes;
  for (int64_t step : llvm::seq<int64_t>(1, numSteps + 1)) {
    if (step == numSteps)
      waitForNextSlice();
    SmallVector<Value> next =
        loadFragments(slice + step / numSteps, step % numSteps);
    if (step == 1)
      loader.startCopies(ahead);
    multiplyFragments(current, accumulators);
    current = std::move(next);
  }
  loader.storeWeights(ahead, weights);
  llvm::append_range(accumulators, current);
  return accumulators;
}

SmallVector<Value> WarpMma::emitMainLoop() {
  Index numSlices = loader.countSlices();
  loader.prefetch(config.getStages() - 1);
  waitForNextSlice();
  SmallVector<Value> state(countAccumulators(), k.zero(matmul.accumulatorType));
  llvm::append_range(state, loadFragments(k.index(0), 0));
  state = k.forRange(k.index(0), numSlices, 1, state,
                     [&](Index slice, ValueRange carried) {
                       return addSlice(slice, carried);
                     });
  state.truncate(countAccumulators());
  return state;
}

std::unique_ptr<Mma> cuda::createWarpMma(MatmulBuilder &matmul,
                                         kernel::GpuGemmAttr config,
                                         const Tile &tile, TileLoader &loader) {
  return std::make_unique<WarpMma>(matmul, config, tile, loader);
}

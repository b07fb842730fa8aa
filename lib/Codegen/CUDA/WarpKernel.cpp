//===- WarpKernel.cpp - Tiles that each warp multiplies apart -------------===//
//
// Each warp loads the fragments of its next step while `mma.sync` multiplies
// those of this one. Tensor cores would round f32, so that takes plain
// multiply-adds.
//
//===----------------------------------------------------------------------===//

#include "TiledKernel.h"

#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

namespace {
class WarpKernel final : public TiledKernel {
public:
  using TiledKernel::TiledKernel;

private:
  SmallVector<Value> multiplySlices(Index numSlices) override;
  void waitForNextSlice();
  SmallVector<Value> loadFragments(Index slice, int64_t step);
  void multiplyFragments(ArrayRef<Value> words, MutableArrayRef<Value> sums);
  SmallVector<Value> addSlice(Index slice, ValueRange carried);
};
} // namespace

void WarpKernel::waitForNextSlice() {
  waitForCopies(tile.numStages - 2);
  k.waitForBlock();
}

/// The thread's words for one step of its warp's rows, and then of its columns.
SmallVector<Value> WarpKernel::loadFragments(Index slice, int64_t step) {
  Type i32 = b.getI32Type();
  SmallVector<Value> words;
  Index left = getStage(slice) + warpRow * tile.getSliceBytes();
  Index right =
      getStage(slice) + (warpColumn + tile.rows) * tile.getSliceBytes();
  if (termType.isF32()) {
    auto load = [&](Index base, Index row, int64_t first) {
      llvm::append_range(
          words, k.split(k.loadShared(base + swizzle(row, k.index(step)) +
                                          first * tile.getSliceBytes(),
                                      i32, 4)));
    };
    for (int64_t first = 0; first < tile.warpRows; first += kMmaRows / 2)
      load(left, quad, first);
    for (int64_t first = 0; first < tile.warpColumns; first += kMmaColumns)
      for (int64_t next : {0, 1})
        load(right, inQuad * 2 + next, first);
    return words;
  }

  // Each eight threads name the rows of one 8 x 16-byte matrix.
  auto load = [&](Index base, Index row, Index chunk, int64_t numRows) {
    for (int64_t first = 0; first < numRows; first += 16) {
      Value memory = k.viewShared(base + swizzle(row, chunk + 2 * step) +
                                      first * tile.getSliceBytes(),
                                  i32);
      Value matrices = nvgpu::LdMatrixOp::create(
          b, VectorType::get({4, 1}, i32), memory, ValueRange{k.index(0)},
          /*transpose=*/false, /*numTiles=*/4);
      for (int64_t matrix : llvm::seq(4))
        words.push_back(vector::ExtractOp::create(
            b, matrices, ArrayRef<int64_t>{matrix, 0}));
    }
  };
  load(left, k.place % 16, k.place / 16, tile.warpRows);
  load(right, k.place / 16 * 8 + k.place % 8, k.place / 8 % 2,
       tile.warpColumns);
  return words;
}

void WarpKernel::multiplyFragments(ArrayRef<Value> words,
                                   MutableArrayRef<Value> sums) {
  int64_t down = tile.warpRows / kMmaRows,
          across = tile.warpColumns / kMmaColumns;
  for (int64_t i : llvm::seq(down))
    for (int64_t j : llvm::seq(across)) {
      MutableArrayRef<Value> own = sums.slice((i * across + j) * 4, 4);
      if (!termType.isF32()) {
        multiply(lhs, words.slice(i * 4, 4), rhs,
                 words.slice(down * 4 + j * 2, 2), own);
        continue;
      }
      // In the order of the depth, as on the CPU.
      for (int64_t term : llvm::seq(4))
        for (auto [number, sum] : llvm::enumerate(own))
          multiplyAdd(words[i * 8 + number / 2 * 4 + term],
                      words[(down + j) * 8 + number % 2 * 4 + term], sum);
    }
}

/// Carries the sums, and the fragments of the slice's first step.
SmallVector<Value> WarpKernel::addSlice(Index slice, ValueRange carried) {
  SmallVector<Value> sums = carried.take_front(tile.countSums());
  SmallVector<Value> current = carried.drop_front(tile.countSums());
  // Into the stage that every warp left before the last barrier.
  Index ahead = slice + (tile.numStages - 1);
  SmallVector<Value> decoded = decodeSlice(ahead);
  int64_t numSteps = termType.isF32() ? tile.sliceChunks : tile.sliceChunks / 2;
  for (int64_t step : llvm::seq<int64_t>(1, numSteps + 1)) {
    if (step == numSteps)
      waitForNextSlice();
    SmallVector<Value> next =
        loadFragments(slice + step / numSteps, step % numSteps);
    if (step == 1)
      startCopies(ahead);
    multiplyFragments(current, sums);
    current = std::move(next);
  }
  storeSlice(ahead, decoded);
  llvm::append_range(sums, current);
  return sums;
}

SmallVector<Value> WarpKernel::multiplySlices(Index numSlices) {
  prefetch(tile.numStages - 1);
  waitForNextSlice();
  SmallVector<Value> state(tile.countSums(), k.zero(sumType));
  llvm::append_range(state, loadFragments(k.index(0), 0));
  state = k.forRange(k.index(0), numSlices, 1, state,
                     [&](Index slice, ValueRange carried) {
                       return addSlice(slice, carried);
                     });
  state.truncate(tile.countSums());
  return state;
}

void cuda::addWarpKernels(Launcher &launcher, const Product &product) {
  auto add = [&](const Tile &tile, int64_t leastTiles) {
    launcher.add(describeTiles(launcher, product, tile, leastTiles),
                 [&](DeviceKernel &k) {
                   WarpKernel(k, product, tile).emit();
                   return Value();
                 });
  };
  // Decoding needs some of the registers.
  if (isLarge(product))
    add({"large", 128, 128, 64, product.decodes ? 32 : 64, 4, 4, 4},
        kLeastLargeTiles);
  add({"small", 64, 64, 32, 32, 4, 4, 1}, 0);
}

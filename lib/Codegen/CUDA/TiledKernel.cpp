//===- TiledKernel.cpp - A product by tiles in shared memory --------------===//
//
// A block takes a tile of the result, and goes down the depth in slices of 64
// bytes. `cp.async` fills a ring of stages three slices ahead, and each warp
// loads the fragments of its next step while it multiplies those of this one.
// A packed weight is decoded in registers, once for the block, on its way to
// the stage. Tensor cores would round f32, so that takes plain multiply-adds.
//
//===----------------------------------------------------------------------===//

#include "Contraction.h"

#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

static constexpr int64_t kSliceChunks = 4;
static constexpr int64_t kSliceBytes = kSliceChunks * kChunkBytes;
static constexpr int64_t kStages = 4;
/// Neighboring blocks take this many tiles of rows in turn, and so share both
/// sides in the cache.
static constexpr int64_t kGroupTiles = 8;
/// About what keeps a large GPU busy.
static constexpr int64_t kLeastLargeTiles = 96;

static int64_t knob(const char *n, int64_t d) {
  const char *v = getenv(n);
  return v ? atoi(v) : d;
}

namespace {
struct Tile {
  int64_t getNumThreads() const {
    return rows / warpRows * (columns / warpColumns) * kWarpThreads;
  }
  int64_t getStageBytes() const { return (rows + columns) * kSliceBytes; }

  StringRef name;
  int64_t rows, columns, warpRows, warpColumns;
  /// The steps of the epilogue that are written out, to overlap their loads.
  int64_t unrolling;
};

class TiledKernel : ProductBuilder {
public:
  TiledKernel(DeviceKernel &k, const TiledContraction &loops, const Tile &tile)
      : ProductBuilder(k, loops), tile(tile), firstRow(k.index(0)),
        firstColumn(k.index(0)),
        warpRow(k.warp / (tile.columns / tile.warpColumns) * tile.warpRows),
        warpColumn(k.warp % (tile.columns / tile.warpColumns) *
                   tile.warpColumns),
        quad(k.place / 4), inQuad(k.place % 4) {}

  void emit();

private:
  void locateTile();
  Index getStage(Index slice) { return slice % kStages * tile.getStageBytes(); }
  /// Calls `visit` at each row or column of which this thread fills a chunk,
  /// with the place of that chunk in a stage.
  void forEachChunk(const Side &side, function_ref<void(Index)> visit);
  void findSources();
  void startCopies(Index slice);
  void waitForCopies(int64_t numPending);
  SmallVector<Value> decodeSlice(Index slice);
  void storeSlice(Index slice, ValueRange chunks);
  SmallVector<Value> loadFragments(Index slice, int64_t step);
  void multiplyFragments(ArrayRef<Value> words, MutableArrayRef<Value> sums);
  SmallVector<Value> addSlice(Index slice, ValueRange carried);
  void finishTile(ArrayRef<Value> sums);

  int64_t countSums() const {
    return tile.warpRows * tile.warpColumns / kWarpThreads;
  }

  const Tile &tile;
  Index firstRow, firstColumn;
  /// Within the tile.
  Index warpRow, warpColumn;
  Index quad, inQuad;

  struct Source {
    Value tensor;
    /// Of the thread's chunk of the first slice.
    Index globalByte, sharedByte;
  };
  SmallVector<Source> sources;
  Value token;
};
} // namespace

/// The byte in a stage. Eight rows in a row then have a chunk in eight
/// different groups of banks.
static Index swizzle(Index row, Index chunk) {
  return row * kSliceBytes + (chunk ^ (row / 2 % kSliceChunks)) * kChunkBytes;
}

void TiledKernel::locateTile() {
  Index down = numRows.ceilDiv(tile.rows),
        across = numColumns.ceilDiv(tile.columns);
  Index number = k.block;
  if (!batchLoops.empty()) {
    k.locate(op, batchLoops, number / (down * across), point);
    number = number % (down * across);
  }
  Index groupStart = number / (across * kGroupTiles) * kGroupTiles;
  Index inGroup = number % (across * kGroupTiles);
  Index height = (down - groupStart).min(kGroupTiles);
  firstRow = (groupStart + inGroup % height) * tile.rows;
  firstColumn = inGroup / height * tile.columns;
}

void TiledKernel::forEachChunk(const Side &side,
                               function_ref<void(Index)> visit) {
  bool isLeft = &side == &lhs;
  Index own = k.thread / kSliceChunks;
  Index byte = swizzle(own, k.thread % kSliceChunks);
  for (int64_t first = 0; first < (isLeft ? tile.rows : tile.columns);
       first += tile.getNumThreads() / kSliceChunks) {
    if (isLeft)
      goToRow(firstRow + own + first);
    else
      goToColumn(firstColumn + own + first);
    visit(byte + (first + (isLeft ? 0 : tile.rows)) * kSliceBytes);
  }
}

void TiledKernel::findSources() {
  for (const Side *side : {&lhs, &rhs})
    if (side == &lhs || !decodes)
      forEachChunk(*side, [&](Index sharedByte) {
        Lanes start = k.getLanes(point, std::nullopt, k.index(0))
                          .locate(op, *side->values);
        sources.push_back({side->values->get(),
                           k.index(start.value) * getByteWidth(termType) +
                               k.thread % kSliceChunks * kChunkBytes,
                           sharedByte});
      });
}

/// A chunk past the depth is not read, but filled with zeros.
void TiledKernel::startCopies(Index slice) {
  Type i8 = b.getI8Type();
  Value exists = slice * kSliceChunks + k.thread % kSliceChunks <
                 depth / countChunkTerms(termType);
  Value zero = k.index(0);
  Value size = arith::SelectOp::create(b, exists, k.index(kChunkBytes), zero);
  SmallVector<Value> copies;
  for (const Source &source : sources) {
    Value to = k.viewShared(getStage(slice) + source.sharedByte, i8);
    Value from = k.viewGlobal(source.tensor,
                              source.globalByte + slice * kSliceBytes, i8);
    copies.push_back(nvgpu::DeviceAsyncCopyOp::create(
        b, to, zero, from, zero, b.getIndexAttr(kChunkBytes), size,
        /*bypassL1=*/b.getUnitAttr()));
  }
  nvgpu::DeviceAsyncCreateGroupOp::create(b, copies[0].getType(), copies);
}

void TiledKernel::waitForCopies(int64_t numPending) {
  nvgpu::DeviceAsyncWaitOp::create(b, token, b.getI32IntegerAttr(numPending));
  k.waitForBlock();
}

/// A chunk past the depth repeats the last, and meets zeros on the left.
SmallVector<Value> TiledKernel::decodeSlice(Index slice) {
  SmallVector<Value> chunks;
  if (!decodes)
    return chunks;
  int64_t count = countChunkTerms(termType);
  Index start =
      (slice * kSliceChunks + k.thread % kSliceChunks).min(depth / count - 1) *
      count;
  forEachChunk(rhs,
               [&](Index) { chunks.push_back(readWords(rhs, start, count)); });
  return chunks;
}

void TiledKernel::storeSlice(Index slice, ValueRange chunks) {
  auto next = chunks.begin();
  if (decodes)
    forEachChunk(rhs, [&](Index byte) {
      k.storeShared(getStage(slice) + byte, *next++);
    });
}

/// The thread's words for one step of its warp's rows, and then of its columns.
SmallVector<Value> TiledKernel::loadFragments(Index slice, int64_t step) {
  Type i32 = b.getI32Type();
  SmallVector<Value> words;
  Index left = getStage(slice) + warpRow * kSliceBytes;
  Index right = getStage(slice) + (warpColumn + tile.rows) * kSliceBytes;
  if (termType.isF32()) {
    auto load = [&](Index base, Index row, int64_t first) {
      llvm::append_range(
          words, k.split(k.loadShared(base + swizzle(row, k.index(step)) +
                                          first * kSliceBytes,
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
      Value memory = k.viewShared(
          base + swizzle(row, chunk + 2 * step) + first * kSliceBytes, i32);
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

void TiledKernel::multiplyFragments(ArrayRef<Value> words,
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
SmallVector<Value> TiledKernel::addSlice(Index slice, ValueRange carried) {
  SmallVector<Value> sums = carried.take_front(countSums());
  SmallVector<Value> current = carried.drop_front(countSums());
  // Into the stage that every warp left before the last barrier.
  Index ahead = slice + (kStages - 1);
  SmallVector<Value> decoded = decodeSlice(ahead);
  int64_t numSteps = termType.isF32() ? kSliceChunks : kSliceChunks / 2;
  for (int64_t step : llvm::seq<int64_t>(1, numSteps + 1)) {
    if (step == numSteps)
      waitForCopies(kStages - 2);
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

/// Each warp passes 16 rows at a time through shared memory, so that a thread
/// gets adjacent columns, and the epilogue is built only once.
void TiledKernel::finishTile(ArrayRef<Value> sums) {
  // The padding keeps four rows out of each other's banks.
  int64_t rowBytes = (tile.warpColumns + kMmaColumns) * 4;
  int64_t across = tile.warpColumns / kMmaColumns;
  int64_t rowVectors = tile.warpColumns / k.numLanes;
  Index base = k.warp * (kMmaRows * rowBytes);
  k.forRange(k.index(tile.warpRows), kMmaRows, [&](Index top) {
    for (int64_t i : llvm::seq(tile.warpRows / kMmaRows))
      k.when((top ^ (i * kMmaRows)) < 1, [&] {
        for (int64_t pair : llvm::seq(across * 2))
          k.storeShared(base + (quad + pair % 2 * 8) * rowBytes + inQuad * 8 +
                            pair / 2 * (kMmaColumns * 4),
                        k.join(sums.slice((i * across * 2 + pair) * 2, 2)));
      });
    k.waitForWarp();
    int64_t numSteps = kMmaRows * rowVectors / kWarpThreads;
    k.forRange(k.index(numSteps), tile.unrolling, [&](Index first) {
      for (int64_t each : llvm::seq(tile.unrolling)) {
        Index vector = (first + each) * kWarpThreads + k.place;
        Index row = vector / rowVectors,
              column = vector % rowVectors * k.numLanes;
        finish(firstRow + warpRow + top + row,
               firstColumn + warpColumn + column,
               k.loadShared(base + row * rowBytes + column * 4, sumType,
                            k.numLanes));
      }
    });
    k.waitForWarp();
  });
}

void TiledKernel::emit() {
  locateTile();
  findSources();
  // A wait takes a token, though PTX only counts the groups that follow.
  token = nvgpu::DeviceAsyncCreateGroupOp::create(
      b, b.getType<nvgpu::DeviceAsyncTokenType>(), ValueRange());
  k.forRange(k.index(kStages - 1), 1, [&](Index slice) {
    startCopies(slice);
    storeSlice(slice, decodeSlice(slice));
  });
  waitForCopies(kStages - 2);

  SmallVector<Value> state(countSums(), k.zero(sumType));
  llvm::append_range(state, loadFragments(k.index(0), 0));
  state = k.forRange(k.index(0),
                     depth.ceilDiv(kSliceChunks * countChunkTerms(termType)), 1,
                     state, [&](Index slice, ValueRange carried) {
                       return addSlice(slice, carried);
                     });
  waitForCopies(0);
  finishTile(ArrayRef(state).take_front(countSums()));
}

void cuda::addTiledKernels(Launcher &launcher, const Product &product) {
  auto add = [&](const Tile &tile, int64_t leastTiles) {
    Index numTiles = product.numBatches * product.numRows.ceilDiv(tile.rows) *
                     product.numColumns.ceilDiv(tile.columns);
    int64_t numLanes =
        std::gcd<int64_t>(4, product.numColumns.getConstant().value_or(1));
    Value isWorthIt =
        leastTiles ? launcher.index(leastTiles - 1) < numTiles : Value();
    launcher.add({tile.name, isWorthIt, numTiles, tile.getNumThreads(),
                  numLanes, kStages * tile.getStageBytes()},
                 [&](DeviceKernel &k) {
                   TiledKernel(k, product, tile).emit();
                   return Value();
                 });
  };
  // Decoding needs some of the registers, and f32 all that a small tile leaves.
  Tile large = product.decodes
                   ? Tile{"large", 128, 128, 64, 32, 2}
                   : Tile{"large",          knob("K_M", 128), knob("K_N", 256),
                          knob("K_WM", 64), knob("K_WN", 64), knob("K_U", 4)};
  auto fills = [&](Index size) {
    return size.getConstant().value_or(0) >= 256;
  };
  if (!product.termType.isF32() && product.batchLoops.empty() &&
      fills(product.numColumns) && fills(product.depth))
    add(large, kLeastLargeTiles);
  add({"small", 64, 64, 32, 32, 1}, 0);
}

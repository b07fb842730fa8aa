//===- TiledKernel.cpp - A product by tiles in shared memory --------------===//

#include "TiledKernel.h"

#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

/// Neighboring blocks take this many tiles of rows in turn, and so share both
/// sides in the cache.
static constexpr int64_t kGroupTiles = 8;
/// So many chunks cover all banks once.
static constexpr int64_t kBankChunks = 8;

TiledKernel::TiledKernel(DeviceKernel &k, const TiledContraction &loops,
                         const Tile &tile)
    : ProductBuilder(k, loops), tile(tile),
      warpRow(k.warp / (tile.columns / tile.warpColumns) * tile.warpRows),
      warpColumn(k.warp % (tile.columns / tile.warpColumns) * tile.warpColumns),
      quad(k.place / 4), inQuad(k.place % 4), firstRow(k.index(0)),
      firstColumn(k.index(0)), ownChunk(k.thread % tile.sliceChunks) {}

Index TiledKernel::swizzle(Index row, Index chunk) const {
  Index pattern = row / (kBankChunks / tile.sliceChunks) % tile.sliceChunks;
  return row * tile.getSliceBytes() + (chunk ^ pattern) * kChunkBytes;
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
  Index own = k.thread / tile.sliceChunks;
  Index byte = swizzle(own, ownChunk);
  for (int64_t first = 0; first < (isLeft ? tile.rows : tile.columns);
       first += tile.getNumThreads() / tile.sliceChunks) {
    if (isLeft)
      goToRow(firstRow + own + first);
    else
      goToColumn(firstColumn + own + first);
    visit(byte + (first + (isLeft ? 0 : tile.rows)) * tile.getSliceBytes());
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
                               ownChunk * kChunkBytes,
                           sharedByte});
      });
}

/// A chunk past the depth is not read, but filled with zeros.
void TiledKernel::startCopies(Index slice) {
  Type i8 = b.getI8Type();
  Value exists =
      slice * tile.sliceChunks + ownChunk < depth / countChunkTerms(termType);
  Value zero = k.index(0);
  Value size = arith::SelectOp::create(b, exists, k.index(kChunkBytes), zero);
  SmallVector<Value> copies;
  for (const Source &source : sources) {
    Value to = k.viewShared(getStage(slice) + source.sharedByte, i8);
    Value from = k.viewGlobal(
        source.tensor, source.globalByte + slice * tile.getSliceBytes(), i8);
    copies.push_back(nvgpu::DeviceAsyncCopyOp::create(
        b, to, zero, from, zero, b.getIndexAttr(kChunkBytes), size,
        /*bypassL1=*/b.getUnitAttr()));
  }
  nvgpu::DeviceAsyncCreateGroupOp::create(b, copies[0].getType(), copies);
}

void TiledKernel::waitForCopies(int64_t numPending) {
  nvgpu::DeviceAsyncWaitOp::create(b, token, b.getI32IntegerAttr(numPending));
}

/// A chunk past the depth repeats the last, and meets zeros on the left.
SmallVector<Value> TiledKernel::decodeSlice(Index slice) {
  SmallVector<Value> chunks;
  if (!decodes)
    return chunks;
  int64_t count = countChunkTerms(termType);
  Index start =
      (slice * tile.sliceChunks + ownChunk).min(depth / count - 1) * count;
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

void TiledKernel::prefetch(int64_t numSlices) {
  k.forRange(k.index(numSlices), 1, [&](Index slice) {
    startCopies(slice);
    storeSlice(slice, decodeSlice(slice));
  });
}

/// The padding keeps four rows out of each other's banks.
static int64_t countRowBytes(const Tile &tile) {
  return (tile.warpColumns + kMmaColumns) * 4;
}

/// Each warp passes 16 rows at a time through shared memory, so that a thread
/// gets adjacent columns, and the epilogue is built only once.
void TiledKernel::finishTile(ArrayRef<Value> sums) {
  int64_t rowBytes = countRowBytes(tile);
  int64_t across = tile.warpColumns / kMmaColumns;
  int64_t rowVectors = tile.warpColumns / k.numLanes;
  Index base = k.warp * (kMmaRows * rowBytes);
  auto finishRows = [&](Index top) {
    for (int64_t i : llvm::seq(tile.warpRows / kMmaRows))
      k.when((top ^ (i * kMmaRows)) < 1, [&] {
        for (int64_t pair : llvm::seq(across * 2))
          k.storeShared(base + (quad + pair % 2 * 8) * rowBytes + inQuad * 8 +
                            pair / 2 * (kMmaColumns * 4),
                        k.join(sums.slice((i * across * 2 + pair) * 2, 2)));
      });
    k.waitForWarp();
    // By whole rows, so that what a column needs is loaded only once.
    int64_t numSteps = std::max(tile.unrolling, rowVectors / kWarpThreads);
    int64_t stepRows = numSteps * kWarpThreads / rowVectors;
    k.forRange(k.index(kMmaRows), stepRows, [&](Index first) {
      for (int64_t each : llvm::seq(numSteps)) {
        int64_t skipped = each * kWarpThreads;
        Index row = first + k.place / rowVectors + skipped / rowVectors;
        Index column =
            (k.place % rowVectors + skipped % rowVectors) * k.numLanes;
        finish(firstRow + warpRow + top + row,
               firstColumn + warpColumn + column,
               k.loadShared(base + row * rowBytes + column * 4, sumType,
                            k.numLanes));
      }
    });
    k.waitForWarp();
  };
  if (tile.warpRows == kMmaRows)
    finishRows(k.index(0));
  else
    k.forRange(k.index(tile.warpRows), kMmaRows, finishRows);
}

void TiledKernel::emit() {
  locateTile();
  findSources();
  // A wait takes a token, though PTX only counts the groups that follow.
  token = nvgpu::DeviceAsyncCreateGroupOp::create(
      b, b.getType<nvgpu::DeviceAsyncTokenType>(), ValueRange());
  SmallVector<Value> sums = multiplySlices(
      depth.ceilDiv(tile.sliceChunks * countChunkTerms(termType)));
  waitForCopies(0);
  k.waitForBlock();
  finishTile(sums);
}

Variant cuda::describeTiles(Launcher &launcher, const Product &product,
                            const Tile &tile, int64_t leastTiles) {
  Index numTiles = product.numBatches * product.numRows.ceilDiv(tile.rows) *
                   product.numColumns.ceilDiv(tile.columns);
  int64_t numWarps = tile.getNumThreads() / kWarpThreads;
  return {tile.name,
          leastTiles ? launcher.index(leastTiles - 1) < numTiles : Value(),
          numTiles,
          tile.getNumThreads(),
          std::gcd<int64_t>(4, product.numColumns.getConstant().value_or(1)),
          std::max(tile.numStages * tile.getStageBytes(),
                   numWarps * kMmaRows * countRowBytes(tile))};
}

bool cuda::isLarge(const Product &product) {
  auto fills = [](Index size) { return size.getConstant().value_or(0) >= 256; };
  return !product.termType.isF32() && product.batchLoops.empty() &&
         fills(product.numColumns) && fills(product.depth);
}

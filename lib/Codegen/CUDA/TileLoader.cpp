//===- TileLoader.cpp - From global memory to a ring of stages ------------===//

#include "Gemm.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

static constexpr int64_t kWordBytes = 4;

TileLoader::TileLoader(MatmulBuilder &matmul, kernel::GpuGemmAttr config,
                       const Tile &tile)
    : matmul(matmul), k(matmul.k), config(config), tile(tile),
      rowBytes(std::min(config.getKBytes(), kSwizzleBytes)),
      rowChunks(rowBytes / kChunkBytes),
      numParts(config.getKBytes() / rowBytes),
      partBytes(config.getStageBytes() / numParts),
      chunkElements(countChunkElements(matmul.elementType)) {
  if (linalg::GenericOp producer = matmul.op.getFragments())
    fragments.emplace(k, producer);
  for (const MatmulOperand *operand : {&matmul.lhs, &matmul.rhs}) {
    if (operand == &matmul.rhs && matmul.op.dequantizesRhs())
      continue;
    bool hasChunks = matmul.op.hasChunks(*operand);
    if (!hasChunks && matmul.op->hasAttr(kRaggedAttrName)) {
      raggedOperands.push_back(operand);
      continue;
    }
    forEachChunk(*operand, [&](Index sharedByte) {
      sources.push_back({operand, matmul.point, sharedByte, std::nullopt});
      if (hasChunks)
        sources.back().globalByte =
            matmul.locate(*operand) * getByteWidth(matmul.elementType) +
            k.thread % rowChunks * kChunkBytes;
    });
  }
}

Index TileLoader::getStage(Index slice) const {
  return slice % config.getStages() * config.getStageBytes();
}

Index TileLoader::getOwnChunk(Index slice, int64_t part) const {
  return ((tile.firstSlice + slice) * numParts + part) * rowChunks +
         k.thread % rowChunks;
}

Index TileLoader::locateRow(Index slice, Index row, int64_t chunk) const {
  return getStage(slice) + row * rowBytes + chunk / rowChunks * partBytes;
}

Index TileLoader::locateColumn(Index slice, Index column, int64_t chunk) const {
  return locateRow(slice, column + config.getM(), chunk);
}

Index TileLoader::swizzle(Index row, Index chunk) const {
  Index pattern = row / (kSwizzleBytes / rowBytes) % rowChunks;
  return row * rowBytes + ((chunk % rowChunks) ^ pattern) * kChunkBytes;
}

void TileLoader::goToLine(const MatmulOperand &operand, Index line) {
  if (&operand == &matmul.lhs)
    matmul.goToRow(tile.firstRow + line);
  else
    matmul.goToColumn(tile.firstColumn + line);
}

void TileLoader::forEachChunk(const MatmulOperand &operand,
                              function_ref<void(Index)> visit) {
  bool isLeft = &operand == &matmul.lhs;
  Index own = k.thread / rowChunks;
  Index byte = swizzle(own, k.thread);
  for (int64_t first = 0; first < (isLeft ? config.getM() : config.getN());
       first += config.getNumThreads() / rowChunks) {
    goToLine(operand, own + first);
    visit(byte + (first + (isLeft ? 0 : config.getM())) * rowBytes);
  }
}

/// A chunk past K, or past the block's share of it, is not read, but filled
/// with zeros.
void TileLoader::copyChunk(const Source &source, Index slice, int64_t part) {
  Index to = getStage(slice) + source.sharedByte + part * partBytes;
  Index chunk = getOwnChunk(slice, part);
  Value isOwn = config.getSplitK() > 1 ? slice < tile.numSlices : Value();
  if (!source.globalByte) {
    matmul.point = source.point;
    return k.stageChunk(
        to, matmul.readOrZeros(*source.operand, matmul.kLoop,
                               chunk * chunkElements, chunkElements,
                               matmul.elementType, /*isRagged=*/false, isOwn));
  }
  Value exists = chunk < matmul.sizeK / chunkElements;
  Value size = arith::SelectOp::create(
      k.b, isOwn ? arith::AndIOp::create(k.b, exists, isOwn) : exists,
      k.index(kChunkBytes), k.index(0));
  Index from = *source.globalByte +
               (tile.firstSlice + slice) * config.getKBytes() + part * rowBytes;
  k.startCopy(
      to, k.viewGlobal(source.operand->values.tensor, from, k.b.getI8Type()),
      size);
}

/// In a loop, since each element may need a position of its own.
void TileLoader::copyByWords(const MatmulOperand &operand, Index slice) {
  bool isLeft = &operand == &matmul.lhs;
  int64_t count = kWordBytes / getByteWidth(matmul.elementType);
  int64_t sliceWords = config.getKBytes() / kWordBytes;
  int64_t numLines = isLeft ? config.getM() : config.getN();
  k.forRange(k.index(numLines * sliceWords), config.getNumThreads(),
             [&](Index first) {
               Index line = (first + k.thread) / sliceWords;
               Index word = (first + k.thread) % sliceWords;
               Index byte = word * kWordBytes;
               goToLine(operand, line);
               k.storeShared(
                   getStage(slice) + byte / rowBytes * partBytes +
                       swizzle(line + (isLeft ? 0 : config.getM()),
                               byte / kChunkBytes) +
                       byte % kChunkBytes,
                   matmul.readOrZeros(
                       operand, matmul.kLoop,
                       ((tile.firstSlice + slice) * sliceWords + word) * count,
                       count, matmul.elementType,
                       /*isRagged=*/true));
             });
}

void TileLoader::startCopies(Index slice) {
  for (const Source &source : sources)
    for (int64_t part : llvm::seq(numParts))
      copyChunk(source, slice, part);
  for (const MatmulOperand *operand : raggedOperands)
    copyByWords(*operand, slice);
  k.commitCopies();
}

void TileLoader::forEachFragment(
    function_ref<void(Index, Index, Index)> visit) {
  // Eight neighbors take columns that are four apart, and so all banks once.
  Index quad = k.laneId / kQuadThreads;
  Index lane =
      (quad % 2 * 4 + quad / 2) * kQuadThreads + k.laneId % kQuadThreads;
  int64_t numWarps = config.getNumThreads() / kWarpThreads;
  for (int64_t first = 0; first < config.getN() / kMmaM * numParts;
       first += numWarps)
    visit((k.warp + first) / numParts, (k.warp + first) % numParts, lane);
}

/// Past K it repeats the last weights, which meet zeros on the left.
SmallVector<Value> TileLoader::fetchWeights(Index slice) {
  SmallVector<Value> fetched;
  if (fragments) {
    forEachFragment([&](Index inTile, Index part, Index lane) {
      Index columns =
          (tile.firstColumn / kMmaM + inTile).min(fragments->numTiles - 1);
      Index line = ((tile.firstSlice + slice) * numParts + part)
                       .min(fragments->numLines - 1);
      fetched.push_back(fragments->readCodes(columns, line, lane));
      for (int64_t half : {0, 1})
        fetched.push_back(fragments->readScales(columns, line, half, lane));
    });
  } else if (matmul.op.dequantizesRhs()) {
    forEachChunk(matmul.rhs, [&](Index) {
      for (int64_t part : llvm::seq(numParts)) {
        Index chunk =
            getOwnChunk(slice, part).min(matmul.sizeK / chunkElements - 1);
        fetched.push_back(
            matmul.readWords(matmul.rhs, chunk * chunkElements, chunkElements));
      }
    });
  }
  return fetched;
}

void TileLoader::storeWeights(Index slice, ValueRange fetched) {
  auto next = fetched.begin();
  if (fragments) {
    forEachFragment([&](Index inTile, Index part, Index lane) {
      SmallVector<Value> words = k.split(*next++);
      Index base = locateColumn(slice, inTile * kMmaM, 0) + part * partBytes;
      for (int64_t half : {0, 1})
        for (auto [upper, scale] : llvm::enumerate(k.split(*next++))) {
          auto column = static_cast<int64_t>(upper) * (kMmaM / 2);
          k.storeShared(
              base + swizzle(lane / kQuadThreads + column,
                             lane % kQuadThreads + half * kQuadThreads),
              k.join(fragments->dequantize(words[half * 2 + upper], scale)));
        }
    });
  } else if (matmul.op.dequantizesRhs()) {
    forEachChunk(matmul.rhs, [&](Index byte) {
      for (int64_t part : llvm::seq(numParts))
        k.storeShared(getStage(slice) + byte + part * partBytes, *next++);
    });
  }
}

void TileLoader::prefetch(int64_t numSlices) {
  k.forRange(k.index(numSlices), 1, [&](Index slice) {
    startCopies(slice);
    storeWeights(slice, fetchWeights(slice));
  });
}

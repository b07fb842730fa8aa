//===- TileLoader.cpp - From global memory to a ring of stages ------------===//

#include "Gemm.h"

#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

/// So many chunks cover all banks once.
static constexpr int64_t kBankChunks = 8;

TileLoader::TileLoader(MatmulBuilder &matmul, kernel::GpuGemmAttr config,
                       const Tile &tile)
    : matmul(matmul), k(matmul.k), config(config), tile(tile),
      sliceChunks(config.getKBytes() / kChunkBytes),
      ownChunk(k.thread % sliceChunks) {
  for (const MatmulOperand *operand : {&matmul.lhs, &matmul.rhs})
    if (operand == &matmul.lhs || !matmul.op.dequantizesRhs())
      forEachChunk(*operand, [&](Index sharedByte) {
        sources.push_back(
            {operand->values.tensor,
             matmul.locate(*operand) * getByteWidth(matmul.elementType) +
                 ownChunk * kChunkBytes,
             sharedByte});
      });
  // A wait takes a token, though PTX only counts the groups that follow.
  token = nvgpu::DeviceAsyncCreateGroupOp::create(
      k.b, k.b.getType<nvgpu::DeviceAsyncTokenType>(), ValueRange());
}

Index TileLoader::countSlices() const {
  return matmul.sizeK.ceilDiv(sliceChunks *
                              countChunkElements(matmul.elementType));
}

Index TileLoader::getStage(Index slice) const {
  return slice % config.getStages() * config.getStageBytes();
}

Index TileLoader::locateRow(Index slice, Index row) const {
  return getStage(slice) + row * config.getKBytes();
}

Index TileLoader::locateColumn(Index slice, Index column) const {
  return getStage(slice) + (column + config.getM()) * config.getKBytes();
}

Index TileLoader::swizzle(Index row, Index chunk) const {
  Index pattern = row / (kBankChunks / sliceChunks) % sliceChunks;
  return row * config.getKBytes() + (chunk ^ pattern) * kChunkBytes;
}

void TileLoader::forEachChunk(const MatmulOperand &operand,
                              function_ref<void(Index)> visit) {
  bool isLeft = &operand == &matmul.lhs;
  Index own = k.thread / sliceChunks;
  Index byte = swizzle(own, ownChunk);
  for (int64_t first = 0; first < (isLeft ? config.getM() : config.getN());
       first += config.getNumThreads() / sliceChunks) {
    if (isLeft)
      matmul.goToRow(tile.firstRow + own + first);
    else
      matmul.goToColumn(tile.firstColumn + own + first);
    visit(byte + (first + (isLeft ? 0 : config.getM())) * config.getKBytes());
  }
}

/// A chunk past K is not read, but filled with zeros.
void TileLoader::startCopies(Index slice) {
  ImplicitLocOpBuilder &b = k.b;
  Type i8 = b.getI8Type();
  Value exists = slice * sliceChunks + ownChunk <
                 matmul.sizeK / countChunkElements(matmul.elementType);
  Value zero = k.index(0);
  Value size = arith::SelectOp::create(b, exists, k.index(kChunkBytes), zero);
  SmallVector<Value> copies;
  for (const Source &source : sources) {
    Value to = k.viewShared(getStage(slice) + source.sharedByte, i8);
    Value from = k.viewGlobal(
        source.tensor, source.globalByte + slice * config.getKBytes(), i8);
    copies.push_back(nvgpu::DeviceAsyncCopyOp::create(
        b, to, zero, from, zero, b.getIndexAttr(kChunkBytes), size,
        /*bypassL1=*/b.getUnitAttr()));
  }
  nvgpu::DeviceAsyncCreateGroupOp::create(b, copies[0].getType(), copies);
}

void TileLoader::waitForCopies(int64_t numPending) {
  nvgpu::DeviceAsyncWaitOp::create(k.b, token,
                                   k.b.getI32IntegerAttr(numPending));
}

/// A chunk past K repeats the last, and meets zeros on the left.
SmallVector<Value> TileLoader::dequantizeSlice(Index slice) {
  SmallVector<Value> chunks;
  if (!matmul.op.dequantizesRhs())
    return chunks;
  int64_t count = countChunkElements(matmul.elementType);
  Index start =
      (slice * sliceChunks + ownChunk).min(matmul.sizeK / count - 1) * count;
  forEachChunk(matmul.rhs, [&](Index) {
    chunks.push_back(matmul.readWords(matmul.rhs, start, count));
  });
  return chunks;
}

void TileLoader::storeSlice(Index slice, ValueRange chunks) {
  auto next = chunks.begin();
  if (matmul.op.dequantizesRhs())
    forEachChunk(matmul.rhs, [&](Index byte) {
      k.storeShared(getStage(slice) + byte, *next++);
    });
}

void TileLoader::prefetch(int64_t numSlices) {
  k.forRange(k.index(numSlices), 1, [&](Index slice) {
    startCopies(slice);
    storeSlice(slice, dequantizeSlice(slice));
  });
}

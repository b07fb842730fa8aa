//===- WarpgroupMma.cpp - The main loop with wgmma ------------------------===//
//
// Four warps multiply 64 rows of the tile at a time by all its columns,
// straight from the stages, whose swizzle the tensor cores know. That runs in
// the background while the threads fetch or dequantize a later slice.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

/// Along K, in one `wgmma`.
static constexpr int64_t kStepChunks = 2;
/// Of a part of a slice: the 128 bytes that the descriptors' swizzle spans.
static constexpr int64_t kRowChunks = 8;

namespace {
class WarpgroupMma final : public Mma {
public:
  using Mma::Mma;

private:
  SmallVector<Value> emitMainLoop() override;
  Index describeRows(Index byte);
  NVVM::WGMMATypes getType(const MatmulOperand &operand) const;
  SmallVector<Value> startMmas(Index slice, ValueRange accumulators);
};
} // namespace

/// The matrix descriptor of the rows from `byte` on. It counts in chunks.
Index WarpgroupMma::describeRows(Index byte) {
  constexpr int64_t kSwizzleBy128Bytes = int64_t{1} << 62;
  constexpr int64_t kEightRows = 8 * kRowChunks;
  return (k.getSharedAddress() + byte) / kChunkBytes % (1 << 14) +
         (kSwizzleBy128Bytes | kEightRows << 32 | 1 << 16);
}

NVVM::WGMMATypes WarpgroupMma::getType(const MatmulOperand &operand) const {
  using NVVM::WGMMATypes;
  if (matmul.op.isFloat8())
    return WGMMATypes::e4m3;
  if (matmul.op.isInteger())
    return operand.isUnsigned ? WGMMATypes::u8 : WGMMATypes::s8;
  return matmul.elementType.isF16() ? WGMMATypes::f16 : WGMMATypes::bf16;
}

/// Has a struct of accumulators for each 64 rows.
SmallVector<Value> WarpgroupMma::startMmas(Index slice,
                                           ValueRange accumulators) {
  using namespace NVVM;
  Index groupRow = tile.warpRow / kWarpgroupM * kWarpgroupM;
  auto shape = b.getAttr<MMAShapeAttr>(
      kWarpgroupM, config.getWarpN(),
      kStepChunks * countChunkElements(matmul.elementType));
  SmallVector<Value> updated = accumulators;
  WgmmaFenceAlignedOp::create(b);
  for (int64_t chunk = 0; chunk < config.getKBytes() / kChunkBytes;
       chunk += kStepChunks) {
    auto describe = [&](Index byte) {
      return buildCast(b, describeRows(byte) + chunk % kRowChunks,
                       b.getI64Type());
    };
    Value right = describe(loader.locateColumn(slice, tile.warpColumn, chunk));
    for (auto [number, sums] : llvm::enumerate(updated)) {
      Index row = groupRow + static_cast<int64_t>(number) * kWarpgroupM;
      sums = WgmmaMmaAsyncOp::create(
          b, sums.getType(), sums,
          describe(loader.locateRow(slice, row, chunk)), right, shape,
          getType(matmul.lhs), getType(matmul.rhs),
          matmul.op.isInteger() ? WGMMATypes::s32 : WGMMATypes::f32,
          WGMMAScaleOut::one, WGMMAScaleIn::one, WGMMAScaleIn::one,
          MMALayout::row, MMALayout::col, /*satfinite=*/nullptr);
    }
  }
  WgmmaGroupSyncAlignedOp::create(b);
  return updated;
}

SmallVector<Value> WarpgroupMma::emitMainLoop() {
  int64_t lead = config.getStages() - 1, numSums = config.getWarpM() / kMmaM;
  int64_t sumLength = countAccumulators() / numSums;
  loader.prefetch(lead);
  Value zeros = LLVM::ZeroOp::create(
      b, LLVM::LLVMStructType::getLiteral(
             b.getContext(),
             SmallVector<Type>(sumLength, matmul.accumulatorType)));
  // Weights to dequantize are fetched a step before they are stored.
  SmallVector<Value> state(numSums, zeros);
  llvm::append_range(state, loader.fetchWeights(k.index(lead)));
  auto addSlice = [&](Index slice, ValueRange carried) {
    k.waitForCopies(lead - 1);
    NVVM::FenceProxyOp::create(
        b, NVVM::ProxyKind::async_shared,
        b.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
    k.waitForBlock();
    SmallVector<Value> next = startMmas(slice, carried.take_front(numSums));
    // The last slice's stage is free once every warp's MMAs on it have ended.
    NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
    k.waitForBlock();
    loader.startCopies(slice + lead);
    loader.storeWeights(slice + lead, carried.drop_front(numSums));
    llvm::append_range(next, loader.fetchWeights(slice + (lead + 1)));
    return next;
  };
  state = k.forRange(k.index(0), loader.countSlices(), 1, state, addSlice);
  NVVM::WgmmaWaitGroupSyncOp::create(b, uint64_t{0});
  return llvm::map_to_vector(
      llvm::seq(countAccumulators()), [&](int64_t number) -> Value {
        return LLVM::ExtractValueOp::create(b, state[number / sumLength],
                                            number % sumLength);
      });
}

std::unique_ptr<Mma> cuda::createWarpgroupMma(MatmulBuilder &matmul,
                                              kernel::GpuGemmAttr config,
                                              const Tile &tile,
                                              TileLoader &loader) {
  return std::make_unique<WarpgroupMma>(matmul, config, tile, loader);
}

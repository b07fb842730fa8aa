//===- WarpgroupMma.cpp - The main loop with wgmma ------------------------===//
//
// Four warps multiply 64 rows of the tile by all its columns, straight from the
// stages, whose swizzle the tensor cores know. That runs in the background
// while the threads fetch or dequantize a later slice.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

/// Along K, in one `wgmma`.
static constexpr int64_t kStepChunks = 2;
/// Of a slice: the 128 bytes that the descriptors' swizzle spans.
static constexpr int64_t kRowChunks = 8;

namespace {
class WarpgroupMma final : public Mma {
public:
  using Mma::Mma;

private:
  SmallVector<Value> emitMainLoop() override;
  Index describeRows(Index byte);
  NVVM::WGMMATypes getType(const MatmulOperand &operand) const;
  Value startMmas(Index slice, Value accumulators);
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
  if (matmul.op.isInteger())
    return operand.isUnsigned ? WGMMATypes::u8 : WGMMATypes::s8;
  return matmul.elementType.isF16() ? WGMMATypes::f16 : WGMMATypes::bf16;
}

Value WarpgroupMma::startMmas(Index slice, Value accumulators) {
  using namespace NVVM;
  Index groupRow = tile.warpRow / kWarpgroupM * kWarpgroupM;
  Index left = describeRows(loader.locateRow(slice, groupRow));
  Index right = describeRows(loader.locateColumn(slice, tile.warpColumn));
  auto shape = b.getAttr<MMAShapeAttr>(
      kWarpgroupM, config.getWarpN(),
      kStepChunks * countChunkElements(matmul.elementType));
  WgmmaFenceAlignedOp::create(b);
  for (int64_t chunk = 0; chunk < kRowChunks; chunk += kStepChunks)
    accumulators = WgmmaMmaAsyncOp::create(
        b, accumulators.getType(), accumulators,
        buildCast(b, left + chunk, b.getI64Type()),
        buildCast(b, right + chunk, b.getI64Type()), shape, getType(matmul.lhs),
        getType(matmul.rhs),
        matmul.op.isInteger() ? WGMMATypes::s32 : WGMMATypes::f32,
        WGMMAScaleOut::one, WGMMAScaleIn::one, WGMMAScaleIn::one,
        MMALayout::row, MMALayout::col, /*satfinite=*/nullptr);
  WgmmaGroupSyncAlignedOp::create(b);
  return accumulators;
}

SmallVector<Value> WarpgroupMma::emitMainLoop() {
  Index numSlices = loader.countSlices();
  // At a barrier, the last slice's MMAs may still be reading their stage.
  int64_t lead = config.getStages() - 2;
  loader.prefetch(lead);
  Value zeros = LLVM::ZeroOp::create(
      b, LLVM::LLVMStructType::getLiteral(
             b.getContext(),
             SmallVector<Type>(countAccumulators(), matmul.accumulatorType)));
  auto addSlice = [&](Index slice, ValueRange carried) -> SmallVector<Value> {
    loader.waitForCopies(lead - 1);
    NVVM::FenceProxyOp::create(
        b, NVVM::ProxyKind::async_shared,
        b.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
    k.waitForBlock();
    Value accumulators = startMmas(slice, carried[0]);
    loader.startCopies(slice + lead);
    loader.storeSlice(slice + lead, loader.dequantizeSlice(slice + lead));
    NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
    return {accumulators};
  };
  Value all = k.forRange(k.index(0), numSlices, 1, zeros, addSlice)[0];
  NVVM::WgmmaWaitGroupSyncOp::create(b, uint64_t{0});
  return llvm::map_to_vector(
      llvm::seq(countAccumulators()), [&](int64_t number) -> Value {
        return LLVM::ExtractValueOp::create(b, all, number);
      });
}

std::unique_ptr<Mma> cuda::createWarpgroupMma(MatmulBuilder &matmul,
                                              kernel::GpuGemmAttr config,
                                              const Tile &tile,
                                              TileLoader &loader) {
  return std::make_unique<WarpgroupMma>(matmul, config, tile, loader);
}

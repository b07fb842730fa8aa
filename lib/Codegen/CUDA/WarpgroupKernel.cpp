//===- WarpgroupKernel.cpp - Tiles for Hopper's wgmma ---------------------===//
//
// Four warps multiply 64 rows of the tile by all its columns, straight from the
// stages, whose swizzle the tensor cores know. That runs in the background
// while the threads fetch or decode a later slice.
//
//===----------------------------------------------------------------------===//

#include "TiledKernel.h"
#include "qdq/Utils/LinalgBuilders.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

static constexpr int64_t kGroupRows = 4 * kMmaRows;
/// Of the depth, in one `wgmma`.
static constexpr int64_t kStepChunks = 2;
/// Of a slice: the 128 bytes that the descriptors' swizzle spans.
static constexpr int64_t kRowChunks = 8;

namespace {
class WarpgroupKernel final : public TiledKernel {
public:
  using TiledKernel::TiledKernel;

private:
  SmallVector<Value> multiplySlices(Index numSlices) override;
  Index describeRows(Index byte);
  NVVM::WGMMATypes getType(const Side &side) const;
  Value startProducts(Index slice, Value sums);
};
} // namespace

/// The matrix descriptor of the rows from `byte` on. It counts in chunks.
Index WarpgroupKernel::describeRows(Index byte) {
  constexpr int64_t kSwizzleBy128Bytes = int64_t{1} << 62;
  constexpr int64_t kEightRows = 8 * kRowChunks;
  return (k.getSharedAddress() + byte) / kChunkBytes % (1 << 14) +
         (kSwizzleBy128Bytes | kEightRows << 32 | 1 << 16);
}

NVVM::WGMMATypes WarpgroupKernel::getType(const Side &side) const {
  using NVVM::WGMMATypes;
  if (isInteger)
    return side.isUnsigned ? WGMMATypes::u8 : WGMMATypes::s8;
  return termType.isF16() ? WGMMATypes::f16 : WGMMATypes::bf16;
}

Value WarpgroupKernel::startProducts(Index slice, Value sums) {
  using namespace NVVM;
  Index groupRow = warpRow / kGroupRows * kGroupRows;
  Index left = describeRows(getStage(slice) + groupRow * tile.getSliceBytes());
  Index right = describeRows(getStage(slice) +
                             (warpColumn + tile.rows) * tile.getSliceBytes());
  auto shape = b.getAttr<MMAShapeAttr>(kGroupRows, tile.warpColumns,
                                       kStepChunks * countChunkTerms(termType));
  WgmmaFenceAlignedOp::create(b);
  for (int64_t chunk = 0; chunk < tile.sliceChunks; chunk += kStepChunks)
    sums = WgmmaMmaAsyncOp::create(
        b, sums.getType(), sums, buildCast(b, left + chunk, b.getI64Type()),
        buildCast(b, right + chunk, b.getI64Type()), shape, getType(lhs),
        getType(rhs), isInteger ? WGMMATypes::s32 : WGMMATypes::f32,
        WGMMAScaleOut::one, WGMMAScaleIn::one, WGMMAScaleIn::one,
        MMALayout::row, MMALayout::col, /*satfinite=*/nullptr);
  WgmmaGroupSyncAlignedOp::create(b);
  return sums;
}

SmallVector<Value> WarpgroupKernel::multiplySlices(Index numSlices) {
  // At a barrier, the last slice's products may still be reading their stage.
  int64_t lead = tile.numStages - 2;
  prefetch(lead);
  Value zeros = LLVM::ZeroOp::create(
      b, LLVM::LLVMStructType::getLiteral(
             b.getContext(), SmallVector<Type>(tile.countSums(), sumType)));
  auto addSlice = [&](Index slice, ValueRange carried) -> SmallVector<Value> {
    waitForCopies(lead - 1);
    NVVM::FenceProxyOp::create(
        b, NVVM::ProxyKind::async_shared,
        b.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
    k.waitForBlock();
    Value sums = startProducts(slice, carried[0]);
    startCopies(slice + lead);
    storeSlice(slice + lead, decodeSlice(slice + lead));
    NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
    return {sums};
  };
  Value sums = k.forRange(k.index(0), numSlices, 1, zeros, addSlice)[0];
  NVVM::WgmmaWaitGroupSyncOp::create(b, uint64_t{0});
  return llvm::map_to_vector(
      llvm::seq(tile.countSums()), [&](int64_t number) -> Value {
        return LLVM::ExtractValueOp::create(b, sums, number);
      });
}

void cuda::addWarpgroupKernels(Launcher &launcher, const Product &product) {
  auto add = [&](const Tile &tile, int64_t leastTiles) {
    Variant variant = describeTiles(launcher, product, tile, leastTiles);
    variant.needsHopper = true;
    launcher.add(variant, [&](DeviceKernel &k) {
      WarpgroupKernel(k, product, tile).emit();
      return Value();
    });
  };
  if (!isLarge(product))
    return;
  add({"wide", 128, 256, kMmaRows, 256, kRowChunks, 4, 8}, kLeastLargeTiles);
  add({"narrow", 128, 128, kMmaRows, 128, kRowChunks, 5, 4},
      kLeastLargeTiles / 2);
}

//===- TileProduct.cpp - The microkernel for tile registers ---------------===//

#include "TileLoops.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

namespace {
/// Up to 2x2 tiles have the sums, and two each the left and the right side.
class TileRegisterLoops final : public TileLoops {
public:
  TileRegisterLoops(Block &block, ValueRange arguments,
                    const PanelLayout &layout, RegisterTile tile,
                    const PanelProduct &product)
      : TileLoops(block, arguments, layout, tile, product) {
    leastRows = layout.getLeastRows();
  }

private:
  void emitTile(const Position &tile) override;
};
} // namespace

void TileRegisterLoops::emitTile(const Position &tile) {
  constexpr int64_t kLefts = 4, kRights = 6;
  auto forEachSum = [&](function_ref<void(int64_t, int64_t, int64_t)> body) {
    for (int64_t i : llvm::seq(tile.height / kTileRows))
      for (int64_t j : llvm::seq(shape.n / layout.lanes))
        body(i, j, 2 * i + j);
  };
  forEachSum(
      [&](int64_t, int64_t, int64_t sum) { TileZeroOp::create(b, sum); });
  // A row of the right side's tile is one step of the panel.
  forRange(numSteps, kTileRows, [&](Index step) {
    forEachSum([&](int64_t i, int64_t j, int64_t sum) {
      if (j == 0)
        TileLoadOp::create(b, kLefts + i, product.lhs.elements,
                           product.lhs.first + step * layout.stepK +
                               (tile.row + i * kTileRows) * product.lhs.stride,
                           product.lhs.stride);
      if (i == 0)
        TileLoadOp::create(b, kRights + j, tile.microPanel,
                           step * stepElements +
                               j * layout.lanes * layout.stepK,
                           index(stepElements));
      TileDotOp::create(b, sum, kLefts + i, kRights + j, layout.hasPairs());
    });
    Index first = tile.prefetch + step * product.prefetchStride;
    forRange(product.prefetchStride * kTileRows, kCacheLine,
             [&](Index line) { prefetch(product.upcoming, first + line, 2); });
  });
  forEachSum([&](int64_t i, int64_t j, int64_t sum) {
    TileStoreOp::create(b, sum, product.accumulators,
                        (tile.row + i * kTileRows) * kPanelColumns +
                            tile.column + j * layout.lanes,
                        index(kPanelColumns));
  });
}

void cpu::emitTileProduct(LoopBuilder &k, Routines &routines,
                          const PanelLayout &layout, RegisterTile tile,
                          const PanelProduct &product) {
  // A configuration may be meant for another matmul of the kernel.
  auto fit = [](int64_t size) {
    return size < 2 * kTileRows ? kTileRows : 2 * kTileRows;
  };
  TileLoops::call<TileRegisterLoops>(k, routines, layout,
                                     {fit(tile.m), fit(tile.n)}, product, {});
}

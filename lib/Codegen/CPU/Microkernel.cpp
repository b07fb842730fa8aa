//===- Microkernel.cpp - What the kinds of microkernel share --------------===//

#include "TileLoops.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

void cpu::emitMicrokernel(LoopBuilder &k, Routines &routines,
                          const PanelLayout &layout, RegisterTile tile,
                          const PanelProduct &product) {
  // Tiles take as long for one row as for 16. But they add floats in an order
  // of their own, which has to be the same for all rows.
  constexpr int64_t kLeastTiledRows = 3;
  if (layout.usesBlocks())
    return emitBlockProduct(k, routines, layout, tile, product);
  // Such a tile takes three registers for each vector of sums.
  if (layout.hasExcess() && !product.isClipped)
    tile.m = std::min<int64_t>(tile.m, 2);
  if (!layout.usesTiles())
    return emitOuterProduct(k, routines, layout, tile, product);
  if (!layout.isInteger())
    return emitTileProduct(k, routines, layout, tile, product);
  k.when(k.index(kLeastTiledRows - 1) < product.numRows,
         [&] { emitTileProduct(k, routines, layout, tile, product); });
  k.when(product.numRows < kLeastTiledRows, [&] {
    emitOuterProduct(k, routines, layout, {1, kPanelColumns}, product);
  });
}

void cpu::emitRowProduct(LoopBuilder &k, Routines &routines,
                         const PanelLayout &layout, int64_t width,
                         const PanelProduct &product) {
  RegisterTile tile{1, std::min(width, layout.microPanelColumns)};
  if (layout.usesBlocks())
    return emitBlockProduct(k, routines, layout, {2, tile.n}, product);
  if (layout.usesTiles() && !layout.isInteger())
    return emitTileProduct(k, routines, layout, tile, product);
  emitOuterProduct(k, routines, layout, tile, product);
}

SmallVector<int64_t> TileLoops::describe(const PanelLayout &layout,
                                         RegisterTile tile,
                                         const PanelProduct &product) {
  return {llvm::to_underlying(layout.weightDot),
          layout.getReach(),
          tile.m,
          tile.n,
          product.lhs.stride.getConstant().value_or(-1),
          product.lhs.lineLength,
          product.groupLength,
          product.isClipped,
          product.isUnpacked,
          product.firstColumn != nullptr};
}

std::string TileLoops::getName(const PanelLayout &layout) {
  constexpr StringLiteral kNames[] = {"f32", "bf16", "i8", "i4"};
  return ("microkernel_" + kNames[llvm::to_underlying(layout.operands)]).str();
}

/// Calls `visit` on each `Index` and `Value` that a routine takes.
template <typename Visitor>
static void visitArguments(PanelProduct &p, Visitor visit) {
  for (Index *index :
       {&p.lhs.first, &p.lhs.stride, &p.numRows, &p.numColumns, &p.sizeK,
        &p.microPanelBytes, &p.prefetch, &p.prefetchStride, &p.firstScale})
    visit(*index);
  for (Value *value :
       {&p.lhs.elements, &p.lhs.lineStarts, &p.panel, &p.accumulators,
        &p.upcoming, &p.groupScales, &p.groupOffsets, &p.firstColumn})
    if (*value)
      visit(*value);
}

SmallVector<Value> TileLoops::toArguments(PanelProduct product) {
  SmallVector<Value> all;
  visitArguments(product, [&](Value value) { all.push_back(value); });
  return all;
}

static PanelProduct fromArguments(LoopBuilder &k, ValueRange all,
                                  PanelProduct product) {
  std::optional<int64_t> stride = product.lhs.stride.getConstant();
  size_t next = 0;
  visitArguments(product, [&](auto &field) { field = k.index(all[next++]); });
  // If the stride is static, one register addresses all rows of a tile.
  if (stride)
    product.lhs.stride = k.index(*stride);
  product.sizeN.reset();
  return product;
}

TileLoops::TileLoops(Block &block, ValueRange arguments,
                     const PanelLayout &layout, RegisterTile tile,
                     const PanelProduct &product)
    : LoopBuilder(block.getParentOp()->getLoc(), &block), layout(layout),
      shape(tile), product(fromArguments(*this, arguments, product)),
      numSteps(
          this->product.sizeK.ceilDiv(layout.stepK << layout.hasNibbles())) {}

void TileLoops::prefetch(Value memory, Index offset, int32_t locality) {
  memref::PrefetchOp::create(b, memory, ValueRange{offset}, /*isWrite=*/false,
                             locality, /*isDataCache=*/true);
}

void TileLoops::prefetchWeights(const Position &tile, Index step,
                                int64_t count) {
  if (tile.height > leastRows || product.isClipped || product.isUnpacked)
    return prefetch(product.upcoming,
                    tile.prefetch + step * product.prefetchStride, 2);
  int64_t elementBytes = getByteWidth(layout.getRhsType(b));
  for (int64_t line = 0; line < count * stepElements * elementBytes;
       line += kCacheLine)
    prefetch(tile.microPanel,
             step * stepElements + (kStreamingDistance + line) / elementBytes,
             3);
}

void TileLoops::emit() {
  int64_t m = shape.m, n = shape.n;
  int64_t elementBytes = getByteWidth(layout.getRhsType(b));
  Index numRows = product.numRows.roundUp(leastRows), numTiles = numRows / m;
  Index first = product.firstColumn ? index(product.firstColumn) : index(0);
  forRange(first, product.numColumns, n, {}, [&](Index column, ValueRange) {
    Index start = column / layout.microPanelColumns * product.microPanelBytes;
    if (n < layout.microPanelColumns)
      start = start +
              column % layout.microPanelColumns * (layout.stepK * elementBytes);
    Value microPanel = view(product.panel, start, layout.getRhsType(b),
                            product.microPanelBytes / elementBytes);
    auto getPrefetch = [&](Index number) {
      return product.prefetch + (column / n * numRows.ceilDiv(m) + number) *
                                    numSteps * product.prefetchStride;
    };
    forRange(numTiles, 1, [&](Index number) {
      emitTile({m, number * m, column, microPanel, getPrefetch(number)});
    });
    // The rows that are left, by powers of two.
    Index row = numTiles * m;
    Index left = numRows - row;
    for (auto height = static_cast<int64_t>(llvm::bit_floor<uint64_t>(m - 1));
         height >= leastRows; height /= 2) {
      Index count = left / height % 2;
      when(count.differsFrom(0), [&] {
        emitTile({height, row, column, microPanel, getPrefetch(numTiles)});
      });
      row = row + count * height;
    }
    return SmallVector<Value>();
  });
}

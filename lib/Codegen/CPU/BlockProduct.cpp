//===- BlockProduct.cpp - The microkernel for blocks of 2x2 sums ----------===//

#include "TileLoops.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// Eight bytes each, of two rows or of two columns.
static constexpr int64_t kBlockBytes = 16;

void cpu::interleaveRowPairs(LoopBuilder &k, const PackedRows &rows,
                             Index numRows, Index sizeK) {
  k.forRange(numRows, 2, [&](Index row) {
    k.forRange(sizeK, kBlockBytes, [&](Index position) {
      Index first = rows.first + row * rows.stride + position;
      Value places[] = {first, first + rows.stride};
      auto both = llvm::map_to_vector(places, [&](Value place) {
        return k.loadVector(k.b.getI8Type(), kBlockBytes, rows.elements, place);
      });
      for (int64_t half : {0, 1}) {
        auto picked =
            llvm::map_to_vector(llvm::seq(kBlockBytes), [&](int64_t i) {
              return i / 8 * kBlockBytes + half * 8 + i % 8;
            });
        vector::StoreOp::create(
            k.b, vector::ShuffleOp::create(k.b, both[0], both[1], picked),
            rows.elements, places[half]);
      }
    });
  });
}

namespace {
class BlockLoops final : public TileLoops {
public:
  BlockLoops(Block &block, ValueRange arguments, const PanelLayout &layout,
             RegisterTile tile, const PanelProduct &product)
      : TileLoops(block, arguments, layout, tile, product) {
    leastRows = layout.getLeastRows();
  }

private:
  void emitTile(const Position &tile) override;
};
} // namespace

void BlockLoops::emitTile(const Position &tile) {
  int64_t height = tile.height / 2, width = shape.n / 2;
  auto addSteps = [&](Index pair, ValueRange before) {
    Index step = pair * 2;
    prefetchWeights(tile, step, 2);
    SmallVector<Value> sums = before;
    for (int64_t half : {0, 1}) {
      auto lefts = llvm::map_to_vector(llvm::seq(height), [&](int64_t i) {
        return loadVector(b.getI8Type(), kBlockBytes, product.lhs.elements,
                          product.lhs.first + step * layout.stepK +
                              (tile.row + 2 * i + half) * product.lhs.stride);
      });
      for (int64_t j : llvm::seq(width)) {
        Value right =
            loadVector(b.getI8Type(), kBlockBytes, tile.microPanel,
                       (step + half) * stepElements + j * kBlockBytes);
        for (int64_t i : llvm::seq(height))
          sums[i * width + j] =
              BlockDotOp::create(b, sums[i * width + j], lefts[i], right);
      }
    }
    return sums;
  };
  SmallVector<Value> sums(height * width,
                          zero(VectorType::get({4}, b.getI32Type())));
  sums = forRange(index(0), numSteps.ceilDiv(2), 1, sums, addSteps);
  for (int64_t row : llvm::seq(tile.height))
    for (int64_t j = 0; j < width; j += 2) {
      int64_t first = row % 2 * 2, block = row / 2 * width + j;
      Value four = vector::ShuffleOp::create(
          b, sums[block], sums[block + 1],
          ArrayRef<int64_t>{first, first + 1, first + 4, first + 5});
      vector::StoreOp::create(
          b, four, product.accumulators,
          ValueRange{(tile.row + row) * kPanelColumns + tile.column + 2 * j});
    }
}

void cpu::emitBlockProduct(LoopBuilder &k, Routines &routines,
                           const PanelLayout &layout, RegisterTile tile,
                           const PanelProduct &product) {
  auto callWith = [&](RegisterTile shape) {
    TileLoops::call<BlockLoops>(k, routines, layout, shape, product, {});
  };
  // One pair of rows is bound by memory, and so reads a micro-panel in order.
  int64_t pair = layout.getLeastRows();
  k.when(product.numRows < pair + 1,
         [&] { callWith({pair, layout.microPanelColumns}); });
  k.when(k.index(pair) < product.numRows, [&] { callWith(tile); });
}

//===- ExpandTiles.cpp - The portable definitions of the tile ops ---------===//

#include "ExpandTiles.h"
#include "PanelLayout.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/Emit/KernelBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

namespace {
class TileExpander : LoopBuilder {
public:
  explicit TileExpander(func::FuncOp function)
      : LoopBuilder(function.getLoc(), &function.front()) {
    b.setInsertionPointToStart(&function.front());
    words = memref::AllocaOp::create(
        b, MemRefType::get({kNumTiles * kTileRows * kWords}, b.getI32Type()));
  }

  void expand(Operation *op);

private:
  static constexpr int64_t kWords = kTileRowBytes / 4;

  Value as(Type element, Value row) {
    auto type =
        VectorType::get({kTileRowBytes / getByteWidth(element)}, element);
    return b.createOrFold<vector::BitCastOp>(type, row);
  }
  Index locate(int64_t tile, Index row) {
    return (row + tile * kTileRows) * kWords;
  }
  Value read(int64_t tile, Index row) {
    return loadVector(b.getI32Type(), kWords, words, locate(tile, row));
  }
  void write(int64_t tile, Index row, Value value) {
    vector::StoreOp::create(b, as(b.getI32Type(), value), words,
                            ValueRange{locate(tile, row)});
  }
  Value multiplyRow(TileDotOp op, Index row);

  Value words;
};
} // namespace

Value TileExpander::multiplyRow(TileDotOp op, Index row) {
  Value before = read(op.getSums(), row);
  auto number = [&](int64_t value) { return splat(before.getType(), value); };
  auto addStep = [&](Index step, ValueRange sums) -> SmallVector<Value> {
    Value word = memref::LoadOp::create(
        b, words, ValueRange{locate(op.getLhs(), row) + step});
    Value lhs = vector::BroadcastOp::create(b, before.getType(), word);
    Value rhs = read(op.getRhs(), step);
    if (!op.getBf16())
      return {DotOp::create(b, sums[0], as(b.getI8Type(), lhs),
                            as(b.getI8Type(), rhs))};
    auto addProduct = [&](bool isUpper) -> Value {
      auto widen = [&](Value pairs) {
        return as(b.getF32Type(),
                  isUpper
                      ? Value(arith::AndIOp::create(b, pairs, number(-0x10000)))
                      : arith::ShLIOp::create(b, pairs, number(16)));
      };
      Value left = widen(lhs);
      return math::FmaOp::create(b, left, widen(rhs), sums[isUpper]);
    };
    return {addProduct(false), addProduct(true)};
  };
  if (!op.getBf16())
    return forRange(index(0), index(kWords), 1, before, addStep)[0];
  Value none = zero(getVectorType(b.getF32Type()));
  SmallVector<Value> halves =
      forRange(index(0), index(kWords), 1, {none, none}, addStep);
  Value both = arith::AddFOp::create(b, halves[0], halves[1]);
  return arith::AddFOp::create(b, as(b.getF32Type(), before), both);
}

void TileExpander::expand(Operation *op) {
  b.setInsertionPoint(op);
  auto address = [&](auto transfer, Index row) {
    return index(transfer.getFirst()) + row * index(transfer.getStride());
  };
  forRange(index(kTileRows), 1, [&](Index row) {
    TypeSwitch<Operation *>(op)
        .Case([&](TileZeroOp clear) {
          write(clear.getTile(), row, zero(getVectorType(b.getI32Type())));
        })
        .Case([&](TileLoadOp load) {
          Type element = getElementTypeOrSelf(load.getMemory());
          write(load.getTile(), row,
                loadVector(element, kTileRowBytes / getByteWidth(element),
                           load.getMemory(), address(load, row)));
        })
        .Case([&](TileStoreOp store) {
          Value values = as(getElementTypeOrSelf(store.getMemory()),
                            read(store.getTile(), row));
          vector::StoreOp::create(b, values, store.getMemory(),
                                  ValueRange{address(store, row)});
        })
        .Case([&](TileDotOp dot) {
          write(dot.getSums(), row, multiplyRow(dot, row));
        });
  });
  op->erase();
}

void cpu::expandTiles(func::FuncOp function) {
  std::optional<TileExpander> expander;
  function.walk([&](Operation *op) {
    if (isa<TileConfigureOp, TileReleaseOp>(op))
      return op->erase();
    if (!isa<TileZeroOp, TileLoadOp, TileStoreOp, TileDotOp>(op))
      return;
    if (!expander)
      expander.emplace(function);
    expander->expand(op);
  });
}

//===- Multiply.cpp - The register tiles ----------------------------------===//

#include "Multiply.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/Common/KernelBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

namespace {
class MultiplyBuilder : LoopBuilder {
public:
  MultiplyBuilder(func::FuncOp function, const Tile &tile,
                  std::optional<int64_t> staticRowStride)
      : LoopBuilder(function.getLoc(), function.addEntryBlock()), tile(tile),
        lhs(function.getArgument(0)),
        rowStride(staticRowStride ? index(*staticRowStride)
                                  : index(function.getArgument(1))),
        numRows(index(function.getArgument(2))), strip(function.getArgument(3)),
        panelStride(index(function.getArgument(4))),
        numColumns(index(function.getArgument(5))),
        numSteps(index(function.getArgument(6))),
        sums(function.getArgument(7)) {}

  void emit();

private:
  /// Where a tile's loop prefetches: `first + step * stride`, in elements.
  struct Prefetch {
    Index first, stride;
  };

  void emitTile(int64_t height, Index row, Index column, Index panel,
                std::optional<Prefetch> prefetch);
  Value emitProduct(Value sum, Value left, Value right);

  Tile tile;
  Value lhs;
  Index rowStride, numRows;
  Value strip;
  Index panelStride, numColumns, numSteps;
  Value sums;
};
} // namespace

Value MultiplyBuilder::emitProduct(Value sum, Value left, Value right) {
  // Not `vector.fma`, which leaves it to the target whether to fuse.
  if (!tile.isInteger)
    return math::FmaOp::create(b, left, right, sum);
  return DotOp::create(
      b, sum, vector::BitCastOp::create(b, right.getType(), left), right);
}

void MultiplyBuilder::emitTile(int64_t height, Index row, Index column,
                               Index panel, std::optional<Prefetch> prefetch) {
  int64_t width = tile.columns / tile.lanes;
  int64_t vectorTerms = tile.lanes * tile.depth;
  auto sumType = VectorType::get({tile.lanes}, tile.getSumType(b));
  auto termType = VectorType::get({vectorTerms}, tile.getLhsType(b));

  auto emitStep = [&](Index step, ValueRange soFar) {
    if (prefetch)
      memref::PrefetchOp::create(
          b, strip, {prefetch->first + step * prefetch->stride},
          /*isWrite=*/false, /*localityHint=*/2, /*isDataCache=*/true);
    SmallVector<Value> rights;
    for (int64_t j : llvm::seq(width)) {
      Value right = loadVector(tile.getRhsType(b), vectorTerms, strip,
                               panel + (step * width + j) * vectorTerms);
      rights.push_back(right.getType() == termType
                           ? right
                           : arith::ExtSIOp::create(b, termType, right));
    }
    SmallVector<Value> next;
    for (int64_t i : llvm::seq(height)) {
      Value word = memref::LoadOp::create(
          b, lhs, ValueRange{(row + i) * rowStride + step});
      Value left = vector::BroadcastOp::create(b, sumType, word);
      for (Value right : rights)
        next.push_back(emitProduct(soFar[next.size()], left, right));
    }
    return next;
  };

  // Not unrolled: LLVM would regroup the sums of the steps, and spill them.
  SmallVector<Value> zeros(height * width, zero(sumType));
  SmallVector<Value> results = forRange(index(0), numSteps, 1, zeros, emitStep);
  for (int64_t i : llvm::seq(height))
    for (int64_t j : llvm::seq(width))
      vector::StoreOp::create(
          b, results[i * width + j], sums,
          ValueRange{(row + i) * kStripColumns + column + j * tile.lanes});
}

void MultiplyBuilder::emit() {
  // The tiles of one panel share the job of fetching the next from memory.
  Index numTiles = numRows / tile.rows;
  int64_t lineElements = kCacheLine / getByteWidth(tile.getRhsType(b));
  Index stride = index(tile.columns * tile.depth)
                     .ceilDiv(numTiles.max(1))
                     .min(lineElements);

  forRange(numColumns, tile.columns, [&](Index column) {
    Index panel = column / tile.columns * panelStride;
    forRange(numTiles, 1, [&](Index number) {
      Prefetch prefetch{panel + panelStride + number * numSteps * stride,
                        stride};
      emitTile(tile.rows, number * tile.rows, column, panel, prefetch);
    });
    // The rows that are left, by powers of two.
    Index row = numTiles * tile.rows;
    Index left = numRows - row;
    for (auto height =
             static_cast<int64_t>(llvm::bit_floor<uint64_t>(tile.rows - 1));
         height > 0; height /= 2) {
      Index count = left / height % 2;
      when(count.differsFrom(0),
           [&] { emitTile(height, row, column, panel, std::nullopt); });
      row = row + count * height;
    }
  });
  func::ReturnOp::create(b);
}

func::FuncOp cpu::buildMultiply(Location loc, const Tile &tile,
                                std::optional<int64_t> staticRowStride) {
  Builder b(loc.getContext());
  auto memory = [](Type type) {
    return MemRefType::get({ShapedType::kDynamic}, type);
  };
  Type index = b.getIndexType(), words = memory(tile.getSumType(b));
  auto function = func::FuncOp::create(
      loc, tile.isInteger ? "multiply_i8" : "multiply_f32",
      b.getFunctionType({words, index, index, memory(tile.getRhsType(b)), index,
                         index, index, words},
                        {}));
  function.setPrivate();
  MultiplyBuilder(function, tile, staticRowStride).emit();
  return function;
}

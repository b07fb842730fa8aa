//===- Multiply.cpp - The register tiles ----------------------------------===//

#include "Multiply.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/Common/KernelBuilder.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// One row fetches the scales of the group that is so many further on.
static constexpr int64_t kScalesAhead = 8;

static SmallVector<Value> toArguments(const Multiplication &what) {
  SmallVector<Value> all = {what.lhs.terms, what.lhs.first,     what.lhs.stride,
                            what.numRows,   what.strip,         what.numColumns,
                            what.depth,     what.panelStride,   what.sums,
                            what.prefetch,  what.prefetchStride};
  if (what.groupScales)
    all.append({what.firstScale, what.groupScales});
  return all;
}

static Multiplication fromArguments(LoopBuilder &k, ValueRange all) {
  auto at = [&](size_t number) { return k.index(all[number]); };
  return {{all[0], at(1), at(2)},
          at(3),
          all[4],
          at(5),
          at(6),
          at(7),
          all[8],
          at(9),
          at(10),
          all.size() > 11 ? at(11) : k.index(0),
          all.size() > 11 ? all[12] : nullptr};
}

namespace {
class MultiplyBuilder : LoopBuilder {
public:
  MultiplyBuilder(func::FuncOp function, const Tile &tile,
                  std::optional<int64_t> rowStride, int64_t groupLength)
      : LoopBuilder(function.getLoc(), function.addEntryBlock()), tile(tile),
        what(fromArguments(*this, function.getArguments())),
        numSteps(what.depth.ceilDiv(tile.depth << tile.hasNibbles())) {
    what.groupLength = groupLength;
    if (rowStride)
      what.lhs.stride = index(*rowStride);
  }

  void emit();

private:
  Value loadLeft(Index offset);
  Value takeNibble(Value bytes, int64_t half);
  Value emitProduct(Value sum, Value left, Value right);
  Value loadScales(Index offset);
  void emitTile(int64_t height, Index row, Index column, Value panel,
                Index prefetch);

  Tile tile;
  Multiplication what;
  Index numSteps;
};
} // namespace

/// The terms of one step, in every lane.
Value MultiplyBuilder::loadLeft(Index offset) {
  Value terms =
      loadVector(tile.getLhsType(b), tile.depth, what.lhs.terms, offset);
  Value word = vector::BitCastOp::create(
      b, VectorType::get({1}, tile.getSumType(b)), terms);
  return vector::BroadcastOp::create(
      b, VectorType::get({tile.lanes}, tile.getSumType(b)),
      vector::ExtractOp::create(b, word, 0));
}

/// The lower or the upper half of each byte, as its upper half.
Value MultiplyBuilder::takeNibble(Value bytes, int64_t half) {
  auto number = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), bytes.getType(), value);
  };
  if (half == 0)
    return arith::ShLIOp::create(b, bytes, number(4));
  return arith::AndIOp::create(b, bytes, number(-16));
}

Value MultiplyBuilder::emitProduct(Value sum, Value left, Value right) {
  auto asWords = [&](Value pairs) {
    return vector::BitCastOp::create(b, getVectorType(b.getI32Type()), pairs);
  };
  if (tile.terms == Terms::BFloats)
    return PairDotOp::create(b, sum, asWords(left), asWords(right),
                             tile.isNative);
  // Not `vector.fma`, which leaves it to the target whether to fuse.
  if (tile.terms == Terms::Reals)
    return math::FmaOp::create(b, left, right, sum);
  return DotOp::create(
      b, sum, vector::BitCastOp::create(b, right.getType(), left), right);
}

/// With the 16 that a nibble gains as the upper half of a byte taken out.
Value MultiplyBuilder::loadScales(Index offset) {
  Type stored = getElementTypeOrSelf(what.groupScales);
  auto type = VectorType::get({tile.lanes}, b.getF32Type());
  Value scales = loadVector(stored, tile.lanes, what.groupScales,
                            what.firstScale + offset);
  if (!stored.isF32())
    scales = arith::ExtFOp::create(b, type, scales);
  return arith::MulFOp::create(
      b, scales,
      createScalarOrSplatConstant(b, b.getLoc(), type, APFloat(1.0F / 16)));
}

void MultiplyBuilder::emitTile(int64_t height, Index row, Index column,
                               Value panel, Index prefetch) {
  int64_t width = tile.usedColumns / tile.lanes;
  int64_t vectorTerms = tile.lanes * tile.depth;
  auto termType = VectorType::get({vectorTerms}, tile.getLhsType(b));

  int64_t stepTerms = tile.columns * tile.depth,
          numHalves = 1 + tile.hasNibbles();
  auto fetch = [&](Value memory, Index offset, int32_t locality) {
    memref::PrefetchOp::create(b, memory, ValueRange{offset}, /*isWrite=*/false,
                               locality, /*isDataCache=*/true);
  };

  auto emitStep = [&](Index step, ValueRange soFar) {
    int64_t termBytes = getByteWidth(tile.getRhsType(b));
    if (height == 1)
      for (int64_t line = 0; line < stepTerms * termBytes; line += kCacheLine)
        fetch(panel, step * stepTerms + (kStreamingDistance + line) / termBytes,
              3);
    else
      fetch(what.strip, prefetch + step * what.prefetchStride, 2);
    SmallVector<Value> stored, sums = soFar;
    for (int64_t j : llvm::seq(width))
      stored.push_back(loadVector(tile.getRhsType(b), vectorTerms, panel,
                                  step * stepTerms + j * vectorTerms));
    for (int64_t half : llvm::seq(numHalves)) {
      SmallVector<Value> rights =
          llvm::map_to_vector(stored, [&](Value right) -> Value {
            if (tile.hasNibbles())
              right = takeNibble(right, half);
            return right.getType() == termType
                       ? right
                       : arith::ExtSIOp::create(b, termType, right);
          });
      for (int64_t i : llvm::seq(height)) {
        Value left = loadLeft(what.lhs.first + (row + i) * what.lhs.stride +
                              (step * numHalves + half) * tile.depth);
        for (int64_t j : llvm::seq(width))
          sums[i * width + j] =
              emitProduct(sums[i * width + j], left, rights[j]);
      }
    }
    return sums;
  };

  // Not unrolled: LLVM would regroup the sums of the steps, and spill them.
  SmallVector<Value> zeros(
      height * width, zero(VectorType::get({tile.lanes}, tile.getSumType(b))));
  auto locate = [&](size_t number) {
    auto place = static_cast<int64_t>(number);
    return (row + place / width) * kStripColumns + column +
           place % width * tile.lanes;
  };
  auto store = [&](size_t number, Value sum) {
    vector::StoreOp::create(b, sum, what.sums, ValueRange{locate(number)});
  };
  if (!what.groupScales) {
    for (auto [number, sum] :
         llvm::enumerate(forRange(index(0), numSteps, 1, zeros, emitStep)))
      store(number, sum);
    return;
  }

  // The float sums stay in memory, since the exact ones fill the registers.
  auto realType = VectorType::get({tile.lanes}, b.getF32Type());
  for (size_t number : llvm::seq(zeros.size()))
    store(number, zero(realType));
  int64_t groupSteps = what.groupLength / (numHalves * tile.depth);
  forRange(numSteps.ceilDiv(groupSteps), 1, [&](Index group) {
    Index first = group * groupSteps;
    if (height == 1)
      fetch(what.groupScales,
            what.firstScale + (group + kScalesAhead) * kStripColumns + column,
            3);
    SmallVector<Value> exact =
        forRange(first, numSteps.min(first + groupSteps), 1, zeros, emitStep);
    for (int64_t j : llvm::seq(width)) {
      Value scales =
          loadScales(group * kStripColumns + column + j * tile.lanes);
      for (size_t number = j; number < exact.size(); number += width)
        store(number,
              math::FmaOp::create(
                  b, arith::SIToFPOp::create(b, realType, exact[number]),
                  scales,
                  loadVector(b.getF32Type(), tile.lanes, what.sums,
                             locate(number))));
    }
  });
}

void MultiplyBuilder::emit() {
  Index numTiles = what.numRows / tile.rows;
  Index panelBytes = what.panelStride;
  forRange(what.numColumns, tile.columns, [&](Index column) {
    Index panelNumber = column / tile.columns;
    Value panel = view(what.strip, panelNumber * panelBytes, tile.getRhsType(b),
                       panelBytes / getByteWidth(tile.getRhsType(b)));
    auto getPrefetch = [&](Index number) {
      return what.prefetch +
             (panelNumber * what.numRows.ceilDiv(tile.rows) + number) *
                 numSteps * what.prefetchStride;
    };
    forRange(numTiles, 1, [&](Index number) {
      emitTile(tile.rows, number * tile.rows, column, panel,
               getPrefetch(number));
    });
    // The rows that are left, by powers of two.
    Index row = numTiles * tile.rows;
    Index left = what.numRows - row;
    for (auto height =
             static_cast<int64_t>(llvm::bit_floor<uint64_t>(tile.rows - 1));
         height > 0; height /= 2) {
      Index count = left / height % 2;
      when(count.differsFrom(0), [&] {
        emitTile(height, row, column, panel, getPrefetch(numTiles));
      });
      row = row + count * height;
    }
  });
  func::ReturnOp::create(b);
}

void TileLibrary::multiply(ImplicitLocOpBuilder &b, const Tile &tile,
                           const Multiplication &what) {
  SmallVector<Value> arguments = toArguments(what);
  std::optional<int64_t> rowStride = what.lhs.stride.getConstant();
  func::FuncOp &function = functions[{
      tile.terms, tile.isNative, tile.usedColumns, rowStride, what.groupLength,
      arguments.back().getType().getAsOpaquePointer()}];
  if (!function) {
    constexpr StringLiteral kNames[] = {"multiply_f32", "multiply_bf16",
                                        "multiply_i8", "multiply_i4"};
    function = func::FuncOp::create(
        symbols.getOp()->getLoc(),
        (kNames[llvm::to_underlying(tile.terms)] +
         (tile.isNative ? "_native" : ""))
            .str(),
        b.getFunctionType(ValueRange(arguments).getTypes(), {}));
    function.setPrivate();
    MultiplyBuilder(function, tile, rowStride, what.groupLength).emit();
    symbols.insert(function);
  }
  func::CallOp::create(b, function, arguments);
}

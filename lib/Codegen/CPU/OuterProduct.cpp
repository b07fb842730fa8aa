//===- OuterProduct.cpp - The microkernel for vector registers ------------===//

#include "Microkernel.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <map>

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// One row prefetches the scales of the group that is so many further on.
static constexpr int64_t kScalesAhead = 8;

static SmallVector<Value> toArguments(const PanelProduct &product) {
  SmallVector<Value> all = {
      product.lhs.elements, product.lhs.first,       product.lhs.stride,
      product.numRows,      product.panel,           product.numColumns,
      product.sizeK,        product.microPanelBytes, product.accumulators,
      product.prefetch,     product.prefetchStride};
  if (product.groupScales)
    all.append({product.firstScale, product.groupScales});
  return all;
}

static PanelProduct fromArguments(LoopBuilder &k, ValueRange all) {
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
/// What a function of the microkernel is specialized for, beside the layout.
struct Specialization {
  RegisterTile tile;
  /// How many of the tile's columns are computed: fewer for a narrow last
  /// panel.
  int64_t usedColumns;
  /// Whether the CPU is known to have the instruction for `BF16Pairs`.
  bool isNative;
  /// If it is static, one register addresses all rows of a tile.
  std::optional<int64_t> rowStride;
  int64_t groupLength;
};

class TileLoopBuilder : LoopBuilder {
public:
  TileLoopBuilder(func::FuncOp function, const PanelLayout &layout,
                  const Specialization &shape)
      : LoopBuilder(function.getLoc(), function.addEntryBlock()),
        layout(layout), shape(shape),
        product(fromArguments(*this, function.getArguments())),
        numSteps(product.sizeK.ceilDiv(layout.stepK << layout.hasNibbles())) {
    if (shape.rowStride)
      product.lhs.stride = index(*shape.rowStride);
  }

  void emit();

private:
  /// Where one tile lies, and which bytes it prefetches.
  struct Position {
    int64_t height;
    Index row, column;
    Value microPanel;
    Index prefetch;
  };

  Value broadcastLhs(Index offset);
  Value takeNibble(Value bytes, int64_t half);
  Value multiplyAdd(Value accumulator, Value left, Value right);
  Value loadScales(Index offset);
  void prefetch(Value memory, Index offset, int32_t locality);
  SmallVector<Value> emitStep(const Position &tile, Index step,
                              ValueRange soFar);
  void emitTile(const Position &tile);

  const PanelLayout &layout;
  const Specialization &shape;
  PanelProduct product;
  Index numSteps;
  /// The vectors of one row of the tile.
  int64_t width = shape.usedColumns / layout.lanes;
};

class OuterProductMicrokernel final : public Microkernel {
public:
  explicit OuterProductMicrokernel(SymbolTable &symbols) : symbols(symbols) {}

  void multiply(LoopBuilder &k, const PanelLayout &layout, RegisterTile tile,
                const PanelProduct &product) override;

private:
  void call(ImplicitLocOpBuilder &b, const PanelLayout &layout,
            const Specialization &shape, const PanelProduct &product);

  SymbolTable &symbols;
  /// By operands, specialization, and the type of any scales.
  std::map<std::tuple<Operands, int64_t, int64_t, int64_t, bool,
                      std::optional<int64_t>, int64_t, const void *>,
           func::FuncOp>
      functions;
};
} // namespace

/// The elements of one step, in every lane.
Value TileLoopBuilder::broadcastLhs(Index offset) {
  Value elements = loadVector(layout.getLhsType(b), layout.stepK,
                              product.lhs.elements, offset);
  Value word = vector::BitCastOp::create(
      b, VectorType::get({1}, layout.getAccumulatorType(b)), elements);
  return vector::BroadcastOp::create(
      b, VectorType::get({layout.lanes}, layout.getAccumulatorType(b)),
      vector::ExtractOp::create(b, word, 0));
}

/// The lower or the upper half of each byte, as its upper half.
Value TileLoopBuilder::takeNibble(Value bytes, int64_t half) {
  auto number = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), bytes.getType(), value);
  };
  if (half == 0)
    return arith::ShLIOp::create(b, bytes, number(4));
  return arith::AndIOp::create(b, bytes, number(-16));
}

Value TileLoopBuilder::multiplyAdd(Value accumulator, Value left, Value right) {
  auto asWords = [&](Value pairs) {
    return vector::BitCastOp::create(b, getVectorType(b.getI32Type()), pairs);
  };
  if (layout.hasPairs())
    return PairDotOp::create(b, accumulator, asWords(left), asWords(right),
                             shape.isNative);
  // Not `vector.fma`, which leaves it to the target whether to fuse.
  if (!layout.isInteger())
    return math::FmaOp::create(b, left, right, accumulator);
  return DotOp::create(b, accumulator,
                       vector::BitCastOp::create(b, right.getType(), left),
                       right);
}

/// With the 16 that a nibble gains as the upper half of a byte taken out.
Value TileLoopBuilder::loadScales(Index offset) {
  Type stored = getElementTypeOrSelf(product.groupScales);
  auto type = VectorType::get({layout.lanes}, b.getF32Type());
  Value scales = loadVector(stored, layout.lanes, product.groupScales,
                            product.firstScale + offset);
  if (!stored.isF32())
    scales = arith::ExtFOp::create(b, type, scales);
  return arith::MulFOp::create(
      b, scales,
      createScalarOrSplatConstant(b, b.getLoc(), type, APFloat(1.0F / 16)));
}

void TileLoopBuilder::prefetch(Value memory, Index offset, int32_t locality) {
  memref::PrefetchOp::create(b, memory, ValueRange{offset}, /*isWrite=*/false,
                             locality, /*isDataCache=*/true);
}

SmallVector<Value> TileLoopBuilder::emitStep(const Position &tile, Index step,
                                             ValueRange soFar) {
  int64_t vectorElements = layout.lanes * layout.stepK;
  int64_t stepElements = layout.microPanelColumns * layout.stepK;
  int64_t elementBytes = getByteWidth(layout.getRhsType(b));
  if (tile.height == 1)
    for (int64_t line = 0; line < stepElements * elementBytes;
         line += kCacheLine)
      prefetch(tile.microPanel,
               step * stepElements + (kStreamingDistance + line) / elementBytes,
               3);
  else
    prefetch(product.panel, tile.prefetch + step * product.prefetchStride, 2);

  SmallVector<Value> stored, accumulators = soFar;
  for (int64_t j : llvm::seq(width))
    stored.push_back(loadVector(layout.getRhsType(b), vectorElements,
                                tile.microPanel,
                                step * stepElements + j * vectorElements));
  auto operandType = VectorType::get({vectorElements}, layout.getLhsType(b));
  int64_t numHalves = 1 + layout.hasNibbles();
  for (int64_t half : llvm::seq(numHalves)) {
    SmallVector<Value> rights =
        llvm::map_to_vector(stored, [&](Value right) -> Value {
          if (layout.hasNibbles())
            right = takeNibble(right, half);
          return right.getType() == operandType
                     ? right
                     : arith::ExtSIOp::create(b, operandType, right);
        });
    for (int64_t i : llvm::seq(tile.height)) {
      Value left =
          broadcastLhs(product.lhs.first + (tile.row + i) * product.lhs.stride +
                       (step * numHalves + half) * layout.stepK);
      for (int64_t j : llvm::seq(width))
        accumulators[i * width + j] =
            multiplyAdd(accumulators[i * width + j], left, rights[j]);
    }
  }
  return accumulators;
}

void TileLoopBuilder::emitTile(const Position &tile) {
  SmallVector<Value> zeros(
      tile.height * width,
      zero(VectorType::get({layout.lanes}, layout.getAccumulatorType(b))));
  // Not unrolled: LLVM would regroup the sums of the steps, and spill them.
  auto emitSteps = [&](Index begin, Index end) {
    return forRange(begin, end, 1, zeros, [&](Index step, ValueRange soFar) {
      return emitStep(tile, step, soFar);
    });
  };
  auto locate = [&](int64_t number) {
    return (tile.row + number / width) * kPanelColumns + tile.column +
           number % width * layout.lanes;
  };
  auto store = [&](int64_t number, Value accumulator) {
    vector::StoreOp::create(b, accumulator, product.accumulators,
                            ValueRange{locate(number)});
  };
  if (!product.groupScales) {
    for (auto [number, sum] : llvm::enumerate(emitSteps(index(0), numSteps)))
      store(number, sum);
    return;
  }

  // The float accumulators stay in memory, since exact ones fill the registers.
  auto realType = VectorType::get({layout.lanes}, b.getF32Type());
  for (size_t number : llvm::seq(zeros.size()))
    store(number, zero(realType));
  int64_t groupSteps = shape.groupLength / (2 * layout.stepK);
  forRange(numSteps.ceilDiv(groupSteps), 1, [&](Index group) {
    Index first = group * groupSteps;
    if (tile.height == 1)
      prefetch(product.groupScales,
               product.firstScale + (group + kScalesAhead) * kPanelColumns +
                   tile.column,
               3);
    SmallVector<Value> exact =
        emitSteps(first, numSteps.min(first + groupSteps));
    for (int64_t j : llvm::seq(width)) {
      Value scales =
          loadScales(group * kPanelColumns + tile.column + j * layout.lanes);
      for (size_t number = j; number < exact.size(); number += width)
        store(number,
              math::FmaOp::create(
                  b, arith::SIToFPOp::create(b, realType, exact[number]),
                  scales,
                  loadVector(b.getF32Type(), layout.lanes, product.accumulators,
                             locate(number))));
    }
  });
}

void TileLoopBuilder::emit() {
  auto [m, n] = shape.tile;
  int64_t elementBytes = getByteWidth(layout.getRhsType(b));
  Index numTiles = product.numRows / m;
  forRange(product.numColumns, n, [&, m = m, n = n](Index column) {
    Index start = column / layout.microPanelColumns * product.microPanelBytes;
    if (n < layout.microPanelColumns)
      start = start +
              column % layout.microPanelColumns * (layout.stepK * elementBytes);
    Value microPanel = view(product.panel, start, layout.getRhsType(b),
                            product.microPanelBytes / elementBytes);
    auto getPrefetch = [&](Index number) {
      return product.prefetch +
             (column / n * product.numRows.ceilDiv(m) + number) * numSteps *
                 product.prefetchStride;
    };
    forRange(numTiles, 1, [&](Index number) {
      emitTile({m, number * m, column, microPanel, getPrefetch(number)});
    });
    // The rows that are left, by powers of two.
    Index row = numTiles * m;
    Index left = product.numRows - row;
    for (auto height = static_cast<int64_t>(llvm::bit_floor<uint64_t>(m - 1));
         height > 0; height /= 2) {
      Index count = left / height % 2;
      when(count.differsFrom(0), [&] {
        emitTile({height, row, column, microPanel, getPrefetch(numTiles)});
      });
      row = row + count * height;
    }
  });
  func::ReturnOp::create(b);
}

void OuterProductMicrokernel::call(ImplicitLocOpBuilder &b,
                                   const PanelLayout &layout,
                                   const Specialization &shape,
                                   const PanelProduct &product) {
  SmallVector<Value> arguments = toArguments(product);
  func::FuncOp &function =
      functions[{layout.operands, shape.tile.m, shape.tile.n, shape.usedColumns,
                 shape.isNative, shape.rowStride, shape.groupLength,
                 arguments.back().getType().getAsOpaquePointer()}];
  if (!function) {
    constexpr StringLiteral kNames[] = {"f32", "bf16", "i8", "i4"};
    function = func::FuncOp::create(
        symbols.getOp()->getLoc(),
        ("microkernel_" + kNames[llvm::to_underlying(layout.operands)]).str(),
        b.getFunctionType(ValueRange(arguments).getTypes(), {}));
    function.setPrivate();
    TileLoopBuilder(function, layout, shape).emit();
    symbols.insert(function);
  }
  func::CallOp::create(b, function, arguments);
}

void OuterProductMicrokernel::multiply(LoopBuilder &k,
                                       const PanelLayout &layout,
                                       RegisterTile tile,
                                       const PanelProduct &product) {
  auto callWith = [&](int64_t usedColumns, bool isNative = false) {
    call(k.b, layout,
         {tile, usedColumns, isNative, product.lhs.stride.getConstant(),
          product.groupLength},
         product);
  };
  if (layout.hasPairs()) {
    Index hasDot = k.index(host::callService(k.b, host::Service::HasBF16Dot,
                                             k.b.getIndexType(), {}));
    k.when(hasDot.differsFrom(0), [&] { callWith(tile.n, /*isNative=*/true); });
    k.when(hasDot < 1, [&] { callWith(tile.n); });
    return;
  }
  // Where a tile spans a panel, a narrow last panel gets a tile of its own.
  int64_t narrow =
      llvm::alignTo(product.sizeN ? *product.sizeN % tile.n : 1, layout.lanes);
  if (tile.n < kPanelColumns || narrow % tile.n == 0)
    return callWith(tile.n);
  if (product.sizeN && *product.sizeN < kPanelColumns)
    return callWith(narrow);
  k.when(product.numColumns < narrow + 1, [&] { callWith(narrow); });
  k.when(k.index(narrow) < product.numColumns, [&] { callWith(tile.n); });
}

std::unique_ptr<Microkernel>
cpu::createOuterProductMicrokernel(SymbolTable &symbols) {
  return std::make_unique<OuterProductMicrokernel>(symbols);
}

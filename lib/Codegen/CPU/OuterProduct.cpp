//===- OuterProduct.cpp - The microkernel for vector registers ------------===//

#include "Nibbles.h"
#include "TileLoops.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// One row prefetches the scales of the group that is so many further on.
static constexpr int64_t kScalesAhead = 8;

namespace {
using RowStarts = SmallVector<Index, 8>;

class OuterProductLoops final : public TileLoops {
public:
  /// A narrow last panel has fewer `usedColumns` than the tile. With
  /// `isNative`, the CPU is known to have the instruction for `BF16Pairs`.
  OuterProductLoops(Block &block, ValueRange arguments,
                    const PanelLayout &layout, RegisterTile tile,
                    const PanelProduct &product, int64_t usedColumns,
                    bool isNative)
      : TileLoops(block, arguments, layout, tile, product),
        width(usedColumns / layout.lanes), isNative(isNative) {}

  void emitInterleaved(LoopBuilder &caller, int64_t numParts,
                       InterleavedWork work);

private:
  void emitTile(const Position &tile) override;
  void emitGroups(const Position &tile);
  SmallVector<Value> sumUnclipped(const Position &tile);
  SmallVector<Value> sumNibbles(const Position &tile, Index group);
  SmallVector<Value> emitSteps(const Position &tile, Index begin, Index end,
                               ValueRange start);
  void addStep(const Position &tile, const RowStarts &rows, Index first,
               int64_t number, MutableArrayRef<Value> sums);
  void addClippedSteps(const Position &tile, const RowStarts &rows, Index first,
                       MutableArrayRef<Value> sums);

  RowStarts locateRows(const Position &tile, Value line = nullptr);
  Value broadcastLhs(Index row, Index first, int64_t number);
  SmallVector<Value> loadRhs(const Position &tile, Index step);
  Value multiplyAdd(Value accumulator, Value left, Value right);
  Index locateSum(const Position &tile, size_t number);

  /// The vectors of one row of the tile.
  int64_t width;
  bool isNative;
  /// If it is several, they come from one load for each row.
  int64_t stepsOfLoad =
      layout.hasExcess() ? 1 : layout.getReach() / layout.stepK;
  int64_t lineSteps = product.lhs.lineLength / layout.stepK;
  /// Whether `emitSteps` gets no more than one line at a time.
  bool partsFitLines = false;
  VectorType sumType =
      VectorType::get({layout.lanes}, layout.getAccumulatorType(b));
};
} // namespace

/// Where each row of the tile starts, as seen from one of its lines.
RowStarts OuterProductLoops::locateRows(const Position &tile, Value line) {
  const PackedRows &lhs = product.lhs;
  RowStarts rows;
  for (int64_t i : llvm::seq(tile.height)) {
    Index start = lhs.first + (tile.row + i) * lhs.stride;
    if (line) {
      Value entry =
          memref::LoadOp::create(b, lhs.lineStarts, Value(start + index(line)));
      start = index(buildCast(b, entry, b.getIndexType())) -
              index(line) * lhs.lineLength;
    }
    rows.push_back(start);
  }
  return rows;
}

/// The elements of a step, in every lane. It comes `number` steps after
/// `first`, in the row that starts at `row`.
Value OuterProductLoops::broadcastLhs(Index row, Index first, int64_t number) {
  Type element = layout.getLhsType(b);
  Type word =
      layout.isInteger()
          ? b.getIntegerType(element.getIntOrFloatBitWidth() * layout.stepK)
          : sumType.getElementType();
  int64_t lane = number % stepsOfLoad;
  Index start = row + (first + (number - lane)) * layout.stepK;
  Value all;
  if (element.isInteger(8) && stepsOfLoad == 1) {
    // As a word from the start, or LLVM would shuffle single bytes.
    all = memref::LoadOp::create(
        b, view(product.lhs.elements, start, word, index(1)), Value(index(0)));
  } else {
    Value words = vector::BitCastOp::create(
        b, VectorType::get({stepsOfLoad}, word),
        loadVector(element, layout.stepK * stepsOfLoad, product.lhs.elements,
                   start));
    all = vector::ExtractOp::create(b, words, lane);
  }
  all = vector::BroadcastOp::create(b, sumType.clone(word), all);
  if (!layout.isInteger())
    return all;
  return vector::BitCastOp::create(
      b, VectorType::get({layout.lanes * layout.stepK}, element), all);
}

SmallVector<Value> OuterProductLoops::loadRhs(const Position &tile,
                                              Index step) {
  int64_t length = layout.lanes * layout.stepK;
  return llvm::map_to_vector(llvm::seq(width), [&](int64_t j) {
    return loadVector(layout.getRhsType(b), length, tile.microPanel,
                      step * stepElements + j * length);
  });
}

Value OuterProductLoops::multiplyAdd(Value accumulator, Value left,
                                     Value right) {
  auto asWords = [&](Value pairs) {
    return vector::BitCastOp::create(b, getVectorType(b.getI32Type()), pairs);
  };
  if (layout.hasPairs())
    return PairDotOp::create(b, accumulator, asWords(left), asWords(right),
                             isNative);
  // Not `vector.fma`, which leaves it to the target whether to fuse.
  if (!layout.isInteger())
    return math::FmaOp::create(b, left, right, accumulator);
  if (accumulator.getType() != sumType)
    return arith::AddIOp::create(b, accumulator,
                                 ShortDotOp::create(b, left, right));
  return DotOp::create(b, accumulator, left, right, layout.isRhsUnsigned());
}

void OuterProductLoops::addStep(const Position &tile, const RowStarts &rows,
                                Index first, int64_t number,
                                MutableArrayRef<Value> sums) {
  auto type =
      VectorType::get({layout.lanes * layout.stepK}, layout.getLhsType(b));
  int64_t numHalves = 1 + layout.hasNibbles();
  SmallVector<Value> stored;
  for (int64_t half : llvm::seq(numHalves)) {
    if (product.isUnpacked)
      stored = loadRhs(tile, (first + number) * numHalves + half);
    else if (half == 0)
      stored = loadRhs(tile, first + number);
    SmallVector<Value> rights =
        llvm::map_to_vector(stored, [&](Value right) -> Value {
          if (layout.hasNibbles() && !product.isUnpacked)
            right = takeNibble(*this, layout, right, half);
          return right.getType() == type
                     ? right
                     : arith::ExtSIOp::create(b, type, right);
        });
    for (int64_t i : llvm::seq(tile.height)) {
      Value left =
          broadcastLhs(rows[i], first * numHalves, number * numHalves + half);
      for (int64_t j : llvm::seq(width))
        sums[i * width + j] = multiplyAdd(sums[i * width + j], left, rights[j]);
    }
  }
}

/// Two steps are added in 16 bits, which takes three multiplications for four.
void OuterProductLoops::addClippedSteps(const Position &tile,
                                        const RowStarts &rows, Index first,
                                        MutableArrayRef<Value> sums) {
  SmallVector<Value> rights[] = {loadRhs(tile, first),
                                 loadRhs(tile, first + 1)};
  for (int64_t i : llvm::seq(tile.height)) {
    Value lefts[] = {broadcastLhs(rows[i], first, 0),
                     broadcastLhs(rows[i], first, 1)};
    for (int64_t j : llvm::seq(width)) {
      Value shorts = multiplyAdd(ShortDotOp::create(b, lefts[0], rights[0][j]),
                                 lefts[1], rights[1][j]);
      sums[i * width + j] = DotOp::create(b, sums[i * width + j], shorts,
                                          splat(shorts.getType(), 1));
    }
  }
}

SmallVector<Value> OuterProductLoops::emitSteps(const Position &tile,
                                                Index begin, Index end,
                                                ValueRange start) {
  // No further unrolled: LLVM would regroup the sums of the steps, and spill.
  int64_t count =
      product.isClipped
          ? 2
          : llvm::divideCeilSigned(stepsOfLoad, 1 + layout.hasNibbles());
  auto addSteps = [&](const RowStarts &rows, Index from, Index to,
                      ValueRange soFar) {
    return forRange(from, to, count, soFar,
                    [&](Index first, ValueRange before) {
                      prefetchWeights(tile, first, count);
                      SmallVector<Value> sums = before;
                      if (product.isClipped)
                        addClippedSteps(tile, rows, first, sums);
                      else
                        for (int64_t number : llvm::seq(count))
                          addStep(tile, rows, first, number, sums);
                      return sums;
                    });
  };
  if (lineSteps == 0)
    return addSteps(locateRows(tile), begin, end, start);
  if (partsFitLines)
    return addSteps(locateRows(tile, begin.min(numSteps - 1) / lineSteps),
                    begin, end, start);
  return forRange(begin / lineSteps, end.ceilDiv(lineSteps), 1, start,
                  [&](Index line, ValueRange soFar) {
                    return addSteps(locateRows(tile, line),
                                    begin.max(line * lineSteps),
                                    end.min((line + 1) * lineSteps), soFar);
                  });
}

/// The exact sums of one group, with each nibble as 16 times its value.
SmallVector<Value> OuterProductLoops::sumNibbles(const Position &tile,
                                                 Index group) {
  int64_t groupSteps = product.groupLength / (2 * layout.stepK);
  Index begin = group * groupSteps, end = numSteps.min(begin + groupSteps);
  SmallVector<Value> start;
  for (int64_t i : llvm::seq(tile.height)) {
    Value offset = zero(b.getI32Type());
    if (product.groupOffsets)
      offset = memref::LoadOp::create(
          b, product.groupOffsets,
          Value((tile.row + i) * numSteps.ceilDiv(groupSteps) + group));
    start.append(width, vector::BroadcastOp::create(b, sumType, offset));
  }
  if (layout.weightDot != qdqrt::WeightDot::ShortSums)
    return emitSteps(tile, begin, end, start);

  auto shortType = VectorType::get({2 * layout.lanes}, b.getI16Type());
  int64_t runSteps = kShortSumNibbles / (2 * layout.stepK);
  auto addRun = [&](Index first, ValueRange before) {
    SmallVector<Value> sums(start.size(), splat(shortType, kShortSumStart));
    sums = emitSteps(tile, first, end.min(first + runSteps), sums);
    for (auto [sum, soFar] : llvm::zip_equal(sums, before))
      sum = DotOp::create(b, soFar, sum, splat(shortType, 16));
    return sums;
  };
  return product.groupLength <= kShortSumNibbles
             ? addRun(begin, start)
             : forRange(begin, end, runSteps, start, addRun);
}

/// With the excess left in the weights, only a nibble of the left side is small
/// enough for short sums. Each has its own.
SmallVector<Value> OuterProductLoops::sumUnclipped(const Position &tile) {
  auto shortType = VectorType::get({2 * layout.lanes}, b.getI16Type());
  size_t count = tile.height * width;
  RowStarts rows = locateRows(tile);
  auto addNibbles = [&](Index step, ValueRange before) {
    prefetchWeights(tile, step, 1);
    SmallVector<Value> sums = before, rights = loadRhs(tile, step);
    for (int64_t i : llvm::seq(tile.height)) {
      Value left = broadcastLhs(rows[i], step, 0);
      Value nibbles[] = {
          arith::AndIOp::create(b, left, splat(left.getType(), 15)),
          arith::ShRUIOp::create(b, left, splat(left.getType(), 4))};
      for (int64_t half : {0, 1})
        for (int64_t j : llvm::seq(width)) {
          Value &sum = sums[half * count + i * width + j];
          sum = multiplyAdd(sum, nibbles[half], rights[j]);
        }
    }
    return sums;
  };
  int64_t runSteps = kShortSumNibbles / layout.stepK;
  auto addRun = [&](Index first, ValueRange before) {
    SmallVector<Value> shorts(2 * count, zero(shortType)), sums = before;
    shorts =
        forRange(first, numSteps.min(first + runSteps), 1, shorts, addNibbles);
    for (auto [number, part] : llvm::enumerate(shorts))
      sums[number % count] =
          DotOp::create(b, sums[number % count], part,
                        splat(shortType, number < count ? 1 : 16));
    return sums;
  };
  return forRange(index(0), numSteps, runSteps,
                  SmallVector<Value>(count, zero(sumType)), addRun);
}

Index OuterProductLoops::locateSum(const Position &tile, size_t number) {
  return (tile.row + number / width) * kPanelColumns + tile.column +
         number % width * layout.lanes;
}

/// The float accumulators stay in memory, since exact ones fill the registers.
void OuterProductLoops::emitGroups(const Position &tile) {
  VectorType realType = sumType.clone(b.getF32Type());
  auto store = [&](size_t number, Value sum) {
    vector::StoreOp::create(b, sum, product.accumulators,
                            ValueRange{locateSum(tile, number)});
  };
  for (int64_t number : llvm::seq(tile.height * width))
    store(number, zero(realType));
  int64_t groupSteps = product.groupLength / (2 * layout.stepK);
  forRange(numSteps.ceilDiv(groupSteps), 1, [&](Index group) {
    if (tile.height == 1)
      prefetch(product.groupScales,
               product.firstScale + (group + kScalesAhead) * kPanelColumns +
                   tile.column,
               3);
    SmallVector<Value> exact = sumNibbles(tile, group);
    for (int64_t j : llvm::seq(width)) {
      Value scales =
          loadGroupScales(*this, product.groupScales,
                          product.firstScale + group * kPanelColumns +
                              tile.column + j * layout.lanes,
                          layout.lanes);
      for (size_t number = j; number < exact.size(); number += width)
        store(number,
              math::FmaOp::create(
                  b, arith::SIToFPOp::create(b, realType, exact[number]),
                  scales,
                  loadVector(b.getF32Type(), layout.lanes, product.accumulators,
                             locateSum(tile, number))));
    }
  });
}

void OuterProductLoops::emitTile(const Position &tile) {
  if (product.groupScales)
    return emitGroups(tile);
  if (product.groupLength > 0)
    return forRange(
        product.sizeK.ceilDiv(product.groupLength), 1, [&](Index group) {
          for (auto [number, sum] : llvm::enumerate(sumNibbles(tile, group)))
            vector::StoreOp::create(
                b, sum, product.accumulators,
                ValueRange{locateSum(tile, number) + group * kPanelColumns});
        });
  SmallVector<Value> sums =
      layout.hasExcess() && !product.isClipped
          ? sumUnclipped(tile)
          : emitSteps(tile, index(0), numSteps,
                      SmallVector<Value>(tile.height * width, zero(sumType)));
  for (auto [number, sum] : llvm::enumerate(sums))
    vector::StoreOp::create(b, sum, product.accumulators,
                            ValueRange{locateSum(tile, number)});
}

/// The sums and the position pass through the caller's loops as variables on
/// the stack, which LLVM turns into registers.
void OuterProductLoops::emitInterleaved(LoopBuilder &caller, int64_t numParts,
                                        InterleavedWork work) {
  auto function = b.getBlock()->getParentOp()->getParentOfType<func::FuncOp>();
  auto declare = [&](Type type) -> Value {
    OpBuilder start = OpBuilder::atBlockBegin(&function.front());
    Value variable =
        memref::AllocaOp::create(start, b.getLoc(), MemRefType::get({}, type));
    memref::StoreOp::create(b, zero(type), variable);
    return variable;
  };
  auto read = [&](Value variable) -> Value {
    return memref::LoadOp::create(b, variable);
  };
  Value position = declare(b.getIndexType());
  SmallVector<Value> sums(shape.m * width);
  for (Value &sum : sums)
    sum = declare(sumType);
  Position tile{shape.m, index(0), index(0),
                view(product.panel, index(0), layout.getRhsType(b),
                     numSteps * stepElements),
                product.prefetch};
  int64_t partSteps = llvm::divideCeilSigned(*numSteps.getConstant(), numParts);
  // Equal parts of a line keep the branches predictable.
  while (partSteps < lineSteps && lineSteps % partSteps != 0)
    ++partSteps;
  partsFitLines = partSteps <= lineSteps;

  work([&] {
    OpBuilder::InsertionGuard guard(b);
    b.restoreInsertionPoint(caller.b.saveInsertionPoint());
    // In a region of its own, so that no load is taken for an invariant.
    auto part = scf::ExecuteRegionOp::create(b, TypeRange());
    b.createBlock(&part.getRegion());
    Index begin = index(read(position)), end = numSteps.min(begin + partSteps);
    for (auto [sum, value] :
         llvm::zip_equal(sums, emitSteps(tile, begin, end,
                                         llvm::map_to_vector(sums, read))))
      memref::StoreOp::create(b, value, sum);
    memref::StoreOp::create(b, end, position);
    scf::YieldOp::create(b);
  });
  for (auto [number, sum] : llvm::enumerate(sums))
    vector::StoreOp::create(b, read(sum), product.accumulators,
                            ValueRange{locateSum(tile, number)});
}

void cpu::emitInterleavedTile(LoopBuilder &k, const PanelLayout &layout,
                              RegisterTile tile, const PanelProduct &product,
                              int64_t numParts, InterleavedWork work) {
  OuterProductLoops(*k.b.getBlock(), TileLoops::toArguments(product), layout,
                    tile, product, tile.n, /*isNative=*/false)
      .emitInterleaved(k, numParts, work);
}

void cpu::emitOuterProduct(LoopBuilder &k, Routines &routines,
                           const PanelLayout &layout, RegisterTile tile,
                           const PanelProduct &product) {
  auto callWith = [&](int64_t usedColumns) {
    auto call = [&](bool isNative) {
      TileLoops::call<OuterProductLoops>(k, routines, layout, tile, product,
                                         {usedColumns, isNative}, usedColumns,
                                         isNative);
    };
    if (!layout.hasPairs())
      return call(/*isNative=*/false);
    Index hasDot = k.index(host::callService(k.b, host::Service::HasBF16Dot,
                                             k.b.getIndexType(), {}));
    k.when(hasDot.differsFrom(0), [&] { call(/*isNative=*/true); });
    k.when(hasDot < 1, [&] { call(/*isNative=*/false); });
  };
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

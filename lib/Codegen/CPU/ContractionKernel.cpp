//===- ContractionKernel.cpp - Packing, multiplying and the epilogue ------===//
//
// A task multiplies a block of rows by a strip of columns, and finishes the
// sums while they are in the cache.
//
// The tile takes an unsigned left and a signed right side, so the other kinds
// are shifted by 128 when they are packed. With `za` and `zb` the zero points
// after that shift,
//
//   sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * (sum(a) - n *
//   za)
//
// and packing takes the sums of the rows and columns.
//
//===----------------------------------------------------------------------===//

#include "HostKernel.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/Common/LaneEmitter.h"
#include "qdq/Utils/LinalgBuilders.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

/// A packed block of rows stays in the second-level cache.
static constexpr int64_t kBlockBytes = 256 << 10;
static constexpr int64_t kMaxBlockRows = 132;
/// Each block decodes the weight anew, which costs more than leaving that
/// cache.
static constexpr int64_t kDecodingBlockBytes = 2 << 20;
/// Up to this many rows each decode a weight anew, and keep it in registers.
static constexpr int64_t kMaxDecodingRows = 3;

/// Widens 16-bit floats, or moves codes between the signed and unsigned range.
static Value toTerms(HostKernel &k, Value values, bool shifts) {
  ImplicitLocOpBuilder &b = k.b;
  Type type = getElementTypeOrSelf(values);
  if (isa<FloatType>(type) && !type.isF32())
    return arith::ExtFOp::create(b, getVectorType(b.getF32Type()), values);
  if (!type.isInteger() || !shifts)
    return values;
  return arith::XOrIOp::create(
      b, values, LaneEmitter(k).toVector(buildNumber(b, type, -128)));
}

namespace {
/// A `columns x depth` matrix that a member reads.
struct RightSide {
  GenericOp op;
  OpOperand *values;
  unsigned columnLoop, depthLoop;
  bool isUnsigned;
};
} // namespace

/// Packs the strip that starts at `firstColumn`. `point` has the batch loops.
static void packStrip(HostKernel &k, const Tile &tile, const RightSide &side,
                      SmallVector<Value> point, Index firstColumn,
                      Value strip) {
  ImplicitLocOpBuilder &b = k.b;
  Index numColumns = k.getLoopSize(side.op, side.columnLoop);
  Index depth = k.getLoopSize(side.op, side.depthLoop);
  Index panelBytes = getStripPanelBytes(depth, tile.isInteger);
  Index stripElements = panelBytes / getByteWidth(tile.getRhsType(b));
  Value panels = k.view(strip, k.index(0), tile.getRhsType(b), stripElements);
  Value columnSums =
      k.view(strip, panelBytes, b.getI32Type(), k.index(kStripColumns));
  VectorType sumType = getVectorType(b.getI32Type());
  bool isRagged = depth.getConstant().value_or(1) % tile.depth != 0;

  auto packColumns = [&](const VectorStep &columns, ValueRange) {
    Index column = columns.start - firstColumn;
    Index start = column / tile.columns *
                      (stripElements / (kStripColumns / tile.columns)) +
                  column % tile.columns * tile.depth;
    auto packStep = [&](Index first, ValueRange carried) {
      Value sum = carried[0];
      SmallVector<Value> terms;
      for (int64_t i : llvm::seq(tile.depth)) {
        // The depth varies faster than the columns here, so nothing is hoisted.
        LaneEmitter lanes(k, {columns.start, columns.mask, {}});
        point[side.depthLoop] =
            isRagged ? (first + i).min(depth - 1) : first + i;
        lanes.setPoint(point, side.columnLoop);
        Value term =
            toTerms(k, lanes.toVector(lanes.read(side.op, *side.values)),
                    side.isUnsigned);
        if (isRagged)
          term = arith::SelectOp::create(b, first + i < depth, term,
                                         k.zero(term.getType()));
        if (tile.isInteger)
          sum = arith::AddIOp::create(b, sum,
                                      arith::ExtSIOp::create(b, sumType, term));
        terms.push_back(term);
      }
      // Pairing the halves each time leaves every column's terms in order.
      for (size_t half = terms.size() / 2; half > 0; half /= 2)
        for (size_t i : llvm::seq(half))
          terms[i] = vector::InterleaveOp::create(b, terms[i], terms[i + half]);
      vector::StoreOp::create(b, terms[0], panels,
                              ValueRange{start + first * tile.columns});
      return SmallVector<Value>{sum};
    };
    Value sum =
        k.forRange(k.index(0), depth, tile.depth, k.zero(sumType), packStep)[0];
    vector::StoreOp::create(b, sum, columnSums, ValueRange{column});
    return SmallVector<Value>();
  };
  k.forEachVector(firstColumn, numColumns.min(firstColumn + kStripColumns),
                  numColumns, {}, packColumns);
}

static Value getStrip(HostKernel &k, const Tile &tile, Value packed,
                      Index number) {
  Index bytes = getStripBytes(k.getSize(packed, 1), tile.isInteger);
  return k.view(k.getBuffer(packed), number * bytes, k.b.getI8Type(), bytes);
}

void cpu::emitPackKernel(HostKernel &k, const Tile &tile) {
  GenericOp op = k.members.front();
  Value packed = op.getResult(0);
  auto encoding = cast<PackedAttr>(getTensorType(packed).getEncoding());
  RightSide side{op, op.getDpsInputOperand(0), 0, 1, encoding.getIsUnsigned()};
  k.forEachTask(
      k.getSize(packed, 0).ceilDiv(kStripColumns), [&](Index task, Index) {
        packStrip(k, tile, side, {nullptr, nullptr}, task * kStripColumns,
                  getStrip(k, tile, packed, task));
        return task;
      });
}

namespace {
class ContractionKernel {
public:
  ContractionKernel(HostKernel &kernel, const Tile &tile,
                    const TiledContraction &loops, MultiplyFn getMultiply)
      : k(kernel), b(kernel.b), tile(tile), loops(loops),
        getMultiply(getMultiply), op(kernel.members.front()),
        depth(k.getLoopSize(op, loops.depthLoop)),
        numColumns(k.getLoopSize(op, loops.columnLoop)),
        // The padding keeps the rows of a tile out of each other's cache sets.
        rowTerms(depth.roundUp(kLanes) +
                 kCacheLine / getByteWidth(tile.getLhsType(b))),
        needsRowSums(tile.isInteger &&
                     (loops.rhs.zeroPoint || loops.rhs.isUnsigned)),
        point(op.getNumLoops()) {}

  void emit();

private:
  void packRow(Index row);
  void multiplyWhileDecoding(Index row, Index firstColumn);
  Value readZeroPoint(LaneEmitter &lanes, const TiledContraction::Side &side,
                      int64_t shift);
  Value correct(LaneEmitter &lanes, Value sum, Value columnSum, Value rowSum);
  void finishRow(Index row, Index firstColumn, Value columnSums);

  HostKernel &k;
  ImplicitLocOpBuilder &b;
  Tile tile;
  TiledContraction loops;
  MultiplyFn getMultiply;
  GenericOp op;
  Index depth, numColumns, rowTerms;
  bool needsRowSums;

  SmallVector<Value> point;
  /// Scratch.
  Value block, rowSums, sums;
};
} // namespace

void ContractionKernel::packRow(Index row) {
  VectorType sumType = getVectorType(b.getI32Type());
  VectorType termType = getVectorType(tile.getLhsType(b));
  Index start = row * rowTerms;
  auto packTerms = [&](const VectorStep &step, ValueRange carried) {
    LaneEmitter lanes(k, step);
    lanes.setPoint(point, loops.depthLoop);
    Value terms = toTerms(k, lanes.toVector(lanes.read(op, *loops.lhs.values)),
                          !loops.lhs.isUnsigned);
    if (step.mask)
      terms =
          arith::SelectOp::create(b, step.mask, terms, k.zero(terms.getType()));
    Value sum = carried[0];
    if (needsRowSums)
      sum = arith::AddIOp::create(b, sum,
                                  arith::ExtUIOp::create(b, sumType, terms));
    if (terms.getType() != termType)
      terms = arith::ExtUIOp::create(b, termType, terms);
    vector::StoreOp::create(b, terms, block, ValueRange{start + step.start});
    return SmallVector<Value>{sum};
  };
  Value sum =
      k.forEachVector(k.index(0), depth, depth, k.zero(sumType), packTerms)[0];
  if (needsRowSums)
    memref::StoreOp::create(
        b, vector::ReductionOp::create(b, vector::CombiningKind::ADD, sum),
        rowSums, ValueRange{row});
}

/// Adds the terms in the order of the tiles, and so gives the same bits.
void ContractionKernel::multiplyWhileDecoding(Index row, Index firstColumn) {
  auto addTerms = [&](Index place, SmallVector<Value> &soFar) {
    point[loops.depthLoop] = place;
    Value left = LaneEmitter(k).toVector(Value(
        memref::LoadOp::create(b, block, ValueRange{row * rowTerms + place})));
    for (auto [number, sum] : llvm::enumerate(soFar)) {
      Index column = firstColumn + static_cast<int64_t>(number) * kLanes;
      LaneEmitter lanes(k, {column, nullptr, {}});
      lanes.setPoint(point, loops.columnLoop);
      Value right =
          toTerms(k, lanes.toVector(lanes.read(op, *loops.rhs.values)),
                  /*shifts=*/false);
      sum = math::FmaOp::create(b, left, right, sum);
    }
  };
  auto addRange = [&](Index begin, Index end, ValueRange before,
                      function_ref<void(Index, SmallVector<Value> &)> add) {
    return k.forRange(begin, end, 1, before,
                      [&](Index place, ValueRange carried) {
                        SmallVector<Value> soFar = carried;
                        add(place, soFar);
                        return soFar;
                      });
  };
  // LLVM then sees that a run shares its scales, and which half of a byte each
  // term of a pair has.
  constexpr int64_t kRun = 32;
  auto addRun = [&](Index run, SmallVector<Value> &soFar) {
    soFar =
        addRange(k.index(0), k.index(kRun / 2), soFar,
                 [&](Index pair, SmallVector<Value> &inRun) {
                   for (int64_t half : {0, 1})
                     addTerms(run * kRun + pair % (kRun / 2) * 2 + half, inRun);
                 });
  };
  SmallVector<Value> results(kStripColumns / kLanes,
                             k.zero(getVectorType(b.getF32Type())));
  results = addRange(k.index(0), depth / kRun, results, addRun);
  if (*depth.getConstant() % kRun != 0)
    results = addRange(depth / kRun * kRun, depth, results, addTerms);
  point[loops.depthLoop] = nullptr;
  for (auto [number, sum] : llvm::enumerate(results))
    vector::StoreOp::create(b, sum, sums,
                            ValueRange{row * kStripColumns +
                                       static_cast<int64_t>(number) * kLanes});
}

Value ContractionKernel::readZeroPoint(LaneEmitter &lanes,
                                       const TiledContraction::Side &side,
                                       int64_t shift) {
  Value zeroPoint = lanes.toVector(buildNumber(b, b.getI32Type(), shift));
  if (!side.zeroPoint)
    return zeroPoint;
  return arith::AddIOp::create(b, zeroPoint,
                               lanes.toVector(lanes.read(op, *side.zeroPoint)));
}

Value ContractionKernel::correct(LaneEmitter &lanes, Value sum, Value columnSum,
                                 Value rowSum) {
  auto subtractProduct = [&](Value from, Value x, Value y) -> Value {
    return arith::SubIOp::create(b, from, arith::MulIOp::create(b, x, y));
  };
  Value za = readZeroPoint(lanes, loops.lhs, loops.lhs.isUnsigned ? 0 : 128);
  sum = subtractProduct(sum, za, columnSum);
  if (!needsRowSums)
    return sum;
  Value zb = readZeroPoint(lanes, loops.rhs, loops.rhs.isUnsigned ? -128 : 0);
  Value count = lanes.toVector(buildCast(b, depth, b.getI32Type()));
  return subtractProduct(sum, zb,
                         subtractProduct(lanes.toVector(rowSum), count, za));
}

void ContractionKernel::finishRow(Index row, Index firstColumn,
                                  Value columnSums) {
  Value rowSum;
  if (needsRowSums)
    rowSum = memref::LoadOp::create(b, rowSums, ValueRange{row});
  auto finishColumns = [&](const VectorStep &step, ValueRange) {
    LaneEmitter lanes(k, step);
    lanes.setPoint(point, loops.columnLoop);
    Index column = step.start - firstColumn;
    Value sum = k.loadVector(tile.getSumType(b), kLanes, sums,
                             row * kStripColumns + column);
    if (tile.isInteger)
      sum = correct(lanes, sum,
                    k.loadVector(b.getI32Type(), kLanes, columnSums, column),
                    rowSum);
    Lanes initial = lanes.read(op, *op.getDpsInitOperand(0));
    lanes.define(op, lanes.apply(matchCombiner(op), {sum, initial}));
    for (GenericOp member : llvm::drop_begin(k.members))
      lanes.define(member, lanes.compute(member));
    return SmallVector<Value>();
  };
  k.forEachVector(firstColumn, numColumns.min(firstColumn + kStripColumns),
                  numColumns, {}, finishColumns);
}

void ContractionKernel::emit() {
  Value rhs = loops.rhs.values->get();
  bool decodes =
      rhs.getDefiningOp() && rhs.getDefiningOp()->hasAttr(kDecodesAttrName);
  // Blocks of about equal size, each a whole number of tiles.
  Index numRows = k.countPoints(op, loops.rowLoops);
  Index rowBytes = rowTerms * getByteWidth(tile.getLhsType(b));
  Index mostRows =
      (k.index(decodes ? kDecodingBlockBytes : kBlockBytes) / rowBytes)
          .min(kMaxBlockRows)
          .max(1)
          .roundUp(tile.rows);
  Index blockRows = numRows.ceilDiv(numRows.ceilDiv(mostRows).max(1))
                        .max(1)
                        .roundUp(tile.rows);
  Index numBlocks = numRows.ceilDiv(blockRows);
  Index numStrips = numColumns.ceilDiv(kStripColumns);

  auto rhsType = dyn_cast<RankedTensorType>(rhs.getType());
  bool isPacked = rhsType && rhsType.getEncoding();
  SmallVector<Value> scratch = k.getScratch(
      {blockRows * rowBytes, blockRows * 4, blockRows * (kStripColumns * 4),
       isPacked ? k.index(0) : getStripBytes(depth, tile.isInteger)});
  Index origin = k.index(0);
  Index rowSteps = rowTerms / tile.depth;
  block = k.view(scratch[0], origin, tile.getLhsType(b), blockRows * rowTerms);
  Value steps =
      k.view(scratch[0], origin, tile.getSumType(b), blockRows * rowSteps);
  rowSums = k.view(scratch[1], origin, b.getI32Type(), blockRows);
  sums =
      k.view(scratch[2], origin, tile.getSumType(b), blockRows * kStripColumns);

  Index numTasks = k.countPoints(op, loops.batchLoops) * numBlocks * numStrips;
  k.forEachTask(numTasks, [&](Index task, Index packedBlock) {
    Index blockNumber = task / numStrips.max(1);
    Index stripNumber = task % numStrips.max(1);
    Index firstRow = blockNumber % numBlocks.max(1) * blockRows;
    Index firstColumn = stripNumber * kStripColumns;
    Index rows = blockRows.min(numRows - firstRow);
    k.locate(op, loops.batchLoops, blockNumber / numBlocks.max(1), point);
    SmallVector<Value> batchPoint = point;
    auto forEachRow = [&](function_ref<void(Index)> body) {
      k.forRange(rows, 1, [&](Index row) {
        k.locate(op, loops.rowLoops, firstRow + row, point);
        body(row);
      });
    };

    k.when(blockNumber.differsFrom(packedBlock),
           [&] { forEachRow([&](Index row) { packRow(row); }); });
    Value strip = isPacked ? getStrip(k, tile, rhs, stripNumber) : scratch[3];
    Index panelBytes = getStripPanelBytes(depth, tile.isInteger);
    auto multiplyByTiles = [&] {
      if (!isPacked)
        packStrip(k, tile,
                  {op, loops.rhs.values, loops.columnLoop, loops.depthLoop,
                   loops.rhs.isUnsigned},
                  batchPoint, firstColumn, strip);
      Index stripElements = panelBytes / getByteWidth(tile.getRhsType(b));
      func::CallOp::create(
          b, getMultiply(rowSteps.getConstant()),
          ValueRange{steps, rowSteps, rows,
                     k.view(strip, origin, tile.getRhsType(b), stripElements),
                     stripElements / (kStripColumns / tile.columns),
                     (numColumns - firstColumn).min(kStripColumns),
                     depth.ceilDiv(tile.depth), sums});
    };
    if (decodes) {
      k.when(rows < kMaxDecodingRows + 1, [&] {
        forEachRow([&](Index row) { multiplyWhileDecoding(row, firstColumn); });
      });
      k.when(k.index(kMaxDecodingRows) < rows, multiplyByTiles);
    } else {
      multiplyByTiles();
    }
    Value columnSums =
        k.view(strip, panelBytes, b.getI32Type(), k.index(kStripColumns));
    forEachRow([&](Index row) { finishRow(row, firstColumn, columnSums); });
    return blockNumber;
  });
}

void cpu::emitContractionKernel(HostKernel &kernel, const Tile &tile,
                                const TiledContraction &contraction,
                                MultiplyFn getMultiply) {
  ContractionKernel(kernel, tile, contraction, getMultiply).emit();
}

//===- Product.cpp - The sums of a contraction ----------------------------===//
//
// The tile takes an unsigned left and a signed right side, so the other kinds
// are shifted by 128 when they are packed. With `za` and `zb` the zero points
// after that shift, and `n` terms,
//
//   sum((a - za)(b - zb)) = sum(a b) - za sum(b) - zb (sum(a) - n za)
//
// and packing takes the sums of the rows and columns.
//
//===----------------------------------------------------------------------===//

#include "Product.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Utils/LinalgBuilders.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

/// A block of rows stays in the second-level cache.
static constexpr int64_t kBlockBytes = 256 << 10;
static constexpr int64_t kMaxBlockRows = 132;
/// Each block decodes the weight anew, which costs more than leaving that
/// cache.
static constexpr int64_t kDecodingBlockBytes = 2 << 20;
/// Up to this many rows each decode a weight anew, and keep it in registers.
static constexpr int64_t kMaxDecodingRows = 3;

static Terms chooseTerms(const TiledContraction &loops) {
  auto type = dyn_cast<RankedTensorType>(loops.rhs.values->get().getType());
  if (type && type.getEncoding())
    return getTerms(type);
  return loops.isInteger      ? Terms::Bytes
         : loops.hasBFloats() ? Terms::BFloats
                              : Terms::Reals;
}

Product::Product(HostKernel &kernel, GenericOp op)
    : op(op), loops(*matchContraction(op)),
      tile(kernel.tiles.getTile(chooseTerms(loops))),
      numColumns(kernel.getLoopSize(op, loops.columnLoop)),
      numStrips(numColumns.ceilDiv(kStripColumns)), k(kernel), b(kernel.b),
      depth(k.countPoints(op, loops.outerDepthLoops) *
            k.getLoopSize(op, loops.depthLoop)),
      // The padding keeps the rows of a tile out of each other's cache sets.
      rowTerms(depth.roundUp(kLanes) +
               kCacheLine / getByteWidth(tile.getLhsType(b))),
      isPacked(loops.hasPreparedWeight() &&
               k.getBuffer(loops.rhs.values->get())),
      decodes(loops.hasPreparedWeight() && !isPacked),
      needsRowSums(tile.isInteger() &&
                   (loops.rhs.zeroPoint || loops.rhs.isUnsigned)) {}

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

/// Blocks of about equal size, each a whole number of tiles.
Index Product::chooseBlockRows(Index numRows) {
  Index rowBytes = rowTerms * getByteWidth(tile.getLhsType(b));
  Index mostRows =
      (k.index(decodes ? kDecodingBlockBytes : kBlockBytes) / rowBytes)
          .min(kMaxBlockRows)
          .max(1)
          .roundUp(tile.rows);
  return numRows.ceilDiv(numRows.ceilDiv(mostRows).max(1))
      .max(1)
      .roundUp(tile.rows);
}

bool Product::readsRowsInPlace() {
  Value lhs = loops.lhs.values->get();
  if (!k.getBuffer(lhs) || getElementTypeOrSelf(lhs) != tile.getLhsType(b) ||
      (tile.isInteger() && !loops.lhs.isUnsigned) ||
      !loops.outerDepthLoops.empty())
    return false;
  AffineMap map = op.getMatchingIndexingMap(loops.lhs.values);
  // A window's rows are padded, so a step may reach past their end.
  if (k.getWindow(lhs))
    return map.getResults().back() == b.getAffineDimExpr(loops.depthLoop);
  SmallVector<AffineExpr> axes, wanted;
  for (auto [axis, size] :
       llvm::zip_equal(map.getResults(), getTensorType(lhs).getShape()))
    if (size != 1)
      axes.push_back(axis);
  for (unsigned loop :
       llvm::concat<const unsigned>(loops.rowLoops, ArrayRef(loops.depthLoop)))
    if (k.getLoopSize(op, loop).getConstant() != 1)
      wanted.push_back(b.getAffineDimExpr(loop));
  return loops.hasPreparedWeight() && axes == wanted &&
         depth.getConstant().value_or(1) % tile.depth == 0;
}

void Product::reserve(Index blockRows, Index numKeptStrips) {
  if (!readsRowsInPlace())
    block = k.reserve(tile.getLhsType(b), blockRows * rowTerms);
  if (needsRowSums)
    rowSums = k.reserve(b.getI32Type(), blockRows);
  sums = k.reserve(getElementTypeOrSelf(op.getResult(0)),
                   k.index(kChunkRows * kStripColumns));
  if (isPacked)
    return;
  strips = k.reserve(b.getI8Type(), tile.getBytes(depth) * numKeptStrips);
  packer.emplace(k, tile, getLines(loops.rhs, /*wantsUnsigned=*/false),
                 loops.columnLoop, decodes);
}

bool Product::tryToShareRows(const Product &other) {
  auto describe = [](const Product &product) {
    OpOperand *values = product.loops.lhs.values;
    return std::tuple(
        values->get(), GenericOp(product.op).getMatchingIndexingMap(values),
        product.loops.lhs.isUnsigned, product.needsRowSums, product.tile.depth);
  };
  if (describe(*this) != describe(other))
    return false;
  block = other.block;
  rowSums = other.rowSums;
  return true;
}

TermRows Product::locateRows(const Rows &rows) {
  if (block)
    return {block, rows.slot * rowTerms, rowTerms};
  Value lhs = loops.lhs.values->get();
  if (const RowWindow *window = k.getWindow(lhs))
    return {k.getBuffer(lhs), rows.slot * k.index(window->rowStride),
            k.index(window->rowStride)};
  return {k.getBuffer(lhs), rows.first * depth, depth};
}

/// The rows are the inner loop, so the place in a convolution's window is found
/// once for them all.
void Product::copyRows(const Rows &run, ArrayRef<unsigned> outerLoops,
                       Index offset) {
  if (outerLoops.empty())
    return k.forEachRow(run, [&](ArrayRef<Value> point, Index slot) {
      getLines(loops.lhs, /*wantsUnsigned=*/true)
          .copy(k, point, block,
                slot * rowTerms + offset * k.getLoopSize(op, loops.depthLoop));
    });
  Index length = k.getLoopSize(op, outerLoops.front());
  k.forRange(length, 1, [&](Index place) {
    Rows inner = run;
    inner.point[outerLoops.front()] = place;
    copyRows(inner, outerLoops.drop_front(), offset * length + place);
  });
}

void Product::sumRow(Value terms, Index first, Index slot) {
  VectorType sumType = getVectorType(b.getI32Type());
  auto addTerms = [&](const VectorStep &step,
                      ValueRange soFar) -> SmallVector<Value> {
    Value part;
    VectorType termType = getVectorType(tile.getLhsType(b));
    if (step.mask && !block && !k.getWindow(loops.lhs.values->get()))
      part = vector::MaskedLoadOp::create(b, termType, terms,
                                          ValueRange{first + step.start},
                                          step.mask, k.zero(termType));
    else
      part = k.recall(termType, terms, first + step.start);
    part = arith::ExtUIOp::create(b, sumType, part);
    if (step.mask)
      part = arith::SelectOp::create(b, step.mask, part, k.zero(sumType));
    return {arith::AddIOp::create(b, soFar[0], part)};
  };
  Value sum =
      k.forEachVector(k.index(0), depth, depth, k.zero(sumType), addTerms)[0];
  k.keep(vector::ReductionOp::create(b, vector::CombiningKind::ADD, sum),
         rowSums, slot);
}

void Product::prepareRows(const Rows &rows) {
  if (block)
    k.forEachRun(rows, [&](const Rows &run) {
      copyRows(run, loops.outerDepthLoops, k.index(0));
    });
  if (!needsRowSums)
    return;
  TermRows lhs = locateRows(rows);
  k.forRange(rows.count, 1, [&](Index row) {
    sumRow(lhs.terms, lhs.first + row * lhs.stride, rows.slot + row);
  });
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

Value Product::findStrip(const ProductTask &task) {
  if (!isPacked)
    return getStrip(k, tile, strips, depth, task.slot);
  Value packed = loops.rhs.values->get();
  Index matrix = k.index(0);
  for (auto [axis, loop] :
       llvm::enumerate(op.getMatchingIndexingMap(loops.rhs.values)
                           .getResults()
                           .drop_back(2)))
    matrix = matrix * k.getSize(packed, static_cast<int64_t>(axis)) +
             k.index(task.rows.point[cast<AffineDimExpr>(loop).getPosition()]);
  return getStrip(k, tile, k.getBuffer(packed), depth,
                  matrix * numStrips + task.strip);
}

void Product::prepareStrip(const ProductTask &task) {
  auto pack = [&] {
    packer->pack(task.rows.point, task.strip * kStripColumns, findStrip(task));
  };
  if (decodes)
    k.when(k.index(kMaxDecodingRows) < task.rows.count, pack);
  else if (!isPacked)
    pack();
}

void Product::callTiles(const Multiplication &what) {
  if (tile.terms == Terms::BFloats) {
    Tile native = tile;
    native.isNative = true;
    Index hasDot =
        k.index(callService(b, Service::HasBFloatDot, b.getIndexType(), {}));
    k.when(hasDot.differsFrom(0), [&] { k.tiles.multiply(b, native, what); });
    k.when(hasDot < 1, [&] { k.tiles.multiply(b, tile, what); });
    return;
  }
  // The last strip gets a tile of its own if that is narrower.
  Tile narrow = tile;
  std::optional<int64_t> known = numColumns.getConstant();
  narrow.usedColumns =
      llvm::divideCeilSigned(known ? *known % tile.columns : 1, tile.lanes) *
      tile.lanes;
  if (tile.columns < kStripColumns || narrow.usedColumns % tile.columns == 0)
    return k.tiles.multiply(b, tile, what);
  if (known && *known < kStripColumns)
    return k.tiles.multiply(b, narrow, what);
  k.when(what.numColumns < narrow.usedColumns + 1,
         [&] { k.tiles.multiply(b, narrow, what); });
  k.when(k.index(narrow.usedColumns) < what.numColumns,
         [&] { k.tiles.multiply(b, tile, what); });
}

void Product::multiplyByTiles(const ProductTask &task, const Rows &chunk) {
  // The tiles share the job of fetching the next strip of a weight from memory.
  int64_t numPanels = kStripColumns / tile.columns;
  Index stripBytes = tile.getBytes(depth);
  Index tileSteps =
      depth.ceilDiv(tile.depth << tile.hasNibbles()).max(1) * numPanels;
  Index numSteps = tileSteps * task.rows.count.ceilDiv(tile.rows).max(1);
  Index stride =
      isPacked ? stripBytes.ceilDiv(numSteps).min(kCacheLine) : k.index(0);
  Multiplication what{
      locateRows(chunk),
      chunk.count,
      findStrip(task),
      (numColumns - task.strip * kStripColumns).min(kStripColumns),
      depth,
      tile.getPanelBytes(depth) / numPanels,
      sums,
      stripBytes + chunk.slot / tile.rows * tileSteps * stride,
      stride,
      k.index(0)};
  if (loops.groupScales) {
    // They were laid out in strips at load time.
    what.groupScales = k.getBuffer(loops.groupScales->get());
    what.firstScale =
        task.strip * depth.ceilDiv(loops.groupLength) * kStripColumns;
    what.groupLength = loops.groupLength;
  }
  callTiles(what);
}

void Product::multiply(const ProductTask &task, const Rows &chunk) {
  if (!decodes)
    return multiplyByTiles(task, chunk);
  Index numRows = task.rows.count;
  k.when(k.index(kMaxDecodingRows) < numRows,
         [&] { multiplyByTiles(task, chunk); });
  k.when(numRows < kMaxDecodingRows + 1, [&] {
    TermRows lhs = locateRows(chunk);
    k.forRange(numRows, 1, [&](Index row) {
      emitDecodingRow(k,
                      {op, loops.rhs.values, loops.depthLoop, /*shifts=*/false},
                      loops.columnLoop, chunk.point, task.strip * kStripColumns,
                      {lhs.terms, lhs.first + row * lhs.stride, lhs.stride},
                      sums, row * kStripColumns);
    });
  });
}

//===----------------------------------------------------------------------===//
// Zero points
//===----------------------------------------------------------------------===//

Value Product::readZeroPoint(LaneEmitter &lanes,
                             const TiledContraction::Side &side,
                             int64_t shift) {
  Value zeroPoint = lanes.toVector(buildNumber(b, b.getI32Type(), shift));
  if (!side.zeroPoint)
    return zeroPoint;
  return arith::AddIOp::create(b, zeroPoint,
                               lanes.toVector(lanes.read(op, *side.zeroPoint)));
}

Value Product::correct(LaneEmitter &lanes, Value sum, Value columnSum,
                       Index slot) {
  auto subtractProduct = [&](Value from, Value x, Value y) -> Value {
    return arith::SubIOp::create(b, from, arith::MulIOp::create(b, x, y));
  };
  Value za = readZeroPoint(lanes, loops.lhs, loops.lhs.isUnsigned ? 0 : 128);
  sum = subtractProduct(sum, za, columnSum);
  if (!needsRowSums)
    return sum;
  Value zb = readZeroPoint(lanes, loops.rhs, loops.rhs.isUnsigned ? -128 : 0);
  Value rowSum = k.recall(b.getI32Type(), rowSums, slot);
  Value count = lanes.toVector(buildCast(b, depth, b.getI32Type()));
  return subtractProduct(sum, zb,
                         subtractProduct(lanes.toVector(rowSum), count, za));
}

Value Product::readSums(LaneEmitter &lanes, const ProductTask &task,
                        const Rows &chunk, Index slot, Index column) {
  VectorType type = getVectorType(getElementTypeOrSelf(sums));
  Value sum =
      k.recall(type, sums, (slot - chunk.slot) * kStripColumns + column);
  if (!tile.isInteger() || loops.groupScales)
    return sum;
  Value columnSums = k.view(findStrip(task), tile.getPanelBytes(depth),
                            b.getI32Type(), k.index(kStripColumns));
  return correct(lanes, sum, k.recall(type, columnSums, column), slot);
}

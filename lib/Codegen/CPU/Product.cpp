//===- Product.cpp - A contraction and its epilogue -----------------------===//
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
#include "qdq/Utils/LinalgBuilders.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

static int64_t knob(const char *name, int64_t value) {
  return getenv(name) ? atoi(getenv(name)) : value;
}
/// A block of rows stays in the second-level cache.
static const int64_t kBlockBytes = knob("BB", 256) << 10;
static const int64_t kMaxBlockRows = knob("BR", 132);
/// Each block decodes the weight anew, which costs more than leaving that
/// cache.
static constexpr int64_t kDecodingBlockBytes = 2 << 20;
/// Up to this many rows each decode a weight anew, and keep it in registers.
static constexpr int64_t kMaxDecodingRows = 3;
/// The sums of this many rows are finished while they are in the first cache.
static const int64_t kChunkRows = knob("CR", 24);

Product::Product(HostKernel &kernel, GenericOp op)
    : op(op), loops(*matchContraction(op)),
      tile(kernel.tiles.getTile(loops.isInteger)),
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
      needsRowSums(tile.isInteger &&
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
      (tile.isInteger && !loops.lhs.isUnsigned) ||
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
  return loops.hasPreparedWeight() && axes == wanted && !knob("NODIRECT", 0) &&
         depth.getConstant().value_or(1) % tile.depth == 0;
}

void Product::reserve(Index blockRows, Index numKeptStrips) {
  if (!readsRowsInPlace())
    block = k.reserve(tile.getLhsType(b), blockRows * rowTerms);
  if (needsRowSums)
    rowSums = k.reserve(b.getI32Type(), blockRows);
  sums = k.reserve(tile.getSumType(b), k.index(kChunkRows * kStripColumns));
  if (isPacked)
    return;
  strips = k.reserve(b.getI8Type(),
                     getStripBytes(depth, tile.isInteger) * numKeptStrips);
  packer.emplace(k, tile, getLines(loops.rhs, /*wantsUnsigned=*/false),
                 loops.columnLoop, decodes);
}

bool Product::tryToShareRows(const Product &other) {
  auto describe = [](const Product &product) {
    OpOperand *values = product.loops.lhs.values;
    return std::tuple(values->get(), GenericOp(product.op).getMatchingIndexingMap(values),
                      product.loops.lhs.isUnsigned, product.needsRowSums);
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
  auto pack = [&] { packer->pack(task.rows.point, task.strip * kStripColumns, findStrip(task)); };
  if (decodes)
    k.when(k.index(kMaxDecodingRows) < task.rows.count, pack);
  else if (!isPacked)
    pack();
}

/// Adds the terms in the order of the tiles, and so gives the same bits.
void Product::multiplyWhileDecoding(SmallVector<Value> point, Index first,
                                    Index slot, Index firstColumn) {
  Value terms = block ? block : k.getBuffer(loops.lhs.values->get());
  auto addTerms = [&](Index place, SmallVector<Value> &soFar) {
    point[loops.depthLoop] = place;
    Value left =
        LaneEmitter(k).toVector(k.recall(b.getF32Type(), terms, first + place));
    for (auto [number, sum] : llvm::enumerate(soFar)) {
      Index column = firstColumn + static_cast<int64_t>(number) * kLanes;
      Value right =
          getLines(loops.rhs, false)
              .read(k, point, loops.columnLoop, {column, nullptr, {}});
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
  for (auto [number, sum] : llvm::enumerate(results))
    vector::StoreOp::create(b, sum, sums,
                            ValueRange{slot * kStripColumns +
                                       static_cast<int64_t>(number) * kLanes});
}

void Product::multiplyByTiles(const Rows &rows, Index firstColumn, Value strip,
                              Index prefetch, Index prefetchStride) {
  Index numUsed = (numColumns - firstColumn).min(kStripColumns);
  Multiplication what{locateRows(rows), rows.count,    strip,
                      numUsed,          depth,         sums,
                      prefetch,         prefetchStride};
  // The last strip gets a tile of its own if that is much narrower.
  Tile narrow = tile;
  std::optional<int64_t> known = numColumns.getConstant();
  narrow.usedColumns =
      llvm::alignTo(known ? *known % tile.columns : 1, tile.lanes);
  if (tile.columns < kStripColumns || narrow.usedColumns % tile.columns == 0)
    return k.tiles.multiply(b, tile, what);
  if (known && *known < kStripColumns)
    return k.tiles.multiply(b, narrow, what);
  k.when(numUsed < narrow.usedColumns + 1,
         [&] { k.tiles.multiply(b, narrow, what); });
  k.when(k.index(narrow.usedColumns) < numUsed,
         [&] { k.tiles.multiply(b, tile, what); });
}

void Product::multiply(const ProductTask &task, const Rows &chunk) {
  Index firstColumn = task.strip * kStripColumns, numRows = task.rows.count;
  auto useTiles = [&] {
    // The tiles share the job of fetching the next strip of a weight from memory.
    Index stripBytes = getStripBytes(depth, tile.isInteger);
    Index rowSteps = depth.ceilDiv(tile.depth).max(1) * (kStripColumns / tile.columns);
    Index stride = isPacked ? stripBytes.ceilDiv(rowSteps * numRows.ceilDiv(tile.rows).max(1)).min(kCacheLine)
                            : k.index(0);
    multiplyByTiles(chunk, firstColumn, findStrip(task),
                    stripBytes + chunk.slot / tile.rows * rowSteps * stride, stride);
  };
  if (!decodes)
    return useTiles();
  k.when(k.index(kMaxDecodingRows) < numRows, useTiles);
  k.when(numRows < kMaxDecodingRows + 1, [&] {
    TermRows lhs = locateRows(chunk);
    k.forRange(numRows, 1, [&](Index row) {
      multiplyWhileDecoding(chunk.point, lhs.first + row * lhs.stride, row, firstColumn);
    });
  });
}

//===----------------------------------------------------------------------===//
// The epilogue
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

Value Product::readSums(LaneEmitter &lanes, const ProductTask &task, const Rows &chunk, Index slot, Index column) {
  VectorType type = getVectorType(tile.getSumType(b));
  Value sum = k.recall(type, sums, (slot - chunk.slot) * kStripColumns + column);
  if (!tile.isInteger)
    return sum;
  Value columnSums = k.view(findStrip(task), getStripPanelBytes(depth, tile.isInteger),
                            b.getI32Type(), k.index(kStripColumns));
  return correct(lanes, sum, k.recall(type, columnSums, column), slot);
}

ProductStage::ProductStage(HostKernel &kernel, ArrayRef<GenericOp> members)
    : k(kernel), members(members) {
  for (GenericOp member : members)
    if (matchContraction(member))
      products.emplace_back(k, member);
}

void ProductStage::run(const ProductTask &task, Value lookahead) {
  Product &first = products.front();
  Index firstColumn = task.strip * kStripColumns;
  k.forRange(task.rows.count, kChunkRows, [&](Index offset) {
    Rows chunk = task.rows;
    chunk.first = chunk.first + offset;
    chunk.count = (chunk.count - offset).min(kChunkRows);
    chunk.slot = offset;
    for (Product &product : products)
      product.multiply(task, chunk);

    auto finish = [&](const VectorStep &step, ArrayRef<Value> point, Index slot) {
      LaneEmitter lanes(k, {step.start, step.mask, {}});
      lanes.setPoint(point, first.loops.columnLoop);
      Product *product = products.data();
      for (GenericOp member : members) {
        if (member.isAllParallelLoops()) {
          lanes.define(member, lanes.compute(member));
          continue;
        }
        Value sums = product++->readSums(lanes, task, chunk, slot, step.start - firstColumn);
        Lanes initial = lanes.read(member, *member.getDpsInitOperand(0));
        lanes.define(member, lanes.apply(matchCombiner(member), {sums, initial}));
      }
    };
    // The rows are the inner loop, so a column's scale and bias stay in registers.
    k.forEachRun(chunk, [&](const Rows &run) {
      k.forEachVector(firstColumn, first.numColumns.min(firstColumn + kStripColumns),
                      first.numColumns, [&](const VectorStep &step) {
                        k.forEachRow(run, [&](ArrayRef<Value> point, Index slot) { finish(step, point, slot); }, lookahead);
                      });
    });
  });
}

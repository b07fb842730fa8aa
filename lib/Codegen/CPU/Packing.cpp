//===- Packing.cpp - The factors of a product, as tiles read them ---------===//

#include "Packing.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/Common/LaneEmitter.h"
#include "qdq/Codegen/Common/Reads.h"
#include "qdq/Utils/LinalgBuilders.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

Value FactorLines::read(HostKernel &k, ArrayRef<Value> point, unsigned laneLoop,
                        const VectorStep &step) const {
  LaneEmitter lanes(k, step);
  lanes.setPoint(point, laneLoop);
  Value terms = lanes.toVector(lanes.read(op, *values));
  auto type = cast<VectorType>(terms.getType());
  if (keepsBits)
    return arith::BitcastOp::create(k.b, type.clone(k.b.getI16Type()), terms);
  if (isa<FloatType>(type.getElementType()))
    return type.getElementType().isF32()
               ? terms
               : arith::ExtFOp::create(k.b, type.clone(k.b.getF32Type()),
                                       terms);
  if (!shifts)
    return terms;
  return arith::XOrIOp::create(
      k.b, terms, createScalarOrSplatConstant(k.b, k.b.getLoc(), type, -128));
}

/// Whether reading `tensor` only moves bytes that lie side by side.
static bool isPlainBytes(HostKernel &k, Value tensor) {
  if (!isa<TensorType>(tensor.getType()) ||
      !getElementTypeOrSelf(tensor).isInteger(8))
    return false;
  auto op = tensor.getDefiningOp<GenericOp>();
  return !op || k.getBuffer(tensor) ||
         llvm::all_of(getReads(op), [&](const Read &read) {
           return !llvm::is_contained(read.loops, getInnermostLoop(op)) ||
                  (read.getInnermostLoop() == getInnermostLoop(op) &&
                   isPlainBytes(k, read.tensor));
         });
}

void FactorLines::copy(HostKernel &k, ArrayRef<Value> point, Value terms,
                       Index offset) const {
  Index length = k.getLoopSize(op, depthLoop);
  int64_t numLanes = kLanes;
  if (isPlainBytes(k, values->get()) &&
      getRead(op, *values).getInnermostLoop() == depthLoop)
    numLanes =
        std::max(kLanes, std::gcd(length.getConstant().value_or(1),
                                  k.tiles.getTile(Terms::Bytes).lanes * 16));
  llvm::SaveAndRestore wider(k.numLanes, numLanes);
  auto type = VectorType::get({numLanes}, getElementTypeOrSelf(terms));
  k.forEachVector(k.index(0), length, length, [&](const VectorStep &step) {
    Value part = read(k, point, depthLoop, step);
    if (step.mask)
      part =
          arith::SelectOp::create(k.b, step.mask, part, k.zero(part.getType()));
    if (part.getType() != type)
      part = arith::ExtUIOp::create(k.b, type, part);
    if (keepsBits)
      part = vector::ShuffleOp::create(
          k.b, part, part,
          llvm::map_to_vector(llvm::seq(numLanes),
                              [](int64_t lane) { return lane ^ 1; }));
    k.keep(part, terms, offset + step.start);
  });
}

StripPacker::StripPacker(HostKernel &kernel, const Tile &tile,
                         FactorLines factor, unsigned columnLoop,
                         bool isDecoded)
    : k(kernel), b(kernel.b), tile(tile), factor(factor),
      columnLoop(columnLoop), numColumns(k.getLoopSize(factor.op, columnLoop)),
      depth(k.getLoopSize(factor.op, factor.depthLoop)),
      stripTerms(tile.getPanelBytes(depth) / getByteWidth(tile.getRhsType(b))),
      lineTerms(depth.roundUp(kCacheLine) + kCacheLine) {
  if (!isDecoded && isa<TensorType>(factor.values->get().getType()) &&
      getRead(factor.op, *factor.values).getInnermostLoop() == factor.depthLoop)
    lines = k.reserve(tile.getRhsType(b), lineTerms * kLanes);
}

/// Where a step starts, for a column of the strip.
Index StripPacker::locate(Index column, Index place) {
  return column / tile.columns * (stripTerms / (kStripColumns / tile.columns)) +
         column % tile.columns * tile.depth + place * tile.columns;
}

/// For a factor whose columns lie side by side.
void StripPacker::interleave(SmallVector<Value> point,
                             const VectorStep &columns, Index column,
                             Value panels) {
  bool isRagged = depth.getConstant().value_or(1) % tile.depth != 0;
  k.forRange(depth, tile.depth, [&](Index first) {
    SmallVector<Value> terms;
    for (int64_t i : llvm::seq(tile.depth)) {
      point[factor.depthLoop] =
          isRagged ? (first + i).min(depth - 1) : first + i;
      // The depth varies faster than the columns here, so nothing is hoisted.
      Value term =
          factor.read(k, point, columnLoop, {columns.start, columns.mask, {}});
      terms.push_back(isRagged
                          ? arith::SelectOp::create(b, first + i < depth, term,
                                                    k.zero(term.getType()))
                          : term);
    }
    if (factor.keepsBits)
      std::swap(terms[0], terms[1]);
    // Pairing the halves each time leaves every column's terms in order.
    for (size_t half = terms.size() / 2; half > 0; half /= 2)
      for (size_t i : llvm::seq(half))
        terms[i] = vector::InterleaveOp::create(b, terms[i], terms[i + half]);
    k.keep(terms[0], panels, locate(column, first));
  });
}

/// Four perfect shuffles turn a square of 16 vectors over.
static SmallVector<Value> transposeSquare(ImplicitLocOpBuilder &b,
                                          SmallVector<Value> rows) {
  constexpr int64_t kHalf = kLanes / 2;
  for (int64_t round = 1; round < kLanes; round *= 2) {
    SmallVector<Value> next;
    for (int64_t i : llvm::seq(kHalf))
      for (int64_t first : {int64_t{0}, kHalf})
        next.push_back(vector::ShuffleOp::create(
            b, rows[i], rows[i + kHalf],
            llvm::map_to_vector(llvm::seq(kLanes), [&](int64_t lane) {
              return first + lane / 2 + lane % 2 * kLanes;
            })));
    rows = std::move(next);
  }
  return rows;
}

/// For a factor whose terms lie side by side. `first` counts all its columns.
void StripPacker::transpose(SmallVector<Value> point, Index first, Index column,
                            Value panels) {
  k.forRange((numColumns - first).min(kLanes), 1, [&](Index line) {
    point[columnLoop] = first + line;
    factor.copy(k, point, lines, line * lineTerms);
  });
  int64_t squareTerms = kLanes * tile.depth;
  auto termType = VectorType::get({squareTerms}, tile.getRhsType(b));
  VectorType stepType = getVectorType(
      b.getIntegerType(termType.getElementTypeBitWidth() * tile.depth));
  k.forRange(depth, squareTerms, [&](Index place) {
    SmallVector<Value> square;
    for (int64_t line : llvm::seq(kLanes))
      square.push_back(vector::BitCastOp::create(
          b, stepType, k.recall(termType, lines, lineTerms * line + place)));
    for (auto [step, terms] : llvm::enumerate(transposeSquare(b, square))) {
      Index at = place + static_cast<int64_t>(step) * tile.depth;
      auto store = [&, terms = terms] {
        k.keep(vector::BitCastOp::create(b, termType, terms), panels,
               locate(column, at));
      };
      if (depth.getConstant().value_or(1) % squareTerms == 0)
        store();
      else
        k.when(at < depth, store);
    }
  });
}

void StripPacker::sumColumns(Index numUsed, Value panels, Value sums) {
  auto termType =
      VectorType::get({tile.lanes * tile.depth}, tile.getLhsType(b));
  Value ones = createScalarOrSplatConstant(b, b.getLoc(), termType, 1);
  k.forRange(numUsed, tile.lanes, [&](Index column) {
    auto addStep = [&](Index place, ValueRange soFar) -> SmallVector<Value> {
      Value terms = k.recall(termType.clone(b.getI8Type()), panels,
                             locate(column, place));
      if (terms.getType() != termType)
        terms = arith::ExtSIOp::create(b, termType, terms);
      return {DotOp::create(b, soFar[0], ones, terms)};
    };
    Value none = k.zero(VectorType::get({tile.lanes}, b.getI32Type()));
    k.keep(k.forRange(k.index(0), depth, tile.depth, none, addStep)[0], sums,
           column);
  });
}

void StripPacker::pack(ArrayRef<Value> point, Index firstColumn, Value strip) {
  Value panels = k.view(strip, k.index(0), tile.getRhsType(b), stripTerms);
  Index end = numColumns.min(firstColumn + kStripColumns);
  if (lines)
    k.forRange(end - firstColumn, kLanes, [&](Index column) {
      transpose(llvm::to_vector(point), firstColumn + column, column, panels);
    });
  else
    k.forEachVector(firstColumn, end, numColumns,
                    [&](const VectorStep &columns) {
                      interleave(llvm::to_vector(point), columns,
                                 columns.start - firstColumn, panels);
                    });
  if (tile.isInteger())
    sumColumns(
        end - firstColumn, panels,
        k.view(strip, stripTerms, b.getI32Type(), k.index(kStripColumns)));
}

Value cpu::getStrip(HostKernel &k, const Tile &tile, Value packed, Index depth,
                    Index number) {
  Index bytes = tile.getBytes(depth);
  return k.view(packed, number * bytes, k.b.getI8Type(), bytes);
}

/// Puts each two steps of a strip of bytes into one.
static void joinNibbles(HostKernel &k, const Tile &tile, Value from, Value to,
                        Index numBytes) {
  int64_t stepBytes = tile.columns * tile.depth;
  auto type = VectorType::get({stepBytes}, k.b.getI8Type());
  auto number = [&](int64_t value) {
    return createScalarOrSplatConstant(k.b, k.b.getLoc(), type, value);
  };
  k.forRange(numBytes, stepBytes, [&](Index place) {
    Value lower =
        arith::AndIOp::create(k.b, k.recall(type, from, place * 2), number(15));
    Value upper = arith::ShLIOp::create(
        k.b, k.recall(type, from, place * 2 + stepBytes), number(4));
    k.keep(arith::OrIOp::create(k.b, lower, upper), to, place);
  });
}

void cpu::emitPackKernel(HostKernel &k) {
  GenericOp op = k.members.front();
  RankedTensorType type = getTensorType(op.getResult(0));
  Tile tile = k.tiles.getTile(getTerms(type));
  // Nibbles start out as bytes.
  Tile plain = tile.hasNibbles() ? k.tiles.getTile(Terms::Bytes) : tile;
  unsigned columnLoop = op.getNumLoops() - 2, depthLoop = columnLoop + 1;
  auto batchLoops = llvm::to_vector(llvm::seq(columnLoop));
  StripPacker packer(k, plain,
                     {op, op.getDpsInputOperand(0), depthLoop,
                      cast<PackedAttr>(type.getEncoding()).getIsUnsigned(),
                      tile.terms == Terms::BFloats},
                     columnLoop);
  Index depth = k.getLoopSize(op, depthLoop);
  Value bytes = tile.hasNibbles()
                    ? k.reserve(k.b.getI8Type(), plain.getBytes(depth))
                    : nullptr;

  Index numStrips = k.getLoopSize(op, columnLoop).ceilDiv(kStripColumns);
  k.forEachTask(k.countPoints(op, batchLoops) * numStrips, [&](Index task,
                                                               Index) {
    SmallVector<Value> point(op.getNumLoops());
    k.locate(op, batchLoops, task / numStrips.max(1), point);
    Value strip = getStrip(k, tile, k.getBuffer(op.getResult(0)), depth, task);
    packer.pack(point, task % numStrips.max(1) * kStripColumns,
                bytes ? bytes : strip);
    if (bytes)
      joinNibbles(k, tile, bytes, strip, tile.getBytes(depth));
    return task;
  });
}

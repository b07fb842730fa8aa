//===- GemmRows.cpp - The left side of a matmul ---------------------------===//
//
// The microkernel reads rows where they are, through an indirection buffer, or
// from a packed block.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"
#include "Nibbles.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

Index Gemm::getRowBytes() {
  return rowElements * getByteWidth(layout.getLhsType(b));
}

int64_t Gemm::getRowUnit() const {
  return layout.hasExcess() ? std::lcm(schedule.tile.m, ExcessCorrector::kRows)
                            : schedule.tile.m;
}

bool Gemm::readsRowsInPlace() {
  auto [tensor, map] = lhs.values;
  if (!k.getBuffer(tensor) || layout.getLeastRows() > 1 ||
      getElementTypeOrSelf(tensor) != layout.getLhsType(b) ||
      (layout.isInteger() && !lhs.isUnsigned) || !loops.outerKLoops.empty())
    return false;
  // A window's rows are padded, so a step may reach past their end.
  if (k.getWindow(tensor))
    return map.getResults().back() == b.getAffineDimExpr(loops.kLoop);
  SmallVector<AffineExpr> axes, wanted;
  for (auto [axis, size] :
       llvm::zip_equal(map.getResults(), getTensorType(tensor).getShape()))
    if (size != 1)
      axes.push_back(axis);
  for (unsigned loop :
       llvm::concat<const unsigned>(loops.mLoops, ArrayRef(loops.kLoop)))
    if (nest.getStaticSize(loop) != 1)
      wanted.push_back(b.getAffineDimExpr(loop));
  return (op.hasPackedRhs() || op.dequantizesRhs()) && axes == wanted &&
         sizeK.getConstant().value_or(1) % layout.getReach() == 0;
}

bool Gemm::tryToShareRows(const Gemm &other) {
  auto describe = [](const Gemm &gemm) {
    return std::tuple(gemm.lhs.values.tensor, gemm.lhs.values.map,
                      gemm.lhs.isUnsigned, gemm.needsRowSums, gemm.layout.stepK,
                      gemm.layout.weightDot, gemm.layout.hasExcess(),
                      gemm.layout.getReach(), gemm.groupLength,
                      gemm.indirection.has_value());
  };
  if (describe(*this) != describe(other))
    return false;
  block = other.block;
  indirection = other.indirection;
  rowSums = other.rowSums;
  groupOffsets = other.groupOffsets;
  if (excess && other.excess)
    excess->shareRows(*other.excess);
  return true;
}

PackedRows Gemm::locateRows(const Rows &rows) {
  if (indirection)
    return indirection->locate(rows.slot);
  if (block)
    return {block, rows.slot * rowElements, rowElements};
  Value buffer = k.getBuffer(lhs.values.tensor);
  if (const RowWindow *window = k.getWindow(lhs.values.tensor))
    return {buffer, rows.slot * k.index(window->rowStride),
            k.index(window->rowStride)};
  return {buffer, rows.first * sizeK, sizeK};
}

/// The rows are the inner loop, so im2col finds the position in the filter once
/// for them all. Only a few short lines, as of an image's colors, share a turn.
void Gemm::copyRows(const Rows &run, ArrayRef<unsigned> outerLoops,
                    Index offset) {
  constexpr int64_t kMostUnrolled = 8;
  auto isShort = [&](unsigned loop) {
    return nest.getStaticSize(loop).value_or(INT64_MAX) <= kMostUnrolled;
  };
  if (outerLoops.empty())
    return k.forEachRow(run, [&](ArrayRef<Value> point, Index slot) {
      copyLine(point, slot, offset);
    });
  unsigned loop = outerLoops.front();
  Index length = k.getLoopSize(nest, loop);
  if (outerLoops.size() == 1 && isShort(loop) && isShort(loops.kLoop))
    return k.forEachRow(run, [&](SmallVector<Value> point, Index slot) {
      for (int64_t position : llvm::seq(*nest.getStaticSize(loop))) {
        point[loop] = k.index(position);
        copyLine(point, slot, offset * length + position);
      }
    });
  k.forRange(length, 1, [&](Index position) {
    Rows inner = run;
    inner.point[loop] = position;
    copyRows(inner, outerLoops.drop_front(), offset * length + position);
  });
}

void Gemm::copyLine(ArrayRef<Value> point, Index slot, Index number) {
  if (indirection)
    return indirection->enter(point, slot, number);
  getLines(lhs, /*wantsUnsigned=*/true)
      .copy(k, point, block,
            slot * rowElements + number * k.getLoopSize(nest, loops.kLoop));
}

Value Gemm::sumElements(Value elements, Index first, Index length) {
  VectorType sumType = getVectorType(b.getI32Type());
  auto addVector = [&](const VectorStep &step,
                       ValueRange soFar) -> SmallVector<Value> {
    Value part;
    VectorType type = getVectorType(layout.getLhsType(b));
    if (step.mask && !block && !k.getWindow(lhs.values.tensor))
      part = vector::MaskedLoadOp::create(b, type, elements,
                                          ValueRange{first + step.start},
                                          step.mask, k.zero(type));
    else
      part = k.recall(type, elements, first + step.start);
    part = arith::ExtUIOp::create(b, sumType, part);
    if (step.mask)
      part = arith::SelectOp::create(b, step.mask, part, k.zero(sumType));
    return {arith::AddIOp::create(b, soFar[0], part)};
  };
  Value sum = k.forEachVector(k.index(0), length, length, k.zero(sumType),
                              addVector)[0];
  return vector::ReductionOp::create(b, vector::CombiningKind::ADD, sum);
}

void Gemm::findGroupOffsets(Value elements, Index first, Index slot) {
  bool areWhole = sizeK.getConstant().value_or(1) % groupLength == 0;
  k.forRange(countGroups(), 1, [&](Index group) {
    Index start = group * groupLength;
    Index length =
        areWhole ? k.index(groupLength) : (sizeK - start).min(groupLength);
    Value sum = sumElements(elements, first + start, length);
    k.keep(buildGroupOffset(k, layout, sum, length), groupOffsets,
           slot * countGroups() + group);
  });
}

void Gemm::prepareRows(const Rows &rows) {
  if (block || indirection)
    k.forEachRun(rows, [&](const Rows &run) {
      copyRows(run, loops.outerKLoops, k.index(0));
    });
  PackedRows packed = locateRows(rows);
  if (needsRowSums || groupOffsets)
    k.forRange(rows.count, 1, [&](Index row) {
      Index first = packed.first + row * packed.stride, slot = rows.slot + row;
      if (needsRowSums)
        k.keep(sumElements(packed.elements, first, sizeK), rowSums, slot);
      else
        findGroupOffsets(packed.elements, first, slot);
    });
  if (layout.usesBlocks())
    interleaveRowPairs(k, packed, rows.count, sizeK);
  if (excess)
    k.when(clips(rows), [&] { excess->prepareRows(packed, rows.count); });
}

//===- SplitK.cpp - One row's exact sums, shared among threads ------------===//
//
// A task of the first phase multiplies a part of K by a panel. One of the
// second adds the parts of a strip, and runs its epilogue. Scaled groups are
// handed over one by one, and so are added in the microkernel's order.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"
#include "Nibbles.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

Index Gemm::reserveParts(Index length) {
  // It is a whole number of groups, and of any microkernel's steps.
  int64_t unit = std::lcm(kCacheLine, std::max<int64_t>(groupLength, 1));
  partLength = (length / unit).max(1) * unit;
  Index numParts = sizeK.ceilDiv(k.index(partLength));
  numPartRows = k.select(length < 1, k.index(0),
                         groupLength > 0 ? countGroups() : numParts);
  partSums = k.reserveShared(numPanels * k.index(numPartRows) * kPanelColumns *
                             getByteWidth(b.getI32Type()));
  return numParts;
}

/// From the first of a panel's rows.
static Value viewPartSums(CpuKernel &k, Value all, Index numRows, Index panel,
                          Index row) {
  Type i32 = k.b.getI32Type();
  return k.view(all,
                (panel * numRows + row) * kPanelColumns * getByteWidth(i32),
                i32, (numRows - row) * kPanelColumns);
}

void Gemm::multiplyPart(const GemmTask &task, Index part) {
  Index begin = part * k.index(partLength);
  k.when(begin < sizeK, [&] {
    PanelProduct product = describeProduct(task, task.rows);
    Index offset = begin * layout.microPanelColumns / (1 + layout.hasNibbles());
    product.panel = k.view(product.panel, offset, b.getI8Type(),
                           layout.getElementBytes(sizeK) - offset);
    product.lhs.first = product.lhs.first + begin;
    product.sizeK = (sizeK - begin).min(k.index(partLength));
    Index row = groupLength > 0 ? begin / groupLength : part;
    Value sums =
        viewPartSums(k, partSums, k.index(numPartRows), task.panel, row);
    if (groupLength > 0) {
      product.accumulators = sums;
      product.groupScales = nullptr;
    }
    if (groupOffsets)
      product.groupOffsets =
          k.view(groupOffsets, row, b.getI32Type(), countGroups() - row);
    emitRowProduct(k, k.routines, layout, kPanelColumns, product);
    // A microkernel may write more rows than one, so these come through
    // scratch.
    if (groupLength == 0)
      k.keep(
          k.loadVector(b.getI32Type(), kPanelColumns, accumulators, k.index(0)),
          sums, k.index(0));
  });
}

void Gemm::addParts(const GemmTask &task) {
  Index numRows = k.index(numPartRows), column = k.index(task.stripColumn);
  Value sums = viewPartSums(k, partSums, numRows, task.panel, k.index(0));
  VectorType type = getVectorType(getElementTypeOrSelf(accumulators));
  auto add = [&](Index row, ValueRange soFar) -> SmallVector<Value> {
    Index at = row * kPanelColumns + column;
    Value part = k.loadVector(b.getI32Type(), kLanes, sums, at);
    if (groupLength == 0)
      return {arith::AddIOp::create(b, soFar[0], part)};
    Value scales =
        loadGroupScales(k, k.getBuffer(op.getIndexedGroupScales().tensor),
                        task.panel * numRows * kPanelColumns + at, kLanes);
    return {math::FmaOp::create(b, arith::SIToFPOp::create(b, type, part),
                                scales, soFar[0])};
  };
  k.keep(k.forRange(k.index(0), numRows, 1, k.zero(type), add)[0], accumulators,
         column);
}

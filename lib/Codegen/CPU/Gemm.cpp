//===- Gemm.cpp - The accumulators of one matmul --------------------------===//
//
// The microkernel takes an unsigned left side, and on most targets a signed
// right one. The other kinds are shifted by 128 when they are packed, and their
// zero points with them. Packing also sums the rows and the columns, for the
// correction.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"
#include "Nibbles.h"
#include "qdq/Codegen/Emit/ZeroPoints.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

static PanelLayout getLayout(const qdqrt::CpuTarget &target,
                             kernel::MatmulOp op) {
  if (op.hasPackedRhs())
    return {target, getTensorType(op.getRhs().values.tensor)};
  if (op.isInteger())
    return {target, Operands::Int8};
  return {target, op.getLhsType().isBF16() && op.getRhsType().isBF16()
                      ? Operands::BF16Pairs
                      : Operands::F32};
}

Gemm::Gemm(CpuKernel &k, kernel::MatmulOp op, const GemmSchedule &schedule)
    : op(op), nest(op), loops(op.getLoops()), schedule(schedule),
      sizeN(k.getLoopSize(nest, loops.nLoop)),
      sizeK(k.countPoints(nest, loops.outerKLoops) *
            k.getLoopSize(nest, loops.kLoop)),
      numPanels(sizeN.ceilDiv(kPanelColumns)), k(k), b(k.b), lhs(op.getLhs()),
      rhs(op.getRhs()), layout(getLayout(k.target, op)),
      // The padding keeps the rows of a tile out of each other's cache sets.
      rowElements(sizeK.roundUp(kLanes) +
                  kCacheLine / getByteWidth(layout.getLhsType(b))),
      needsRowSums(
          layout.operands == Operands::Int8 &&
          (rhs.zeroPoint.tensor || rhs.isUnsigned != layout.isRhsUnsigned())) {
  k.usesTiles |= layout.usesTiles();
  if (op.getGroupScales())
    groupLength = getGroupLength(op.getIndexedGroupScales().map, loops.kLoop);
}

void Gemm::reserve(Index blockRows, Index numKeptPanels) {
  if (!loops.outerKLoops.empty() && op.hasPackedRhs() && !needsRowSums)
    indirection =
        Indirection::match(k, layout, getLines(lhs, /*wantsUnsigned=*/true));
  if (indirection)
    indirection->reserve(blockRows, k.countPoints(nest, loops.outerKLoops));
  else if (!readsRowsInPlace())
    block = k.reserve(layout.getLhsType(b),
                      (blockRows + (layout.getLeastRows() - 1)) * rowElements);
  if (needsRowSums)
    rowSums = k.reserve(b.getI32Type(), blockRows);
  if (groupLength > 0 && layout.hasUnsignedNibbles())
    groupOffsets = k.reserve(b.getI32Type(), blockRows * countGroups());
  int64_t unit =
      layout.hasExcess() ? ExcessCorrector::kRows : layout.getLeastRows();
  accumulators =
      k.reserve(getElementTypeOrSelf(op.getInit()),
                k.index(schedule.chunkRows).roundUp(unit) * kPanelColumns);
  if (layout.hasExcess())
    excess.emplace(k, layout, sizeK, blockRows, schedule.chunkRows);
  if (layout.hasNibbles())
    unpacked = k.reserve(b.getI8Type(), layout.getElementBytes(sizeK) * 2);
  if (op.hasPackedRhs())
    return;
  panels =
      k.reserve(b.getI8Type(), layout.getPanelBytes(sizeK) * numKeptPanels);
  packer.emplace(k, layout, getLines(rhs, layout.isRhsUnsigned()), loops.nLoop,
                 op.dequantizesRhs());
}

Value Gemm::findPanel(const GemmTask &task) {
  if (!op.hasPackedRhs())
    return getPanel(k, layout, panels, sizeK, task.slot);
  auto [packed, map] = rhs.values;
  Index matrix = k.index(0);
  for (auto [axis, loop] : llvm::enumerate(map.getResults().drop_back(2)))
    matrix = matrix * k.getSize(packed, static_cast<int64_t>(axis)) +
             k.index(task.rows.point[cast<AffineDimExpr>(loop).getPosition()]);
  return getPanel(k, layout, k.getBuffer(packed), sizeK,
                  matrix * numPanels + task.panel);
}

void Gemm::preparePanel(const GemmTask &task) {
  auto pack = [&] {
    Index begin = k.index(0), end = k.index(kPanelColumns);
    if (task.isStrip) {
      begin = k.index(task.stripColumn);
      end = k.select(task.isStrip, begin + kLanes, end);
    }
    packer->pack(task.rows.point, task.panel * kPanelColumns, begin, end,
                 findPanel(task));
  };
  if (op.dequantizesRhs())
    k.when(k.index(schedule.gemvRows) < task.rows.count, pack);
  else if (!op.hasPackedRhs())
    pack();
}

PanelProduct Gemm::describeProduct(const GemmTask &task, const Rows &chunk,
                                   bool isClipped) {
  // The tiles share the job of prefetching the next panel of a weight.
  auto [m, n] = schedule.tile;
  Index panelBytes = layout.getPanelBytes(sizeK);
  Index rowTileSteps =
      sizeK.ceilDiv(layout.stepK << layout.hasNibbles()).max(1) *
      (kPanelColumns / n);
  Index numSteps = rowTileSteps * task.rows.count.ceilDiv(m).max(1);
  Index stride = op.hasPackedRhs()
                     ? panelBytes.ceilDiv(numSteps).min(kCacheLine)
                     : k.index(0);
  Value panel = findPanel(task);
  PanelProduct product{
      locateRows(chunk),
      chunk.count,
      isClipped && excess ? excess->clipped : panel,
      (countColumns(task) - task.panel * kPanelColumns).min(kPanelColumns),
      task.usedK ? k.index(task.usedK) : sizeK,
      layout.getElementBytes(sizeK) /
          (kPanelColumns / layout.microPanelColumns),
      accumulators,
      panel,
      panelBytes + chunk.slot / m * rowTileSteps * stride,
      stride,
      k.index(0)};
  product.sizeN = sizeN.getConstant();
  product.isClipped = isClipped;
  if (groupLength > 0) {
    // They were laid out in panels at load time.
    product.groupScales = k.getBuffer(op.getIndexedGroupScales().tensor);
    product.groupLength = groupLength;
    product.firstScale = task.panel * countGroups() * kPanelColumns;
  }
  if (groupOffsets)
    product.groupOffsets = k.view(groupOffsets, chunk.slot * countGroups(),
                                  b.getI32Type(), chunk.count * countGroups());
  return product;
}

void Gemm::multiply(const GemmTask &task, const Rows &chunk) {
  if (!task.isStrip)
    return multiplyPanel(task, chunk);
  k.unless(task.isStrip, [&] { multiplyPanel(task, chunk); });
  k.when(task.isStrip, [&] {
    if (!task.isSplit)
      return multiplyStrip(task, chunk);
    k.when(task.isSplit, [&] { addParts(task); });
    k.unless(task.isSplit, [&] { multiplyStrip(task, chunk); });
  });
}

void Gemm::multiplyStrip(const GemmTask &task, const Rows &chunk) {
  Index column = k.index(task.stripColumn);
  if (op.dequantizesRhs() && schedule.gemvRows > 0)
    return emitGemv(k, {nest, rhs.values, loops.kLoop, /*shifts=*/false},
                    loops.nLoop, chunk.point,
                    task.panel * kPanelColumns + column, kLanes,
                    locateRows(chunk), accumulators, column);
  PanelProduct product = describeProduct(task, chunk);
  product.firstColumn = column;
  product.numColumns = column + kLanes;
  emitRowProduct(k, k.routines, layout, kLanes, product);
}

/// Many rows unpack the panel once, and not in every tile.
void Gemm::multiplyNibbles(const GemmTask &task, const Rows &chunk) {
  // For two tiles, the copy would cost about as much as it saves.
  Value isTall = k.index(2 * schedule.tile.m) < task.rows.count;
  k.unless(isTall, [&] { callMicrokernel(task, chunk); });
  k.when(isTall, [&] {
    PanelProduct product = describeProduct(task, chunk);
    k.when(chunk.slot < 1, [&] {
      unpackNibbles(k, layout, product.panel, layout.getElementBytes(sizeK),
                    unpacked);
    });
    product.panel = unpacked;
    product.microPanelBytes = product.microPanelBytes * 2;
    product.isUnpacked = true;
    PanelLayout roomy = layout;
    roomy.hasLongGroups =
        std::gcd(groupLength, *sizeK.getConstant()) % (4 * layout.stepK) == 0;
    emitMicrokernel(k, k.routines, roomy, schedule.tile, product);
  });
}

void Gemm::multiplyPanel(const GemmTask &task, const Rows &chunk) {
  if (unpacked)
    return multiplyNibbles(task, chunk);
  if (excess) {
    k.when(clips(task.rows), [&] {
      k.when(chunk.slot < 1, [&] { excess->preparePanel(findPanel(task)); });
      callMicrokernel(task, chunk, /*isClipped=*/true);
      excess->correct(findPanel(task), chunk, accumulators);
    });
    return k.when(task.rows.count < ExcessCorrector::kMostUnclippedRows + 1,
                  [&] { callMicrokernel(task, chunk); });
  }
  if (!op.dequantizesRhs())
    return callMicrokernel(task, chunk);
  Index numRows = task.rows.count;
  k.when(k.index(schedule.gemvRows) < numRows,
         [&] { callMicrokernel(task, chunk); });
  k.when(numRows < schedule.gemvRows + 1, [&] {
    PackedRows rows = locateRows(chunk);
    k.forRange(numRows, 1, [&](Index row) {
      emitGemv(k, {nest, rhs.values, loops.kLoop, /*shifts=*/false},
               loops.nLoop, chunk.point, task.panel * kPanelColumns,
               kPanelColumns,
               {rows.elements, rows.first + row * rows.stride, rows.stride},
               accumulators, row * kPanelColumns);
    });
  });
}

Value Gemm::readZeroPoint(LaneEmitter &lanes, const MatmulOperand &operand,
                          int64_t shift) {
  Value zeroPoint = lanes.toVector(buildNumber(b, b.getI32Type(), shift));
  if (!operand.zeroPoint.tensor)
    return zeroPoint;
  return arith::AddIOp::create(b, zeroPoint,
                               lanes.toVector(lanes.read(operand.zeroPoint)));
}

Value Gemm::readAccumulators(LaneEmitter &lanes, const GemmTask &task,
                             const Rows &chunk, Index slot, Index column) {
  VectorType type = getVectorType(getElementTypeOrSelf(accumulators));
  Value sums = k.recall(type, accumulators,
                        (slot - chunk.slot) * kPanelColumns + column);
  if (!layout.isInteger() || op.getGroupScales())
    return sums;
  Value columnSums = k.view(findPanel(task), layout.getElementBytes(sizeK),
                            b.getI32Type(), k.index(kPanelColumns));
  Value columnSum = k.recall(type, columnSums, column);
  ZeroPointTerm left{readZeroPoint(lanes, lhs, lhs.isUnsigned ? 0 : 128),
                     columnSum};
  if (!needsRowSums)
    return correctForZeroPoints(b, sums, left, {}, nullptr);
  ZeroPointTerm right{
      readZeroPoint(lanes, rhs,
                    128 * (layout.isRhsUnsigned() - rhs.isUnsigned)),
      lanes.toVector(k.recall(b.getI32Type(), rowSums, slot))};
  return correctForZeroPoints(
      b, sums, left, right,
      lanes.toVector(buildCast(b, sizeK, b.getI32Type())));
}

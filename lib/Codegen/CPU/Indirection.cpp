//===- Indirection.cpp - A convolution's windows, read in place -----------===//

#include "Indirection.h"
#include "qdq/Codegen/Emit/LaneEmitter.h"
#include "qdq/Codegen/IR/Reads.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

/// Whether `loop` runs along the last axis of `map`, and along no other.
static bool isLastAxisOnly(AffineMap map, unsigned loop) {
  unsigned rank = map.getNumResults();
  return rank > 0 &&
         map.getResult(rank - 1) == getAffineDimExpr(loop, map.getContext()) &&
         !map.dropResult(rank - 1).isFunctionOfDim(loop);
}

/// Whether the last loop of `op` does nothing but go along the last axis of
/// `read`, whose position is known outside of any branch.
static bool readsWholeLines(GenericOp op, tensor::ExtractOp read) {
  if (op.getNumDpsInputs() > 0 || read.getIndices().empty() ||
      !op.getIndexingMapsArray().back().isIdentity() ||
      llvm::any_of(read.getIndices(), [&](Value index) {
        return op.getRegion().isProperAncestor(index.getParentRegion());
      }))
    return false;
  Value channel = read.getIndices().back();
  SmallVector<Value> alongLine;
  op.walk([&](linalg::IndexOp index) {
    if (index.getDim() == op.getNumLoops() - 1)
      alongLine.push_back(index);
  });
  return llvm::equal(alongLine, ValueRange(channel)) && channel.hasOneUse();
}

std::optional<Indirection> Indirection::match(CpuKernel &k,
                                              const PanelLayout &layout,
                                              const OperandLines &lines) {
  auto [tensor, map] = lines.values;
  Indirection found(k, lines);
  found.length = lines.nest.getStaticSize(lines.kLoop).value_or(0);
  Type element = getElementTypeOrSelf(tensor);
  if (element != layout.getLhsType(k.b) || lines.shifts ||
      layout.weightDot != qdqrt::WeightDot::None || layout.hasNibbles() ||
      found.length * getByteWidth(element) < kCacheLine ||
      found.length % layout.getReach() != 0 ||
      !isLastAxisOnly(map, lines.kLoop))
    return std::nullopt;

  if (auto op = lookThroughStages(tensor).getDefiningOp<GenericOp>()) {
    Value yielded = op.getBody()->getTerminator()->getOperand(0);
    if (auto branch = yielded.getDefiningOp<scf::IfOp>();
        branch && branch.getNumResults() == 1 &&
        llvm::hasSingleElement(branch.thenBlock()->without_terminator())) {
      found.condition = branch.getCondition();
      yielded = branch.thenYield().getOperand(0);
    }
    found.read = yielded.getDefiningOp<tensor::ExtractOp>();
    if (!found.read || !readsWholeLines(op, found.read))
      return std::nullopt;
    tensor = found.read.getTensor();
  }
  found.input = k.getBuffer(tensor);
  return found.input ? std::optional(found) : std::nullopt;
}

void Indirection::reserve(Index blockRows, Index linesOfRow) {
  numLines = linesOfRow;
  starts = k->reserve(k->b.getI64Type(), blockRows * linesOfRow);
  if (condition)
    padding =
        k->reserve(getElementTypeOrSelf(input),
                   blockRows * linesOfRow * llvm::alignTo(length, kLanes));
}

void Indirection::enter(ArrayRef<Value> point, Index slot, Index number) {
  ImplicitLocOpBuilder &b = k->b;
  Index entry = slot * k->index(numLines) + number;
  auto setStart = [&](Value start) {
    k->keep(buildCast(b, start, b.getI64Type()), starts, entry);
  };
  LaneEmitter lanes(*k);
  lanes.setPoint(point, std::nullopt);
  if (!read)
    return setStart(lanes.locate(lines.values).value);
  auto [start, isInside] = lanes.locate(lines.values, read, condition);
  setStart(start.value);
  if (!condition)
    return;
  k->unless(isInside.value, [&] {
    Index offset = entry * llvm::alignTo(length, kLanes);
    lines.copy(*k, point, padding, offset);
    auto getAddress = [&](Value memory) {
      return k->index(
          memref::ExtractAlignedPointerAsIndexOp::create(b, memory));
    };
    Value distance = arith::DivSIOp::create(
        b, getAddress(padding) - getAddress(input),
        k->index(getByteWidth(getElementTypeOrSelf(input))));
    setStart(k->index(distance) + offset);
  });
}

PackedRows Indirection::locate(Index slot) const {
  Index stride = k->index(numLines);
  return {input, slot * stride, stride, starts, length};
}

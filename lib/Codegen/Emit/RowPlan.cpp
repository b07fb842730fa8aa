//===- RowPlan.cpp - The sweeps of a kernel over its rows -----------------===//

#include "qdq/Codegen/Emit/RowPlan.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

RowPlan::RowPlan(kernel::RowsOp op)
    : RowLoops(op.getLoops()), nest(getMembers(op.getRegion()).front()) {
  struct Schedule {
    /// The first sweep that can read the value.
    size_t sweep;
    bool isPerElement;
  };
  DenseMap<Value, Schedule> schedules;
  for (GenericOp member : getMembers(op.getRegion())) {
    size_t index = 0;
    for (Value operand : member->getOperands())
      if (auto found = schedules.find(operand); found != schedules.end())
        index = std::max(index, found->second.sweep);
    sweeps.resize(std::max(sweeps.size(), index + 1));
    Sweep &sweep = sweeps[index];

    bool reduces = isReduction(member);
    bool isPerRow = !reduces && laneLoop &&
                    !llvm::is_contained(getStageLoops(member), *laneLoop);
    (reduces    ? sweep.reductions
     : isPerRow ? sweep.perRow
                : sweep.perElement)
        .push_back(member);
    for (Value operand : member->getOperands())
      if (auto found = schedules.find(operand); found != schedules.end() &&
                                                found->second.isPerElement &&
                                                found->second.sweep < index)
        sweep.reloaded.insert(operand);
    schedules[member.getResult(0)] = {index + reduces, !reduces && !isPerRow};
  }
}

Segment RowPlan::getWholeRow(KernelBuilder &k) const {
  return {k.index(0), k.countPoints(nest, middleLoops), k.index(0),
          getLaneLoopSize(k)};
}

bool RowPlan::hasLongSums(KernelBuilder &k, const Sweep &sweep) const {
  if (llvm::none_of(sweep.reductions, isFloatSum))
    return false;
  Segment row = getWholeRow(k);
  std::optional<int64_t> count =
      (row.endLine * row.end.roundUp(kPartialSums)).getConstant();
  return !count || *count > kSegmentElements;
}

SmallVector<Value> RowPlan::forEachSegment(KernelBuilder &k, ValueRange carried,
                                           SegmentFn body) const {
  Segment row = getWholeRow(k);
  auto cutLines = [&](Index firstLine, Index endLine, ValueRange values) {
    if (row.end.getConstant().value_or(INT64_MAX) <= kSegmentElements)
      return body({firstLine, endLine, row.begin, row.end}, values);
    return k.forRange(row.begin, row.end, kSegmentElements, values,
                      [&](Index begin, ValueRange soFar) {
                        Index end = row.end.min(begin + kSegmentElements);
                        return body({firstLine, endLine, begin, end}, soFar);
                      });
  };
  if (middleLoops.empty())
    return cutLines(row.firstLine, row.endLine, carried);
  Index numLines =
      (k.index(kSegmentElements) / row.end.max(1).roundUp(kPartialSums)).max(1);
  return k.forRange(k.index(0), row.endLine.ceilDiv(numLines), 1, carried,
                    [&](Index number, ValueRange soFar) {
                      Index first = number * numLines;
                      return cutLines(first, row.endLine.min(first + numLines),
                                      soFar);
                    });
}

SmallVector<Value> RowPlan::sumSegments(KernelBuilder &k, const Sweep &sweep,
                                        ValueRange emptyPartials,
                                        SegmentFn body) const {
  SmallVector<size_t> sums;
  for (auto [number, reduction] : llvm::enumerate(sweep.reductions))
    if (isFloatSum(reduction))
      sums.push_back(number);
  Type f64 = k.b.getF64Type();
  SmallVector<Value> totals(emptyPartials);
  for (size_t sum : sums)
    totals[sum] = castPartialSums(k.b, totals[sum], f64);
  totals =
      forEachSegment(k, totals, [&](const Segment &segment, ValueRange soFar) {
        SmallVector<Value> partial(soFar);
        for (size_t sum : sums)
          partial[sum] = emptyPartials[sum];
        partial = body(segment, partial);
        for (size_t sum : sums)
          partial[sum] = arith::AddFOp::create(
              k.b, soFar[sum], castPartialSums(k.b, partial[sum], f64));
        return partial;
      });
  for (size_t sum : sums)
    totals[sum] = castPartialSums(k.b, totals[sum],
                                  getElementTypeOrSelf(emptyPartials[sum]));
  return totals;
}

bool qdq::isFloatSum(GenericOp reduction) {
  return isa<arith::AddFOp>(matchCombiner(reduction));
}

Value qdq::castPartialSums(ImplicitLocOpBuilder &b, Value sums,
                           Type elementType) {
  Type type = cast<VectorType>(sums.getType()).clone(elementType);
  if (type == sums.getType())
    return sums;
  return elementType.isF64() ? Value(arith::ExtFOp::create(b, type, sums))
                             : arith::TruncFOp::create(b, type, sums);
}

Value qdq::getReducedElement(GenericOp reduction) {
  Operation *combiner = matchCombiner(reduction);
  return combiner->getOperand(combiner->getOperand(0) ==
                              reduction.getRegionOutputArgs()[0]);
}

Value qdq::buildNeutral(ImplicitLocOpBuilder &b, GenericOp reduction) {
  Operation *combiner = matchCombiner(reduction);
  return arith::ConstantOp::create(
      b, arith::getNeutralElement(combiner).value_or(
             b.getZeroAttr(combiner->getResult(0).getType())));
}

//===- RowPlan.cpp - The sweeps of a kernel over its rows -----------------===//

#include "qdq/Codegen/Common/RowPlan.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

RowPlan::RowPlan(KernelBuilder &k, ArrayRef<GenericOp> members)
    : root(members.front()) {
  splitLoops(k, members);
  planSweeps(members);
}

void RowPlan::splitLoops(KernelBuilder &k, ArrayRef<GenericOp> members) {
  const auto *reduction = llvm::find_if(
      members, [](GenericOp op) { return !op.isAllParallelLoops(); });
  if (reduction == members.end()) {
    laneLoop = getInnermostLoop(root);
  } else {
    for (auto [loop, iterator] :
         llvm::zip_equal(getStageLoops(*reduction),
                         GenericOp(*reduction).getIteratorTypesArray()))
      if (loop != kUnitLoop && iterator == utils::IteratorType::reduction &&
          k.getLoopSize(root, loop).getConstant() != 1)
        middleLoops.push_back(loop);
    llvm::sort(middleLoops);
    if (!middleLoops.empty())
      laneLoop = middleLoops.pop_back_val();
  }
  for (unsigned loop : llvm::seq(root.getNumLoops()))
    if (loop != laneLoop && !llvm::is_contained(middleLoops, loop))
      rowLoops.push_back(loop);
}

void RowPlan::planSweeps(ArrayRef<GenericOp> members) {
  struct Schedule {
    /// The first sweep that can read the value.
    size_t sweep;
    bool isPerElement;
  };
  DenseMap<Value, Schedule> schedules;
  for (GenericOp member : members) {
    size_t index = 0;
    for (Value operand : member->getOperands())
      if (auto found = schedules.find(operand); found != schedules.end())
        index = std::max(index, found->second.sweep);
    sweeps.resize(std::max(sweeps.size(), index + 1));
    Sweep &sweep = sweeps[index];

    bool reduces = !member.isAllParallelLoops();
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

Value qdq::getTerm(GenericOp reduction) {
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

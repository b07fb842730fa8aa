//===- FreeReduction.cpp - Reductions whose order is free -----------------===//

#include "qdq/Codegen/Transforms/FreeReduction.h"
#include "qdq/Codegen/IR/Reads.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

std::optional<FreeReduction> FreeReduction::match(GenericOp op) {
  if (!op || !isReduction(op) || op.getNumDpsInputs() != 1 ||
      !matchCombiner(op) || isOrdered(op) || op.hasIndexSemantics())
    return std::nullopt;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  FreeReduction found{
      op, op.getInputs()[0], getFilling(op.getOutputs()[0]), {}, {}};
  if (!found.start ||
      !maps[0].isProjectedPermutation(/*allowZeroInResults=*/true))
    return std::nullopt;
  for (auto [loop, length] : llvm::enumerate(op.getStaticLoopRanges()))
    if (length != 1 && !maps[0].isFunctionOfDim(loop))
      return std::nullopt;
  found.toResult =
      maps[1].compose(inverseAndBroadcastProjectedPermutation(maps[0]));
  for (auto [axis, size] :
       llvm::enumerate(getTensorType(found.input).getShape())) {
    if (size != 1 && isa<AffineConstantExpr>(maps[0].getResult(axis)))
      return std::nullopt;
    if (size != 1 && !found.toResult.isFunctionOfDim(axis))
      found.reducedAxes.push_back(axis);
  }
  return found;
}

Value FreeReduction::buildTerm(ImplicitLocOpBuilder &b, Value element) {
  Operation *combiner = matchCombiner(op);
  IRMapping clones;
  clones.map(op.getRegionInputArgs()[0], element);
  for (Operation &inner : op.getBody()->without_terminator())
    if (&inner != combiner)
      b.clone(inner, clones);
  return clones.lookupOrDefault(combiner->getOperand(
      combiner->getOperand(0) == op.getRegionOutputArgs()[0]));
}

Value FreeReduction::combine(ImplicitLocOpBuilder &b, Value soFar, Value term) {
  Operation *copy = b.clone(*matchCombiner(op));
  copy->setOperands({soFar, term});
  return copy->getResult(0);
}

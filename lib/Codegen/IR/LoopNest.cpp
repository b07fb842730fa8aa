//===- LoopNest.cpp - The loops of a generic op or of a matmul ------------===//

#include "qdq/Codegen/IR/LoopNest.h"

using namespace mlir;
using namespace mlir::qdq;

LoopNest::LoopNest(linalg::GenericOp op) {
  for (auto [tensor, map] :
       llvm::zip_equal(op->getOperands(), op.getIndexingMapsArray()))
    operands.push_back({tensor, map});
}

LoopNest::LoopNest(kernel::MatmulOp op) {
  MatmulOperand lhs = op.getLhs(), rhs = op.getRhs();
  for (IndexedTensor operand :
       {lhs.values, rhs.values, lhs.zeroPoint, rhs.zeroPoint,
        op.getIndexedGroupScales(), op.getIndexedInit()})
    if (operand.tensor)
      operands.push_back(operand);
}

TensorAxis LoopNest::findAxis(unsigned loop) const {
  TensorAxis found;
  for (auto [tensor, map] : operands) {
    std::optional<unsigned> axis =
        map.getResultPosition(getAffineDimExpr(loop, map.getContext()));
    if (!axis)
      continue;
    found = {tensor, *axis};
    if (!getTensorType(tensor).isDynamicDim(*axis))
      break;
  }
  return found;
}

std::optional<int64_t> LoopNest::getStaticSize(unsigned loop) const {
  auto [tensor, axis] = findAxis(loop);
  if (!getTensorType(tensor).isDynamicDim(axis))
    return getTensorType(tensor).getDimSize(axis);
  auto empty = findShapeSource(tensor).getDefiningOp<tensor::EmptyOp>();
  return empty ? getConstantIntValue(empty.getDynamicSize(axis)) : std::nullopt;
}

Value qdq::findShapeSource(Value tensor) {
  while (true) {
    tensor = lookThroughStages(tensor);
    auto matmul =
        dyn_cast<kernel::MatmulOp>(tensor.getParentBlock()->getParentOp());
    if (auto op = tensor.getDefiningOp<linalg::GenericOp>())
      tensor = op.getOutputs()[0];
    else if (matmul && isa<BlockArgument>(tensor))
      tensor = matmul.getInit();
    else
      return tensor;
  }
}

//===- SinkScalarReads.cpp - Scalars that are elements of tensors ---------===//

#include "Normalize.h"
#include "qdq/Codegen/IR/Kernel.h"

using namespace mlir;
using namespace mlir::qdq;

/// The block in which a kernel's op computes its elements, or null.
static Block *getElementBlock(Operation *op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return generic.getBody();
  std::optional<ScatterNest> nest = ScatterNest::match(op);
  return nest ? nest->write->getBlock() : nullptr;
}

/// Has the body of a generic op read a scalar input from above instead.
static void readFromAbove(linalg::GenericOp op, OpOperand &input) {
  op.getMatchingBlockArgument(&input).replaceAllUsesWith(input.get());
  ImplicitLocOpBuilder b(op.getLoc(), op);
  input.set(buildNumber(b, input.get().getType(), 0));
}

void qdq::sinkScalarReads(func::FuncOp function) {
  Block &block = function.front();
  llvm::SetVector<Operation *> dependent;
  for (Operation &op : block) {
    auto isDependent = [&](Value operand) {
      return dependent.contains(operand.getDefiningOp());
    };
    if (isa<tensor::ExtractOp>(op) ||
        (op.hasTrait<OpTrait::Elementwise>() &&
         llvm::any_of(op.getOperands(), isDependent)))
      dependent.insert(&op);
  }

  // Backwards, so that the copies' operands are sunk in their turn.
  for (Operation *op : llvm::reverse(dependent)) {
    for (OpOperand &use : llvm::make_early_inc_range(op->getUses()))
      if (auto reader = dyn_cast<linalg::GenericOp>(use.getOwner()))
        readFromAbove(reader, use);
    DenseMap<Block *, Operation *> copies;
    for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
      Block *body =
          getElementBlock(block.findAncestorOpInBlock(*use.getOwner()));
      if (!body || !body->findAncestorOpInBlock(*use.getOwner()))
        continue;
      Operation *&copy = copies[body];
      if (!copy)
        copy = OpBuilder::atBlockBegin(body).clone(*op);
      use.set(copy->getResult(cast<OpResult>(use.get()).getResultNumber()));
    }
    if (op->use_empty())
      op->erase();
  }
}

//===- Widenings.cpp - 16-bit floats behind a tensor of f32 ---------------===//

#include "Widenings.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qdq;

static bool isWide(Value value) { return getElementTypeOrSelf(value).isF32(); }

/// Whether `value` comes from zeros and widenings alone. Adds the types that
/// those widen.
static bool collectWidened(Value value, llvm::SmallDenseSet<Type> &types) {
  // Longer chains are no convolution's, and would be built twice.
  constexpr unsigned kMostOps = 16;
  SmallVector<Value> pending = {value};
  auto visit = [&](Operation *op) {
    for (Value operand : op->getOperands())
      if (isWide(operand) &&
          (isa<TensorType>(operand.getType()) ||
           !operand.getParentRegion()->getParentOfType<linalg::GenericOp>()))
        pending.push_back(operand);
    if (auto widening = dyn_cast<arith::ExtFOp>(op);
        widening && isWide(widening)) {
      types.insert(widening.getIn().getType());
      return WalkResult::advance();
    }
    bool onlyMoves =
        isa<linalg::GenericOp, linalg::YieldOp, scf::IfOp, scf::YieldOp,
            arith::SelectOp, tensor::EmptyOp, tensor::ExtractOp,
            tensor::ReshapeOp, tensor::InsertSliceOp>(op);
    return onlyMoves || (llvm::none_of(op->getOperands(), isWide) &&
                         llvm::none_of(op->getResults(), isWide))
               ? WalkResult::advance()
               : WalkResult::interrupt();
  };
  for (unsigned number = 0; number < pending.size(); ++number) {
    Operation *op = pending[number].getDefiningOp();
    if (!op || number == kMostOps || op->getNumResults() != 1)
      return false;
    if (!matchPattern(op, m_PosZeroFloat()) &&
        (!isa<TensorType>(pending[number].getType()) ||
         op->walk(visit).wasInterrupted()))
      return false;
  }
  return true;
}

Type cuda::findWidenedType(Value tensor) {
  llvm::SmallDenseSet<Type> types;
  if (!isWide(tensor) || !collectWidened(tensor, types) || types.size() != 1)
    return nullptr;
  return isa<Float16Type, BFloat16Type>(*types.begin()) ? *types.begin()
                                                        : Type();
}

Value cuda::buildUnwidened(Value tensor, Type narrow) {
  auto getNarrowType = [&](Value wide) -> Type {
    auto shaped = dyn_cast<ShapedType>(wide.getType());
    return shaped ? shaped.clone(narrow) : narrow;
  };
  OpBuilder b(tensor.getDefiningOp());
  if (matchPattern(tensor, m_PosZeroFloat()))
    return arith::ConstantOp::create(b, tensor.getLoc(),
                                     b.getZeroAttr(getNarrowType(tensor)));

  Operation *copy = b.clone(*tensor.getDefiningOp());
  copy->walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (isWide(operand.get()) &&
          !copy->isAncestor(operand.get().getParentBlock()->getParentOp()))
        operand.set(buildUnwidened(operand.get(), narrow));
    if (isa<arith::ExtFOp>(op) && isWide(op->getResult(0))) {
      op->replaceAllUsesWith(op->getOperands());
      return op->erase();
    }
    SmallVector<Value> defined(op->getResults());
    for (Region &region : op->getRegions())
      llvm::append_range(defined, region.getArguments());
    for (Value value : llvm::make_filter_range(defined, isWide))
      value.setType(getNarrowType(value));
  });
  return copy->getResult(0);
}

//===- FunctionRetyper.cpp - Carries new float types forward --------------===//

#include "FunctionRetyper.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

SmallVector<FunctionOpInterface> qdq::getDefinedFunctions(Operation *root) {
  SmallVector<FunctionOpInterface> functions;
  root->walk<WalkOrder::PreOrder>([&](FunctionOpInterface function) {
    if (!function.isExternal())
      functions.push_back(function);
    return WalkResult::skip();
  });
  return functions;
}

Type FunctionRetyper::getFormerType(Value value) const {
  return formerTypes.lookup_or(value, getElementTypeOrSelf(value));
}

void FunctionRetyper::setType(Value value, Type type) {
  formerTypes[value] = getElementTypeOrSelf(value);
  value.setType(type);
}

void FunctionRetyper::cast(OpOperand &operand, Type elementType) {
  Value value = operand.get();
  if (getElementTypeOrSelf(value) == elementType)
    return;
  Value &result = casts[{value, elementType}];
  if (!result) {
    // Right after the definition, it serves every reader and is outside loops.
    Operation *op = operand.getOwner();
    ImplicitLocOpBuilder b(op->getLoc(), op->getContext());
    b.setInsertionPointAfterValue(value);
    Block *block = value.getParentBlock();
    Operation *first = value.getDefiningOp();
    auto role = dyn_cast<PrecisionRole>(op);
    if (!role)
      role = value.getDefiningOp<PrecisionRole>();
    result =
        markImplicitCasts(value, role ? role.buildCast(b, value, elementType)
                                      : buildFloatCast(b, value, elementType));
    for (Operation &built : llvm::make_range(
             first ? std::next(first->getIterator()) : block->begin(),
             b.getInsertionPoint()))
      maybeUnused.push_back(&built);
  }
  operand.set(result);
}

void FunctionRetyper::retype(PrecisionRole op, ArrayRef<Type> operandTypes) {
  SmallVector<SmallVector<OpOperand *>> uses;
  SmallVector<Type> resultTypes;
  for (Value result : op->getResults()) {
    uses.emplace_back(llvm::make_pointer_range(result.getUses()));
    resultTypes.push_back(getElementTypeOrSelf(result));
  }
  ImplicitLocOpBuilder b(op.getLoc(), op.getContext());
  b.setInsertionPointAfter(op);
  SmallVector<Value> results = op.retype(
      {b, operandTypes, [&](OpOperand &use, Type type) { cast(use, type); }});
  for (auto [original, result, type, readers] :
       llvm::zip_equal(op->getResults(), results, resultTypes, uses)) {
    formerTypes[markImplicitCasts(original, result)] = type;
    for (OpOperand *reader : readers)
      reader->set(result);
  }
}

void FunctionRetyper::visit(PrecisionRole op) {
  Operands inputs = op.getFloatInputs();
  llvm::SmallPtrSet<OpOperand *, 4> mayChange(llvm::from_range, inputs);
  SmallVector<Type> operandTypes;
  for (OpOperand &operand : op->getOpOperands()) {
    operandTypes.push_back(getFormerType(operand.get()));
    if (!mayChange.contains(&operand))
      cast(operand, operandTypes.back());
  }
  auto hasChanged = [&](OpOperand *input) {
    return getFloatType(input->get()) !=
           operandTypes[input->getOperandNumber()];
  };
  if (!inputs.empty() && (castInputs(op) || llvm::any_of(inputs, hasChanged)))
    retype(op, operandTypes);
}

/// `arith` cannot cast a tensor of unknown rank, so none may change its type.
static bool isRanked(Operation *op) {
  return llvm::none_of(op->getOperandTypes(),
                       llvm::IsaPred<UnrankedTensorType>) &&
         llvm::none_of(op->getResultTypes(), llvm::IsaPred<UnrankedTensorType>);
}

void FunctionRetyper::visit(Operation *op) {
  if (isa<FunctionOpInterface>(op))
    return;
  for (Region &region : op->getRegions())
    visit(region);
  if (isImplicitCast(op) || isa<tensor::EmptyOp>(op))
    maybeUnused.push_back(op);
  if (auto region = dyn_cast<AutocastOp>(op))
    leave(region);

  if (isa<YieldOp>(op)) {
    for (auto [result, type] : llvm::zip_equal(op->getParentOp()->getResults(),
                                               op->getOperandTypes()))
      if (result.getType() != type)
        setType(result, type);
  } else if (op->hasTrait<OpTrait::ReturnLike>() &&
             op->getParentOp() == function && !keepsResultTypes &&
             function.getFunctionBody().hasOneBlock()) {
    function.setType(function.cloneTypeWith(function.getArgumentTypes(),
                                            op->getOperandTypes()));
  } else if (isImplicitCast(op) && bypasses(op)) {
    // It stays for now, since its readers knew another type than its operand's.
    setType(op->getResult(0), op->getOperand(0).getType());
  } else if (auto role = dyn_cast<PrecisionRole>(op); role && isRanked(op)) {
    visit(role);
  } else {
    for (OpOperand &operand : op->getOpOperands())
      cast(operand, getFormerType(operand.get()));
  }
}

void FunctionRetyper::visit(Region &region) {
  if (region.empty())
    return;
  // What is built on the way comes before the next op, and needs no visit.
  for (Block *block : getBlocksSortedByDominance(region))
    for (Operation &op : llvm::make_early_inc_range(*block))
      visit(&op);
}

void FunctionRetyper::eraseUnusedCasts() {
  if (formerTypes.empty())
    return;
  for (Operation *op : llvm::reverse(maybeUnused)) {
    if (isImplicitCast(op) &&
        op->getOperand(0).getType() == op->getResult(0).getType())
      op->replaceAllUsesWith(op->getOperands());
    if (op->use_empty())
      op->erase();
  }
}

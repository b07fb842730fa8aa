//===- Callers.cpp - Launches, loops and branches -------------------------===//

#include "qdq/Codegen/IR/Kernel.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::kernel;

/// `first` has the types of any arguments before the inputs.
template <typename CallerOp>
static LogicalResult verifyCallee(CallerOp op, FunctionOpInterface callee,
                                  TypeRange first = {}) {
  SmallVector<Type> arguments(first);
  llvm::append_range(arguments, op.getInputs().getTypes());
  llvm::append_range(arguments, op.getOutputs().getTypes());
  auto wanted =
      FunctionType::get(op.getContext(), arguments, op->getResultTypes());
  if (callee.getFunctionType() == wanted)
    return success();
  return op.emitOpError() << "needs '" << callee.getName() << "' to be "
                          << wanted << ", but it is "
                          << callee.getFunctionType();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  // (C1)
  auto callee = symbols.lookupNearestSymbolFrom<FuncOp>(*this, getKernelAttr());
  if (!callee)
    return emitOpError() << "refers to " << getKernelAttr()
                         << ", which is no kernel";
  if (getGPU(callee) != getGPU(getOperation()))
    return emitOpError("is on another device than its kernel");
  // (C2)
  if (getInPlace() == callee.getOps<ScatterOp>().empty())
    return emitOpError("has to be in place for a scatter, and only then");
  return verifyCallee(*this, callee);
}

/// (C1)
template <typename CallerOp>
static LogicalResult verifyBody(CallerOp op, SymbolTableCollection &symbols,
                                FlatSymbolRefAttr name, TypeRange first = {}) {
  auto body = symbols.lookupNearestSymbolFrom<func::FuncOp>(op, name);
  if (!body || !body->hasAttr(kBodyAttrName))
    return op.emitOpError() << "refers to " << name << ", which is no body";
  return verifyCallee(op, body, first);
}

LogicalResult RepeatOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Type step = IndexType::get(getContext());
  return verifyBody(*this, symbols, getBodyAttr(), step);
}

LogicalResult BranchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return success(succeeded(verifyBody(*this, symbols, getThenBodyAttr())) &&
                 succeeded(verifyBody(*this, symbols, getElseBodyAttr())));
}

BlockArgument qdq::getBodyDestination(Operation *op, unsigned result) {
  auto function = dyn_cast<func::FuncOp>(op);
  if (!function || !function->hasAttr(kBodyAttrName))
    return nullptr;
  return function.getArguments().take_back(function.getNumResults())[result];
}

bool qdq::mayUpdateInPlace(OpOperand &use) {
  Operation *owner = use.getOwner();
  auto readsElements = [&](OpOperand &other) {
    return &other != &use && !isa<tensor::DimOp>(other.getOwner());
  };
  auto replacesIt = [&](OpOperand &result) {
    return isa<func::ReturnOp>(result.getOwner()) &&
           getBodyDestination(owner->getParentOp(),
                              result.getOperandNumber()) == use.get();
  };
  return llvm::none_of(use.get().getUses(), readsElements) &&
         llvm::any_of(owner->getUses(), replacesIt);
}

//===- FuncOp.cpp - A kernel ----------------------------------------------===//

#include "ConfigChecks.h"

#include "mlir/Interfaces/FunctionImplementation.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::kernel;

ParseResult FuncOp::parse(OpAsmParser &parser, OperationState &result) {
  return function_interface_impl::parseFunctionOp(
      parser, result, /*allowVariadic=*/false,
      getFunctionTypeAttrName(result.name),
      [](Builder &b, ArrayRef<Type> arguments, ArrayRef<Type> results,
         function_interface_impl::VariadicFlag,
         std::string &) { return b.getFunctionType(arguments, results); },
      getArgAttrsAttrName(result.name), getResAttrsAttrName(result.name));
}

void FuncOp::print(OpAsmPrinter &printer) {
  function_interface_impl::printFunctionOp(
      printer, *this, /*isVariadic=*/false, getFunctionTypeAttrName(),
      getArgAttrsAttrName(), getResAttrsAttrName());
}

SmallVector<Operation *> FuncOp::getStages() {
  SmallVector<Operation *> stages;
  for (Operation &op : front())
    if (isa<MatmulOp, AttentionOp, RowsOp, kernel::PackOp, ScatterOp>(op))
      stages.push_back(&op);
  return stages;
}

SmallVector<RowsOp, 2> FuncOp::getPrologue() {
  SmallVector<Operation *> stages = getStages();
  SmallVector<RowsOp, 2> prologue;
  while (prologue.size() + 1 < stages.size() &&
         isa<RowsOp>(stages[prologue.size()]))
    prologue.push_back(cast<RowsOp>(stages[prologue.size()]));
  return prologue;
}

Operation *FuncOp::getMainStage() { return getStages()[getPrologue().size()]; }

Attribute FuncOp::getMemberAttr(unsigned result, StringRef name) {
  Operation *member =
      lookThroughStages(front().back().getOperand(result)).getDefiningOp();
  return member ? member->getAttr(name) : nullptr;
}

Attribute FuncOp::findCpuConfig(StringRef isa) {
  for (Attribute config :
       getConfigs().value_or(ArrayAttr::get(getContext(), {}))) {
    StringRef stated = TypeSwitch<Attribute, StringRef>(config)
                           .Case<CpuGemmAttr, CpuAttentionAttr, CpuStencilAttr>(
                               [](auto each) { return each.getIsa(); })
                           .Default(isa);
    if (stated == isa)
      return config;
  }
  return nullptr;
}

LogicalResult FuncOp::verifyRegions() {
  // (C1)
  auto end = dyn_cast<kernel::YieldOp>(front().back());
  if (!end || !llvm::equal(end.getOperandTypes(), getResultTypes()))
    return emitOpError("has to yield the types of its results");
  if (getArgumentTypes().take_back(getNumResults()) != getResultTypes())
    return emitOpError("needs a destination for each result, as its last "
                       "arguments");
  // (C2)
  SmallVector<Operation *> stages = getStages();
  ArrayRef<Operation *> main =
      ArrayRef(stages).drop_front(getGPU(*this) ? getPrologue().size() : 0);
  if (main.empty() ||
      (main.size() > 1 && !llvm::all_of(main, llvm::IsaPred<MatmulOp>)) ||
      (main.size() < stages.size() && !isa<MatmulOp, AttentionOp>(main[0])))
    return emitOpError() << "needs one stage, or several matmuls, but has "
                         << stages.size() << " stages";
  for (Value result : end.getValues())
    if (!llvm::is_contained(stages, result.getDefiningOp()))
      return emitOpError("has to yield results of its stages");
  if (getGPU(*this) && isa<kernel::PackOp>(main[0]))
    return emitOpError() << "is on a GPU, where '" << main[0]->getName()
                         << "' has no code";
  // (C4)
  for (Operation *stage : stages)
    for (Value result : stage->getResults())
      if (getGPU(*this) && !result.use_empty() &&
          !llvm::is_contained(end.getValues(), result))
        return emitOpError("is on a GPU, and so has to yield what one stage "
                           "reads of another");
  // (C3)
  return verifyConfigs(*this);
}

//===- FuncOp.cpp - A kernel ----------------------------------------------===//

#include "ConfigChecks.h"

#include "mlir/Interfaces/FunctionImplementation.h"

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

Attribute FuncOp::findCpuConfig(StringRef isa) {
  for (Attribute config :
       getConfigs().value_or(ArrayAttr::get(getContext(), {}))) {
    auto gemm = dyn_cast<CpuGemmAttr>(config);
    auto attention = dyn_cast<CpuAttentionAttr>(config);
    if ((!gemm || gemm.getIsa() == isa) &&
        (!attention || attention.getIsa() == isa))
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
  if (stages.empty() ||
      (stages.size() > 1 &&
       (getGPU(*this) || !llvm::all_of(stages, llvm::IsaPred<MatmulOp>))))
    return emitOpError() << "needs one stage, or on the CPU several matmuls, "
                            "but has "
                         << stages.size() << " stages";
  for (Value result : end.getValues())
    if (!llvm::is_contained(stages, result.getDefiningOp()))
      return emitOpError("has to yield results of its stages");
  if (getGPU(*this) && isa<AttentionOp, kernel::PackOp>(stages[0]))
    return emitOpError() << "is on a GPU, where '" << stages[0]->getName()
                         << "' has no code";
  // (C3)
  for (Attribute config :
       getConfigs().value_or(ArrayAttr::get(getContext(), {})))
    if (failed(verifyConfig(*this, config)))
      return failure();
  return success();
}

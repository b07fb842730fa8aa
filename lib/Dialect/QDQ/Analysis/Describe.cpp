//===- Describe.cpp - Naming parts of a model in messages -----------------===//

#include "qdq/Dialect/QDQ/Analysis/Describe.h"
#include "qdq/Dialect/Aten/Aten.h"
#include "qdq/Dialect/QDQ/Analysis/Globals.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::qdq;

std::string qdq::describeOp(Operation *op) {
  auto call = dyn_cast<aten::CallOp>(op);
  std::string name = op->getName().getStringRef().str();
  if (call)
    name = (call.getTarget().contains("::") ? "" : "aten.") +
           call.getBaseName().str();
  return "'" + name + "'" + describeModule(op);
}

std::string qdq::describeOperand(OpOperand &operand) {
  if (auto call = dyn_cast<aten::CallOp>(operand.getOwner()))
    return ("operand '" + call.getArgumentName(operand) + "'").str();
  return "operand #" + std::to_string(operand.getOperandNumber());
}

std::string qdq::describeGlobal(Operation *global) {
  return (Twine(isMutableGlobal(global) ? "the state '" : "the weight '") +
          SymbolTable::getSymbolName(global).getValue() + "'")
      .str();
}

std::string qdq::describeArgument(Operation *op, unsigned index) {
  auto function = cast<FunctionOpInterface>(op);
  if (auto name = function.getArgAttrOfType<StringAttr>(index, kWeightAttrName))
    return ("the weight '" + name.getValue() + "'").str();
  if (auto name = function.getArgAttrOfType<StringAttr>(index, kNameAttrName))
    return ("input '" + name.getValue() + "'").str();
  return ("argument #" + Twine(index) + " of '" + function.getName() + "'")
      .str();
}

//===- DescribeStorage.cpp - Which weights a converted layer reads --------===//

#include "Labels.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Interfaces/Roles.h"
#include "qdq/Report/Report.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;

/// The names of the globals that `value` is computed from, in the order of the
/// operands. A lookup's indices, and a row's check for NaN, have none.
static json::Array listGlobals(Value value, const OriginAnalysis &origins) {
  json::Array names;
  Operation *op = value ? value.getDefiningOp() : nullptr;
  if (auto load = dyn_cast_if_present<LoadOp>(op))
    return json::Array{load.getGlobal().str()};
  if (!op || op->getNumOperands() == 0)
    return names;
  if (!origins.lookup(value).isConstant && !isa<DequantizeOp, UnpackOp>(op)) {
    auto lookup = dyn_cast<LookupRole>(op);
    return lookup && lookup.getTable()
               ? listGlobals(lookup.getTable()->get(), origins)
               : names;
  }
  for (Value operand : op->getOperands())
    for (json::Value &name : listGlobals(operand, origins))
      names.push_back(std::move(name));
  return names;
}

template <typename Op>
static json::Object describeParams(Op op, const OriginAnalysis &origins) {
  return json::Object{
      {"format", op.getFormat().getUserName()},
      {"block", json::Array(op.getBlock().value_or(ArrayRef<int64_t>()))},
      {"scale", listGlobals(op.getScale(), origins)},
      {"has_zero_point", op.getZeroPoint() != nullptr},
      {"zero_point", listGlobals(op.getZeroPoint(), origins)}};
}

/// Its inputs are the codes of each side, each with any zero point after it.
/// The op after it takes the sums and the two scales.
static void describeIntegerSum(linalg::GenericOp sum, json::Object &layer,
                               const OriginAnalysis &origins) {
  SmallVector<Value> inputs = sum.getDpsInputs();
  const Value *codes = llvm::find_if(inputs, [&](Value input) {
    return origins.lookup(input).isConstant &&
           getElementTypeOrSelf(input).isInteger(8);
  });
  auto quantizer = inputs[0].getDefiningOp<QuantizeOp>();
  auto scaling = dyn_cast<linalg::GenericOp>(*sum->user_begin());
  if (codes == inputs.end() || !quantizer || !scaling)
    return;
  Value zeroPoint = codes + 1 == inputs.end() ? nullptr : codes[1];
  layer["input"] = describeParams(quantizer, origins);
  layer["stored"] = json::Object{
      {"format", layer.getString("weights").value_or("").str()},
      {"codes", listGlobals(*codes, origins)},
      {"scale", listGlobals(scaling.getDpsInputs().back(), origins)},
      {"has_zero_point", zeroPoint != nullptr},
      {"zero_point", listGlobals(zeroPoint, origins)}};
}

static void describeOperands(Operation *op, json::Object &layer,
                             const OriginAnalysis &origins) {
  auto describeWeight = [&](DequantizeOp weight) {
    json::Object stored = describeParams(weight, origins);
    stored["codes"] = listGlobals(weight.getInput(), origins);
    layer["stored"] = std::move(stored);
  };
  if (auto rows = dyn_cast<DequantizeOp>(op))
    return describeWeight(rows);
  // The bias, the scales and casts follow an integer sum.
  for (Operation *step = op;
       step && step->getNumOperands() > 0 && step->getLoc() == op->getLoc();
       step = step->getOperand(0).getDefiningOp())
    if (auto sum = dyn_cast<linalg::GenericOp>(step);
        sum && sum.getNumReductionLoops() > 0)
      return describeIntegerSum(sum, layer, origins);
  for (Value operand : op->getOperands()) {
    auto decoded = skipMoves(operand).getDefiningOp<DequantizeOp>();
    if (decoded && origins.lookup(decoded).isConstant)
      describeWeight(decoded);
    else if (auto quantizer =
                 decoded ? decoded.getInput().getDefiningOp<QuantizeOp>()
                         : nullptr)
      layer["input"] = describeParams(quantizer, origins);
  }
}

json::Array qdq::describeStorage(ModuleOp module) {
  OriginAnalysis origins(module);
  json::Array layers;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function->hasAttr(kVariantOfAttrName))
      continue;
    function.walk([&](Operation *op) {
      if (isa<RotateOp>(op))
        layers.push_back(
            json::Object{{"module", json::fixUTF8(getModulePath(op))},
                         {"methods", "rotated"}});
      if (!op->hasAttr(kLayerAttrName))
        return;
      json::Object layer;
      for (StringRef key : {"module", "kind", "status", "weight", "weights",
                            "activations", "methods"})
        layer[key] = json::fixUTF8(readLabel(op, key));
      describeOperands(op, layer, origins);
      layers.push_back(std::move(layer));
    });
  }
  return layers;
}

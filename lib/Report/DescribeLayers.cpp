//===- DescribeLayers.cpp - The labels of layers, as JSON -----------------===//

#include "Labels.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Execution/FoldWeights.h"
#include "qdq/Report/Report.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;

/// What calibration has yet to do for the operands of `layer`.
static std::string listMethods(Operation *layer) {
  llvm::SetVector<StringRef> methods;
  for (Value operand : layer->getOperands()) {
    auto quantizer = skipMoves(operand).getDefiningOp<FakeQuantOp>();
    if (!quantizer)
      continue;
    if (quantizer->hasAttr(kSmoothingAttrName))
      methods.insert("smoothing");
    if (quantizer->hasAttr(kGPTQAttrName))
      methods.insert("gptq");
    auto params = quantizer.getScale().getDefiningOp<ChooseParamsOp>();
    auto range = params ? params.getInput().getDefiningOp<LoadOp>() : nullptr;
    for (Operation *user : quantizer.getInput().getUsers()) {
      auto observer = dyn_cast<ObserveOp>(user);
      if (!observer || !range || observer.getGlobal() != range.getGlobal())
        continue;
      auto clipping = observer->getAttrOfType<ClippingAttr>(kClippingAttrName);
      methods.insert(clipping ? stringifyClippingMethod(clipping.getMethod())
                              : "min-max");
    }
  }
  return llvm::join(methods, ", ");
}

static json::Object describeLayer(Operation *op, DeviceAttr device,
                                  const qdqrt::TensorMap &weights) {
  json::Object layer{{"device", device ? device.str() : "cpu"}};
  for (NamedAttribute entry :
       op->getAttrOfType<DictionaryAttr>(kLayerAttrName)) {
    json::Value &value = layer[json::fixUTF8(entry.getName())];
    if (auto number = dyn_cast<IntegerAttr>(entry.getValue()))
      value = number.getInt();
    else
      value = json::fixUTF8(cast<StringAttr>(entry.getValue()));
  }
  if (std::string methods = listMethods(op); !methods.empty())
    layer["note"] = "calibration: " + methods;

  auto weight = weights.find(readLabel(op, "weight").str());
  bool isRounded = llvm::any_of(op->getOperands(), [](Value operand) {
    return skipMoves(operand).getDefiningOp<FakeQuantOp>();
  });
  if (isRounded && weight != weights.end() && !isFinite(weight->second)) {
    layer["status"] = "refused";
    layer["note"] = "its weight holds NaN or infinity, so compiling will fail";
  }
  return layer;
}

json::Array qdq::describeLayers(const Program &program) {
  OwningOpRef<ModuleOp> module = program.module.get().clone();
  eraseUnusedGlobals(*module);
  labelLayers(*module);
  OriginAnalysis origins(*module);
  json::Array layers;
  // Conversion may have repeated an op for readers of two types.
  llvm::StringSet<> names;
  for (auto function : module->getOps<func::FuncOp>()) {
    if (function->hasAttr(kVariantOfAttrName))
      continue;
    function.walk([&](Operation *op) {
      if (op->hasAttr(kLayerAttrName) && op->getNumResults() > 0 &&
          names.insert(readLabel(op, "name")).second)
        layers.push_back(describeLayer(
            op, origins.lookup(op->getResult(0)).device, program.weights));
    });
  }
  return layers;
}

//===- Origins.cpp - Which values are weights, and where ------------------===//

#include "qdq/Dialect/QDQ/Analysis/Origins.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qdq;

/// Whether `op` reads a global of another dialect that nothing can change.
static bool loadsForeignWeight(Operation *op, SymbolTableCollection &symbols) {
  auto name = op->getAttrOfType<SymbolRefAttr>("global");
  if (!name || op->getName().getStringRef() != "ml_program.global_load")
    return false;
  Operation *global = symbols.lookupNearestSymbolFrom(op, name);
  return global && !global->hasAttr("is_mutable");
}

Origin OriginAnalysis::inherit(Operation *op) const {
  llvm::SetVector<Value> sources(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), sources);

  Origin origin;
  origin.isWeight = origin.isConstant = isMemoryEffectFree(op);
  for (Value source : sources) {
    Origin inherited = lookup(source);
    origin.isWeight &= inherited.isWeight;
    origin.isConstant &= inherited.isConstant;
    if (!origin.weightName)
      origin.weightName = inherited.weightName;
    // As in PyTorch, a 0-d tensor may join an op on any device.
    auto type = dyn_cast<RankedTensorType>(source.getType());
    if (type && inherited.device && (!origin.device || type.getRank() > 0))
      origin.device = inherited.device;
  }
  return origin;
}

OriginAnalysis::OriginAnalysis(Operation *root) {
  SymbolTableCollection symbols;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto function = dyn_cast<FunctionOpInterface>(op)) {
      for (BlockArgument argument : function.getArguments()) {
        auto name = function.getArgAttrOfType<StringAttr>(
            argument.getArgNumber(), kWeightAttrName);
        origins[argument] = {/*isWeight=*/name != nullptr, /*isConstant=*/false,
                             name, getDeclaredDevice(argument)};
      }
      return;
    }

    Origin origin = inherit(op);
    origin.isWeight |= loadsForeignWeight(op, symbols);
    if (auto load = dyn_cast<LoadOp>(op)) {
      origin.weightName = load.getGlobalAttr().getAttr();
      origin.device = symbols.lookupNearestSymbolFrom(op, origin.weightName)
                          ->getAttrOfType<DeviceAttr>(kDeviceAttrName);
    }
    for (Value result : op->getResults()) {
      Origin &stored = origins[result] = origin;
      if (DeviceAttr declared = getDeclaredDevice(result))
        stored.device = declared;
    }
  });
}

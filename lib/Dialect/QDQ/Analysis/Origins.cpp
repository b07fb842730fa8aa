//===- Origins.cpp - Which values are weights, and where ------------------===//

#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Dialect/QDQ/Analysis/Globals.h"
#include "qdq/Dialect/QDQ/Analysis/Placement.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qdq;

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
  }
  return origin;
}

OriginAnalysis::OriginAnalysis(Operation *root) {
  SymbolTableCollection symbols;
  PlacementAnalysis placement(root);
  origins.reserve(placement.getGraph().valueNodes.size());
  auto record = [&](Value value, Origin origin) {
    PlacementAnalysis::Fact fact = placement.getFact(value);
    origin.device = fact.isContested ? nullptr : fact.device;
    origins[value] = origin;
  };
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto function = dyn_cast<FunctionOpInterface>(op)) {
      for (BlockArgument argument : function.getArguments()) {
        auto name = function.getArgAttrOfType<StringAttr>(
            argument.getArgNumber(), kWeightAttrName);
        record(argument, {/*isWeight=*/name != nullptr, /*isConstant=*/false,
                          name, /*device=*/nullptr});
      }
    }

    for (Region &region : op->getRegions())
      for (Block &block : region)
        for (BlockArgument argument : block.getArguments())
          if (isa<TensorType>(argument.getType()) &&
              !origins.contains(argument))
            record(argument, {});

    // The body of an autocast region runs once, so it is plain code.
    if (isa<YieldOp>(op))
      for (auto [result, yielded] :
           llvm::zip_equal(op->getParentOp()->getResults(), op->getOperands()))
        record(result, lookup(yielded));
    if (isa<AutocastOp>(op) || op->getNumResults() == 0)
      return;

    Origin origin = inherit(op);
    if (Operation *global = findAccessedGlobal(op, symbols))
      origin.isWeight = !isMutableGlobal(global);
    if (auto load = dyn_cast<LoadOp>(op))
      origin.weightName = load.getGlobalAttr().getAttr();
    for (Value result : op->getResults())
      record(result, origin);
  });
}

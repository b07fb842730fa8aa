//===- RangeFinder.cpp - The ranges of activations ------------------------===//

#include "RangeFinder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace mlir::qdq;

static llvm::SetVector<GlobalOp> getObservedGlobals(ModuleOp module) {
  SymbolTable symbols(module);
  llvm::SetVector<GlobalOp> globals;
  module.walk([&](ObserveOp op) {
    globals.insert(symbols.lookup<GlobalOp>(op.getGlobal()));
  });
  return globals;
}

void RangeFinder::addHistograms() {
  module.walk([&](ObserveOp op) {
    auto clipping = op->getAttrOfType<ClippingAttr>(kClippingAttrName);
    if (!clipping)
      return;
    Clipped *entry = &clipped[op.getGlobal()];
    entry->options.method = clipping.getMethod();
    if (FloatAttr percentile = clipping.getPercentile())
      entry->options.percentile = percentile.getValueAsDouble();
    probe->watch(probe->lookup(op.getInput()),
                 [=](Floats x) { entry->histogram.add(x.values); });
  });
  module.walk([&](ChooseParamsOp op) {
    auto range = op.getInput().getDefiningOp<LoadOp>();
    auto entry = range ? clipped.find(range.getGlobal()) : clipped.end();
    if (entry == clipped.end())
      return;
    entry->second.options.isSymmetric = op.getSymmetric();
    if (std::optional<CodeRange> codes = op.getFormat().getAffineRange())
      entry->second.options.numSteps = codes->hi - codes->lo;
    else // The other formats mirror their values.
      entry->second.options.isSymmetric = true;
  });
}

LogicalResult RangeFinder::compile(const qdqrt::RunOptions &options) {
  probe = std::make_unique<Probe>(module);
  addHistograms();
  probe->dropQuantizers();
  // The functions return the ranges instead of their results.
  SymbolTable symbols(probe->getModule());
  auto globals =
      llvm::map_to_vector(getObservedGlobals(module), [&](GlobalOp op) {
        return symbols.lookup<GlobalOp>(op.getSymNameAttr());
      });
  for (GlobalOp global : globals)
    if (!global.getValueAttr())
      global.setValueAttr(ObserveOp::getEmptyRange(module.getContext()));
  probe->getModule().walk([&](func::ReturnOp end) {
    func::FuncOp function = end.getParentOp();
    if (!function.isPublic())
      return;
    ImplicitLocOpBuilder b(end.getLoc(), end);
    end->setOperands(
        llvm::map_to_vector(globals, [&](GlobalOp global) -> Value {
          return LoadOp::create(b, global);
        }));
    function.removeResAttrsAttr();
    function.setType(
        b.getFunctionType(function.getArgumentTypes(), end.getOperandTypes()));
  });
  if (succeeded(probe->compile(weights, options)))
    return success();
  probe = nullptr;
  return failure();
}

LogicalResult RangeFinder::observe(const qdqrt::TensorMap &batch,
                                   const Twine &name,
                                   const qdqrt::RunOptions &options) {
  if (!probe && failed(compile(options)))
    return failure();
  auto results = probe->run(batch, "calibration " + name, options);
  if (failed(results))
    return failure();
  ranges = std::move(*results);
  return success();
}

LogicalResult RangeFinder::finish() {
  DenseSet<StringRef> unreached;
  for (auto [index, each] :
       llvm::enumerate(getObservedGlobals(module).takeVector())) {
    GlobalOp global = each;
    if (!ranges.empty()) {
      MutableArrayRef<float> range = Floats(ranges[index]).values;
      if (auto entry = clipped.find(global.getSymName());
          entry != clipped.end())
        llvm::copy(entry->second.histogram.chooseRange(entry->second.options),
                   range.begin());
      global.setValueAttr(
          DenseElementsAttr::get(global.getType(), ArrayRef<float>(range)));
    }
    if (!global.getValueAttr() ||
        global.getValueAttr() == ObserveOp::getEmptyRange(module.getContext()))
      unreached.insert(global.getSymName());
  }
  return removeObservers(unreached);
}

LogicalResult
RangeFinder::removeObservers(const DenseSet<StringRef> &unreached) {
  for (auto function :
       llvm::make_early_inc_range(module.getOps<func::FuncOp>())) {
    ObserveOp blind;
    function.walk([&](ObserveOp op) {
      if (!blind && unreached.contains(op.getGlobal()))
        blind = op;
      else
        op.erase();
    });
    if (!blind)
      continue;
    if (ranges.empty())
      return emitError(UnknownLoc::get(module.getContext()))
             << "the recipe has calibrated activations, but there is no "
                "calibration data; pass some batches, or leave the range to a "
                "preset";
    if (!function->hasAttr(kVariantOfAttrName))
      return emitError(blind.getLoc())
             << "calibration gave '" << blind.getGlobal()
             << "' no finite value";
    emitWarning(blind.getLoc())
        << "the model takes another path for " << function.getArgumentTypes()
        << ", which calibration never did; such inputs will be refused";
    function.erase();
  }
  for (auto global : llvm::make_early_inc_range(module.getOps<GlobalOp>()))
    if (unreached.contains(global.getSymName()))
      global.erase();
  return success();
}

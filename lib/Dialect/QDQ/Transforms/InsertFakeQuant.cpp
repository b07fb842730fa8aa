//===- InsertFakeQuant.cpp - Puts quantizers where a recipe says ----------===//

#include "FloatLeftovers.h"
#include "Methods.h"
#include "Preconditioner.h"
#include "qdq/Builders/Sizes.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Dialect/QDQ/Transforms/Presets.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_INSERTFAKEQUANTPASS
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// Builds quantizers, and shares them and their state between readers.
class Inserter {
public:
  Inserter(ModuleOp module, Preconditioner &preconditioner)
      : module(module), symbols(module), preconditioner(preconditioner) {}

  void quantize(Layer &layer);
  void quantizeOutput(Layer &layer);
  /// Erases the casts and transfers that now have no reader.
  void eraseBypassedOps();

private:
  Value repeatRoute(Value end, Value source, Value quantized);
  std::string getLayerName(const Layer &layer);
  /// `group` is null without smoothing, and empty for the activation, whose
  /// first reader gives the group its name.
  void quantize(Layer &layer, Site &site, const std::string &layerName,
                StringAttr group);
  GlobalOp getRange(const Layer &layer, const std::string &name);
  Value buildQuantizer(const Layer &layer, const Site &site, Value input,
                       DenseI64ArrayAttr block, const std::string &name);

  ModuleOp module;
  SymbolTable symbols;
  Preconditioner &preconditioner;
  /// By value, format, block, symmetry, calibration, clipping, smoothing and
  /// search.
  DenseMap<std::tuple<Value, Attribute, Attribute, int, int, Attribute,
                      Attribute, int>,
           Value>
      quantizers;
  LayerNamer namer;
  llvm::StringMap<GlobalOp> ranges;
  /// The copy of a cast or a transfer, by the op and by the copy's operand.
  DenseMap<std::pair<Operation *, Value>, Value> routes;
  llvm::SetVector<Operation *> bypassed;
};

struct InsertFakeQuantPass
    : qdq::impl::InsertFakeQuantPassBase<InsertFakeQuantPass> {
  using Base::Base;
  void runOnOperation() override;

  const Recipe *givenRecipe = nullptr;
  raw_ostream *planStream = &llvm::outs();
};
} // namespace

/// A variant of a function arrives at the same names, and so shares the
/// calibrated ranges.
std::string Inserter::getLayerName(const Layer &layer) {
  std::string name = namer.name(layer);
  StringAttr function = getMainFunctionName(layer.op);
  return function ? function.str() + "." + name : name;
}

GlobalOp Inserter::getRange(const Layer &layer, const std::string &name) {
  GlobalOp &global = ranges[name];
  if (global)
    return global;
  OpBuilder builder(module.getContext());
  DenseElementsAttr empty = ObserveOp::getEmptyRange(module.getContext());
  global = GlobalOp::create(builder, layer.op->getLoc(), name,
                            cast<RankedTensorType>(empty.getType()),
                            /*isMutable=*/true, empty);
  symbols.insert(
      global,
      module.getBody()->findAncestorOpInBlock(*layer.op)->getIterator());
  return global;
}

Value Inserter::buildQuantizer(const Layer &layer, const Site &site,
                               Value input, DenseI64ArrayAttr block,
                               const std::string &name) {
  const Scheme &scheme = layer.getScheme(site);
  // Right after the definition, it dominates every reader that may share it.
  ImplicitLocOpBuilder b(layer.op->getLoc(), module.getContext());
  b.setInsertionPointAfterValue(input);
  auto place = [&](auto op) {
    if (site.origin.device)
      op->setDiscardableAttr(kDeviceAttrName, site.origin.device);
    return op;
  };

  Value covered = input;
  if (scheme.calibrated) {
    GlobalOp range = place(getRange(layer, name));
    auto observer = place(ObserveOp::create(b, input, range.getSymName()));
    if (scheme.clipping)
      observer->setDiscardableAttr(kClippingAttrName, scheme.clipping);
    covered = place(LoadOp::create(b, range));
  }
  auto params = place(
      ChooseParamsOp::create(b, covered, scheme.format, scheme.symmetric, block,
                             scheme.methods.searchesScales == true));
  return place(FakeQuantOp::create(b, input.getType(), input, params.getScale(),
                                   params.getZeroPoint(), scheme.format,
                                   block));
}

/// Repeats, for `quantized`, the ops that lead from `source` to `end`.
Value Inserter::repeatRoute(Value end, Value source, Value quantized) {
  if (quantized.getType() != source.getType()) {
    Value &narrow = routes[{nullptr, quantized}];
    ImplicitLocOpBuilder b(quantized.getLoc(), module.getContext());
    b.setInsertionPointAfterValue(quantized);
    if (!narrow)
      narrow = markImplicitCasts(
          quantized, buildFloatCast(b, quantized, getFloatType(source)));
    quantized = narrow;
  }
  SmallVector<Operation *> route;
  for (; end != source; end = route.back()->getOperand(0))
    route.push_back(end.getDefiningOp());
  OpBuilder builder(module.getContext());
  for (Operation *op : llvm::reverse(route)) {
    Value &copy = routes[{op, quantized}];
    if (!copy) {
      builder.setInsertionPointAfter(op);
      copy = builder.clone(*op)->getResult(0);
      copy.getDefiningOp()->setOperand(0, quantized);
    }
    quantized = copy;
    bypassed.insert(op);
  }
  return quantized;
}

void Inserter::eraseBypassedOps() {
  for (Operation *op : llvm::reverse(bypassed))
    if (op->use_empty())
      op->erase();
  bypassed.clear();
}

void Inserter::quantize(Layer &layer, Site &site, const std::string &layerName,
                        StringAttr group) {
  Value input = preconditioner.transform(layer, site);
  const Scheme &scheme = layer.getScheme(site);
  auto reroute = [&](Value value) {
    site.operand->set(repeatRoute(site.operand->get(), site.source, value));
  };
  if (!scheme.format && input != site.source)
    reroute(input);
  if (!scheme.format || site.isRounded())
    return;
  Builder b(module.getContext());
  DenseI64ArrayAttr block;
  if (auto lengths = site.getBlock(scheme);
      lengths && scheme.format.getTraits().scaling != Scaling::None)
    block = b.getDenseI64ArrayAttr(*lengths);
  auto getSmoothing = [&](StringAttr name) {
    return SmoothingAttr::get(
        b.getContext(), name, getFeatureAxis(layer, site).value_or(0),
        b.getF64FloatAttr(layer.schemes.activations.smoothing));
  };

  Value &quantized = quantizers[{input, scheme.format, block, scheme.symmetric,
                                 scheme.calibrated, scheme.clipping,
                                 group ? getSmoothing(group) : nullptr,
                                 scheme.methods.searchesScales == true}];
  if (!quantized) {
    quantized = buildQuantizer(layer, site, input, block,
                               layerName + "." + site.role.str() + "_range");
    if (group)
      quantized.getDefiningOp()->setDiscardableAttr(
          kSmoothingAttrName,
          getSmoothing(group.empty() ? b.getStringAttr(layerName) : group));
  }
  site.quantizer = quantized.getDefiningOp<FakeQuantOp>();
  if (takesGPTQ(layer, site))
    site.quantizer->setDiscardableAttr(kGPTQAttrName, b.getUnitAttr());
  reroute(quantized);
}

void Inserter::quantize(Layer &layer) {
  std::string name = getLayerName(layer);
  if (!isSmoothed(layer)) {
    for (Site &site : layer.sites)
      quantize(layer, site, name, nullptr);
    return;
  }
  bool isWeightFirst = layer.sites[0].origin.isWeight;
  Site &activation = layer.sites[isWeightFirst];
  quantize(layer, activation, name, StringAttr::get(module.getContext()));
  quantize(
      layer, layer.sites[!isWeightFirst], name,
      activation.quantizer->getAttrOfType<SmoothingAttr>(kSmoothingAttrName)
          .getGroup());
}

/// Comes last, since the result's readers have their sites on the result.
void Inserter::quantizeOutput(Layer &layer) {
  Site &site = *layer.output;
  SmallVector<OpOperand *> uses(
      llvm::make_pointer_range(site.source.getUses()));
  Value quantized = buildQuantizer(layer, site, site.source, nullptr, "");
  site.quantizer = quantized.getDefiningOp<FakeQuantOp>();
  for (OpOperand *use : uses)
    use->set(quantized);
}

static StringRef getOperatorName(Operation *op) {
  auto role = dyn_cast_if_present<OperatorRole>(op);
  std::optional<Operator> known = role ? role.getOperator() : std::nullopt;
  return known ? known->name : "";
}

/// Lets the shortcut around a convolution add the bytes that the convolution
/// reads, so that no float copy is stored. Only behind a ReLU or a pool: the
/// plain sums of other networks have outliers, which rounding would add up.
static void shareCodesWithShortcuts(const Layer &layer) {
  if (layer.kind != LayerKind::Conv || layer.sites.empty())
    return;
  const Site &site = layer.sites.front();
  const Scheme &scheme = layer.getScheme(site);
  Operation *source = site.source.getDefiningOp();
  auto pool = dyn_cast_if_present<PoolingRole>(source);
  if (!site.quantizer ||
      FakeQuantOp(site.quantizer).getInput() != site.source ||
      !scheme.calibrated || !scheme.format.getAffineRange() ||
      scheme.format.getTraits().codeWidth < 8 ||
      (getOperatorName(source) != "relu" && !(pool && pool.getPooling())))
    return;
  Value quantized = FakeQuantOp(site.quantizer);
  Value(site.source).replaceUsesWithIf(quantized, [](OpOperand &use) {
    return getOperatorName(use.getOwner()) == "add";
  });
}

/// Rounds the factors of each f32 product in `op` to bf16. That replaces `op`.
static void multiplyInBF16(Operation *op) {
  Attribute note = op->removeDiscardableAttr(kSkippedAttrName);
  SmallVector<Operation *> parts = {op};
  if (auto composite = dyn_cast<CompositeRole>(op);
      composite && composite.hidesContractions()) {
    Operation *before = op->getPrevNode(), *after = op->getNextNode();
    decomposeComposite(composite);
    parts.clear();
    for (Operation *part = after->getPrevNode(); part != before;
         part = part->getPrevNode())
      parts.push_back(part);
  }
  for (Operation *part : llvm::reverse(parts)) {
    auto role = dyn_cast<ContractionRole>(part);
    std::optional<Contraction> product =
        role ? role.getContraction() : std::nullopt;
    if (!product || !getElementTypeOrSelf(part->getResult(0)).isF32())
      continue;
    ImplicitLocOpBuilder b(part->getLoc(), part);
    auto narrow = [&](const Factor &factor) {
      Value value = factor.operand->get();
      if (isImplicitCast(value.getDefiningOp()))
        value = value.getDefiningOp()->getOperand(0);
      return IndexedTensor{buildFloatCast(b, value, b.getBF16Type()),
                           factor.map};
    };
    Operation *sums = rebuildContraction(
        role, *product, {narrow(product->lhs), narrow(product->rhs)});
    if (note)
      sums->setDiscardableAttr(kSkippedAttrName, note);
  }
}

static void insert(ModuleOp module, MutableArrayRef<Layer> layers) {
  Preconditioner preconditioner(module, layers);
  // A nested module has a symbol table of its own.
  DenseMap<Operation *, std::unique_ptr<Inserter>> inserters;
  for (Layer &layer : layers) {
    auto owner = layer.op->getParentOfType<ModuleOp>();
    std::unique_ptr<Inserter> &inserter = inserters[owner];
    if (!inserter)
      inserter = std::make_unique<Inserter>(owner, preconditioner);
    inserter->quantize(layer);
  }
  for (Layer &layer : layers)
    if (layer.output)
      inserters[layer.op->getParentOfType<ModuleOp>()]->quantizeOutput(layer);
  for (auto &[owner, inserter] : inserters)
    inserter->eraseBypassedOps();
  llvm::for_each(layers, shareCodesWithShortcuts);
  for (const Layer &layer : layers) {
    preconditioner.finish(layer);
    layer.op->removeDiscardableAttr(kChoiceAttrName);
  }
  for (const Layer &layer : layers)
    if (layer.kind == LayerKind::Matmul && layer.schemes.activations.isBF16)
      multiplyInBF16(layer.op);
}

static std::string describeSchemes(ArrayRef<Layer> layers) {
  std::vector<std::pair<std::string, LayerSchemes>> named;
  for (const Layer &layer : layers) {
    LayerSchemes schemes = layer.schemes;
    if (layer.kind == LayerKind::Embedding)
      schemes.activations = {};
    // Attention has no numbered products until a rule takes it apart.
    if (layer.kind == LayerKind::Matmul)
      named.emplace_back(nameLayerKind(layer.modulePath, "matmul"),
                         LayerSchemes{{}, schemes.activations});
    else if (!layer.sites.empty())
      named.emplace_back(layer.name, schemes);
  }
  return writeRecipe(named);
}

void InsertFakeQuantPass::runOnOperation() {
  FailureOr<Recipe> loaded =
      givenRecipe ? Recipe(*givenRecipe) : loadRecipe(&getContext(), recipe);
  if (failed(loaded))
    return signalPassFailure();
  if (checkpointVersion == 1 && loaded->version1)
    loaded = Recipe(*loaded->version1);
  // In that version, a preset left nothing to choose.
  if (checkpointVersion == 1)
    loaded->defaults.weights.isOpen = loaded->defaults.activations.isOpen =
        false;
  FailureOr<std::vector<Layer>> layers = findLayers(getOperation(), *loaded);
  if (failed(layers))
    return signalPassFailure();
  if (loaded->operatorRules.empty())
    warnOfFloatLeftovers(getOperation(), *layers);
  if (printPlan && !warmStart)
    settleSchemesForTraining(*layers);
  else if (failed(printPlan ? settleSchemesForWarmStart(*layers)
                            : settleSchemes(*layers)))
    return signalPassFailure();
  if (printPlan && failed(verifyTrainable(*layers, warmStart)))
    return signalPassFailure();
  for (Layer &layer : *layers)
    if (preview && !layer.op->hasAttr(kChoiceAttrName))
      layer.schemes.weights.methods.correctsBias = false;
  if (failed(verifyMethods(*layers)))
    return signalPassFailure();
  insert(getOperation(), *layers);
  if (recordRecipe && loaded->operatorRules.empty())
    getOperation()->setDiscardableAttr(
        kRecipeAttrName,
        StringAttr::get(&getContext(), describeSchemes(*layers)));
  if (!printPlan)
    return;
  FailureOr<std::string> plan =
      describeTrainingPlan(*layers, *loaded, checkpointVersion);
  if (failed(plan))
    return signalPassFailure();
  *planStream << *plan << "\n";
}

std::unique_ptr<Pass>
qdq::createInsertFakeQuantPass(const Recipe &recipe,
                               const InsertFakeQuantPassOptions &options,
                               raw_ostream &plan) {
  auto pass = std::make_unique<InsertFakeQuantPass>(options);
  pass->givenRecipe = &recipe;
  pass->planStream = &plan;
  return pass;
}

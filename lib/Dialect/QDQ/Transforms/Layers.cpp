//===- Layers.cpp - The ops that a recipe selects -------------------------===//

#include "qdq/Dialect/QDQ/Transforms/Layers.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

static Classes getClasses(ModuleOp module) {
  Classes classes;
  if (auto stated = module->getAttrOfType<DictionaryAttr>(kClassesAttrName))
    for (NamedAttribute entry : stated)
      for (StringRef path :
           cast<ArrayAttr>(entry.getValue()).getAsValueRange<StringAttr>())
        classes[path] = entry.getName();
  return classes;
}

bool qdq::isReal(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type &&
         isa<Float32Type, BFloat16Type, Float16Type>(type.getElementType());
}

Site qdq::getSite(OpOperand *operand, StringRef role,
                  const OriginAnalysis &origins) {
  Value source = operand->get();
  for (Operation *op = source.getDefiningOp();
       (isa_and_present<TransferOp>(op) || isImplicitCast(op)) &&
       isReal(op->getOperand(0));
       op = source.getDefiningOp())
    source = op->getOperand(0);
  return {operand, role, {}, origins.lookup(source), source};
}

std::optional<SmallVector<int64_t>> Site::getBlock(const Scheme &scheme) const {
  bool isByPixel = scheme.perPixel && !pixelBlock.empty();
  return scheme.getBlock(getTensorType(source).getShape(),
                         isByPixel ? pixelBlock : rowBlock);
}

bool Site::isRounded() const {
  Operation *op = source.getDefiningOp();
  // A weight of some checkpoints has an offset for each group too.
  if (origin.isWeight && isa_and_present<linalg::GenericOp>(op))
    return isa_and_present<DequantizeOp>(op->getOperand(0).getDefiningOp());
  return isa_and_present<FakeQuantOp, FakeQuantWidthsOp, DequantizeOp>(op);
}

/// Codes save nothing on rows of one element. Such a product is an outer one,
/// as of rotary frequencies by positions, which rounding would ruin.
static bool hasRowsOfOne(const Site &site) {
  for (auto [length, size] : llvm::zip_equal(
           site.rowBlock, getTensorType(site.operand->get()).getShape()))
    if (length != 1 && size != 1)
      return false;
  return true;
}

/// Whether it is a weight of `qdq.nn.Linear4bit`, whose layer stays as it was
/// trained.
static bool isFrozen(const Site &site) {
  Value weight = site.source;
  if (auto reshape = weight.getDefiningOp<tensor::ReshapeOp>())
    weight = reshape.getSource();
  auto decoded = weight.getDefiningOp<DequantizeOp>();
  return decoded && isa<TableFormatAttr>(decoded.getFormat()) &&
         decoded.getInput().getDefiningOp<UnpackOp>();
}

bool qdq::isChoiceOfExperts(Operation *op) {
  auto lookup = dyn_cast_if_present<LookupRole>(op);
  OpOperand *table = lookup ? lookup.getTable() : nullptr;
  ArrayRef<int64_t> shape =
      table ? getTensorType(table->get()).getShape() : ArrayRef<int64_t>();
  return shape.size() == 3 && shape[0] != 1;
}

bool qdq::multipliesExperts(Operation *op) {
  return isa<ContractionRole>(op) &&
         llvm::any_of(op->getOperands(),
                      [](Value operand) {
                        Operation *view = operand.getDefiningOp();
                        return view && view->getNumOperands() > 0 &&
                               isChoiceOfExperts(
                                   view->getOperand(0).getDefiningOp());
                      }) &&
         cast<ContractionRole>(op).getContraction();
}

std::optional<Layer> qdq::findLayer(Operation *op,
                                    const OriginAnalysis &origins) {
  if (multipliesExperts(op))
    return std::nullopt;
  Layer layer{op, LayerKind::Matmul, getModulePath(op), {}};
  auto product = dyn_cast<ContractionRole>(op);
  auto windows = dyn_cast<ConvolutionRole>(op);
  auto lookup = dyn_cast<LookupRole>(op);
  if (auto contraction = product ? product.getContraction() : std::nullopt) {
    for (auto [factor, role] : {std::pair(contraction->lhs, "lhs"),
                                std::pair(contraction->rhs, "rhs")}) {
      Site &site =
          layer.sites.emplace_back(getSite(factor.operand, role, origins));
      for (AffineExpr axis : factor.map.getResults())
        site.rowBlock.push_back(contraction->isSummed(axis) ? kWholeAxis : 1);
      if (site.origin.isWeight)
        layer.kind = LayerKind::Linear;
    }
  } else if (auto conv = windows ? windows.getConvolution() : std::nullopt) {
    layer.kind = LayerKind::Conv;
    layer.sites = {getSite(conv->input, "lhs", origins),
                   getSite(conv->weight, "rhs", origins)};
    auto splitAlong = [](Site &site, const AxisOrder &order, int64_t rows) {
      for (int64_t axis : llvm::seq(getTensorType(site.source).getRank()))
        site.rowBlock.push_back(order[axis] == rows ? 1 : kWholeAxis);
    };
    splitAlong(layer.sites[0], conv->inputOrder,
               conv->shape.hasBatch() ? 0 : -1);
    splitAlong(layer.sites[1], conv->weightOrder, conv->shape.isTransposed);
    if (Site &input = layer.sites[0]; conv->shape.isPointwise()) {
      input.pixelBlock.assign(input.rowBlock.size(), 1);
      input.pixelBlock[conv->inputOrder.find(conv->shape.hasBatch())] =
          kWholeAxis;
    }
    // Each group has outputs of its own, though they share their indices.
    if (conv->shape.isTransposed && conv->shape.groups > 1)
      layer.sites[1].rowBlock[conv->weightOrder.find(0)] =
          conv->shape.inputChannels;
  } else if (OpOperand *table = lookup ? lookup.getTable() : nullptr) {
    Site &site = layer.sites.emplace_back(getSite(table, "table", origins));
    if (!site.origin.isWeight)
      return std::nullopt;
    layer.kind =
        isChoiceOfExperts(op) ? LayerKind::Linear : LayerKind::Embedding;
    site.rowBlock.assign(getTensorType(site.source).getRank(), 1);
    site.rowBlock.back() = kWholeAxis;
  } else {
    return std::nullopt;
  }

  for (const Site &site : layer.sites) {
    if (!isReal(site.operand->get()))
      return std::nullopt;
    // IR without module paths still has them in the names of its weights.
    StringAttr weight = site.origin.weightName;
    if (layer.modulePath.empty() && site.origin.isWeight && weight &&
        weight.getValue().contains('.'))
      layer.modulePath = weight.getValue().rsplit('.').first;
  }
  if (llvm::all_of(layer.sites, hasRowsOfOne) ||
      llvm::any_of(layer.sites, isFrozen))
    layer.sites.clear();
  return layer;
}

StringAttr qdq::getMainFunctionName(Operation *op) {
  auto function = op->getParentOfType<FunctionOpInterface>();
  if (!function)
    return nullptr;
  auto main = function->getAttrOfType<FlatSymbolRefAttr>(kVariantOfAttrName);
  return main ? main.getAttr() : function.getNameAttr();
}

std::string LayerNamer::name(Operation *op, StringRef modulePath,
                             StringRef kind, StringAttr weight) {
  std::string name = nameLayerKind(modulePath, kind);
  SmallVector<StringAttr> &known = weights[getMainFunctionName(op)][name];
  DenseSet<size_t> &own =
      taken[op->getParentOfType<FunctionOpInterface>()][name];
  size_t number = 0;
  while (number < known.size() &&
         (known[number] != weight || own.contains(number)))
    ++number;
  if (number == known.size())
    known.push_back(weight);
  own.insert(number);
  return name + std::to_string(number);
}

std::string LayerNamer::name(const Layer &layer) {
  const Site *weight = llvm::find_if(
      layer.sites, [](const Site &site) { return site.origin.isWeight; });
  return name(layer.op, layer.modulePath, stringifyLayerKind(layer.kind),
              weight == layer.sites.end() ? nullptr
                                          : weight->origin.weightName);
}

/// Notes the rule that leaves all of `layer` in float, if one does.
static void noteSkippingRule(const Layer &layer, const Recipe &recipe,
                             const Classes &classes) {
  if (llvm::any_of(layer.sites, [&](const Site &site) {
        return layer.getScheme(site).format != nullptr;
      }))
    return;
  for (const Rule &rule : llvm::reverse(recipe.rules)) {
    const SchemeEdit &edit =
        layer.kind == LayerKind::Matmul ? rule.activations : rule.weights;
    auto place = dyn_cast<FileLineColLoc>(rule.loc);
    if (place && edit.format == FormatAttr() &&
        rule.matches(layer.kind, layer.modulePath,
                     classes.lookup(layer.modulePath), layer.name))
      return layer.op->setDiscardableAttr(
          kSkippedAttrName,
          StringAttr::get(place.getContext(), "line " + Twine(place.getLine()) +
                                                  " of the recipe skips it"));
  }
  if (layer.kind == LayerKind::Matmul && layer.schemes.activations.isOpen &&
      layer.schemes.activations.isBF16)
    layer.op->setDiscardableAttr(
        kSkippedAttrName,
        StringAttr::get(layer.op->getContext(),
                        "a preset leaves products of activations in float"));
}

static LogicalResult verifyRulesMatch(const Recipe &recipe,
                                      ArrayRef<Layer> layers,
                                      const Classes &classes) {
  constexpr size_t kMaxListed = 12;
  llvm::StringSet<> names;
  for (const Layer &layer : layers) {
    names.insert(layer.name);
    names.insert(
        nameLayerKind(layer.modulePath, stringifyLayerKind(layer.kind)));
  }
  for (const Rule &rule : recipe.rules) {
    for (StringRef name : rule.layers.keys())
      if (!names.contains(name))
        return emitError(rule.loc) << "the model has no layer '" << name << "'";
    auto matchesLayer = [&](const Layer &layer) {
      return rule.matches(layer.kind, layer.modulePath,
                          classes.lookup(layer.modulePath), layer.name);
    };
    auto matchesModule = [&](const auto &module) {
      return rule.matches(LayerKind::Linear, module.first(), module.second);
    };
    if (rule.needs == Rule::Needs::Nothing ||
        llvm::any_of(layers, matchesLayer))
      continue;
    if (rule.needs == Rule::Needs::Module) {
      if (llvm::any_of(classes, matchesModule))
        continue;
      return emitError(rule.loc)
             << "the model has no module " << rule.module.value_or(rule.prefix)
             << (rule.className
                     ? ", by path or by class; 'strict: false' allows that"
                     : "");
    }
    InFlightDiagnostic error =
        emitError(rule.loc, "this rule matches no layer");
    Diagnostic &note = error.attachNote() << "the model's layers are";
    for (const Layer &layer : layers.take_front(kMaxListed))
      note << " " << stringifyLayerKind(layer.kind) << " '" << layer.modulePath
           << "',";
    note << " " << layers.size() << " in all";
    return error;
  }
  return success();
}

FailureOr<std::vector<Layer>> qdq::findLayers(ModuleOp module,
                                              const Recipe &recipe) {
  Classes classes = getClasses(module);
  if (!recipe.operatorRules.empty())
    return findOperators(module, recipe.operatorRules, classes);
  auto getSchemes = [&](LayerKind kind, StringRef path, StringRef name) {
    return recipe.getSchemes(kind, path, classes.lookup(path), name);
  };
  LayerNamer namer;

  std::vector<Layer> layers;
  module.walk([&](CompositeRole op) {
    if (!op.hidesContractions())
      return;
    StringRef path = getModulePath(op);
    LayerSchemes schemes = getSchemes(LayerKind::Matmul, path, "");
    if (schemes.activations.format)
      decomposeComposite(op);
    else // It stays whole, but a rule may be the reason for that.
      layers.push_back({op,
                        LayerKind::Matmul,
                        path,
                        {},
                        schemes,
                        namer.name(op, path, "attention")});
  });

  absorbBroadcasts(module);

  OriginAnalysis origins(module);
  module.walk([&](Operation *op) {
    if (std::optional<Layer> layer = findLayer(op, origins)) {
      layer->name = namer.name(*layer);
      layer->schemes = getSchemes(layer->kind, layer->modulePath, layer->name);
      layers.push_back(std::move(*layer));
    }
  });
  if (failed(verifyRulesMatch(recipe, layers, classes)))
    return failure();
  for (const Layer &layer : layers)
    noteSkippingRule(layer, recipe, classes);
  return layers;
}

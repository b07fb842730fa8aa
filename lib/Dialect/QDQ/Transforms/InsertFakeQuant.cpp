//===- InsertFakeQuant.cpp - Puts quantizers where a recipe says ----------===//

#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Interfaces/Roles.h"
#include "qdq/Recipe/Recipe.h"
#include "qdq/Utils/Sizes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_INSERTFAKEQUANTPASS
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// An operand that a recipe may quantize.
struct Site {
  OpOperand *operand;
  /// Names the operand within its layer.
  StringRef role;
  /// The block that gives each row of the sum, or of the table, its own scale.
  SmallVector<int64_t> rowBlock;
  Origin origin;
  /// The operand before any transfer or implicit cast.
  Value source;
};

/// An op that a recipe's rules select.
struct Layer {
  Operation *op;
  LayerKind kind;
  StringRef modulePath;
  SmallVector<Site, 2> sites;
};

/// Builds quantizers, and shares them and their state between readers.
class Inserter {
public:
  explicit Inserter(ModuleOp module) : module(module), symbols(module) {}

  void quantize(const Layer &layer, const LayerSchemes &schemes);
  /// Erases the casts and transfers that now have no reader.
  void eraseBypassedOps();

private:
  Value repeatRoute(Value end, Value source, Value quantized);
  std::string getLayerName(const Layer &layer);
  GlobalOp getRange(const Layer &layer, const std::string &name);
  Value buildQuantizer(const Layer &layer, const Site &site,
                       const Scheme &scheme, DenseI64ArrayAttr block,
                       const std::string &name);

  ModuleOp module;
  SymbolTable symbols;
  /// By value, format, block, symmetry and calibration.
  DenseMap<std::tuple<Value, Attribute, Attribute, int, int>, Value> quantizers;
  /// How many layers of each function took a name.
  DenseMap<Operation *, llvm::StringMap<unsigned>> nameCounts;
  llvm::StringMap<GlobalOp> ranges;
  /// The copy of a cast or a transfer, by the op and by the copy's operand.
  DenseMap<std::pair<Operation *, Value>, Value> routes;
  llvm::SetVector<Operation *> bypassed;
};

struct InsertFakeQuantPass
    : qdq::impl::InsertFakeQuantPassBase<InsertFakeQuantPass> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

static bool isReal(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type &&
         isa<Float32Type, BFloat16Type, Float16Type>(type.getElementType());
}

static Site getSite(OpOperand *operand, StringRef role,
                    const OriginAnalysis &origins) {
  Value source = operand->get();
  for (Operation *op = source.getDefiningOp();
       (isa_and_present<TransferOp>(op) || isImplicitCast(op)) &&
       isReal(op->getOperand(0));
       op = source.getDefiningOp())
    source = op->getOperand(0);
  return {operand, role, {}, origins.lookup(source), source};
}

/// Codes save nothing on rows of one element. Such a product is an outer one,
/// as of rotary frequencies by positions, which rounding would ruin.
static bool hasRowsOfOne(const Site &site) {
  for (auto [length, size] : llvm::zip_equal(
           site.rowBlock, getTensorType(site.operand->get()).getShape()))
    if (length == kWholeAxis && size != 1)
      return false;
  return true;
}

static std::optional<Layer> findLayer(Operation *op,
                                      const OriginAnalysis &origins) {
  Layer layer{op, LayerKind::Matmul, getModulePath(op), {}};
  auto product = dyn_cast<ContractionRole>(op);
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
  } else if (OpOperand *table = lookup ? lookup.getTable() : nullptr) {
    Site &site = layer.sites.emplace_back(getSite(table, "table", origins));
    if (!site.origin.isWeight)
      return std::nullopt;
    layer.kind = LayerKind::Embedding;
    site.rowBlock = {1, kWholeAxis};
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
  if (llvm::all_of(layer.sites, hasRowsOfOne))
    layer.sites.clear();
  return layer;
}

/// Names a layer by its module and its position there. A variant of a function
/// arrives at the same names, and so shares the calibrated ranges.
std::string Inserter::getLayerName(const Layer &layer) {
  auto function = layer.op->getParentOfType<FunctionOpInterface>();
  SmallVector<StringRef> parts;
  if (function) {
    auto main = function->getAttrOfType<FlatSymbolRefAttr>(kVariantOfAttrName);
    parts.push_back(main ? main.getValue() : function.getName());
  }
  if (!layer.modulePath.empty())
    parts.push_back(layer.modulePath);
  parts.push_back(stringifyLayerKind(layer.kind));
  std::string name = llvm::join(parts, ".");
  return name + std::to_string(nameCounts[function][name]++);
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
                               const Scheme &scheme, DenseI64ArrayAttr block,
                               const std::string &name) {
  // Right after the definition, it dominates every reader that may share it.
  Value input = site.source;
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
    place(ObserveOp::create(b, input, range.getSymName()));
    covered = place(LoadOp::create(b, range));
  }
  auto params = place(ChooseParamsOp::create(b, covered, scheme.format,
                                             scheme.symmetric, block));
  return place(FakeQuantOp::create(b, input.getType(), input, params.getScale(),
                                   params.getZeroPoint(), scheme.format,
                                   block));
}

/// Repeats, for `quantized`, the ops that lead from `source` to `end`.
Value Inserter::repeatRoute(Value end, Value source, Value quantized) {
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

void Inserter::quantize(const Layer &layer, const LayerSchemes &schemes) {
  std::string layerName = getLayerName(layer);
  for (const Site &site : layer.sites) {
    Value input = site.source;
    const Scheme &scheme =
        site.origin.isWeight ? schemes.weights : schemes.activations;
    if (!scheme.format ||
        isa_and_present<FakeQuantOp, DequantizeOp>(input.getDefiningOp()))
      continue;
    DenseI64ArrayAttr block;
    if (scheme.perRow)
      block = DenseI64ArrayAttr::get(module.getContext(), site.rowBlock);
    Value &quantized = quantizers[{input, scheme.format, block,
                                   scheme.symmetric, scheme.calibrated}];
    if (!quantized)
      quantized = buildQuantizer(layer, site, scheme, block,
                                 layerName + "." + site.role.str() + "_range");
    site.operand->set(repeatRoute(site.operand->get(), input, quantized));
  }
}

static LogicalResult verifyRulesMatch(const Recipe &recipe,
                                      ArrayRef<Layer> layers) {
  constexpr size_t kMaxListed = 12;
  for (const Rule &rule : recipe.rules) {
    if (llvm::any_of(layers, [&](const Layer &layer) {
          return rule.matches(layer.kind, layer.modulePath);
        }))
      continue;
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

void InsertFakeQuantPass::runOnOperation() {
  ModuleOp module = getOperation();
  FailureOr<Recipe> loaded = loadRecipe(&getContext(), recipe);
  if (failed(loaded))
    return signalPassFailure();

  std::vector<Layer> layers;
  module.walk([&](CompositeRole op) {
    if (!op.hidesContractions())
      return;
    StringRef path = getModulePath(op);
    if (loaded->getSchemes(LayerKind::Matmul, path).activations.format)
      decomposeComposite(op);
    else // It stays whole, but a rule may be the reason for that.
      layers.push_back({op, LayerKind::Matmul, path, {}});
  });

  OriginAnalysis origins(module);
  module.walk([&](Operation *op) {
    if (std::optional<Layer> layer = findLayer(op, origins))
      layers.push_back(std::move(*layer));
  });
  if (failed(verifyRulesMatch(*loaded, layers)))
    return signalPassFailure();

  // A nested module has a symbol table of its own.
  DenseMap<Operation *, std::unique_ptr<Inserter>> inserters;
  for (const Layer &layer : layers) {
    auto owner = layer.op->getParentOfType<ModuleOp>();
    std::unique_ptr<Inserter> &inserter = inserters[owner];
    if (!inserter)
      inserter = std::make_unique<Inserter>(owner);
    inserter->quantize(layer, loaded->getSchemes(layer.kind, layer.modulePath));
  }
  for (auto &[owner, inserter] : inserters)
    inserter->eraseBypassedOps();
}

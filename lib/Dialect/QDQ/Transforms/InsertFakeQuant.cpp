//===- InsertFakeQuant.cpp - Puts quantizers where a recipe says ----------===//

#include "Layers.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Interfaces/Roles.h"
#include "qdq/Utils/Sizes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/StringExtras.h"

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
  explicit Inserter(ModuleOp module) : module(module), symbols(module) {}

  void quantize(Layer &layer);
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

  raw_ostream *planStream = &llvm::outs();
};
} // namespace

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

void Inserter::quantize(Layer &layer) {
  std::string layerName = getLayerName(layer);
  for (Site &site : layer.sites) {
    Value input = site.source;
    const Scheme &scheme = layer.getScheme(site);
    if (!scheme.format ||
        isa_and_present<FakeQuantOp, FakeQuantWidthsOp, DequantizeOp>(
            input.getDefiningOp()))
      continue;
    DenseI64ArrayAttr block;
    if (auto lengths =
            scheme.getBlock(getTensorType(input).getShape(), site.rowBlock);
        lengths && scheme.format.getTraits().scaling != Scaling::None)
      block = DenseI64ArrayAttr::get(module.getContext(), *lengths);
    Value &quantized = quantizers[{input, scheme.format, block,
                                   scheme.symmetric, scheme.calibrated}];
    if (!quantized)
      quantized = buildQuantizer(layer, site, scheme, block,
                                 layerName + "." + site.role.str() + "_range");
    site.quantizer = quantized.getDefiningOp<FakeQuantOp>();
    site.operand->set(repeatRoute(site.operand->get(), input, quantized));
  }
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
  if (!site.quantizer || !scheme.calibrated ||
      !scheme.format.getAffineRange() ||
      scheme.format.getTraits().codeWidth < 8 ||
      (getOperatorName(source) != "relu" && !(pool && pool.getPooling())))
    return;
  Value quantized = FakeQuantOp(site.quantizer);
  Value(site.source).replaceUsesWithIf(quantized, [](OpOperand &use) {
    return getOperatorName(use.getOwner()) == "add";
  });
}

static FailureOr<std::vector<Layer>> insert(ModuleOp module,
                                            const Recipe &recipe) {
  FailureOr<std::vector<Layer>> layers = findLayers(module, recipe);
  if (failed(layers))
    return failure();
  // A nested module has a symbol table of its own.
  DenseMap<Operation *, std::unique_ptr<Inserter>> inserters;
  for (Layer &layer : *layers) {
    auto owner = layer.op->getParentOfType<ModuleOp>();
    std::unique_ptr<Inserter> &inserter = inserters[owner];
    if (!inserter)
      inserter = std::make_unique<Inserter>(owner);
    inserter->quantize(layer);
  }
  for (auto &[owner, inserter] : inserters)
    inserter->eraseBypassedOps();
  llvm::for_each(*layers, shareCodesWithShortcuts);
  return layers;
}

void InsertFakeQuantPass::runOnOperation() {
  FailureOr<Recipe> loaded = loadRecipe(&getContext(), recipe);
  if (failed(loaded))
    return signalPassFailure();
  FailureOr<std::vector<Layer>> layers = insert(getOperation(), *loaded);
  if (failed(layers))
    return signalPassFailure();
  if (!printPlan)
    return;
  FailureOr<std::string> plan = describeTrainingPlan(*layers, *loaded);
  if (failed(plan))
    return signalPassFailure();
  *planStream << *plan << "\n";
}

std::unique_ptr<Pass> qdq::createInsertFakeQuantPass(StringRef recipe,
                                                     raw_ostream &plan) {
  auto pass = std::make_unique<InsertFakeQuantPass>(
      InsertFakeQuantPassOptions{recipe.str(), /*printPlan=*/true});
  pass->planStream = &plan;
  return pass;
}

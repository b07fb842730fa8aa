//===- LabelLayers.cpp - How each layer is quantized, or why not ----------===//

#include "qdq/Dialect/QDQ/Analysis/Describe.h"
#include "qdq/Dialect/QDQ/Transforms/Layers.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_LABELLAYERSPASS
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// How an operand is held.
struct Storage {
  explicit Storage(Value operand);

  std::string describe() const;
  int64_t countBytes() const;

  RankedTensorType type;
  /// These are null in float.
  Operation *quantizer = nullptr;
  FormatAttr format;
  Value scale, zeroPoint;
  DenseI64ArrayAttr block;
};

class Labeler {
public:
  explicit Labeler(ModuleOp module) : origins(module), b(module.getContext()) {}

  void visit(Operation *op);

private:
  bool isMatrixOfWeights(Value value) const;
  /// `cause` is empty for a layer that QDQ can quantize.
  void label(Operation *op, StringRef kind, StringRef path, ValueRange operands,
             const std::string &cause);

  OriginAnalysis origins;
  LayerNamer namer;
  Builder b;
};
} // namespace

Storage::Storage(Value operand) : type(getTensorType(skipMoves(operand))) {
  auto read = [&](auto op) {
    quantizer = op;
    format = op.getFormat();
    scale = op.getScale();
    zeroPoint = op.getZeroPoint();
    block = op.getBlockAttr();
  };
  Operation *source = skipMoves(operand).getDefiningOp();
  if (auto op = dyn_cast_if_present<FakeQuantOp>(source))
    read(op);
  else if (auto op = dyn_cast_if_present<DequantizeOp>(source))
    read(op);
  else if (auto op = dyn_cast_if_present<FakeQuantWidthsOp>(source))
    format = op.getFormat();
}

/// Such as `int4/128`, for groups of that length.
std::string Storage::describe() const {
  if (!format)
    return llvm::formatv("{0}", type.getElementType());
  std::string text = format.getUserName();
  for (int64_t length : block ? block.asArrayRef() : ArrayRef<int64_t>())
    if (length > 1)
      text += "/" + std::to_string(length);
  return text;
}

static int64_t countStoredBytes(RankedTensorType type, unsigned width) {
  return type.hasStaticShape()
             ? llvm::divideCeilSigned(type.getNumElements() * width, 8)
             : 0;
}

int64_t Storage::countBytes() const {
  if (!quantizer || !hasCodes(format))
    return countStoredBytes(type, type.getElementTypeBitWidth());
  auto getStoredWidth = [](FormatAttr each) {
    unsigned width = each.getTraits().codeWidth;
    return width < 8 ? width : each.getStorageType().getIntOrFloatBitWidth();
  };
  FormatAttr ofScales = format.getScaleFormat();
  unsigned floatWidth = isSearchedScale(scale) ? 16 : 32;
  unsigned paramWidth =
      (ofScales ? getStoredWidth(ofScales) : floatWidth) + (zeroPoint ? 32 : 0);
  return countStoredBytes(type, getStoredWidth(format)) +
         countStoredBytes(getTensorType(scale), paramWidth);
}

bool Labeler::isMatrixOfWeights(Value value) const {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && getFloatType(value) && origins.lookup(value).isWeight &&
         origins.lookup(value).weightName && type.hasStaticShape() &&
         llvm::count_if(type.getShape(), [](int64_t n) { return n > 1; }) > 1;
}

/// The op that gives the result of the layer `op`: the one with `qdq.methods`,
/// which follows it closely, or else `op` itself.
static Operation *findEnd(Operation *op, const OriginAnalysis &origins) {
  for (Operation *end = op; end->getNumResults() == 1;) {
    if (end->hasAttr(kMethodsAttrName))
      return end;
    auto readers = llvm::filter_to_vector(end->getUsers(), [](Operation *user) {
      return !isa<tensor::DimOp>(user);
    });
    if (readers.size() != 1 || readers[0]->getLoc() != op->getLoc() ||
        isa<FakeQuantOp>(readers[0]) || findLayer(readers[0], origins))
      break;
    end = readers[0];
  }
  return op;
}

void Labeler::label(Operation *op, StringRef kind, StringRef path,
                    ValueRange operands, const std::string &cause) {
  NamedAttrList entries;
  auto set = [&](StringRef key, StringRef text) {
    entries.set(key, b.getStringAttr(text));
  };
  SmallVector<std::string> weights, activations;
  int64_t bytes = 0, floatBytes = 0;
  bool isQuantized = false;
  for (Value operand : operands) {
    if (!getFloatType(operand) || !isa<RankedTensorType>(operand.getType()))
      continue;
    Storage storage(operand);
    Origin origin = origins.lookup(operand);
    isQuantized |= storage.format != nullptr;
    auto &names = origin.isWeight ? weights : activations;
    if (!llvm::is_contained(names, storage.describe()))
      names.push_back(storage.describe());
    if (!origin.isWeight)
      continue;
    bytes += storage.countBytes();
    floatBytes +=
        countStoredBytes(storage.type, storage.type.getElementTypeBitWidth());
    if (origin.weightName)
      set("weight", origin.weightName);
  }
  auto weight = cast_if_present<StringAttr>(entries.get("weight"));
  set("name", namer.name(op, path, kind, weight));
  set("module", path);
  set("kind", kind);
  set("weights", llvm::join(weights, ", "));
  set("activations", llvm::join(activations, ", "));
  entries.set("bytes", b.getI64IntegerAttr(bytes));
  entries.set("float_bytes", b.getI64IntegerAttr(floatBytes));

  auto rule =
      cast_if_present<StringAttr>(op->removeDiscardableAttr(kSkippedAttrName));
  bool isRefused = !rule && !cause.empty();
  set("status", isQuantized ? "quantized" : isRefused ? "refused" : "skipped");
  if (!isQuantized)
    set("note", isRefused ? StringRef(cause)
                : rule    ? rule.getValue()
                          : "the recipe has no format for it");
  Operation *end = findEnd(op, origins);
  if (Attribute methods = end->removeDiscardableAttr(kMethodsAttrName))
    entries.set("methods", methods);
  end->setDiscardableAttr(kLayerAttrName,
                          entries.getDictionary(b.getContext()));
}

void Labeler::visit(Operation *op) {
  if (op->getNumResults() == 0 || isa<QDQDialect>(op->getDialect()) ||
      multipliesExperts(op))
    return;
  auto role = dyn_cast<ContractionRole>(op);
  SmallVector<Value> factors;
  if (auto product = role ? role.getContraction() : std::nullopt)
    factors = {product->lhs.operand->get(), product->rhs.operand->get()};

  if (std::optional<Layer> layer = findLayer(op, origins)) {
    if (factors.empty())
      for (const Site &site : layer->sites)
        factors.push_back(site.operand->get());
    return label(op, stringifyLayerKind(layer->kind), layer->modulePath,
                 factors,
                 layer->sites.empty()
                     ? "its rows have one element, so codes would save nothing"
                     : "");
  }
  auto composite = dyn_cast<CompositeRole>(op);
  if (composite && composite.hidesContractions())
    return label(op, "attention", getModulePath(op), op->getOperand(0), "");

  auto isWeight = [&](Value operand) { return isMatrixOfWeights(operand); };
  auto weights = llvm::filter_to_vector(op->getOperands(), isWeight);
  if (origins.lookup(op->getResult(0)).isWeight ||
      (weights.empty() && factors.empty()))
    return;
  if (factors.empty())
    factors.assign(weights.begin(), weights.end());
  std::string cause = "QDQ has no quantized form of " +
                      StringRef(describeOp(op)).split(" in module").first.str();
  if (!llvm::all_of(factors, isReal))
    cause = "quantizers take only f32, bf16 and f16";
  label(op, "other", getModulePath(op), factors, cause);
}

void qdq::labelLayers(ModuleOp module) {
  auto findLabel = [](Operation *op) {
    return op->hasAttr(kLayerAttrName) ? WalkResult::interrupt()
                                       : WalkResult::advance();
  };
  if (module.walk(findLabel).wasInterrupted())
    return;
  Labeler labeler(module);
  module.walk([&](Operation *op) { labeler.visit(op); });
}

namespace {
struct LabelLayersPass : qdq::impl::LabelLayersPassBase<LabelLayersPass> {
  void runOnOperation() override { labelLayers(getOperation()); }
};
} // namespace

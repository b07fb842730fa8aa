//===- Quality.cpp - How far outputs have moved ---------------------------===//

#include "qdq/Calibration/Quality.h"
#include "qdq/Builders/Sizes.h"
#include "qdq/Dialect/QDQ/Transforms/Layers.h"
#include "qdq/Runtime/Error.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;

static json::Value describeFigure(double figure) {
  return std::isfinite(figure) ? json::Value(figure) : json::Value("inf");
}

void RelativeError::add(ArrayRef<float> actual, ArrayRef<float> expected) {
  if (actual.size() != expected.size())
    qdqrt::fail("the compiled model gives other sizes than the float one; was "
                "it made from this model?");
  isMeasured = true;
  for (auto [x, y] : llvm::zip_equal(actual, expected)) {
    if (!std::isfinite(y))
      continue;
    double difference = static_cast<double>(x) - y;
    noise += difference * difference;
    signal += static_cast<double>(y) * y;
  }
}

void RelativeError::describe(json::Object &into, StringRef key) const {
  if (isMeasured)
    into[key] = describeFigure(noise == 0 ? 0 : std::sqrt(noise / signal));
}

void Divergence::add(ArrayRef<float> actual, ArrayRef<float> expected,
                     int64_t numClasses) {
  for (size_t start = 0; start < expected.size(); start += numClasses) {
    ArrayRef<float> x = actual.slice(start, numClasses),
                    y = expected.slice(start, numClasses);
    const float *actualTop = llvm::max_element(x), *top = llvm::max_element(y);
    double actualTotal = 0, total = 0, gap = 0;
    for (auto [own, exact] : llvm::zip_equal(x, y)) {
      float ownLog = own - *actualTop, log = exact - *top,
            share = std::exp(log);
      actualTotal += std::exp(ownLog);
      total += share;
      if (share > 0)
        gap += share * (static_cast<double>(log) - ownLog);
    }
    if (!std::isfinite(total))
      continue;
    double divergence = gap / total + std::log(actualTotal / total);
    sum += divergence < 0 ? 0 : divergence;
    numSameTop += actualTop - x.begin() == top - y.begin();
    ++numRows;
  }
}

void Divergence::describe(json::Object &into, StringRef key) const {
  if (numRows > 0)
    into[key] = describeFigure(sum / static_cast<double>(numRows));
}

void Quality::add(Floats actual, ArrayRef<float> expected, bool isLogits) {
  error.add(actual.values, expected);
  if (isLogits && !actual.shape.empty() && actual.shape.back() > 1)
    divergence.add(actual.values, expected, actual.shape.back());
}

void Quality::describe(json::Object &into) const {
  error.describe(into, "error");
  divergence.describe(into, "kl");
  if (divergence.numRows > 0)
    into["same_top"] = static_cast<double>(divergence.numSameTop) /
                       static_cast<double>(divergence.numRows);
}

//===----------------------------------------------------------------------===//
// Which outputs are logits
//===----------------------------------------------------------------------===//

static json::Value parseOrNull(std::optional<StringRef> text) {
  return llvm::expectedToOptional(json::parse(text.value_or("")))
      .value_or(nullptr);
}

/// Lists, for each leaf of one of PyTorch's trees, the nearest key above it.
static void listKeys(const json::Value &tree, StringRef key,
                     std::vector<std::string> &keys) {
  const json::Object *node = tree.getAsObject();
  const json::Array *children =
      node ? node->getArray("children_spec") : nullptr;
  if (!children || !node->getString("type"))
    return keys.push_back(key.str());
  json::Value context = parseOrNull(node->getString("context"));
  const json::Array *names = context.getAsArray();
  for (auto [number, child] : llvm::enumerate(*children))
    listKeys(child,
             names && number < names->size()
                 ? (*names)[number].getAsString().value_or(key)
                 : key,
             keys);
}

/// For each result, the key under which Python gets it.
static std::vector<std::string> nameResults(ModuleOp module) {
  auto text = module->getAttrOfType<StringAttr>(kCallSpecAttrName);
  json::Value parsed = parseOrNull(text ? text.getValue() : "");
  const json::Object *spec = parsed.getAsObject();
  const json::Array *leaves = spec ? spec->getArray("outputs") : nullptr;
  json::Value tree = parseOrNull(leaves ? spec->getString("out_spec") : "");
  if (!tree.getAsArray() || tree.getAsArray()->empty())
    return {};
  std::vector<std::string> keys, names;
  listKeys(tree.getAsArray()->back(), "", keys);
  for (auto [leaf, key] : llvm::zip(*leaves, keys))
    if (const json::Object *fields = leaf.getAsObject();
        fields && (fields->getString("kind") == "tensor" ||
                   fields->getString("kind") == "number"))
      names.push_back(key);
  return names;
}

/// Whether `value` is the result of a linear layer, but for a few ops that keep
/// its width, such as a bias or a cast.
static bool comesFromHead(Value value, const OriginAnalysis &origins) {
  constexpr int kMostOps = 4;
  int64_t width = getTensorType(value).getShape().back();
  for (int count = 0; count <= kMostOps; ++count) {
    Operation *op = value.getDefiningOp();
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!op || op->getNumOperands() == 0 || !type || type.getRank() == 0 ||
        type.getShape().back() != width)
      return false;
    if (std::optional<Layer> layer = findLayer(op, origins))
      return layer->kind == LayerKind::Linear;
    value = op->getOperand(0);
  }
  return false;
}

SmallVector<unsigned> qdq::findLogits(ModuleOp module) {
  OriginAnalysis origins(module);
  std::vector<std::string> names = nameResults(module);
  SmallVector<unsigned> found;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.isPublic() || function.isExternal() ||
        function->hasAttr(kVariantOfAttrName))
      continue;
    DenseSet<int64_t> vocabularies;
    function.walk([&](Operation *op) {
      if (std::optional<Layer> layer = findLayer(op, origins);
          layer && layer->kind == LayerKind::Embedding && !layer->sites.empty())
        vocabularies.insert(getTensorType(layer->sites[0].source)
                                .getShape()
                                .drop_back()
                                .back());
    });
    for (OpOperand &result : function.back().getTerminator()->getOpOperands()) {
      unsigned number = result.getOperandNumber();
      if (!isReal(result.get()) || getTensorType(result.get()).getRank() == 0)
        continue;
      int64_t width = getTensorType(result.get()).getShape().back();
      if (number < names.size() && StringRef(names[number]).ends_with("logits")
              ? width != 1
              : vocabularies.contains(width) &&
                    comesFromHead(result.get(), origins))
        found.push_back(number);
    }
  }
  return found;
}

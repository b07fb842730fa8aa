//===- Presets.cpp - What a preset makes of each layer --------------------===//

#include "qdq/Dialect/QDQ/Transforms/Presets.h"
#include "qdq/Builders/Sizes.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::qdq;

static constexpr int64_t kPresetGroupSize = 32;
/// A layer with less than this share of the weights may be wider at little
/// cost.
static constexpr double kSmallShare = 0.02;
/// A table with less than this share has few rows, whose errors every token
/// gets.
static constexpr double kTinyShare = 0.001;
/// So few terms do not average their errors out.
static constexpr int64_t kFewTerms = 32;

static const Site *findWeight(const Layer &layer) {
  const Site *site = llvm::find_if(layer.sites, [](const Site &each) {
    return each.origin.isWeight && getTensorType(each.source).hasStaticShape();
  });
  return site == layer.sites.end() ? nullptr : site;
}

/// The length of the sum that gives one output.
static int64_t countTerms(const Site &weight) {
  int64_t count = 1;
  for (auto [length, size] : llvm::zip_equal(
           weight.rowBlock, getTensorType(weight.source).getShape()))
    count *= length == kWholeAxis ? size : length;
  return count;
}

static int64_t countElements(const Site &weight) {
  return getTensorType(weight.source).getNumElements();
}

namespace {
/// What the layers of one function say of each other.
struct Census {
  void add(const Layer &layer);
  bool isSmall(const Site &weight, double share = kSmallShare) const {
    return static_cast<double>(countElements(weight)) <
           share * static_cast<double>(numWeights);
  }
  bool isHead(const Layer &layer) const;

  DenseSet<Value> weights, tables;
  DenseSet<int64_t> vocabularies;
  int64_t numWeights = 0;
  const Layer *last = nullptr;
  bool hasAttention = false;
};

class Censuses {
public:
  explicit Censuses(ArrayRef<Layer> layers) {
    for (const Layer &layer : layers)
      (*this)[layer].add(layer);
  }
  Census &operator[](const Layer &layer) {
    return byFunction[layer.op->getParentOfType<FunctionOpInterface>()];
  }

private:
  DenseMap<Operation *, Census> byFunction;
};
} // namespace

void Census::add(const Layer &layer) {
  hasAttention |= layer.kind == LayerKind::Matmul;
  const Site *weight = findWeight(layer);
  if (!weight)
    return;
  last = &layer;
  if (weights.insert(weight->source).second)
    numWeights += countElements(*weight);
  if (layer.kind == LayerKind::Embedding && countTerms(*weight) > 0) {
    tables.insert(weight->source);
    vocabularies.insert(countElements(*weight) / countTerms(*weight));
  }
}

bool Census::isHead(const Layer &layer) const {
  const Site *weight = findWeight(layer);
  if (layer.kind != LayerKind::Linear || !weight || countTerms(*weight) == 0)
    return false;
  return tables.contains(weight->source) ||
         (&layer == last &&
          (isSmall(*weight) || vocabularies.contains(countElements(*weight) /
                                                     countTerms(*weight))));
}

void qdq::chooseWeightFormats(MutableArrayRef<Layer> layers) {
  Censuses censuses(layers);
  for (Layer &layer : layers) {
    const Census &census = censuses[layer];
    layer.isHead = census.isHead(layer);
    Scheme &scheme = layer.schemes.weights;
    if (!scheme.isOpen || !isCoarse(scheme.format))
      continue;
    const Site *weight = findWeight(layer);
    bool isWide = layer.kind == LayerKind::Embedding || layer.isHead ||
                  (layer.kind == LayerKind::Conv && weight &&
                   countTerms(*weight) <= kFewTerms && census.isSmall(*weight));
    if (isWide)
      scheme.format = IntFormatAttr::get(layer.op->getContext(), 8,
                                         /*isUnsigned=*/false);
    // No tensor core multiplies integers by FP8, so rounding the input gains
    // nothing.
    if (Scheme &input = layer.schemes.activations;
        isWide && input.isOpen &&
        isa_and_present<FloatFormatAttr>(input.format))
      input.format = nullptr;
    if (!scheme.statesGroups && isa<IntFormatAttr>(scheme.format))
      scheme.groupSize = isWide ? 0 : kPresetGroupSize;
  }
}

/// A method changes both sides, so the compiler adds one only if both are open.
static bool takesMethods(const LayerSchemes &schemes) {
  return schemes.weights.isOpen && schemes.activations.isOpen;
}

/// An 8-bit float errs by a share of each number, which no change of basis
/// lowers.
static bool errsByShare(const LayerSchemes &schemes) {
  auto isFloat8 = [](FormatAttr format) {
    return isa_and_present<FloatFormatAttr>(format) &&
           format.getTraits().codeWidth >= 8;
  };
  FormatAttr input = schemes.activations.format;
  return isFloat8(schemes.weights.format) && (!input || isFloat8(input));
}

SmallVector<Rung> qdq::listRungs(const Features &features) {
  const LayerSchemes &schemes = features.layer->schemes;
  const Scheme &input = schemes.activations;
  bool gains = takesMethods(schemes) && !errsByShare(schemes);
  bool mayEqualize = input.methods.equalizes.value_or(gains);
  bool mayRotate = features.fitRotation(input.methods.rotation.value_or(
                       gains ? kPresetRotation : 0)) > 0;
  bool hasOpenRange = input.format && input.isOpen;
  SmallVector<Rung> rungs;
  // The survey knows the ranges of features, but not of their mixtures.
  if (hasOpenRange && input.calibrated && input.methods.rotation <= 0)
    rungs = {Rung::Calibrated, Rung::CalibratedEqualized};
  rungs.append({Rung::Plain, Rung::Equalized});
  llvm::erase_if(rungs, [&](Rung rung) {
    return isEqualized(rung) ? !mayEqualize : input.methods.equalizes == true;
  });
  // A softmax feels the absolute error of the logits, which the survey does not
  // judge. And beside so many outputs, or so few, a rotation costs nothing.
  if (mayRotate && features.layer->isHead)
    rungs.clear();
  if (mayRotate)
    rungs.push_back(Rung::Rotated);
  // That share is alike in all layers, so none stands out.
  if (hasOpenRange && !errsByShare(schemes))
    rungs.push_back(Rung::Wide);
  return rungs;
}

bool qdq::isPooled(const Features &features) {
  ArrayRef<int64_t> shape = getTensorType(features.input->source).getShape();
  return llvm::count_if(shape.drop_front(),
                        [](int64_t size) { return size != 1; }) <= 1;
}

/// The rung that is safe for this kind of layer, whatever its input.
static Rung chooseRungByKind(const Features &features, const Census &census) {
  const Layer &layer = *features.layer;
  if (layer.kind == LayerKind::Conv)
    return census.isSmall(*features.weight) &&
                   (features.isDepthwise || isPooled(features))
               ? Rung::Wide
               : Rung::Plain;
  if (errsByShare(layer.schemes) && !layer.isHead)
    return Rung::Plain;
  return layer.schemes.activations.format || layer.isHead ? Rung::Rotated
                                                          : Rung::Equalized;
}

static void setRange(Scheme &input, Rung rung) {
  if (!input.isOpen || !input.format)
    return;
  input.calibrated = isCalibrated(rung);
  input.perRow = !input.calibrated;
  if (rung == Rung::Wide)
    input.format = nullptr;
}

static void setTransforms(const Features &features, Rung rung,
                          bool mayEqualize) {
  LayerSchemes &schemes = features.layer->schemes;
  Methods &methods = schemes.activations.methods;
  bool isOpen = takesMethods(schemes);
  methods.equalizes =
      methods.equalizes.value_or(isOpen && mayEqualize && isEqualized(rung));
  methods.rotation = features.fitRotation(methods.rotation.value_or(
      isOpen && rung == Rung::Rotated ? kPresetRotation : 0));
}

static void leaveInFloat(Layer &layer, StringRef reason) {
  layer.schemes.weights.format = layer.schemes.activations.format = nullptr;
  layer.op->setDiscardableAttr(kSkippedAttrName,
                               StringAttr::get(layer.op->getContext(), reason));
}

static LogicalResult settle(const Features &features, const Census &census) {
  Layer &layer = *features.layer;
  Scheme &weights = layer.schemes.weights;
  Methods &methods = weights.methods;
  auto choice = layer.op->getAttrOfType<ChoiceAttr>(kChoiceAttrName);
  if (choice && choice.getFactors().size() != features.count)
    return emitError(layer.op->getLoc())
           << "the choice" << describeModule(layer.op) << " has "
           << choice.getFactors().size() << " factors, but the layer has "
           << features.count << " features";
  Rung rung = choice ? choice.getRung() : chooseRungByKind(features, census);
  setRange(layer.schemes.activations, rung);
  if (Scheme &input = layer.schemes.activations; input.isOpen)
    input.perPixel = !features.input->pixelBlock.empty();
  bool isOpen = takesMethods(layer.schemes);
  // Rounding so few weights saves nothing beside a float input. And without
  // the mean of the input, their error is a bias.
  if (isOpen && layer.kind == LayerKind::Conv &&
      (!choice || !layer.schemes.activations.format) &&
      countTerms(*features.weight) <= kFewTerms &&
      census.isSmall(*features.weight))
    leaveInFloat(layer, choice
                            ? "its few weights stay in float, as its input does"
                            : "without data, its few weights stay in float");
  // Without data, balancing does a convolution more harm than good.
  setTransforms(features, rung,
                layer.kind == LayerKind::Linear || (choice && weights.format));

  methods.usesGPTQ = methods.usesGPTQ.value_or(
      isOpen && choice && !choice.getIsSynthetic() &&
      layer.kind == LayerKind::Linear && isCoarse(weights.format) &&
      !hasTensorScale(weights.format));
  // GPTQ has made up for the mean of the input already.
  methods.correctsBias =
      weights.format && features.takesBias &&
      methods.correctsBias.value_or(isOpen && choice && !*methods.usesGPTQ);
  return success();
}

/// Attention is as exact in bf16 as its inputs are, unless its scores are huge.
static bool bearsBF16(Operation *op) {
  auto composite = dyn_cast<CompositeRole>(op);
  std::optional<Attention> attention =
      composite ? composite.getAttention() : std::nullopt;
  auto choice = op->getAttrOfType<ChoiceAttr>(kChoiceAttrName);
  return attention && (getFloatType(attention->query).isBF16() ||
                       (choice && choice.getRung() != Rung::Wide));
}

/// Turns off what nothing has turned on.
static void close(Layer &layer, bool hasFeatures) {
  Scheme &weights = layer.schemes.weights, &input = layer.schemes.activations;
  if (!hasFeatures) {
    input.methods = {};
    weights.methods.correctsBias = false;
  }
  input.isOpen = weights.isOpen = false;
}

LogicalResult qdq::settleSchemes(MutableArrayRef<Layer> layers) {
  chooseWeightFormats(layers);
  Censuses censuses(layers);
  for (Layer &layer : layers) {
    Scheme &weights = layer.schemes.weights;
    if (const Site *table = findWeight(layer);
        table && layer.kind == LayerKind::Embedding && weights.isOpen &&
        censuses[layer].isSmall(*table, kTinyShare))
      leaveInFloat(layer, "a preset leaves so small a table in float");
    weights.methods.searchesScales = weights.methods.searchesScales.value_or(
        weights.isOpen && weights.format &&
        weights.format.getTraits().codeWidth < 8 &&
        !hasTensorScale(weights.format));
    if (Scheme &input = layer.schemes.activations; input.isOpen && input.isBF16)
      input.isBF16 = bearsBF16(layer.op);
    std::optional<Features> features = Features::find(layer);
    if (!features)
      setRange(layer.schemes.activations, Rung::Plain);
    else if (failed(settle(*features, censuses[layer])))
      return failure();
    close(layer, features.has_value());
  }
  return success();
}

void qdq::settleSchemesForTraining(MutableArrayRef<Layer> layers) {
  chooseWeightFormats(layers);
  Censuses censuses(layers);
  for (Layer &layer : layers) {
    const Census &census = censuses[layer];
    layer.schemes.activations.isBF16 &= !layer.schemes.activations.isOpen;
    std::optional<Features> features = Features::find(layer);
    // Other models learn to fit one range, which is cheaper.
    if (features && layer.kind == LayerKind::Linear) {
      bool isTied = census.tables.contains(features->weight->source);
      if (census.hasAttention && layer.schemes.activations.format) {
        Rung rung = isTied ? Rung::Wide : Rung::Rotated;
        setTransforms(*features, rung, /*mayEqualize=*/false);
        setRange(layer.schemes.activations, rung);
      }
      std::optional<int64_t> &rotation =
          layer.schemes.activations.methods.rotation;
      // A lookup reads the table as it is.
      rotation = isTied ? 0 : features->fitRotation(rotation.value_or(0));
    }
    close(layer, features.has_value());
    if (layer.kind != LayerKind::Linear)
      layer.schemes.activations.methods.rotation = 0;
  }
}

LogicalResult qdq::settleSchemesForWarmStart(MutableArrayRef<Layer> layers) {
  chooseWeightFormats(layers);
  for (Layer &layer : layers) {
    Scheme &weights = layer.schemes.weights, &input = layer.schemes.activations;
    auto turnOff = [](std::optional<bool> &method) {
      method = method.value_or(false);
    };
    input.isBF16 &= !input.isOpen;
    // Without data, the factors would follow from weights that are to change.
    if (!layer.op->hasAttr(kChoiceAttrName))
      input.methods.equalizes = false;
    bool learnsScales = weights.observer == Observer::Learned;
    if (learnsScales || weights.keepsZeros)
      turnOff(weights.methods.usesGPTQ);
    // Other formats take their scales from the weights at each step.
    if (learnsScales || (weights.format &&
                         weights.format.getTraits().scaling != Scaling::Range))
      turnOff(weights.methods.searchesScales);
  }
  return settleSchemes(layers);
}

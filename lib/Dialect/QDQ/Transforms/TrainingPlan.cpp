//===- TrainingPlan.cpp - The quantizers, for a front end -----------------===//

#include "qdq/Builders/Sizes.h"
#include "qdq/Dialect/QDQ/Transforms/Layers.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;

/// How far a range moves towards that of a batch; null if it widens instead.
static json::Value getMomentum(const Scheme &scheme) {
  switch (scheme.observer) {
  case Observer::Latest:
  case Observer::Histogram:
    return 1.0;
  case Observer::MinMax:
    return nullptr;
  case Observer::MovingAverage:
    return scheme.momentum;
  case Observer::Learned:
    return 0.0;
  }
  llvm_unreachable("unknown observer");
}

/// The axes that share a scale, counted from the end, since a call may have
/// other batch axes than in the example. Null for all of them.
static json::Value getSharedAxes(FakeQuantOp op) {
  if (!op.getBlockAttr())
    return nullptr;
  json::Array axes;
  for (auto [axis, length] : llvm::enumerate(op.getBlockAttr().asArrayRef()))
    if (length != 1)
      axes.push_back(static_cast<int64_t>(axis) - op.getType().getRank());
  return axes;
}

static StringRef getRole(const Layer &layer, const Site &site) {
  auto isWeight = [](const Site &each) { return each.origin.isWeight; };
  if (site.part || llvm::count_if(layer.sites, isWeight) != 1)
    return site.role;
  return isWeight(site) ? "weight" : "input";
}

/// One width for each block, but the same for all samples and all lengths.
static json::Array getWidthsShape(const Scheme &scheme, const Site &site) {
  ArrayRef<int64_t> shape = getTensorType(site.source).getShape();
  std::optional<SmallVector<int64_t>> block = site.getBlock(scheme);
  json::Array sizes;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    bool isBatch = axis == 0 && shape.size() > 1 && !site.origin.isWeight;
    bool varies = block && (*block)[axis] == 1 && ShapedType::isStatic(size);
    if (!isBatch && (site.origin.isWeight || varies || !sizes.empty()))
      sizes.push_back(varies ? size : 1);
  }
  return sizes;
}

static void describeStateless(const Scheme &scheme, const Site &site,
                              json::Object &quantizer) {
  quantizer["is_dynamic"] = true;
  quantizer["is_learned"] = false;
  quantizer["axes"] = nullptr;
  FakeQuantOp op = site.quantizer;
  quantizer["block"] = json::Array(op.getBlock().value_or(ArrayRef<int64_t>()));
  if (scheme.format.getTraits().learnsWidths)
    quantizer["widths_shape"] = getWidthsShape(scheme, site);
}

static LogicalResult verifyLearnable(const Layer &layer, const Scheme &scheme) {
  if (scheme.format.getTraits().learnsWidths) {
    if (scheme.getGroupSize() <= 1)
      return success();
    return emitError(layer.op->getLoc())
           << "learned widths cannot have groups" << describeModule(layer.op);
  }
  if (scheme.observer != Observer::Learned || !scheme.isStateless())
    return success();
  return emitError(layer.op->getLoc())
         << "cannot learn the scales of " << scheme.format.getUserName()
         << describeModule(layer.op)
         << ": that needs a format that takes any scale, and no groups";
}

/// The factors in a shape that broadcasts to the operand, which multiplies by
/// them.
static void describeFactors(const Site &site, json::Object &quantizer) {
  AffineMap map = site.change.featureMap;
  SmallVector<int64_t> shape(getTensorType(site.source).getShape());
  for (auto [axis, size] : llvm::enumerate(shape))
    size = map.isFunctionOfDim(axis) ? size : 1;
  SmallVector<int64_t> strides = computeStrides(shape);
  json::Array factors;
  for (int64_t number : llvm::seq(llvm::product_of(shape))) {
    float factor =
        site.change.factors[map.compose(delinearize(number, strides))[0]];
    factors.push_back(site.origin.isWeight ? factor : 1 / factor);
  }
  quantizer["factors"] = std::move(factors);
  // A call may have other batch axes than the example had.
  quantizer["factors_shape"] = json::Array(
      ArrayRef(shape).drop_while([](int64_t size) { return size == 1; }));
}

static void describeChange(const Site &site, json::Object &quantizer) {
  if (site.change.rotation > 0)
    quantizer["rotation"] = json::Array{
        site.change.rotationAxis - getTensorType(site.source).getRank(),
        site.change.rotation};
  if (site.change.factors)
    describeFactors(site, quantizer);
}

/// For an operand that stays in float, in the basis of the other one.
static json::Object describeFloat(const Layer &layer, const Site &site,
                                  StringRef call) {
  json::Object quantizer{
      {"call", call},
      {"role", getRole(layer, site)},
      {"format", "float"},
      {"symmetric", true},
      {"has_zero_point", false},
      {"axes", nullptr},
      {"is_weight", false},
      {"is_dynamic", true},
      {"momentum", nullptr},
      {"is_learned", false},
      {"keeps_zeros", false},
      {"device", site.origin.device ? site.origin.device.str() : "cpu"}};
  describeChange(site, quantizer);
  return quantizer;
}

static json::Object describeQuantizer(const Layer &layer, const Site &site,
                                      StringRef call,
                                      unsigned checkpointVersion) {
  const Scheme &scheme = layer.getScheme(site);
  FakeQuantOp op = site.quantizer;
  bool isWeight = site.origin.isWeight && op.getType().hasStaticShape();
  json::Object quantizer{
      {"call", call},
      {"role", getRole(layer, site)},
      {"format", scheme.format.getUserName()},
      {"symmetric", scheme.symmetric},
      {"has_zero_point", op.getZeroPoint() != nullptr},
      {"axes", getSharedAxes(op)},
      {"is_weight", isWeight},
      {"is_dynamic", !isWeight && !scheme.calibrated},
      {"momentum", getMomentum(scheme)},
      {"is_learned", scheme.observer == Observer::Learned},
      {"keeps_zeros", isWeight && scheme.keepsZeros},
      {"device", site.origin.device ? site.origin.device.str() : "cpu"}};
  // The groups of a transposed convolution. Scales that are kept follow one
  // axis.
  bool hasBlocks = checkpointVersion > 1 &&
                   scheme.observer != Observer::Learned &&
                   llvm::any_of(op.getBlock().value_or(ArrayRef<int64_t>()),
                                [](int64_t length) { return length > 1; });
  bool isFitted = isWeight && (scheme.methods.searchesScales == true ||
                               op->hasAttr(kGPTQAttrName));
  bool keepsScales =
      isFitted && scheme.format.getTraits().scaling == Scaling::Range;
  if (scheme.isStateless() || hasBlocks || keepsScales)
    describeStateless(scheme, site, quantizer);
  if (keepsScales) {
    quantizer["scales_shape"] = json::Array(op.getScale().getType().getShape());
    quantizer["is_searched"] = scheme.methods.searchesScales == true;
  }
  describeChange(site, quantizer);
  if (ClippingAttr clipping = scheme.clipping) {
    FloatAttr percentile = clipping.getPercentile();
    std::optional<CodeRange> codes = scheme.format.getAffineRange();
    quantizer["clipping"] =
        json::Array{llvm::to_underlying(clipping.getMethod()),
                    percentile ? percentile.getValueAsDouble() : 100.0,
                    codes ? codes->hi - codes->lo : 1};
    quantizer["clips_in_training"] = scheme.observer == Observer::Histogram;
  }
  if (isWeight)
    quantizer["shape"] = json::Array(op.getType().getShape());
  if (auto load = site.source.getDefiningOp<LoadOp>())
    quantizer["weight"] = load.getGlobal();
  return quantizer;
}

LogicalResult qdq::verifyTrainable(ArrayRef<Layer> layers, bool hasData) {
  for (const Layer &layer : layers) {
    const Scheme &input = layer.schemes.activations;
    const Methods &ofWeights = layer.schemes.weights.methods;
    if (input.isBF16)
      return emitError(UnknownLoc::get(layer.op->getContext()))
             << "a recipe for training cannot ask for bf16; use autocast";
    if (input.methods.rotation > 0 && !hasData &&
        !(input.format && layer.schemes.weights.format))
      return emitError(layer.op->getLoc())
             << "cannot train with a rotation" << describeModule(layer.op)
             << ": that needs quantized weights and activations";
    if (input.smoothing > 0)
      return emitError(UnknownLoc::get(layer.op->getContext()))
             << "smoothing changes other layers too, and so cannot be trained "
                "with; use qdq.quantize, or 'equalize' with calibration data";
    bool keepsScales =
        ofWeights.usesGPTQ == true || ofWeights.searchesScales == true;
    if (keepsScales && layer.schemes.weights.observer == Observer::Learned)
      return emitError(layer.op->getLoc())
             << "cannot learn the scales" << describeModule(layer.op)
             << ", since GPTQ or a search fixes them";
    for (auto [name, isOn] :
         {std::pair("equalization", input.methods.equalizes == true),
          std::pair("GPTQ", ofWeights.usesGPTQ == true),
          std::pair("scale search", ofWeights.searchesScales == true),
          std::pair("bias correction", ofWeights.correctsBias == true)})
      if (isOn && !hasData)
        return emitError(UnknownLoc::get(layer.op->getContext()))
               << name << " fits the weights as they are now, and so cannot be "
               << "trained with; to start from it, give qdq.prepare "
                  "calibration data";
  }
  return success();
}

/// Whether checkpoints of that version have no quantizers for such a call.
static bool isUnknownTo(unsigned checkpointVersion, StringRef call) {
  StringRef last = call.drop_front(call.rfind('.') + 1);
  return checkpointVersion == 1 &&
         (last.starts_with("einsum") || last.starts_with("recurrent"));
}

FailureOr<std::string> qdq::describeTrainingPlan(ArrayRef<Layer> layers,
                                                 const Recipe &recipe,
                                                 unsigned checkpointVersion) {
  json::Array quantizers;
  json::Object calls;
  DenseMap<Value, size_t> numbers;
  for (const Layer &layer : layers) {
    auto call = layer.op->getAttrOfType<StringAttr>(kCallAttrName);
    if (!call && llvm::any_of(layer.sites, [](const Site &site) {
          return site.quantizer != nullptr;
        }))
      emitWarning(layer.op->getLoc())
          << "training cannot reach a " << stringifyLayerKind(layer.kind)
          << describeModule(layer.op) << ", so it stays in float";
    if (!call || calls.get(call.getValue()) ||
        isUnknownTo(checkpointVersion, call))
      continue;
    json::Array operands;
    SmallVector<Site, 4> sites(layer.sites.begin(), layer.sites.end());
    if (layer.output)
      sites.push_back(*layer.output);
    for (const Site &site : sites) {
      while (operands.size() < site.place.value_or(0))
        operands.push_back(nullptr);
      Value result =
          site.quantizer ? site.quantizer->getResult(0) : site.change.result;
      if (!result) {
        operands.push_back(nullptr);
        continue;
      }
      if (site.quantizer &&
          failed(verifyLearnable(layer, layer.getScheme(site))))
        return failure();
      auto [number, isNew] = numbers.try_emplace(result, quantizers.size());
      if (isNew)
        quantizers.push_back(
            site.quantizer
                ? describeQuantizer(layer, site, call, checkpointVersion)
                : describeFloat(layer, site, call));
      operands.push_back(number->second);
    }
    calls[call.getValue()] = std::move(operands);
  }
  const Schedule &schedule = recipe.schedule;
  json::Object epochs{{"start", schedule.start},
                      {"freeze_ranges", schedule.freezeRanges},
                      {"freeze_batch_norm", schedule.freezeBatchNorm}};
  json::Object plan{{"calls", std::move(calls)},
                    {"quantizers", std::move(quantizers)},
                    {"schedule", std::move(epochs)}};
  if (!recipe.operatorRules.empty())
    plan["selects_operators"] = true;
  return llvm::formatv("{0:2}", json::Value(std::move(plan))).str();
}

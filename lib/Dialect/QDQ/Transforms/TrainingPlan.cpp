//===- TrainingPlan.cpp - The quantizers, for a front end -----------------===//

#include "Layers.h"
#include "qdq/Utils/Sizes.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;

/// How far a range moves towards that of a batch; null if it widens instead.
static json::Value getMomentum(const Scheme &scheme) {
  switch (scheme.observer) {
  case Observer::Latest:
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
    if (length == kWholeAxis)
      axes.push_back(static_cast<int64_t>(axis) - op.getType().getRank());
  return axes;
}

static StringRef getRole(const Layer &layer, const Site &site) {
  auto isWeight = [](const Site &each) { return each.origin.isWeight; };
  if (llvm::count_if(layer.sites, isWeight) != 1)
    return site.role;
  return isWeight(site) ? "weight" : "input";
}

static json::Object describeQuantizer(const Layer &layer, const Site &site,
                                      StringRef call) {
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
  if (isWeight)
    quantizer["shape"] = json::Array(op.getType().getShape());
  if (auto load = site.source.getDefiningOp<LoadOp>())
    quantizer["weight"] = load.getGlobal();
  return quantizer;
}

std::string qdq::describeTrainingPlan(ArrayRef<Layer> layers,
                                      const Schedule &schedule) {
  json::Array quantizers;
  json::Object calls;
  DenseMap<FakeQuantOp, size_t> numbers;
  for (const Layer &layer : layers) {
    auto call = layer.op->getAttrOfType<StringAttr>(kCallAttrName);
    if (!call && llvm::any_of(layer.sites, [](const Site &site) {
          return site.quantizer != nullptr;
        }))
      emitWarning(layer.op->getLoc())
          << "training cannot reach a " << stringifyLayerKind(layer.kind)
          << describeModule(layer.op) << ", so it stays in float";
    if (!call || calls.get(call.getValue()))
      continue;
    json::Array operands;
    for (const Site &site : layer.sites) {
      if (!site.quantizer) {
        operands.push_back(nullptr);
        continue;
      }
      auto [number, isNew] =
          numbers.try_emplace(site.quantizer, quantizers.size());
      if (isNew)
        quantizers.push_back(describeQuantizer(layer, site, call));
      operands.push_back(number->second);
    }
    calls[call.getValue()] = std::move(operands);
  }
  json::Object epochs{{"start", schedule.start},
                      {"freeze_ranges", schedule.freezeRanges},
                      {"freeze_batch_norm", schedule.freezeBatchNorm}};
  return llvm::formatv(
      "{0:2}", json::Value(json::Object{{"calls", std::move(calls)},
                                        {"quantizers", std::move(quantizers)},
                                        {"schedule", std::move(epochs)}}));
}

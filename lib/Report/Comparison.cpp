//===- Comparison.cpp - A compiled model beside its float form ------------===//

#include "Labels.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Calibration/Quality.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Interfaces/Roles.h"
#include "qdq/Report/Report.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/StringSet.h"

#include <deque>

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;
using Clock = std::chrono::steady_clock;

namespace {
struct Share {
  int64_t count = 0, total = 0;
};

struct LayerRecord {
  /// The next call's result among `results`, if it is there.
  const std::vector<float> *
  takeNext(const std::vector<std::vector<float>> &results) {
    size_t call = numCalls++;
    return call < results.size() ? &results[call] : nullptr;
  }

  /// Its results for the current batch, of which a loop has several and a
  /// branch perhaps none: in float, and quantized alone.
  std::vector<std::vector<float>> exact, rounded;
  /// In the current run.
  size_t numCalls = 0;
  RelativeError alone, accumulated;
  Quality effect;
  SmallVector<const Share *, 2> clipped;
  std::chrono::duration<double> time{};
  bool isQuantized = false;
};

/// What the callbacks do in the current run.
enum class Phase : uint8_t { Exact, Accumulated, Alone, Effect };
} // namespace

struct Comparison::State {
  void instrumentReference(Probe &probe);
  void instrumentQuantized(Probe &probe);
  void watchOutputs(Probe &probe);
  const Share *watchClipping(Probe &probe, Operation *quantizer);
  void onQuantizedResult(LayerRecord &layer, Floats result);

  std::unique_ptr<Probe> reference, quantized;
  json::Array labels;
  llvm::StringMap<LayerRecord> layers;
  std::deque<Share> shares;
  std::vector<std::vector<float>> outputs;
  SmallVector<unsigned> logits;
  Quality quality;
  int64_t numBatches = 0;

  Phase phase = Phase::Exact;
  bool keepsRounded = false;
  /// In `Phase::Effect`, the one layer that is quantized.
  LayerRecord *chosen = nullptr;
  Clock::time_point lastCallback;
};

//===----------------------------------------------------------------------===//
// The two programs
//===----------------------------------------------------------------------===//

static SmallVector<Operation *> getLabelled(ModuleOp module) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (op->hasAttr(kLayerAttrName) && op->getNumResults() > 0 &&
        getFloatType(op->getResult(0)))
      ops.push_back(op);
  });
  return ops;
}

/// Labels the layers of `reference` as those of `quantized` were.
static LogicalResult labelAlike(ModuleOp reference, ModuleOp quantized) {
  llvm::StringSet<> names;
  for (Operation *op : getLabelled(quantized))
    names.insert(readLabel(op, "name"));
  PassManager pm(reference.getContext());
  pm.addPass(createCSEPass());
  if (failed(pm.run(reference)))
    return failure();

  eraseUnusedGlobals(reference);
  labelLayers(reference);
  for (Operation *op : getLabelled(reference)) {
    // The quantizers of a prepared model.
    for (OpOperand &operand : op->getOpOperands())
      if (auto own = operand.get().getDefiningOp<FakeQuantOp>())
        operand.set(own.getInput());
    bool isWhole = names.contains(readLabel(op, "name"));
    op->removeDiscardableAttr(kLayerAttrName);
    if (auto composite = dyn_cast<CompositeRole>(op);
        composite && !isWhole && composite.hidesContractions())
      decomposeComposite(composite);
  }
  reference.walk(
      [](Operation *op) { op->removeDiscardableAttr(kLayerAttrName); });
  labelLayers(reference);

  for (Operation *op : getLabelled(reference))
    if (readLabel(op, "status") != "refused" &&
        !op->getParentOfType<func::FuncOp>()->hasAttr(kVariantOfAttrName) &&
        !names.contains(readLabel(op, "name")))
      return emitError(UnknownLoc::get(reference.getContext()))
             << "the compiled model has no layer '" << readLabel(op, "name")
             << "'; it was made from another model, or by an earlier release";
  return success();
}

/// The quantizers of the activations that `layer` reads, in converted IR.
static llvm::SetVector<Operation *>
findInputQuantizers(Operation *layer, const OriginAnalysis &origins) {
  llvm::SetVector<Operation *> found, visited;
  if (readLabel(layer, "status") == "quantized")
    visited.insert(layer);
  for (size_t next = 0; next < visited.size(); ++next) {
    auto visit = [&](Value value) {
      Operation *op = value.getDefiningOp();
      if (!op || !isa<TensorType>(value.getType()) ||
          origins.lookup(value).isWeight || op->hasAttr(kLayerAttrName))
        return;
      if (isa<QuantizeOp, FakeQuantOp>(op))
        found.insert(op);
      // Only the layer's own parts lead from floats to codes.
      else if (!getFloatType(value) || isa<DequantizeOp, TransferOp>(op) ||
               op->getLoc() == layer->getLoc())
        visited.insert(op);
    };
    visited[next]->walk(
        [&](Operation *op) { llvm::for_each(op->getOperands(), visit); });
  }
  return found;
}

/// A format passes no gradient where it clips.
template <typename OpTy>
static Value buildUnclippedMask(OpTy op) {
  if (op.getFormat().getTraits().gradient != GradientRule::Mask)
    return nullptr;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value input = op.getInput();
  Value ones = buildFilled(b, getSizes(b, input),
                           buildNumber(b, getFloatType(input), 1));
  return FakeQuantGradOp::create(b, input.getType(), ones, input, op.getScale(),
                                 op.getZeroPoint(), op.getFormat(),
                                 op.getBlockAttr());
}

const Share *Comparison::State::watchClipping(Probe &probe,
                                              Operation *quantizer) {
  Share *share = &shares.emplace_back();
  Value mask = isa<QuantizeOp>(quantizer)
                   ? buildUnclippedMask(cast<QuantizeOp>(quantizer))
                   : buildUnclippedMask(cast<FakeQuantOp>(quantizer));
  probe.watch(mask, [this, share](Floats x) {
    if (phase == Phase::Accumulated) {
      share->count += llvm::count(x.values, 0.0F);
      share->total += static_cast<int64_t>(x.values.size());
    }
    lastCallback = Clock::now();
  });
  return share;
}

void Comparison::State::onQuantizedResult(LayerRecord &layer, Floats result) {
  // This run finds its memory warm.
  if (phase == Phase::Alone)
    layer.time += Clock::now() - lastCallback;
  const std::vector<float> *exact = layer.takeNext(layer.exact);
  if (exact && phase == Phase::Accumulated) {
    layer.accumulated.add(result.values, *exact);
  } else if (exact) {
    layer.alone.add(result.values, *exact);
    if (keepsRounded && layer.isQuantized)
      layer.rounded.push_back(result.values.vec());
    llvm::copy(*exact, result.values.begin());
  }
  lastCallback = Clock::now();
}

void Comparison::State::instrumentQuantized(Probe &probe) {
  SmallVector<Operation *> ops = getLabelled(probe.getModule());
  OriginAnalysis origins(probe.getModule());
  auto inputs = llvm::map_to_vector(
      ops, [&](Operation *op) { return findInputQuantizers(op, origins); });
  DenseMap<Operation *, const Share *> watched;
  for (auto [op, quantizers] : llvm::zip_equal(ops, inputs)) {
    LayerRecord *layer = &layers[readLabel(op, "name")];
    layer->isQuantized = readLabel(op, "status") == "quantized";
    for (Operation *quantizer : quantizers) {
      const Share *&share = watched[quantizer];
      if (!share)
        share = watchClipping(probe, quantizer);
      layer->clipped.push_back(share);
    }
    probe.intercept(op->getResult(0),
                    [this, layer](Floats x) { onQuantizedResult(*layer, x); });
  }
}

void Comparison::State::instrumentReference(Probe &probe) {
  for (Operation *op : getLabelled(probe.getModule())) {
    LayerRecord *layer = &layers[readLabel(op, "name")];
    probe.intercept(op->getResult(0), [this, layer](Floats x) {
      if (phase == Phase::Exact)
        layer->exact.push_back(x.values.vec());
      else if (const auto *rounded = layer->takeNext(layer->rounded);
               rounded && layer == chosen && rounded->size() == x.values.size())
        llvm::copy(*rounded, x.values.begin());
    });
  }
}

void Comparison::State::watchOutputs(Probe &probe) {
  auto functions = llvm::to_vector(probe.getModule().getOps<func::FuncOp>());
  for (func::FuncOp function : functions) {
    if (!function.isPublic())
      continue;
    Operation *end = function.back().getTerminator();
    outputs.resize(std::max<size_t>(outputs.size(), end->getNumOperands()));
    for (OpOperand &output : end->getOpOperands()) {
      if (!getFloatType(output.get()))
        continue;
      probe.watch(
          output.get(), [this, number = output.getOperandNumber()](Floats x) {
            if (phase == Phase::Exact)
              outputs[number] = x.values.vec();
            else if (phase != Phase::Alone)
              (chosen ? chosen->effect : quality)
                  .add(x, outputs[number], llvm::is_contained(logits, number));
          });
    }
  }
  probe.dropResults();
}

//===----------------------------------------------------------------------===//
// Comparison
//===----------------------------------------------------------------------===//

Comparison::Comparison(std::unique_ptr<State> state)
    : state(std::move(state)) {}
Comparison::Comparison(Comparison &&) noexcept = default;
Comparison::~Comparison() = default;

FailureOr<Comparison> Comparison::create(Program reference, Program quantized,
                                         const qdqrt::RunOptions &options) {
  if (failed(labelAlike(*reference.module, *quantized.module)))
    return failure();
  auto state = std::make_unique<State>();
  state->logits = findLogits(*reference.module);
  state->labels = describeLayers(quantized);
  state->reference = std::make_unique<Probe>(*reference.module);
  state->quantized = std::make_unique<Probe>(*quantized.module);
  state->instrumentReference(*state->reference);
  state->instrumentQuantized(*state->quantized);
  state->watchOutputs(*state->reference);
  state->watchOutputs(*state->quantized);
  if (failed(state->reference->compile(reference.weights, options)) ||
      failed(state->quantized->compile(quantized.weights, options)))
    return failure();
  return Comparison(std::move(state));
}

LogicalResult Comparison::add(const qdqrt::TensorMap &batch, const Twine &name,
                              bool findsEffects,
                              const qdqrt::RunOptions &options) {
  auto run = [&](Probe &probe, Phase phase, LayerRecord *chosen = nullptr) {
    state->phase = phase;
    state->chosen = chosen;
    for (auto &[key, layer] : state->layers)
      layer.numCalls = 0;
    state->lastCallback = Clock::now();
    return succeeded(probe.run(batch, name, options));
  };
  state->keepsRounded = findsEffects;
  for (auto &[key, layer] : state->layers)
    layer.exact.clear();
  if (!run(*state->reference, Phase::Exact) ||
      !run(*state->quantized, Phase::Accumulated) ||
      !run(*state->quantized, Phase::Alone))
    return failure();
  ++state->numBatches;
  for (auto &[key, layer] : state->layers) {
    if (!layer.rounded.empty() &&
        !run(*state->reference, Phase::Effect, &layer))
      return failure();
    layer.rounded.clear();
  }
  return success();
}

json::Object Comparison::describe() const {
  json::Array labels = state->labels;
  for (json::Value &each : labels) {
    json::Object &label = *each.getAsObject();
    auto found = state->layers.find(label.getString("name").value_or(""));
    if (found == state->layers.end() || !found->second.alone.isMeasured)
      continue;
    const LayerRecord &layer = found->second;
    layer.alone.describe(label, "alone");
    layer.accumulated.describe(label, "accumulated");
    layer.effect.error.describe(label, "effect");
    layer.effect.divergence.describe(label, "kl");
    label["seconds"] =
        layer.time.count() / static_cast<double>(state->numBatches);
    for (const Share *share : layer.clipped)
      if (share->total > 0)
        label["clipped"] = std::max(label.getNumber("clipped").value_or(0),
                                    static_cast<double>(share->count) /
                                        static_cast<double>(share->total));
  }
  json::Object result{{"layers", std::move(labels)}};
  state->quality.describe(result);
  return result;
}

//===- ChooseSchemes.cpp - A rung for each layer --------------------------===//

#include "qdq/Calibration/ChooseSchemes.h"
#include "Ladder.h"
#include "qdq/Calibration/Passes.h"
#include "qdq/Calibration/Quality.h"
#include "qdq/Dialect/QDQ/Transforms/Presets.h"
#include "qdq/Execution/EmbedWeights.h"
#include "qdq/Interfaces/Roles.h"

#include <deque>

namespace mlir::qdq {
#define GEN_PASS_DEF_CHOOSESCHEMESPASS
#include "qdq/Calibration/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

/// One in so many batches is held out, or that share of the only one.
static constexpr size_t kHeldOutPeriod = 4;

namespace {
struct SurveyedGroup {
  SurveyedGroup(FeatureGroup group, Ladder::Demands demands)
      : members(std::move(group)), ladder(members, demands) {}

  FeatureGroup members;
  Ladder ladder;
  FeatureStatistics statistics = {};
};

/// The mean square of each feature of attention's queries and of its keys.
struct SurveyedAttention {
  Rung chooseRung() const;

  SmallVector<Operation *, 2> ops;
  double scale = 0;
  FeatureStatistics queries, keys;
};

/// Runs the float model over the batches that give ranges, and then over those
/// that judge them.
class Survey {
public:
  Survey(Probe &probe, MutableArrayRef<Layer> layers, bool hasLogits,
         bool isSynthetic);

  LogicalResult run(const Batches &batches, const qdqrt::RunOptions &options);
  void annotate() const;

private:
  void watch(SurveyedGroup &group);
  void watchAttention(const Layer &layer);

  Probe &probe;
  bool isSynthetic;
  std::deque<SurveyedGroup> groups;
  /// By the name of the layer.
  llvm::StringMap<SurveyedAttention> attentions;
  /// The names of the layers whose weights the ladder has.
  llvm::StringSet<> weighed;
  bool isJudging = false;
  /// The part of a batch that counts.
  double begin = 0, end = 1;
};
} // namespace

Survey::Survey(Probe &probe, MutableArrayRef<Layer> layers, bool hasLogits,
               bool isSynthetic)
    : probe(probe), isSynthetic(isSynthetic) {
  auto needsData = [](const Features &features) {
    const auto &[weights, input, biases, outputs] = features.layer->schemes;
    return (weights.isOpen && input.isOpen) || (input.isOpen && input.format) ||
           input.methods.equalizes == true ||
           weights.methods.correctsBias == true;
  };
  std::vector<FeatureGroup> all = groupByFeatures(layers);
  Ladder::Demands demands;
  bool isSeparable = llvm::any_of(
      all, [](const FeatureGroup &group) { return group[0].isDepthwise; });
  // The channels of a separable network swing from picture to picture, far
  // beyond any calibration. A model's own text says as little of other text.
  demands.mayCalibrate = !isSeparable && !isSynthetic;
  // A head averages errors out, but features reach the user with all of them.
  demands.isExacting = !hasLogits;
  for (FeatureGroup &group : all) {
    if (llvm::none_of(group, needsData))
      continue;
    // The ladder has the rungs of the first.
    std::iter_swap(
        group.begin(),
        llvm::max_element(group, [](const Features &lhs, const Features &rhs) {
          return listRungs(lhs).size() < listRungs(rhs).size();
        }));
    watch(groups.emplace_back(std::move(group), demands));
  }
  for (const Layer &layer : layers)
    if (layer.schemes.activations.isOpen && layer.schemes.activations.isBF16)
      watchAttention(layer);
}

void Survey::watchAttention(const Layer &layer) {
  auto composite = dyn_cast<CompositeRole>(layer.op);
  std::optional<Attention> attention =
      composite ? composite.getAttention() : std::nullopt;
  if (!attention || !getFloatType(attention->query).isF32())
    return;
  SurveyedAttention &surveyed = attentions[layer.name];
  surveyed.ops.push_back(layer.op);
  surveyed.scale = attention->scale;
  for (auto [value, statistics] :
       {std::pair(attention->query, &surveyed.queries),
        std::pair(attention->key, &surveyed.keys)})
    probe.watch(probe.lookup(value), [this, statistics = statistics](Floats x) {
      Slab::forEach(x, static_cast<int64_t>(x.shape.size()) - 1,
                    /*isSample=*/false, begin, end, [&](const Slab &slab) {
                      statistics->add(slab, /*share=*/1);
                    });
    });
}

/// The error of a score is the relative error of its probability.
Rung SurveyedAttention::chooseRung() const {
  // The RMS of the relative error of a product of two bf16 numbers.
  constexpr double kProductError = 0.0024, kTolerance = 0.015;
  if (queries.empty() || keys.empty())
    return Rung::Wide;
  double sum = 0;
  for (auto [query, key] : llvm::zip(queries.getRMS(), keys.getRMS()))
    sum += std::pow(static_cast<double>(query) * key, 2);
  return kProductError * std::abs(scale) * std::sqrt(sum) <= kTolerance
             ? Rung::Plain
             : Rung::Wide;
}

void Survey::watch(SurveyedGroup &group) {
  DenseSet<Value> watched;
  for (const Features &features : group.members) {
    if (Value weight = features.weight->source; watched.insert(weight).second)
      probe.watch(probe.lookup(weight), [this, &group, &features](Floats x) {
        if (!isJudging && weighed.insert(features.layer->name).second)
          group.ladder.addWeight(features, x);
      });
    if (Value input = features.input->source; watched.insert(input).second)
      probe.watch(probe.lookup(input), [this, &group, &features](Floats x) {
        Slab::forEach(x, features.inputAxis,
                      features.layer->kind == LayerKind::Conv, begin, end,
                      [&](const Slab &slab) {
                        if (isJudging)
                          group.ladder.judge(slab);
                        // Each counts alike, so that padding and a model's
                        // first token do not drown the rest.
                        group.statistics.add(slab, 1 / slab.energy);
                      });
      });
  }
}

LogicalResult Survey::run(const Batches &batches,
                          const qdqrt::RunOptions &options) {
  size_t count = batches.size(), period = std::min(count, kHeldOutPeriod);
  auto feed = [&](size_t number) {
    if (count > 1 && isJudging != (number % period == period - 1))
      return success();
    return batches.read(number, [&](const qdqrt::TensorMap &batch,
                                    const Twine &name) {
      return LogicalResult(probe.run(batch, "calibration " + name, options));
    });
  };
  auto feedAll = [&] {
    return success(llvm::all_of(llvm::seq(count), [&](size_t number) {
      return succeeded(feed(number));
    }));
  };
  if (count == 1)
    end = 1 - 1.0 / kHeldOutPeriod;
  if (failed(feedAll()))
    return failure();
  for (SurveyedGroup &group : groups)
    group.ladder.prepare(group.statistics);
  isJudging = true;
  if (count == 1)
    begin = std::exchange(end, 1);
  return feedAll();
}

void Survey::annotate() const {
  for (const auto &[name, attention] : attentions) {
    Builder b(attention.ops[0]);
    DenseF32ArrayAttr none = b.getDenseF32ArrayAttr({});
    auto choice = ChoiceAttr::get(b.getContext(), attention.chooseRung(), none,
                                  none, isSynthetic);
    for (Operation *op : attention.ops)
      op->setDiscardableAttr(kChoiceAttrName, choice);
  }
  for (const SurveyedGroup &group : groups) {
    Builder b(group.members[0].layer->op);
    int64_t count = group.members[0].count;
    // Such as an expert that no input was routed to.
    bool isUnreached = group.statistics.empty();
    auto factors = b.getDenseF32ArrayAttr(
        isUnreached ? SmallVector<float>(count, 1)
                    : group.ladder.chooseFactors(group.statistics));
    auto means = b.getDenseF32ArrayAttr(
        isUnreached ? SmallVector<float>(count) : group.statistics.getMeans());
    Rung chosen = group.ladder.chooseRung();
    for (const Features &features : group.members) {
      SmallVector<Rung> rungs = listRungs(features);
      const Rung *own = llvm::lower_bound(ArrayRef(rungs).drop_back(), chosen);
      features.layer->op->setDiscardableAttr(
          kChoiceAttrName,
          ChoiceAttr::get(b.getContext(), *own, factors, means, isSynthetic));
    }
  }
}

std::unique_ptr<Probe> qdq::chooseSchemes(ModuleOp module, const Recipe &recipe,
                                          const qdqrt::TensorMap &weights,
                                          const Batches &batches,
                                          bool isSynthetic,
                                          const qdqrt::RunOptions &options) {
  FailureOr<std::vector<Layer>> layers = findLayers(module, recipe);
  if (failed(layers))
    return nullptr;
  chooseWeightFormats(*layers);
  auto probe = std::make_unique<Probe>(module);
  Survey survey(*probe, *layers, !findLogits(module).empty(), isSynthetic);
  if (failed(probe->compile(weights, options)) ||
      failed(survey.run(batches, options)))
    return nullptr;
  survey.annotate();
  probe->unload();
  probe->silence();
  return probe;
}

namespace {
struct ChooseSchemesPass : qdq::impl::ChooseSchemesPassBase<ChooseSchemesPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addDialectsForRunning(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (batches.empty()) {
      emitError(module.getLoc(),
                "there is no calibration data; pass some batches");
      return signalPassFailure();
    }
    FailureOr<qdqrt::TensorMap> tensors = readWeights(module, weights);
    Batches data(&getContext());
    FailureOr<Recipe> loaded = loadRecipe(&getContext(), recipe);
    if (failed(loaded) || failed(tensors) || failed(data.addFiles(batches)) ||
        !chooseSchemes(module, *loaded, *tensors, data, /*isSynthetic=*/false,
                       {}))
      signalPassFailure();
  }
};
} // namespace

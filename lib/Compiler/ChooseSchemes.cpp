//===- ChooseSchemes.cpp - A rung for each layer --------------------------===//

#include "ChooseSchemes.h"
#include "EmbedWeights.h"
#include "Ladder.h"
#include "qdq/Compiler/Passes.h"
#include "qdq/Dialect/QDQ/Transforms/Presets.h"

#include <deque>

namespace mlir::qdq {
#define GEN_PASS_DEF_CHOOSESCHEMESPASS
#include "qdq/Compiler/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

/// One in so many batches is held out, or that share of the only one.
static constexpr size_t kHeldOutPeriod = 4;

namespace {
struct SurveyedGroup {
  explicit SurveyedGroup(FeatureGroup group)
      : members(std::move(group)), ladder(members) {}

  FeatureGroup members;
  Ladder ladder;
  FeatureStatistics statistics = {};
};

/// Runs the float model over the batches that give ranges, and then over those
/// that judge them.
class Survey {
public:
  Survey(Probe &probe, MutableArrayRef<Layer> layers);

  LogicalResult run(const Batches &batches, const qdqrt::RunOptions &options);
  void annotate(bool isSynthetic) const;

private:
  void watch(SurveyedGroup &group);

  Probe &probe;
  std::deque<SurveyedGroup> groups;
  /// The names of the layers whose weights the ladder has.
  llvm::StringSet<> weighed;
  bool isJudging = false;
  /// The part of a batch that counts.
  double begin = 0, end = 1;
};
} // namespace

Survey::Survey(Probe &probe, MutableArrayRef<Layer> layers) : probe(probe) {
  auto needsData = [](const Features &features) {
    const auto &[weights, input, biases] = features.layer->schemes;
    return (weights.isOpen && input.isOpen) || (input.isOpen && input.format) ||
           input.methods.equalizes == true ||
           weights.methods.correctsBias == true;
  };
  for (FeatureGroup &group : groupByFeatures(layers)) {
    if (llvm::none_of(group, needsData))
      continue;
    // The ladder has the rungs of the first.
    std::iter_swap(
        group.begin(),
        llvm::max_element(group, [](const Features &lhs, const Features &rhs) {
          return listRungs(lhs).size() < listRungs(rhs).size();
        }));
    watch(groups.emplace_back(std::move(group)));
  }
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
                        group.statistics.add(slab);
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

void Survey::annotate(bool isSynthetic) const {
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
    if (getenv("SHOW"))
      llvm::errs() << stringifyRung(chosen) << " "
                   << group.members[0].layer->name << "\n";
    for (const Features &features : group.members) {
      SmallVector<Rung> rungs = listRungs(features);
      const Rung *own = llvm::lower_bound(ArrayRef(rungs).drop_back(), chosen);
      features.layer->op->setDiscardableAttr(
          kChoiceAttrName,
          ChoiceAttr::get(b.getContext(), *own, factors, means, isSynthetic));
    }
  }
}

std::unique_ptr<Probe> qdq::chooseSchemes(ModuleOp module, StringRef recipe,
                                          const qdqrt::TensorMap &weights,
                                          const Batches &batches,
                                          bool isSynthetic,
                                          const qdqrt::RunOptions &options) {
  FailureOr<Recipe> loaded = loadRecipe(module.getContext(), recipe);
  if (failed(loaded))
    return nullptr;
  FailureOr<std::vector<Layer>> layers = findLayers(module, *loaded);
  if (failed(layers))
    return nullptr;
  chooseWeightFormats(*layers);
  auto probe = std::make_unique<Probe>(module);
  Survey survey(*probe, *layers);
  if (failed(probe->compile(weights, options)) ||
      failed(survey.run(batches, options)))
    return nullptr;
  survey.annotate(isSynthetic);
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
    if (failed(tensors) || failed(data.addFiles(batches)) ||
        !chooseSchemes(module, recipe, *tensors, data, /*isSynthetic=*/false,
                       {}))
      signalPassFailure();
  }
};
} // namespace

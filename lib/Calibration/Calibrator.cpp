//===- Calibrator.cpp - All that needs sample inputs ----------------------===//

#include "qdq/Calibration/Calibrator.h"
#include "Methods.h"
#include "RangeFinder.h"
#include "qdq/Calibration/Passes.h"
#include "qdq/Execution/EmbedWeights.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_CALIBRATEPASS
#include "qdq/Calibration/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

static bool hasObservers(ModuleOp module) {
  return module.walk([](ObserveOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

static bool changesWeights(ModuleOp module) {
  auto check = [](FakeQuantOp op) {
    return op->hasAttr(kSmoothingAttrName) || op->hasAttr(kGPTQAttrName)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return module.walk(check).wasInterrupted();
}

bool Calibrator::isNeeded(ModuleOp module) {
  return hasObservers(module) || changesWeights(module);
}

LogicalResult Calibrator::changeWeights(const Batches &batches,
                                        const qdqrt::RunOptions &options) {
  qdqrt::TensorMap all = weights;
  if (failed(smooth(module, all, batches, options)) ||
      failed(roundByGPTQ(module, all, batches, options)))
    return failure();
  if (!program) {
    embedNewWeights(module, all, weights);
    return success();
  }
  program->weights = std::move(all);
  program->extractConstants();
  return success();
}

LogicalResult Calibrator::finish(const Batches &batches,
                                 const qdqrt::RunOptions &options) {
  if (changesWeights(module) && failed(changeWeights(batches, options)))
    return failure();
  RangeFinder ranges(module, weights);
  auto observe = [&](const qdqrt::TensorMap &batch, const Twine &name) {
    return ranges.observe(batch, name, options);
  };
  if (hasObservers(module) && failed(batches.forEach(observe)))
    return failure();
  return ranges.finish();
}

namespace {
struct CalibratePass : qdq::impl::CalibratePassBase<CalibratePass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addDialectsForRunning(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!Calibrator::isNeeded(module))
      return markAllAnalysesPreserved();
    FailureOr<qdqrt::TensorMap> tensors = readWeights(module, weights);
    if (failed(tensors))
      return signalPassFailure();
    Batches data(&getContext());
    if ((!batches.empty() && failed(data.addFiles(batches))) ||
        failed(Calibrator(module, *tensors).finish(data)))
      signalPassFailure();
  }
};
} // namespace

//===- Calibrator.cpp - All that needs sample inputs ----------------------===//

#include "qdq/Compiler/Calibrator.h"
#include "EmbedWeights.h"
#include "Methods.h"
#include "RangeFinder.h"
#include "qdq/Compiler/Passes.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_CALIBRATEPASS
#include "qdq/Compiler/Passes.h.inc"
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

Calibrator::Calibrator(ModuleOp module, const qdqrt::TensorMap &weights)
    : module(module), weights(weights),
      ranges(std::make_unique<RangeFinder>(module, weights)) {
  if (changesWeights(module))
    batches = std::make_unique<Batches>(module.getContext());
}

Calibrator::Calibrator(Program &program)
    : Calibrator(*program.module, program.weights) {
  this->program = &program;
}

Calibrator::Calibrator(Calibrator &&) noexcept = default;
Calibrator::~Calibrator() = default;

LogicalResult Calibrator::observe(const qdqrt::TensorMap &batch,
                                  const Twine &name,
                                  const qdqrt::RunOptions &options) {
  return batches ? batches->add(batch, name)
                 : ranges->observe(batch, name, options);
}

LogicalResult Calibrator::observeFiles(StringRef path) {
  if (batches)
    return batches->addFiles(path);
  Batches files(module.getContext());
  if (failed(files.addFiles(path)))
    return failure();
  return files.forEach([&](const qdqrt::TensorMap &batch, const Twine &name) {
    return observe(batch, name);
  });
}

LogicalResult Calibrator::changeWeights(const qdqrt::RunOptions &options) {
  qdqrt::TensorMap all = weights;
  if (failed(smooth(module, all, *batches, options)) ||
      failed(roundByGPTQ(module, all, *batches, options)))
    return failure();
  if (!program) {
    embedNewWeights(module, all, weights);
    return success();
  }
  program->weights = std::move(all);
  program->extractConstants();
  return success();
}

LogicalResult Calibrator::finish(const qdqrt::RunOptions &options) {
  auto findRanges = [&](const qdqrt::TensorMap &batch, const Twine &name) {
    return ranges->observe(batch, name, options);
  };
  if (batches &&
      (failed(changeWeights(options)) ||
       (hasObservers(module) && failed(batches->forEach(findRanges)))))
    return failure();
  batches = nullptr;
  // The loaded model goes with it.
  return std::exchange(ranges, std::make_unique<RangeFinder>(module, weights))
      ->finish();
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
    Calibrator calibrator(module, *tensors);
    if ((!batches.empty() && failed(calibrator.observeFiles(batches))) ||
        failed(calibrator.finish()))
      signalPassFailure();
  }
};
} // namespace

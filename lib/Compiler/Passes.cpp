//===- Passes.cpp - Passes that compute the weights -----------------------===//

#include "qdq/Compiler/Passes.h"
#include "qdq/Calibration/Batches.h"
#include "qdq/Calibration/Calibrator.h"
#include "qdq/Conversion/Passes.h"
#include "qdq/Execution/EmbedWeights.h"

#include "mlir/Dialect/Quant/IR/Quant.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_EMBEDWEIGHTSPASS
#define GEN_PASS_DEF_TOQUANTPASS
#include "qdq/Compiler/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

namespace {
struct EmbedWeightsPass : qdq::impl::EmbedWeightsPassBase<EmbedWeightsPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addDialectsForRunning(registry);
  }

  void runOnOperation() override {
    if (failed(embedWeights(getOperation(), weights)))
      signalPassFailure();
  }
};

struct ToQuantPass : qdq::impl::ToQuantPassBase<ToQuantPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<quant::QuantDialect>();
    addDialectsForRunning(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    // It fails if an observer has yet to see data.
    if (failed(Calibrator(module, {}).finish(Batches(&getContext()))))
      return signalPassFailure();
    splitWeightQuantizers(module);
    if (failed(embedWeights(module, weights)) || failed(convertToQuant(module)))
      signalPassFailure();
  }
};
} // namespace

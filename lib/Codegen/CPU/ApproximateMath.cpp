//===- ApproximateMath.cpp - Polynomials for the common functions ---------===//

#include "qdq/Codegen/CPU/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_APPROXIMATEMATHPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;

namespace {
struct ApproximateMathPass
    : qdq::cpu::impl::ApproximateMathPassBase<ApproximateMathPass> {
  LogicalResult initialize(MLIRContext *context) override {
    // Not `sin` and `cos`, whose polynomials lose digits on large arguments.
    auto isAccurate = [](StringRef name) {
      return llvm::is_contained({"math.erf", "math.exp", "math.log", "math.tanh"},
                                name);
    };
    RewritePatternSet set(context);
    populateMathF32ExpansionPatterns(set, isAccurate);
    populateMathPolynomialApproximationPatterns(set, isAccurate);
    // Conversions of bf16 would call functions that not every system has.
    arith::populateExpandBFloat16Patterns(set);
    patterns = std::move(set);
    return success();
  }

  void runOnOperation() override {
    if (failed(applyPatternsGreedily(getOperation(), patterns)))
      signalPassFailure();
  }

  FrozenRewritePatternSet patterns;
};
} // namespace

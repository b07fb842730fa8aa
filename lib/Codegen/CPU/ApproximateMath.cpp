//===- ApproximateMath.cpp - Polynomials for the common functions ---------===//

#include "qdq/Codegen/CPU/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_APPROXIMATEMATHPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;

/// `erf(x) = x * P(x^2) / Q(x^2)`, a minimax fit on [-4, 4]. In f32 it is
/// within 4e-7 of the true value, relatively, and exactly 1 at the end. It
/// takes fewer instructions than upstream's, which matters in GELU.
static LogicalResult approximateErf(math::ErfOp op, PatternRewriter &rewriter) {
  constexpr float kEnd = 4;
  constexpr float kP[] = {1.98678254e-06F, 0.000284566835F, 0.0038833695F,
                          0.0531018227F,   0.19354561F,     1.12837911F};
  constexpr float kQ[] = {3.74202245e-05F, 0.00118557806F, 0.0152073009F,
                          0.115350232F,    0.504857898F,   1};
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return rewriter.notifyMatchFailure(op, "is not f32");

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto number = [&](float value) {
    return createScalarOrSplatConstant(b, b.getLoc(), op.getType(),
                                       APFloat(value));
  };
  // A comparison, which unlike `minnumf` keeps NaN.
  auto limit = [&](Value x, arith::CmpFPredicate isBeyond, float end) -> Value {
    return arith::SelectOp::create(
        b, arith::CmpFOp::create(b, isBeyond, x, number(end)), number(end), x);
  };
  Value x = limit(limit(op.getOperand(), arith::CmpFPredicate::OGT, kEnd),
                  arith::CmpFPredicate::OLT, -kEnd);
  Value square = arith::MulFOp::create(b, x, x);
  auto evaluate = [&](ArrayRef<float> coefficients) {
    Value sum = number(coefficients.front());
    for (float coefficient : coefficients.drop_front())
      sum = math::FmaOp::create(b, sum, square, number(coefficient));
    return sum;
  };
  Value numerator = arith::MulFOp::create(b, x, evaluate(kP));
  rewriter.replaceOpWithNewOp<arith::DivFOp>(op, numerator, evaluate(kQ));
  return success();
}

/// Upstream's expansion chooses NaN among 16-bit values, which LLVM then does
/// lane by lane.
static LogicalResult roundToBFloat16(arith::TruncFOp op,
                                     PatternRewriter &rewriter) {
  auto type = dyn_cast<VectorType>(op.getIn().getType());
  if (!type || !type.getElementType().isF32() || op.getRoundingmodeAttr() ||
      !getElementTypeOrSelf(op.getType()).isBF16())
    return rewriter.notifyMatchFailure(op, "is not a vector from f32 to bf16");

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value bits =
      arith::BitcastOp::create(b, type.clone(b.getI32Type()), op.getIn());
  auto number = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), bits.getType(), value);
  };
  Value isOdd = arith::AndIOp::create(
      b, arith::ShRUIOp::create(b, bits, number(16)), number(1));
  Value rounded = arith::AddIOp::create(
      b, bits, arith::AddIOp::create(b, isOdd, number(0x7FFF)));
  Value isNaN = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, op.getIn(),
                                      op.getIn());
  Value quiet = arith::OrIOp::create(b, bits, number(0x400000));
  Value upper = arith::ShRUIOp::create(
      b, arith::SelectOp::create(b, isNaN, quiet, rounded), number(16));
  rewriter.replaceOpWithNewOp<arith::BitcastOp>(
      op, op.getType(),
      arith::TruncIOp::create(b, type.clone(b.getI16Type()), upper));
  return success();
}

namespace {
struct ApproximateMathPass
    : qdq::cpu::impl::ApproximateMathPassBase<ApproximateMathPass> {
  LogicalResult initialize(MLIRContext *context) override {
    // Not `sin` and `cos`, whose polynomials lose digits on large arguments.
    auto isAccurate = [](StringRef name) {
      return llvm::is_contained(
          {"math.erf", "math.exp", "math.log", "math.tanh"}, name);
    };
    RewritePatternSet set(context);
    populateMathF32ExpansionPatterns(set, isAccurate);
    populateMathPolynomialApproximationPatterns(set, isAccurate);
    set.add(approximateErf, /*benefit=*/2);
    // Conversions of bf16 would call functions that not every system has.
    arith::populateExpandBFloat16Patterns(set);
    set.add(roundToBFloat16, /*benefit=*/2);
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

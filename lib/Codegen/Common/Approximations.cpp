//===- Approximations.cpp - Polynomials that every target shares ----------===//

#include "qdq/Codegen/Common/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/TypeUtilities.h"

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

void qdq::populateMathApproximations(RewritePatternSet &patterns) {
  // Not `sin` and `cos`, whose polynomials lose digits on large arguments.
  auto isAccurate = [](StringRef name) {
    return llvm::is_contained({"math.erf", "math.exp", "math.log", "math.tanh"},
                              name);
  };
  populateMathF32ExpansionPatterns(patterns, isAccurate);
  populateMathPolynomialApproximationPatterns(patterns, isAccurate);
  patterns.add(approximateErf, /*benefit=*/2);
}

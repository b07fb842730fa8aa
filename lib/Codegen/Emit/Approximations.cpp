//===- Approximations.cpp - Polynomials that every target shares ----------===//

#include "qdq/Codegen/Emit/Approximations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;

static Value buildReal(ImplicitLocOpBuilder &b, Value like, float value) {
  return createScalarOrSplatConstant(b, b.getLoc(), like.getType(),
                                     APFloat(value));
}

/// It keeps NaN.
static Value clampReal(ImplicitLocOpBuilder &b, Value x, float least,
                       float most) {
  x = arith::MinimumFOp::create(b, x, buildReal(b, x, most));
  return arith::MaximumFOp::create(b, x, buildReal(b, x, least));
}

/// The highest power comes first.
static Value evaluatePolynomial(ImplicitLocOpBuilder &b, Value x,
                                ArrayRef<float> coefficients) {
  Value sum = buildReal(b, x, coefficients.front());
  for (float coefficient : coefficients.drop_front())
    sum = math::FmaOp::create(b, sum, x, buildReal(b, x, coefficient));
  return sum;
}

/// Added to a number, this rounds it to some `n`, and leaves `n - 1` as an
/// exponent field in the lowest bits.
static constexpr float kRounder = 0x1.8p23F + 126;
/// The arguments of `exp` beyond these give 0 and infinity.
static constexpr float kLeastExponent = -87.5F, kMostExponent = 89;

/// `2^(n - 1)`, from a number to which `kRounder` was added.
static Value buildHalfPower(ImplicitLocOpBuilder &b, Value biased) {
  Type bitsType = b.getI32Type();
  if (auto shaped = dyn_cast<ShapedType>(biased.getType()))
    bitsType = shaped.clone(bitsType);
  Value field = arith::ShLIOp::create(
      b, arith::BitcastOp::create(b, bitsType, biased),
      createScalarOrSplatConstant(b, b.getLoc(), bitsType, 23));
  return arith::BitcastOp::create(b, biased.getType(), field);
}

/// `exp(x) = 2^(n - 1) * 2 exp(r)`, with a minimax fit for `|r| <= ln(2) / 2`.
/// It is 0 below 2e-38, and takes two thirds of the instructions of upstream's.
static LogicalResult approximateExp(math::ExpOp op, PatternRewriter &rewriter) {
  constexpr float kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F;
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return rewriter.notifyMatchFailure(op, "is not f32");

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value x = clampReal(b, op.getOperand(), kLeastExponent, kMostExponent);
  Value rounder = buildReal(b, x, kRounder);
  Value biased = math::FmaOp::create(
      b, x, buildReal(b, x, llvm::numbers::log2ef), rounder);
  Value n = arith::SubFOp::create(b, biased, rounder);
  for (float part : {kLn2High, kLn2Low})
    x = math::FmaOp::create(b, n, buildReal(b, x, -part), x);
  Value power = buildHalfPower(b, biased);
  Value doubled =
      evaluatePolynomial(b, x,
                         {0.0027629197F, 0.016737434F, 0.0833367762F,
                          0.333330412F, 0.999999868F, 2, 2});
  rewriter.replaceOpWithNewOp<arith::MulFOp>(op, doubled, power);
  return success();
}

/// `erf(x) = x * P(x^2) / Q(x^2)`, a minimax fit on [-4, 4]. In f32 it is
/// within 4e-7 of the true value, relatively, and exactly 1 at the end.
static LogicalResult approximateErf(math::ErfOp op, PatternRewriter &rewriter) {
  constexpr float kEnd = 4;
  constexpr float kP[] = {1.98678254e-06F, 0.000284566835F, 0.0038833695F,
                          0.0531018227F,   0.19354561F,     1.12837911F};
  constexpr float kQ[] = {3.74202245e-05F, 0.00118557806F, 0.0152073009F,
                          0.115350232F,    0.504857898F,   1};
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return rewriter.notifyMatchFailure(op, "is not f32");

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value x = clampReal(b, op.getOperand(), -kEnd, kEnd);
  Value square = arith::MulFOp::create(b, x, x);
  Value numerator =
      arith::MulFOp::create(b, x, evaluatePolynomial(b, square, kP));
  rewriter.replaceOpWithNewOp<arith::DivFOp>(op, numerator,
                                             evaluatePolynomial(b, square, kQ));
  return success();
}

/// Whether each element of `value` is 1. A broadcast may not have been folded
/// yet, and the bits of a result must not depend on that.
static bool isOne(Value value) {
  while (auto broadcast = value.getDefiningOp<vector::BroadcastOp>())
    value = broadcast.getSource();
  return matchPattern(value, m_OneFloat());
}

/// The addition of 1 in f32 that is all that reads `op`, or null.
static arith::AddFOp findGate(Operation *op) {
  auto gate =
      op->hasOneUse() ? dyn_cast<arith::AddFOp>(*op->user_begin()) : nullptr;
  return gate && getElementTypeOrSelf(gate.getType()).isF32() &&
                 llvm::any_of(gate.getOperands(), isOne)
             ? gate
             : nullptr;
}

/// `1 + exp(slope * x)`, for a slope of 1 or 2 of either sign. It is
/// `1 + 2^(n - 1) * 2 * 2^r`, with a minimax fit for `|r| <= 1 / 2`. That saves
/// a quarter of the instructions, and is within 3e-7, relatively, and 2e-8 more
/// for each unit of the exponent.
static Value buildOnePlusExp(ImplicitLocOpBuilder &b, Value x, float slope) {
  auto [least, most] =
      std::minmax({kLeastExponent / slope, kMostExponent / slope});
  x = clampReal(b, x, least, most);
  Value rounder = buildReal(b, x, kRounder);
  Value factor = buildReal(b, x, slope * llvm::numbers::log2ef);
  Value biased = math::FmaOp::create(b, x, factor, rounder);
  Value rest = math::FmaOp::create(b, x, factor,
                                   arith::SubFOp::create(b, rounder, biased));
  Value power = buildHalfPower(b, biased);
  Value doubled =
      evaluatePolynomial(b, rest,
                         {0.00265294546F, 0.019343026F, 0.111014672F,
                          0.480444849F, 1.38629401F, 2});
  return math::FmaOp::create(b, doubled, power, buildReal(b, x, 1));
}

/// A sigmoid's denominator.
static LogicalResult approximateSigmoidGate(math::ExpOp op,
                                            PatternRewriter &rewriter) {
  arith::AddFOp gate = findGate(op);
  if (!gate)
    return rewriter.notifyMatchFailure(op, "is not added to 1 in f32");
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  // Taking a negation into the slope leaves the bits as they are.
  auto negation = op.getOperand().getDefiningOp<arith::NegFOp>();
  rewriter.replaceOp(gate, negation
                               ? buildOnePlusExp(b, negation.getOperand(), -1)
                               : buildOnePlusExp(b, op.getOperand(), 1));
  rewriter.eraseOp(op);
  return success();
}

/// The gate of GPT-2's GELU: `1 + tanh(x) = 2 / (1 + exp(-2 x))`.
static LogicalResult approximateTanhGate(math::TanhOp op,
                                         PatternRewriter &rewriter) {
  arith::AddFOp gate = findGate(op);
  if (!gate)
    return rewriter.notifyMatchFailure(op, "is not added to 1 in f32");
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value denominator = buildOnePlusExp(b, op.getOperand(), -2);
  rewriter.replaceOpWithNewOp<arith::DivFOp>(gate, buildReal(b, denominator, 2),
                                             denominator);
  rewriter.eraseOp(op);
  return success();
}

/// GELU's gate `1 + erf(x)` has lost the relative accuracy of `erf`, so half
/// the instructions do, without a division: `erfc(t) = max(P(t), 0)^4`, a
/// minimax fit for `t >= 0`. In f32 it is within 4e-7, and 0 from `t = 4` on.
static LogicalResult approximateGeluGate(math::ErfOp op,
                                         PatternRewriter &rewriter) {
  constexpr float kP[] = {-6.51163053e-05F, 0.00079013317F, -0.00294116439F,
                          -0.00020447546F,  0.0180207959F,  0.0156592456F,
                          -0.119396581F,    -0.282093233F,  1};
  arith::AddFOp gate = findGate(op);
  if (!gate)
    return rewriter.notifyMatchFailure(op, "is not added to 1 in f32");

  Value x = op.getOperand();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value zero = buildReal(b, x, 0);
  Value tail = arith::MaximumFOp::create(
      b, evaluatePolynomial(b, math::AbsFOp::create(b, x), kP), zero);
  tail = arith::MulFOp::create(b, tail, tail);
  tail = arith::MulFOp::create(b, tail, tail);
  rewriter.replaceOpWithNewOp<arith::SelectOp>(
      gate, arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, x, zero), tail,
      arith::SubFOp::create(b, buildReal(b, x, 2), tail));
  rewriter.eraseOp(op);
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
  patterns.add(approximateGeluGate, /*benefit=*/3);
  patterns.add(approximateSigmoidGate, /*benefit=*/3);
  patterns.add(approximateTanhGate, /*benefit=*/3);
  patterns.add(approximateErf, /*benefit=*/2);
  patterns.add(approximateExp, /*benefit=*/2);
}

std::optional<qdq::ClampedRounding>
qdq::ClampedRounding::match(arith::FPToSIOp op) {
  auto upper = op.getIn().getDefiningOp<arith::MinNumFOp>();
  auto lower =
      upper ? upper.getLhs().getDefiningOp<arith::MaxNumFOp>() : nullptr;
  auto isWhole = [](Value limit) {
    APFloat number(0.0);
    return matchPattern(limit, m_ConstantFloat(&number)) && number.isInteger();
  };
  if (!lower || !isWhole(lower.getRhs()) || !isWhole(upper.getRhs()) ||
      !getElementTypeOrSelf(op.getType()).isInteger(32))
    return std::nullopt;
  Value whole = lower.getLhs(), offset;
  if (auto sum = whole.getDefiningOp<arith::AddFOp>()) {
    whole = sum.getLhs();
    offset = sum.getRhs();
  }
  auto spread = offset ? offset.getDefiningOp<vector::BroadcastOp>() : nullptr;
  auto round = whole.getDefiningOp<math::RoundEvenOp>();
  if (!round || (offset && !(spread ? spread.getSource() : offset)
                                .getDefiningOp<arith::SIToFPOp>()))
    return std::nullopt;
  return ClampedRounding{round.getOperand(), offset, lower.getRhs(),
                         upper.getRhs()};
}

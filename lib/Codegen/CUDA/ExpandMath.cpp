//===- ExpandMath.cpp - Functions that PTX lacks, as arithmetic -----------===//

#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Emit/Approximations.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace mlir::qdq::cuda {
#define GEN_PASS_DEF_EXPANDMATHPASS
#include "qdq/Codegen/CUDA/Passes.h.inc"
} // namespace mlir::qdq::cuda

using namespace mlir;
using namespace mlir::qdq;
namespace numbers = llvm::numbers;

static constexpr double kInfinity = std::numeric_limits<double>::infinity();
static constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
static constexpr int kFractionBits = 52, kExponentBias = 1023;

namespace {
/// Builds functions of f64 scalars.
class Series {
public:
  explicit Series(ImplicitLocOpBuilder &b) : b(b) {}

  Scalar exp(Scalar x);
  Scalar log(Scalar x);
  Scalar log2(Scalar x);
  Scalar tanh(Scalar x);
  Scalar atan2(Scalar y, Scalar x);
  Scalar fmod(Scalar x, Scalar y);
  Scalar pow(Scalar x, Scalar y);
  /// Of `x` and `quarters` right angles. `x` came from a float of `type`.
  Scalar sin(Scalar x, int quarters, FloatType type);

private:
  Scalar number(double value) {
    return {b, buildNumber(b, b.getF64Type(), value)};
  }
  Scalar fma(Scalar x, Scalar y, Scalar z) {
    return {b, math::FmaOp::create(b, x, y, z)};
  }
  Scalar bitcast(Scalar x, Type type) {
    return {b, arith::BitcastOp::create(b, type, x)};
  }
  Scalar convert(Scalar x, Type type) { return {b, buildCast(b, x, type)}; }
  /// The sum of `x^i * coefficient(i)` for `i` below `count`.
  Scalar sum(Scalar x, int count, function_ref<double(int)> coefficient);
  /// `exp(x) - 1` for `x` up to `log(2) / 2` in size.
  Scalar growth(Scalar x);
  /// An angle as a count of right angles, of which two bits matter, and a rest.
  SmallVector<Value> reduceSmallAngle(Scalar x);
  SmallVector<Value> reduceLargeAngle(Scalar x, int greatestExponent);

  ImplicitLocOpBuilder &b;
};
} // namespace

static double inverseFactorial(int n) {
  return n < 2 ? 1 : inverseFactorial(n - 1) / n;
}

Scalar Series::sum(Scalar x, int count, function_ref<double(int)> coefficient) {
  Scalar total = number(coefficient(count - 1));
  for (int i : llvm::reverse(llvm::seq(count - 1)))
    total = fma(total, x, number(coefficient(i)));
  return total;
}

Scalar Series::growth(Scalar x) {
  return x * sum(x, 13, [](int i) { return inverseFactorial(i + 1); });
}

Scalar Series::exp(Scalar x) {
  constexpr double kLog2Tail = 2.3190468138462996e-17;
  Scalar limited = x.isNaN().select(0, x.clamp(-750, 710));
  Scalar n = (limited * numbers::log2e).roundEven();
  Scalar rest =
      fma(n, number(-kLog2Tail), fma(n, number(-numbers::ln2), limited));
  // In two factors, since the power itself may be out of range.
  auto power = [&](Scalar whole) {
    return bitcast((convert(whole, b.getI64Type()) + kExponentBias)
                       << kFractionBits,
                   b.getF64Type());
  };
  Scalar half = (n * 0.5).floor();
  return x.isNaN().select(x,
                          (growth(rest) + 1) * power(half) * power(n - half));
}

Scalar Series::log(Scalar x) {
  constexpr int kLift = 54;
  Scalar isTiny = x < std::numeric_limits<double>::min();
  Scalar bits =
      bitcast(isTiny.select(x * std::ldexp(1, kLift), x), b.getI64Type());
  // The exponent that leaves a factor between the roots of 1/2 and 2.
  Scalar exponent =
      (bits - bitcast(number(numbers::inv_sqrt2), b.getI64Type())) >>
      kFractionBits;
  Scalar factor = bitcast(bits - (exponent << kFractionBits), b.getF64Type());
  Scalar s = (factor - 1) / (factor + 1);
  Scalar result =
      fma(convert(exponent, b.getF64Type()) - isTiny.select(number(kLift), 0),
          number(numbers::ln2),
          s * sum(s * s, 11, [](int i) { return 2.0 / (2 * i + 1); }));
  return (x > 0).select((x < kInfinity).select(result, x),
                        x.equals(0).select(number(-kInfinity), kNaN));
}

/// Exact for powers of two.
Scalar Series::log2(Scalar x) {
  Scalar result = log(x) * numbers::log2e, whole = result.roundEven();
  Scalar isPower =
      (bitcast(x, b.getI64Type()) << (64 - kFractionBits)).equals(0);
  return isPower.select(whole, result);
}

Scalar Series::atan2(Scalar y, Scalar x) {
  constexpr int kHalvings = 2;
  Scalar isSteep = y.abs() > x.abs();
  Scalar ratio = isSteep.select(x / y, y / x).abs();
  // Of two zeros, and of two infinities.
  ratio =
      x.abs().equals(y.abs()).select(x.equals(0).select(number(0), 1), ratio);
  for ([[maybe_unused]] int halving : llvm::seq(kHalvings))
    ratio = ratio / (1 + Scalar(b, math::SqrtOp::create(b, 1 + ratio * ratio)));
  Scalar angle =
      ratio * (1 << kHalvings) *
      sum(-(ratio * ratio), 12, [](int i) { return 1.0 / (2 * i + 1); });
  angle = isSteep.select(numbers::pi / 2 - angle, angle);
  return (number(1).withSignOf(x) < 0)
      .select(numbers::pi - angle, angle)
      .withSignOf(y);
}

/// Exact. Each round takes 52 bits off the quotient.
Scalar Series::fmod(Scalar x, Scalar y) {
  Scalar divisor = y.abs();
  auto loop = scf::WhileOp::create(
      b, b.getF64Type(), Value(x.abs()),
      [&](OpBuilder &, Location, ValueRange rest) {
        scf::ConditionOp::create(b, Scalar(b, rest[0]).abs() >= divisor, rest);
      },
      [&](OpBuilder &, Location, ValueRange carried) {
        // A multiple of the divisor keeps the quotient finite.
        Scalar rest(b, carried[0]), multiple = divisor;
        for ([[maybe_unused]] int lift : llvm::seq(2))
          multiple = (rest.abs() > multiple * 0x1p1000)
                         .select(multiple * 0x1p600, multiple);
        scf::YieldOp::create(
            b, Value(fma(-(rest / multiple).roundEven(), multiple, rest)));
      });
  Scalar rest(b, loop.getResult(0));
  rest = (rest.abs() < divisor)
             .select((rest < 0).select(rest + divisor, rest), kNaN);
  return (x.abs() < divisor).select(x, rest.withSignOf(x));
}

Scalar Series::tanh(Scalar x) {
  Scalar twice = x.abs().atMost(20) * 2;
  Scalar grown =
      (twice < numbers::ln2 / 2).select(growth(twice), exp(twice) - 1);
  return (grown / (grown + 2)).withSignOf(x);
}

Scalar Series::pow(Scalar x, Scalar y) {
  Scalar size = x.abs().equals(1).select(1, exp(y * log(x.abs())));
  Scalar isWhole = y.floor().equals(y);
  Scalar isOdd = isWhole & ((y * 0.5).floor() < y * 0.5);
  Scalar isReal = isWhole | (x >= 0) | x.equals(-kInfinity);
  Scalar result = isReal.select(isOdd.select(size.withSignOf(x), size), kNaN);
  return (y.equals(0) | x.equals(1)).select(1, result);
}

SmallVector<Value> Series::reduceSmallAngle(Scalar x) {
  constexpr double kRightAngle[] = {numbers::pi / 2, 6.123233995736766e-17,
                                    -1.4973849048591698e-33};
  Scalar n = (x * (2 / numbers::pi)).roundEven();
  for (double part : kRightAngle)
    x = fma(n, number(-part), x);
  return {convert(n, b.getI64Type()), x};
}

/// Payne and Hanek's method: the integer significand times those 128 bits of
/// 2/pi whose products are neither multiples of 4 nor negligible.
SmallVector<Value> Series::reduceLargeAngle(Scalar x, int greatestExponent) {
  // The first word is what lies before the binary point.
  static constexpr uint64_t kTwoOverPi[] = {0,
                                            0xA2F9836E4E441529,
                                            0xFC2757D1F534DDC0,
                                            0xDB6295993C439041,
                                            0xFE5163ABDEBBC561,
                                            0xB7246E3A424DD2E0,
                                            0x06492EEA09D1921C,
                                            0xFE1DEB1CB129A73E,
                                            0xE88235F52EBB4484,
                                            0xE99C7026B45F7E41,
                                            0x3991D639835339F4,
                                            0x9C845F8BBDF9283B,
                                            0x1FF897FFDE05980F,
                                            0xEF2F118B5A0A6D1F,
                                            0x6D367ECF27CB09B7,
                                            0x4F463F669E5FEA2D,
                                            0x7527BAC7EBE5F17B,
                                            0x3D0739F78A5292EA,
                                            0x6BFB5FB11F8D5D08};
  // From a number's exponent to the first bit that it needs.
  constexpr int kLead = 62 - kFractionBits;
  Type i64 = b.getI64Type();
  auto shiftRight = [&](Scalar bits, Scalar count) {
    return Scalar(b, arith::ShRUIOp::create(b, bits, count));
  };
  auto word = [&](uint64_t bits) {
    return Scalar(
        b, arith::ConstantIntOp::create(b, static_cast<int64_t>(bits), 64));
  };
  Scalar bits = bitcast(x.abs(), i64);
  Scalar first = (bits >> kFractionBits) + (kLead - kExponentBias);
  SmallVector<Scalar, 3> words(3, word(0));
  for (int start : llvm::seq((greatestExponent + kLead) / 64 + 1))
    for (auto [offset, each] : llvm::enumerate(words))
      each = (first >> 6)
                 .equals(start)
                 .select(word(kTwoOverPi[start + offset]), each);
  Scalar shift = first & 63;
  auto join = [&](Scalar high, Scalar low) {
    return high << shift | shiftRight(shiftRight(low, word(1)), 63 - shift);
  };
  Scalar significand = (bits & (0x1p52 - 1)) | 0x1p52;
  Scalar turns = significand * join(words[0], words[1]) +
                 Scalar(b, arith::MulUIExtendedOp::create(
                               b, significand, join(words[1], words[2]))
                               .getHigh());
  turns = (x < 0).select(0 - turns, turns);
  Scalar rest = convert(turns << 2, b.getF64Type()) * (numbers::pi * 0x1p-65);
  return {(turns + 0x1p61) >> 62, (x.abs() < kInfinity).select(rest, kNaN)};
}

Scalar Series::sin(Scalar x, int quarters, FloatType type) {
  // Beyond 2^50, a count of right angles in f64 is no longer exact.
  auto reduced = scf::IfOp::create(
      b, x.abs() < 0x1p50,
      [&](OpBuilder &, Location) {
        scf::YieldOp::create(b, reduceSmallAngle(x));
      },
      [&](OpBuilder &, Location) {
        scf::YieldOp::create(
            b, reduceLargeAngle(
                   x, APFloat::semanticsMaxExponent(type.getFloatSemantics())));
      });
  Scalar rest(b, reduced.getResult(1));
  Scalar square = -(rest * rest);
  Scalar sine =
      rest * sum(square, 9, [](int i) { return inverseFactorial(2 * i + 1); });
  Scalar cosine =
      sum(square, 10, [](int i) { return inverseFactorial(2 * i); });
  Scalar quadrant = Scalar(b, reduced.getResult(0)) + quarters;
  Scalar size = (quadrant & 1).equals(0).select(sine, cosine);
  return (quadrant & 2).equals(0).select(size, -size);
}

static Value expandScalar(ImplicitLocOpBuilder &b, Operation *op,
                          ValueRange operands) {
  Scalar x(b, buildCast(b, operands.front(), b.getF64Type()));
  Scalar y(b, buildCast(b, operands.back(), b.getF64Type()));
  auto type = cast<FloatType>(operands.front().getType());
  Series series(b);
  Value result =
      TypeSwitch<Operation *, Value>(op)
          .Case([&](math::ExpOp) { return series.exp(x); })
          .Case([&](math::LogOp) { return series.log(x); })
          .Case([&](math::Log2Op) { return series.log2(x); })
          .Case([&](math::Log10Op) { return series.log(x) / numbers::ln10; })
          .Case([&](math::TanhOp) { return series.tanh(x); })
          .Case([&](math::SinOp) { return series.sin(x, 0, type); })
          .Case([&](math::CosOp) { return series.sin(x, 1, type); })
          .Case([&](math::Atan2Op) { return series.atan2(x, y); })
          .Case([&](arith::RemFOp) { return series.fmod(x, y); })
          .Default([&](Operation *) { return series.pow(x, y); });
  return buildCast(b, result, type);
}

static void expand(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Value result = op->getResult(0);
  if (auto type = dyn_cast<VectorType>(result.getType())) {
    SmallVector<Value> lanes;
    for (int64_t lane : llvm::seq(type.getNumElements()))
      lanes.push_back(expandScalar(
          b, op,
          llvm::map_to_vector(op->getOperands(), [&](Value operand) -> Value {
            return vector::ExtractOp::create(b, operand, lane);
          })));
    result.replaceAllUsesWith(vector::FromElementsOp::create(b, type, lanes));
  } else {
    result.replaceAllUsesWith(expandScalar(b, op, op->getOperands()));
  }
  op->erase();
}

static WalkResult expandOrRefuse(Operation *op) {
  using namespace math;
  if (isa<ExpOp, LogOp, Log2Op, Log10Op, TanhOp, SinOp, CosOp, Atan2Op, PowFOp,
          FPowIOp, arith::RemFOp>(op)) {
    expand(op);
    return WalkResult::advance();
  }
  bool hasInstruction =
      isa<AbsFOp, AbsIOp, CeilOp, CopySignOp, CountLeadingZerosOp,
          CountTrailingZerosOp, CtPopOp, FloorOp, FmaOp, IsFiniteOp, IsNaNOp,
          RoundEvenOp, RoundOp, RsqrtOp, SqrtOp, TruncOp>(op);
  if (hasInstruction || !isa<MathDialect>(op->getDialect()))
    return WalkResult::advance();
  return emitError(op->getLoc())
         << "cannot generate CUDA code for '" << op->getName() << "' on "
         << getElementTypeOrSelf(op->getResult(0)) << describeModule(op);
}

/// A GPU rounds and converts at an eighth of the rate at which it adds. Adding
/// 1.5 x 2^23 does both: the sum is whole, and has that integer as its low
/// bits. What is too large for that is clamped anyway.
static LogicalResult roundByAdding(arith::FPToSIOp op,
                                   PatternRewriter &rewriter) {
  constexpr float kRounder = 0x1.8p23F, kWidestLimit = 0x1p20F;
  std::optional<ClampedRounding> code = ClampedRounding::match(op);
  auto isNarrow = [&](Value limit) {
    APFloat number(0.0);
    return matchPattern(limit, m_ConstantFloat(&number)) &&
           std::abs(number.convertToDouble()) <= kWidestLimit;
  };
  if (!code || !getElementTypeOrSelf(code->x).isF32() ||
      !isNarrow(code->least) || !isNarrow(code->most))
    return rewriter.notifyMatchFailure(op, "is no narrow code of an f32");

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value rounder = createScalarOrSplatConstant(b, b.getLoc(), code->x.getType(),
                                              APFloat(kRounder));
  auto raise = [&](Value x) -> Value {
    return b.createOrFold<arith::AddFOp>(x, rounder);
  };
  Value raised = raise(code->x);
  if (code->offset)
    raised = arith::AddFOp::create(b, raised, code->offset);
  raised = arith::MaxNumFOp::create(b, raised, raise(code->least));
  raised = arith::MinNumFOp::create(b, raised, raise(code->most));
  Value bits = arith::BitcastOp::create(b, op.getType(), raised);
  rewriter.replaceOpWithNewOp<arith::SubIOp>(
      op, bits, b.createOrFold<arith::BitcastOp>(op.getType(), rounder));
  return success();
}

namespace {
struct ExpandMathPass : cuda::impl::ExpandMathPassBase<ExpandMathPass> {
  LogicalResult initialize(MLIRContext *context) override {
    // Only other compilers' IR has these.
    auto isForeign = [](StringRef name) {
      return llvm::is_contained({"math.acos", "math.asin", "math.atan",
                                 "math.cbrt", "math.erfc", "math.expm1",
                                 "math.log1p"},
                                name);
    };
    RewritePatternSet set(context);
    populateMathApproximations(set);
    set.add(roundByAdding);
    populateMathF32ExpansionPatterns(set, isForeign);
    populateMathPolynomialApproximationPatterns(set, isForeign);
    math::populateExpansionPatterns(
        set, {"acosh", "asinh", "atanh", "cosh", "exp2", "sinh", "tan"});
    patterns = std::move(set);
    return success();
  }

  void runOnOperation() override {
    if (failed(applyPatternsGreedily(getOperation(), patterns)) ||
        getOperation().walk(expandOrRefuse).wasInterrupted())
      signalPassFailure();
  }

  FrozenRewritePatternSet patterns;
};
} // namespace

//===- FixedFormat.cpp - Fixed point --------------------------------------===//

#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

static constexpr int kMostBits = 63;
static constexpr int kMostCodeBits = 16;

namespace {
/// The arithmetic for one element, whose widths are constants or operands.
class FixedPoint {
public:
  FixedPoint(ImplicitLocOpBuilder &b, FixedFormatAttr format, Value real,
             const Widths &widths)
      : format(format), x(b, real),
        sign(widths.sign ? Scalar(b, widths.sign)
                         : Scalar::real(b, format.getSignBits())),
        fraction(emitWidth(b, widths.fraction, format.getFractionBits())),
        step((-fraction).exp2()),
        top(emitWidth(b, widths.integer, format.getIntegerBits())
                .exp2()
                .atLeast(step)) {}

  Scalar emitResult() const;
  Scalar emitGradient(Scalar gradient) const;
  Widths emitWidthDerivatives() const;

private:
  static Scalar emitWidth(ImplicitLocOpBuilder &b, Value given, int own) {
    return given ? Scalar(b, given).roundEven().clamp(-kMostBits, kMostBits)
                 : Scalar::real(b, own);
  }
  bool has(Overflow mode) const { return format.getOverflow() == mode; }
  bool saturates() const {
    return has(Overflow::Saturate) || has(Overflow::SaturateSymmetric);
  }
  Scalar getHighest() const { return top - step; }
  Scalar getLowest() const {
    return -sign * (has(Overflow::Saturate) ? top : getHighest());
  }
  Scalar getPeriod() const { return top + sign * top; }

  Scalar emitRounded(Scalar value) const;
  Scalar emitWrapped() const;
  /// Where `wrap_sm` runs backwards.
  Scalar emitIsReflected() const;

  FixedFormatAttr format;
  Scalar x, sign, fraction, step;
  /// `2^i`.
  Scalar top;
};
} // namespace

static Scalar emitWhole(Scalar steps, Rounding mode) {
  switch (mode) {
  case Rounding::Floor:
    return steps.floor();
  case Rounding::HalfUp:
    return (steps + 0.5).floor();
  case Rounding::HalfEven:
    return steps.roundEven();
  case Rounding::ToZero:
    return steps.trunc();
  case Rounding::HalfToZero:
    return (steps.abs() - 0.5).ceil().withSignOf(steps);
  case Rounding::HalfDown:
    return (steps - 0.5).ceil();
  case Rounding::HalfAway:
    return (steps.abs() + 0.5).floor().withSignOf(steps);
  }
  llvm_unreachable("unknown rounding mode");
}

/// For a power of two, only the last step can round.
static Scalar emitModulo(Scalar x, Scalar::Operand powerOfTwo) {
  return x - (x / powerOfTwo).floor() * powerOfTwo;
}

Scalar FixedPoint::emitRounded(Scalar value) const {
  return emitWhole(value * fraction.exp2(), format.getRound()) * step;
}

Scalar FixedPoint::emitWrapped() const {
  Scalar offset = sign * top;
  Scalar shifted = emitRounded(x) + (has(Overflow::Wrap) ? offset : -top);
  return emitModulo(shifted, getPeriod()) - offset;
}

Scalar FixedPoint::emitIsReflected() const {
  Scalar period = getPeriod(), halfStep = step * 0.5;
  Scalar isInOddPeriod = emitModulo(x / period, 2) >= 1;
  Scalar isInOddHalf = emitModulo((x + halfStep) / (period * 0.5), 2) >= 1;
  return (isInOddPeriod & (x.abs() > halfStep)) ^ isInOddHalf;
}

Scalar FixedPoint::emitResult() const {
  if (saturates())
    return emitRounded(x.clamp(getLowest(), getHighest()));
  if (has(Overflow::Ignore))
    return emitRounded(x);
  Scalar wrapped = emitWrapped();
  return has(Overflow::Wrap)
             ? wrapped
             : emitIsReflected().select(-wrapped - step, wrapped);
}

Scalar FixedPoint::emitGradient(Scalar gradient) const {
  if (format.getTraits().gradient == GradientRule::Identity)
    return gradient;
  if (saturates())
    return ((x >= getLowest()) & (x <= getHighest())).select(gradient, 0);
  return emitIsReflected().select(-gradient, gradient);
}

/// The chain rule, with the derivative 1 for each rounding.
Widths FixedPoint::emitWidthDerivatives() const {
  auto scaled = [](Scalar byInteger, Scalar byFraction) {
    return Widths{nullptr, byInteger * llvm::numbers::ln2,
                  byFraction * llvm::numbers::ln2};
  };
  if (saturates()) {
    Scalar clipped = x.clamp(getLowest(), getHighest());
    Scalar isAbove = x > getHighest();
    Scalar side = isAbove.select(1, (x < getLowest()).select(-sign, 0));
    Scalar ofBound =
        has(Overflow::Saturate) ? isAbove.select(step, 0) : side * step;
    return scaled(side * top, clipped - emitRounded(clipped) + ofBound);
  }
  Scalar rounded = emitRounded(x), error = x - rounded;
  Scalar shift = (has(Overflow::Ignore) ? rounded : emitWrapped()) - rounded;
  if (!has(Overflow::WrapSignMagnitude))
    return scaled(shift, error);
  Scalar isReflected = emitIsReflected();
  return scaled(isReflected.select(-shift, shift),
                isReflected.select(step - error, error));
}

LogicalResult
FixedFormatAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                        int signBits, int integerBits, int fractionBits,
                        Rounding round, Overflow overflow, bool) {
  // (C1)
  if (signBits != 0 && signBits != 1)
    return emitError() << "fixed point has 0 or 1 sign bits, but got "
                       << signBits;
  // (C2)
  for (int bits : {integerBits, fractionBits})
    if (bits < -kMostBits || bits > kMostBits)
      return emitError() << "fixed point has -63 to 63 integer and fraction "
                         << "bits, but got " << bits;
  // (C3)
  if (overflow == Overflow::WrapSignMagnitude && round != Rounding::HalfUp &&
      round != Rounding::HalfEven)
    return emitError() << "wrap_sm rounds by rnd or rnd_conv, but got "
                       << stringifyRounding(round);
  return success();
}

static int countMagnitudeBits(FixedFormatAttr format) {
  return std::max(format.getIntegerBits() + format.getFractionBits(), 0);
}

FormatTraits FixedFormatAttr::getTraits() const {
  bool isSigned = getSignBits() == 1;
  bool reflects = getOverflow() == Overflow::WrapSignMagnitude;
  bool ignores = getOverflow() == Overflow::Ignore;
  unsigned width = getSignBits() + countMagnitudeBits(*this);
  if (width > kMostCodeBits || ignores || (reflects && !isSigned))
    width = 0;
  FormatTraits traits{Scaling::None, GradientRule::Mask, width, isSigned};
  if (getStraight() || ignores || getOverflow() == Overflow::Wrap)
    traits.gradient = GradientRule::Identity;
  else if (reflects)
    traits.gradient = GradientRule::Other;
  traits.takesWidths = true;
  return traits;
}

std::optional<CodeRange> FixedFormatAttr::getAffineRange() const {
  // Passes rely on codes that are bytes, and that keep the order of the values.
  unsigned width = getTraits().codeWidth;
  if (width == 0 || width > 8 ||
      (getOverflow() != Overflow::Saturate &&
       getOverflow() != Overflow::SaturateSymmetric))
    return std::nullopt;
  int64_t count = int64_t{1} << countMagnitudeBits(*this);
  return CodeRange{-getSignBits() * count, count - 1,
                   std::ldexp(1, -getFractionBits())};
}

FormatAttr FixedFormatAttr::getTrainingFormat() const {
  if (getOverflow() != Overflow::Wrap)
    return nullptr;
  return get(getContext(), getSignBits(), getIntegerBits(), getFractionBits(),
             getRound(), Overflow::Ignore, getStraight());
}

Value FixedFormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                    QuantParams params) const {
  return FixedPoint(b, *this, real, params.widths).emitResult();
}

Value FixedFormatAttr::emitEncode(ImplicitLocOpBuilder &b, Value real,
                                  QuantParams) const {
  Scalar steps = FixedPoint(b, *this, real, {}).emitResult() *
                 std::ldexp(1, getFractionBits());
  return steps.isNaN().select(0, steps).toInteger(
      getStorageType().getIntOrFloatBitWidth());
}

Value FixedFormatAttr::emitDecode(ImplicitLocOpBuilder &b, Value code,
                                  QuantParams) const {
  return Scalar(b, code).toInteger(32, getSignBits() == 1).toReal() *
         std::ldexp(1, -getFractionBits());
}

Value FixedFormatAttr::emitGradient(ImplicitLocOpBuilder &b, Value gradient,
                                    Value real, QuantParams params) const {
  return FixedPoint(b, *this, real, params.widths).emitGradient({b, gradient});
}

Widths FixedFormatAttr::emitWidthDerivatives(ImplicitLocOpBuilder &b,
                                             Value real,
                                             QuantParams params) const {
  return FixedPoint(b, *this, real, params.widths).emitWidthDerivatives();
}

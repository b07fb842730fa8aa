//===- FloatFormat.cpp - Scaled floats of 8 and 4 bits --------------------===//

#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
struct SmallFloat {
  /// A power of two whose last place is the step at `magnitude`, so that adding
  /// it rounds.
  Scalar emitRounder(Scalar magnitude) const {
    Scalar binade = magnitude.atLeast(std::ldexp(1, leastExponent)).toBits();
    return ((binade & 0x7F800000) + ((23 - mantissaWidth) << 23)).fromBits();
  }
  Scalar emitCast(Scalar x) const {
    Scalar magnitude = x.abs().atMost(largest);
    Scalar rounder = emitRounder(magnitude);
    return (magnitude + rounder - rounder).withSignOf(x);
  }

  unsigned width;
  int mantissaWidth;
  int leastExponent;
  double largest;
};
} // namespace

static SmallFloat describe(FloatKind kind) {
  switch (kind) {
  case FloatKind::E4M3:
    return {8, 3, -6, 448};
  case FloatKind::E5M2:
    return {8, 2, -14, 57344};
  case FloatKind::E2M1:
    return {4, 1, 0, 6};
  }
  llvm_unreachable("unknown small float");
}

FormatTraits FloatFormatAttr::getTraits() const {
  return {Scaling::Range, GradientRule::Mask, describe(getKind()).width};
}

Value FloatFormatAttr::emitEncode(ImplicitLocOpBuilder &b, Value real,
                                  QuantParams params) const {
  SmallFloat format = describe(getKind());
  Scalar x = Scalar(b, real) / Scalar(b, params.scale);
  Scalar magnitude = x.abs().atMost(format.largest);
  Scalar rounder = format.emitRounder(magnitude);
  Scalar steps = (magnitude + rounder).toBits() - rounder.toBits();
  Scalar binades = (rounder.toBits() >> 23) -
                   (127 + 23 - format.mantissaWidth + format.leastExponent);
  int signBit = 1 << (format.width - 1);
  Scalar code =
      x.isNaN().select(signBit - 1, steps + (binades << format.mantissaWidth));
  return (code | (x.toBits() >> 31 & signBit)).toInteger(8);
}

Value FloatFormatAttr::emitDecode(ImplicitLocOpBuilder &b, Value code,
                                  QuantParams params) const {
  Scalar scale(b, params.scale), byte(b, code);
  if (getKind() == FloatKind::E2M1)
    return (byte.toInteger() & 15)
               .lookUp({0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2,
                        -3, -4, -6}) *
           scale;
  // By f16, which has the same subnormal numbers, but for a power of two.
  auto widen = [&](Scalar bits) {
    return Scalar(b, arith::BitcastOp::create(b, b.getF16Type(), bits))
        .toReal();
  };
  if (getKind() == FloatKind::E5M2)
    return widen(byte.toInteger(16) << 8) * scale;
  Scalar bits = byte.toInteger(16) << 7 & ~0x4000;
  // The greatest magnitude is NaN, and alone carries into the exponent's top.
  return widen(bits | ((bits + 0x80) & 0x4000)) * 256 * scale;
}

Value FloatFormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                    QuantParams params) const {
  Scalar scale(b, params.scale);
  return describe(getKind()).emitCast(Scalar(b, real) / scale) * scale;
}

Value FloatFormatAttr::emitGradient(ImplicitLocOpBuilder &b, Value gradient,
                                    Value real, QuantParams params) const {
  Scalar x = Scalar(b, real) / Scalar(b, params.scale);
  return (x.abs() <= describe(getKind()).largest)
      .select(Scalar(b, gradient), 0);
}

Value FloatFormatAttr::emitScaleDerivative(ImplicitLocOpBuilder &b, Value real,
                                           QuantParams params) const {
  Scalar x = Scalar(b, real) / Scalar(b, params.scale);
  Scalar inRange(b, emitGradient(b, x, real, params));
  return describe(getKind()).emitCast(x) - inRange;
}

QuantParams FloatFormatAttr::emitParams(ImplicitLocOpBuilder &b, Value min,
                                        Value max, bool) const {
  Scalar magnitude = Scalar(b, max).atLeast(-Scalar(b, min));
  return {(magnitude / describe(getKind()).largest).atLeast(0x1p-126), nullptr};
}

//===- HGQFormat.cpp - Fixed point with learned widths --------------------===//

#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

static FixedFormatAttr getFixedPoint(HGQFormatAttr format) {
  return FixedFormatAttr::get(format.getContext(), format.getSignBits(),
                              format.getIntegerBits(), format.getFractionBits(),
                              format.getRound(), format.getOverflow(),
                              /*straight=*/false);
}

/// `value` if the element has any bits, and else 0.
static Value emitPruned(ImplicitLocOpBuilder &b, HGQFormatAttr format,
                        const Widths &widths, Value value) {
  Scalar numBits =
      widths.sign
          ? Scalar(b, widths.sign) + Scalar(b, widths.integer).roundEven() +
                Scalar(b, widths.fraction).roundEven()
          : Scalar::real(b, format.getSignBits() + format.getIntegerBits() +
                                format.getFractionBits());
  return (numBits <= 0).select(0, Scalar(b, value));
}

LogicalResult
HGQFormatAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                      int signBits, int integerBits, int fractionBits,
                      Rounding round, Overflow overflow) {
  return FixedFormatAttr::verify(emitError, signBits, integerBits, fractionBits,
                                 round, overflow, /*straight=*/false);
}

FormatTraits HGQFormatAttr::getTraits() const {
  FormatTraits traits{Scaling::None, GradientRule::Other, /*codeWidth=*/0};
  traits.groupSize = 1;
  traits.takesWidths = traits.learnsWidths = true;
  return traits;
}

FormatAttr HGQFormatAttr::getTrainingFormat() const {
  // Nothing is pruned yet, so that an element can win its bits back.
  FormatAttr fixed = getFixedPoint(*this),
             unwrapped = fixed.getTrainingFormat();
  return unwrapped ? unwrapped : fixed;
}

Value HGQFormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                  QuantParams params) const {
  return emitPruned(b, *this, params.widths,
                    getFixedPoint(*this).emitRounding(b, real, params));
}

Value HGQFormatAttr::emitGradient(ImplicitLocOpBuilder &b, Value gradient,
                                  Value real, QuantParams params) const {
  return emitPruned(
      b, *this, params.widths,
      getFixedPoint(*this).emitGradient(b, gradient, real, params));
}

Widths HGQFormatAttr::emitWidthDerivatives(ImplicitLocOpBuilder &b, Value real,
                                           QuantParams params) const {
  Widths derivatives =
      getFixedPoint(*this).emitWidthDerivatives(b, real, params);
  for (Value *each : {&derivatives.integer, &derivatives.fraction})
    *each = emitPruned(b, *this, params.widths, *each);
  return derivatives;
}

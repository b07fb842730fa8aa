//===- Exponents.h - The exponent field of MASE's formats -------*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_FORMATS_EXPONENTS_H
#define QDQ_LIB_DIALECT_QDQ_FORMATS_EXPONENTS_H

#include "mlir/IR/Diagnostics.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq {

/// A biased exponent that has no code for infinity.
struct ExponentField {
  ExponentField(int width, std::optional<int> statedBias)
      : bias(statedBias.value_or((1 << (width - 1)) - 1)),
        greatest((1 << width) - 1 - bias) {}

  static LogicalResult verify(function_ref<InFlightDiagnostic()> emitError,
                              int64_t width) {
    if (width < 1 || width > 16)
      return emitError() << "an exponent has 1 to 16 bits, but got " << width;
    return success();
  }

  /// Clamps to the field, and to `[-limit, limit + 1]`.
  Scalar clamp(Scalar exponent, double limit = 126) const {
    return exponent.clamp(std::clamp(-bias, -limit, limit + 1),
                          std::clamp(greatest, -limit, limit + 1));
  }

  double bias, greatest;
};

/// The same, for a bias that each block has for itself. It is 0 or more, or
/// NaN.
struct SharedExponentField {
  static LogicalResult verifyBias(function_ref<InFlightDiagnostic()> emitError,
                                  int width) {
    if (width < 1 || width > 16)
      return emitError() << "a bias has 1 to 16 bits, but got " << width;
    return success();
  }
  static FormatTraits getTraits() {
    FormatTraits traits{Scaling::Own, GradientRule::Identity, /*codeWidth=*/0};
    traits.groupSize = 16;
    return traits;
  }

  Scalar clamp(Scalar exponent, double limit = 126) const {
    return exponent.clamp(-bias, (1 << width) - 1 - bias)
        .clamp(-limit, limit + 1);
  }
  Scalar passNaN(Scalar result) const {
    return bias.isNaN().select(bias, result);
  }

  int width;
  Scalar bias;
};

/// The logarithm of a block's greatest magnitude, for its floor or its ceiling.
inline Scalar emitLog2OfBlock(ImplicitLocOpBuilder &b, Value min, Value max) {
  return Scalar(b, max)
      .atLeast(-Scalar(b, min))
      .atLeast(0x1p-126)
      .log2NearWhole();
}

/// MASE adds this to a magnitude before it takes the logarithm.
inline constexpr double kMaseEpsilon = 1e-9;

/// MASE leaves magnitudes up to 1e-8 as they are. NaN stays too.
inline Scalar emitSignedUnlessTiny(Scalar x, Scalar magnitude) {
  return (x.abs() > 1e-8).select(magnitude.withSignOf(x), x);
}

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_FORMATS_EXPONENTS_H

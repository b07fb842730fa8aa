//===- Exponents.h - The exponent field of MASE's formats -------*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_FORMATS_EXPONENTS_H
#define QDQ_LIB_DIALECT_QDQ_FORMATS_EXPONENTS_H

#include "mlir/IR/Diagnostics.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"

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

/// MASE adds this to a magnitude before it takes the logarithm.
inline constexpr double kMaseEpsilon = 1e-9;

/// MASE leaves magnitudes up to 1e-8 as they are. NaN stays too.
inline Scalar emitSignedUnlessTiny(Scalar x, Scalar magnitude) {
  return (x.abs() > 1e-8).select(magnitude.withSignOf(x), x);
}

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_FORMATS_EXPONENTS_H

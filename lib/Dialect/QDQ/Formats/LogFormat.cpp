//===- LogFormat.cpp - MASE's signed powers of two ------------------------===//

#include "Exponents.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

/// Rounds as the f32 nearest to the logarithm does, but is accurate only near
/// the ties.
static Scalar emitLog2NearHalf(Scalar x) {
  constexpr double kRoot = llvm::numbers::sqrt2;
  constexpr auto kRoundedRoot = static_cast<float>(kRoot);
  Scalar isSubnormal = x < 0x1p-126;
  Scalar bits = isSubnormal.select(x * 0x1p24, x).toBits();
  Scalar half = (bits >> 23).toReal() - isSubnormal.select(126.5 + 24, 126.5);
  Scalar mantissa = ((bits & 0x7FFFFF) | 0x3F800000).fromBits();
  Scalar distance = mantissa - kRoundedRoot - (kRoot - kRoundedRoot);
  return half + distance * (llvm::numbers::log2e / kRoot);
}

LogicalResult
LogFormatAttr::verify(function_ref<InFlightDiagnostic()> emitError, int width,
                      std::optional<int>) {
  // (C1)
  return ExponentField::verify(emitError, int64_t{width} - 1);
}

FormatTraits LogFormatAttr::getTraits() const {
  return {Scaling::None, GradientRule::Identity, /*codeWidth=*/0};
}

Value LogFormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                  QuantParams) const {
  ExponentField field(getWidth() - 1, getBias());
  double nudge = 0.1 * std::exp2(-field.bias);
  Scalar x(b, real), nudged = x + nudge;
  Scalar exponent =
      field.clamp(emitLog2NearHalf(x.abs() + nudge).roundEven(), /*limit=*/250);
  // In two factors, since the power may be subnormal.
  Scalar half = (exponent * 0.5).floor();
  Scalar power = half.exp2() * (exponent - half).exp2();
  return (nudged.abs() > 0).select(power.withSignOf(nudged), nudged);
}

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

/// How far an exponent may go, in two factors.
static constexpr double kLimit = 250;

/// In two factors, since the power may be subnormal.
static Scalar emitPowerOfTwo(Scalar exponent) {
  Scalar half = (exponent * 0.5).floor();
  return half.exp2() * (exponent - half).exp2();
}

template <typename Field>
static Scalar roundToPower(Scalar x, Scalar::Operand nudge,
                           const Field &field) {
  Scalar nudged = x + nudge;
  Scalar power = emitPowerOfTwo(
      field.clamp(emitLog2NearHalf(x.abs() + nudge).roundEven(), kLimit));
  return (nudged.abs() > 0).select(power.withSignOf(nudged), nudged);
}

Value LogFormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                  QuantParams) const {
  ExponentField field(getWidth() - 1, getBias());
  return roundToPower({b, real}, 0.1 * std::exp2(-field.bias), field);
}

LogicalResult
BlockLogFormatAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                           int width, int biasWidth) {
  if (failed(LogFormatAttr::verify(emitError, width, std::nullopt)))
    return failure();
  // (C2)
  return SharedExponentField::verifyBias(emitError, biasWidth);
}

FormatTraits BlockLogFormatAttr::getTraits() const {
  return SharedExponentField::getTraits();
}

Value BlockLogFormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                       QuantParams params) const {
  SharedExponentField field{getWidth() - 1, {b, params.scale}};
  Scalar least = (field.bias < kLimit).select(-field.bias, -kLimit);
  return field.passNaN(
      roundToPower({b, real}, emitPowerOfTwo(least) * 0.1, field));
}

QuantParams BlockLogFormatAttr::emitParams(ImplicitLocOpBuilder &b, Value min,
                                           Value max, bool) const {
  Scalar bias =
      (1 << (getWidth() - 1)) - 1 - emitLog2OfBlock(b, min, max).ceil();
  return {bias.clamp(0, (1 << getBiasWidth()) - 1), nullptr};
}

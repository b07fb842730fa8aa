//===- MinifloatFormat.cpp - MASE's minifloats ----------------------------===//

#include "Exponents.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

LogicalResult
MinifloatFormatAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                            MinifloatKind, int width, int exponentWidth,
                            std::optional<int>) {
  // (C1)
  if (failed(ExponentField::verify(emitError, exponentWidth)))
    return failure();
  // (C2)
  if (width <= exponentWidth || width > exponentWidth + 24)
    return emitError() << "a minifloat has 0 to 23 mantissa bits, but got "
                       << int64_t{width} - exponentWidth - 1;
  return success();
}

FormatTraits MinifloatFormatAttr::getTraits() const {
  return {Scaling::None, GradientRule::Identity, /*codeWidth=*/0};
}

template <typename Field>
static Scalar roundToMinifloat(Scalar x, MinifloatKind kind, int mantissaWidth,
                               const Field &field) {
  double numSteps = std::ldexp(1, mantissaWidth);
  Scalar logarithm = (x.abs() + kMaseEpsilon).log2NearWhole();
  auto round = [&](Scalar power, Scalar::Operand least, Scalar::Operand most) {
    Scalar steps = (x.abs() / power * numSteps).roundEven().clamp(least, most);
    return emitSignedUnlessTiny(x, steps / numSteps * power);
  };
  if (kind == MinifloatKind::Denormal)
    return round(field.clamp(logarithm.ceil()).exp2(), 0, numSteps - 1);
  Scalar exponent = field.clamp(logarithm.floor());
  Scalar isNormal = exponent > -field.bias;
  Scalar least = isNormal.select(numSteps, 0);
  return round(exponent.exp2() * isNormal.select(1, 2), least,
               least + (numSteps - 1));
}

Value MinifloatFormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                        QuantParams) const {
  return roundToMinifloat({b, real}, getKind(),
                          getWidth() - getExponentWidth() - 1,
                          ExponentField(getExponentWidth(), getBias()));
}

LogicalResult
BlockMinifloatFormatAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 int width, int exponentWidth, int biasWidth) {
  if (failed(MinifloatFormatAttr::verify(emitError, MinifloatKind::IEEE, width,
                                         exponentWidth, std::nullopt)))
    return failure();
  // (C3)
  return SharedExponentField::verifyBias(emitError, biasWidth);
}

FormatTraits BlockMinifloatFormatAttr::getTraits() const {
  return SharedExponentField::getTraits();
}

Value BlockMinifloatFormatAttr::emitRounding(ImplicitLocOpBuilder &b,
                                             Value real,
                                             QuantParams params) const {
  SharedExponentField field{getExponentWidth(), {b, params.scale}};
  return field.passNaN(roundToMinifloat({b, real}, MinifloatKind::IEEE,
                                        getWidth() - getExponentWidth() - 1,
                                        field));
}

QuantParams BlockMinifloatFormatAttr::emitParams(ImplicitLocOpBuilder &b,
                                                 Value min, Value max,
                                                 bool) const {
  return {
      emitLog2OfBlock(b, min, max).floor().clamp(0, (1 << getBiasWidth()) - 1),
      nullptr};
}

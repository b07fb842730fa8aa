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

Value MinifloatFormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                        QuantParams) const {
  ExponentField field(getExponentWidth(), getBias());
  double numSteps = std::ldexp(1, getWidth() - getExponentWidth() - 1);
  Scalar x(b, real), logarithm = (x.abs() + kMaseEpsilon).log2NearWhole();
  auto round = [&](Scalar power, Scalar::Operand least, Scalar::Operand most) {
    Scalar steps = (x.abs() / power * numSteps).roundEven().clamp(least, most);
    return emitSignedUnlessTiny(x, steps / numSteps * power);
  };
  if (getKind() == MinifloatKind::Denormal)
    return round(field.clamp(logarithm.ceil()).exp2(), 0, numSteps - 1);
  Scalar exponent = field.clamp(logarithm.floor());
  Scalar isNormal = exponent > -field.bias;
  Scalar least = isNormal.select(numSteps, 0);
  return round(exponent.exp2() * isNormal.select(1, 2), least,
               least + (numSteps - 1));
}

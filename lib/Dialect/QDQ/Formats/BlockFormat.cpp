//===- BlockFormat.cpp - MASE's mantissas with a shared exponent ----------===//

#include "Exponents.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

LogicalResult
BlockFormatAttr::verify(function_ref<InFlightDiagnostic()> emitError, BlockKind,
                        int width, int exponentWidth, std::optional<int>) {
  // (C2)
  if (width < 1 || width > 32)
    return emitError() << "a mantissa has 1 to 32 bits, but got " << width;
  // (C1)
  return ExponentField::verify(emitError, exponentWidth);
}

FormatTraits BlockFormatAttr::getTraits() const {
  FormatTraits traits{Scaling::Own, GradientRule::Identity, /*codeWidth=*/0};
  traits.groupSize = 16;
  return traits;
}

Value BlockFormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                    QuantParams params) const {
  double numSteps = std::ldexp(1, getWidth() - 1);
  Scalar x(b, real), scale(b, params.scale);
  auto round = [&](Scalar value) {
    Scalar steps = (value / scale * numSteps).roundEven();
    return steps.clamp(-numSteps, numSteps - 1) / numSteps * scale;
  };
  if (getKind() == BlockKind::Integer)
    return round(x);
  return emitSignedUnlessTiny(x, round(x.abs() + kMaseEpsilon));
}

QuantParams BlockFormatAttr::emitParams(ImplicitLocOpBuilder &b, Value min,
                                        Value max, bool) const {
  ExponentField field(getExponentWidth(), getBias());
  return {field.clamp(emitLog2OfBlock(b, min, max).ceil()).exp2(), nullptr};
}

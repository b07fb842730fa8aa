//===- BinaryFormat.cpp - MASE's two values -------------------------------===//

#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

FormatTraits BinaryFormatAttr::getTraits() const {
  FormatTraits traits{getBipolar() ? Scaling::None : Scaling::Own,
                      GradientRule::Identity, /*codeWidth=*/1};
  traits.numMeans = getBipolar() ? 0 : 1;
  return traits;
}

Value BinaryFormatAttr::emitEncode(ImplicitLocOpBuilder &b, Value real,
                                   QuantParams) const {
  Scalar x(b, real);
  return (getBipolar() ? x >= 0 : x > 0).toInteger(8);
}

Value BinaryFormatAttr::emitDecode(ImplicitLocOpBuilder &b, Value code,
                                   QuantParams params) const {
  Scalar isLow = Scalar(b, code).equals(0);
  return getBipolar() ? isLow.select(-1, 1)
                      : isLow.select(0, 1) * Scalar(b, params.scale);
}

Value BinaryFormatAttr::emitMeanTerm(ImplicitLocOpBuilder &b, Value real,
                                     ValueRange) const {
  return Scalar(b, real).abs();
}

QuantParams BinaryFormatAttr::emitParamsOfMeans(ImplicitLocOpBuilder &,
                                                ValueRange means) const {
  return {means[0], nullptr};
}

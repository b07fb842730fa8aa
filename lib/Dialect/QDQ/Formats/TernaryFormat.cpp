//===- TernaryFormat.cpp - MASE's three values ----------------------------===//

#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// In the order in which they are taken. What is not kept counts as 0.
enum TernaryMean : uint8_t { OfMagnitudes, OfKeptMagnitudes, OfKeptOnes };
} // namespace

static Scalar emitThreshold(ImplicitLocOpBuilder &b, ValueRange means) {
  return Scalar(b, means[OfMagnitudes]) * 0.75;
}

FormatTraits TernaryFormatAttr::getTraits() const {
  FormatTraits traits{Scaling::Own, GradientRule::Identity, /*codeWidth=*/2,
                      /*hasSignedCodes=*/true};
  traits.numMeans = (getScaled() ? OfKeptOnes : OfMagnitudes) + 1;
  return traits;
}

bool TernaryFormatAttr::needsZeroPoint(bool) const { return true; }

Value TernaryFormatAttr::emitEncode(ImplicitLocOpBuilder &b, Value real,
                                    QuantParams params) const {
  Scalar x(b, real);
  Scalar threshold = params.zeroPoint ? Scalar(b, params.zeroPoint).fromBits()
                                      : Scalar::real(b, 0);
  return ((x > threshold).toInteger() - (x < -threshold).toInteger())
      .toInteger(8);
}

Value TernaryFormatAttr::emitDecode(ImplicitLocOpBuilder &b, Value code,
                                    QuantParams params) const {
  return Scalar(b, code).toInteger().toReal() * Scalar(b, params.scale);
}

Value TernaryFormatAttr::emitMeanTerm(ImplicitLocOpBuilder &b, Value real,
                                      ValueRange means) const {
  Scalar magnitude = Scalar(b, real).abs();
  if (means.size() == OfMagnitudes)
    return magnitude;
  Scalar isKept = magnitude > emitThreshold(b, means);
  return means.size() == OfKeptMagnitudes ? isKept.select(magnitude, 0)
                                          : isKept.select(1, 0);
}

QuantParams TernaryFormatAttr::emitParamsOfMeans(ImplicitLocOpBuilder &b,
                                                 ValueRange means) const {
  Scalar zeroPoint = emitThreshold(b, means).toBits();
  if (!getScaled())
    return {Scalar::real(b, 1), zeroPoint};
  Scalar share(b, means[OfKeptOnes]);
  return {(share > 0).select(Scalar(b, means[OfKeptMagnitudes]) / share, 1),
          zeroPoint};
}

//===- LFQFormat.cpp - Lookup-free quantization ---------------------------===//

#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

LogicalResult
LFQFormatAttr::verify(function_ref<InFlightDiagnostic()> emitError, int length,
                      FloatAttr magnitude) {
  // (C1)
  if (length < 1 || length > 62)
    return emitError() << "an LFQ index has 1 to 62 bits, but got " << length;
  // (C2)
  double value = magnitude ? magnitude.getValueAsDouble() : 1;
  using Limits = std::numeric_limits<float>;
  if (std::isnan(value) || value < Limits::min() || value > Limits::max())
    return emitError() << "LFQ needs a magnitude that is above 0 and finite in "
                       << "f32, but got " << magnitude;
  return success();
}

FormatTraits LFQFormatAttr::getTraits() const {
  return {Scaling::None, GradientRule::Identity, /*codeWidth=*/1};
}

Digits LFQFormatAttr::getDigits() const {
  Digits digits{SmallVector<int64_t>(getLength(), 2), {}, /*indexWidth=*/64};
  for (int bit : llvm::reverse(llvm::seq(getLength())))
    digits.places.push_back(int64_t{1} << bit);
  return digits;
}

Value LFQFormatAttr::emitEncode(ImplicitLocOpBuilder &b, Value real,
                                QuantParams) const {
  return (Scalar(b, real) > 0).toInteger(8);
}

Value LFQFormatAttr::emitDecode(ImplicitLocOpBuilder &b, Value code,
                                QuantParams) const {
  double magnitude = getMagnitude() ? getMagnitude().getValueAsDouble() : 1;
  return Scalar(b, code).equals(0).select(-magnitude, magnitude);
}

//===- ExponentFormat.cpp - A power of two in one byte --------------------===//

#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

FormatTraits ExponentFormatAttr::getTraits() const {
  return {Scaling::None, GradientRule::Identity};
}

Value ExponentFormatAttr::emitEncode(ImplicitLocOpBuilder &b, Value real,
                                     QuantParams) const {
  return (Scalar(b, real).toBits() >> 23).toInteger(8);
}

Value ExponentFormatAttr::emitDecode(ImplicitLocOpBuilder &b, Value code,
                                     QuantParams) const {
  // 2^-127 is subnormal.
  Scalar exponent = Scalar(b, code).toInteger(32, /*isSigned=*/false);
  return (exponent << 23).atLeast(1 << 22).fromBits();
}

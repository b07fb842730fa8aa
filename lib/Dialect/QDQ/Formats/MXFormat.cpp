//===- MXFormat.cpp - OCP microscaling ------------------------------------===//

#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

/// The format of one element, which is used with the scale 1.
static FormatAttr getElement(MXFormatAttr format) {
  MLIRContext *context = format.getContext();
  if (format.getKind() == MXKind::Int8)
    return FixedFormatAttr::get(context, 1, 1, 6, Rounding::HalfEven,
                                Overflow::SaturateSymmetric, false);
  return FloatFormatAttr::get(context, format.getKind() == MXKind::E2M1
                                           ? FloatKind::E2M1
                                           : FloatKind::E4M3);
}

FormatTraits MXFormatAttr::getTraits() const {
  FormatTraits element = getElement(*this).getTraits();
  return {Scaling::Own, GradientRule::Identity, element.codeWidth,
          element.hasSignedCodes, /*groupSize=*/32};
}

FormatAttr MXFormatAttr::getScaleFormat() const {
  return ExponentFormatAttr::get(getContext());
}

Value MXFormatAttr::emitEncode(ImplicitLocOpBuilder &b, Value real,
                               QuantParams params) const {
  Scalar x = Scalar(b, real) / Scalar(b, params.scale);
  return getElement(*this).emitEncode(b, x, {Scalar::real(b, 1), nullptr});
}

Value MXFormatAttr::emitDecode(ImplicitLocOpBuilder &b, Value code,
                               QuantParams params) const {
  Value x =
      getElement(*this).emitDecode(b, code, {Scalar::real(b, 1), nullptr});
  return Scalar(b, x) * Scalar(b, params.scale);
}

Value MXFormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                 QuantParams params) const {
  Scalar scale(b, params.scale), x = Scalar(b, real) / scale;
  return Scalar(b, getElement(*this).emitRounding(
                       b, x, {Scalar::real(b, 1), nullptr})) *
         scale;
}

QuantParams MXFormatAttr::emitParams(ImplicitLocOpBuilder &b, Value min,
                                     Value max, bool) const {
  int greatestExponent = getKind() == MXKind::E2M1   ? 2
                         : getKind() == MXKind::E4M3 ? 8
                                                     : 0;
  Scalar magnitude = Scalar(b, max).atLeast(-Scalar(b, min));
  Scalar code =
      ((magnitude.toBits() >> 23 & 0xFF) - greatestExponent).atLeast(0);
  return {getScaleFormat().emitDecode(b, code.toInteger(8), {}), nullptr};
}

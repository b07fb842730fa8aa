//===- NVFP4Format.cpp - E2M1 with two levels of scales -------------------===//

#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

static FormatAttr getElement(NVFP4FormatAttr format) {
  return FloatFormatAttr::get(format.getContext(), FloatKind::E2M1);
}

FormatTraits NVFP4FormatAttr::getTraits() const {
  return {Scaling::Own, GradientRule::Identity, /*codeWidth=*/4,
          /*hasSignedCodes=*/false, /*groupSize=*/16};
}

FormatAttr NVFP4FormatAttr::getScaleFormat() const {
  return FloatFormatAttr::get(getContext(), FloatKind::E4M3);
}

Value NVFP4FormatAttr::emitEncode(ImplicitLocOpBuilder &b, Value real,
                                  QuantParams params) const {
  return getElement(*this).emitEncode(b, real, params);
}

Value NVFP4FormatAttr::emitDecode(ImplicitLocOpBuilder &b, Value code,
                                  QuantParams params) const {
  return getElement(*this).emitDecode(b, code, params);
}

Value NVFP4FormatAttr::emitRounding(ImplicitLocOpBuilder &b, Value real,
                                    QuantParams params) const {
  return getElement(*this).emitRounding(b, real, params);
}

QuantParams NVFP4FormatAttr::emitParams(ImplicitLocOpBuilder &b, Value min,
                                        Value max, bool symmetric) const {
  return getElement(*this).emitParams(b, min, max, symmetric);
}

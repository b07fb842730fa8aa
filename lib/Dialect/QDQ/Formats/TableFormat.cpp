//===- TableFormat.cpp - The 4-bit tables of bitsandbytes -----------------===//

#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include <map>

using namespace mlir;
using namespace mlir::qdq;

ArrayRef<float> TableFormatAttr::getValues() const {
  static constexpr float kNF4[] = {-1,
                                   -0.6961928009986877F,
                                   -0.5250730514526367F,
                                   -0.39491748809814453F,
                                   -0.28444138169288635F,
                                   -0.18477343022823334F,
                                   -0.09105003625154495F,
                                   0,
                                   0.07958029955625534F,
                                   0.16093020141124725F,
                                   0.24611230194568634F,
                                   0.33791524171829224F,
                                   0.44070982933044434F,
                                   0.5626170039176941F,
                                   0.7229568362236023F,
                                   1};
  static constexpr float kFP4[] = {
      0, 1.F / 192,  2.F / 3,  1,  1.F / 3,  0.5,  1.F / 6,  0.25,
      0, -1.F / 192, -2.F / 3, -1, -1.F / 3, -0.5, -1.F / 6, -0.25};
  return getKind() == TableKind::NF4 ? kNF4 : kFP4;
}

static Scalar emitFraction(ImplicitLocOpBuilder &b, Value real, Value scale) {
  return Scalar(b, real) * (1 / Scalar(b, scale).atLeast(1e-38));
}

FormatTraits TableFormatAttr::getTraits() const {
  FormatTraits traits{Scaling::Range, GradientRule::Mask, /*codeWidth=*/4};
  traits.groupSize = 64;
  return traits;
}

Value TableFormatAttr::emitEncode(ImplicitLocOpBuilder &b, Value real,
                                  QuantParams params) const {
  // In rising order, and of FP4's two zeros the first.
  std::map<float, int> codes;
  for (auto [code, value] : llvm::enumerate(getValues()))
    codes.emplace(value, code);
  Scalar x = emitFraction(b, real, params.scale);
  Scalar code = Scalar::integer(b, codes.begin()->second);
  for (auto [below, above] : llvm::zip(codes, llvm::drop_begin(codes))) {
    Scalar isAbove = x > (below.first + above.first) / 2;
    code = code +
           isAbove.select(Scalar::integer(b, above.second - below.second), 0);
  }
  return code.toInteger(8);
}

Value TableFormatAttr::emitDecode(ImplicitLocOpBuilder &b, Value code,
                                  QuantParams params) const {
  return (Scalar(b, code).toInteger() & 15).lookUp(getValues()) *
         Scalar(b, params.scale);
}

Value TableFormatAttr::emitGradient(ImplicitLocOpBuilder &b, Value gradient,
                                    Value real, QuantParams params) const {
  return (Scalar(b, real).abs() <= Scalar(b, params.scale))
      .select(Scalar(b, gradient), 0);
}

Value TableFormatAttr::emitScaleDerivative(ImplicitLocOpBuilder &b, Value real,
                                           QuantParams params) const {
  Scalar entry(b, emitDecode(b, emitEncode(b, real, params),
                             {Scalar::real(b, 1), nullptr}));
  Scalar x = emitFraction(b, real, params.scale);
  return entry - Scalar(b, emitGradient(b, x, real, params));
}

QuantParams TableFormatAttr::emitParams(ImplicitLocOpBuilder &b, Value min,
                                        Value max, bool) const {
  return {Scalar(b, max).atLeast(-Scalar(b, min)).abs(), nullptr};
}

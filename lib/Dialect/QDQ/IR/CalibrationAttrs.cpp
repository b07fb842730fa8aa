//===- CalibrationAttrs.cpp - What calibration is asked to do -------------===//

#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

static bool liesIn(FloatAttr number, double above, double atMost) {
  return number.getValueAsDouble() > above &&
         number.getValueAsDouble() <= atMost;
}

LogicalResult ClippingAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   ClippingMethod method,
                                   FloatAttr percentile) {
  if ((method == ClippingMethod::Percentile) != (percentile != nullptr))
    return emitError() << "'percentile', and no other method, takes a number";
  if (percentile && !liesIn(percentile, 50, 100))
    return emitError() << "the percentile must be above 50, and at most 100";
  return success();
}

LogicalResult
SmoothingAttr::verify(function_ref<InFlightDiagnostic()> emitError, StringAttr,
                      unsigned, FloatAttr strength) {
  if (!liesIn(strength, 0, 1))
    return emitError() << "the strength must be above 0, and at most 1";
  return success();
}

LogicalResult ChoiceAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 Rung, DenseF32ArrayAttr factors,
                                 DenseF32ArrayAttr means, bool) {
  // (C1)
  if (factors.size() != means.size())
    return emitError() << "a choice needs as many factors as means, but has "
                       << factors.size() << " and " << means.size();
  for (auto [factor, mean] :
       llvm::zip_equal(factors.asArrayRef(), means.asArrayRef()))
    if (!std::isfinite(factor) || factor <= 0 || !std::isfinite(mean))
      return emitError() << "a choice needs finite means, and finite factors "
                            "above 0";
  return success();
}

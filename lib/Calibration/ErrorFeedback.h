//===- ErrorFeedback.h - The rounding of GPTQ -------------------*- C++ -*-===//

#ifndef QDQ_LIB_CALIBRATION_ERRORFEEDBACK_H
#define QDQ_LIB_CALIBRATION_ERRORFEEDBACK_H

#include "Hessian.h"

namespace mlir::qdq {

/// The parameters of a weight that has a row for each input feature.
struct Grid {
  /// So many rows share a row of the parameters.
  int64_t groupLength = 1;
  Matrix scales, zeroPoints;
  /// Whether a scale may give way to a bf16 number near it.
  bool searchesScales = false;
};

/// Rounds `weight` onto `grid`. Each row makes up for the errors of the rows
/// before it and for the drift of the inputs, as far as the moments say that it
/// can.
void roundWithFeedback(Matrix &weight, Moments moments, Grid &grid,
                       const FeedbackKernels &kernels);

} // namespace mlir::qdq

#endif // QDQ_LIB_CALIBRATION_ERRORFEEDBACK_H

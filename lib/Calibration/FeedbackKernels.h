//===- FeedbackKernels.h - The generated code that GPTQ calls ---*- C++ -*-===//

#ifndef QDQ_LIB_CALIBRATION_FEEDBACKKERNELS_H
#define QDQ_LIB_CALIBRATION_FEEDBACKKERNELS_H

#include "qdq/Calibration/Probe.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq {

/// Generated code for one format, which gives the same bits on every CPU.
/// Like the runtime, it throws.
class FeedbackKernels {
public:
  /// A `gpu` takes the products that are worth their copies, with the same
  /// bits.
  static FailureOr<FeedbackKernels> create(FakeQuantOp like, DeviceAttr gpu,
                                           const qdqrt::RunOptions &options);

  /// `transpose(lhs) * rhs`, for two matrices of `sizeK` rows.
  qdqrt::Tensor multiply(ArrayRef<float> lhs, ArrayRef<float> rhs,
                         int64_t sizeK) const;
  /// Rounds each value with its own parameters.
  qdqrt::Tensor round(ArrayRef<float> values, ArrayRef<float> scales,
                      ArrayRef<float> zeroPoints) const;

private:
  std::unique_ptr<qdqrt::Model> product, productOnGpu, rounding;
  qdqrt::RunOptions options;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_CALIBRATION_FEEDBACKKERNELS_H

//===- ErrorFeedback.h - The arithmetic of GPTQ -----------------*- C++ -*-===//

#ifndef QDQ_LIB_CALIBRATION_ERRORFEEDBACK_H
#define QDQ_LIB_CALIBRATION_ERRORFEEDBACK_H

#include "qdq/Calibration/Probe.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq {

/// In row-major order.
struct Matrix {
  Matrix() = default;
  Matrix(int64_t rows, int64_t columns)
      : rows(rows), columns(columns), values(rows * columns) {}

  MutableArrayRef<float> operator[](int64_t row) {
    return MutableArrayRef(values).slice(row * columns, columns);
  }

  int64_t rows = 0, columns = 0;
  std::vector<float> values;
};

/// Generated code for one format, which gives the same bits on every CPU.
/// Like the runtime, it throws.
class FeedbackKernels {
public:
  static FailureOr<FeedbackKernels> create(FakeQuantOp like,
                                           const qdqrt::RunOptions &options);

  /// `transpose(lhs) * rhs`, for two matrices of `depth` rows.
  qdqrt::Tensor multiply(ArrayRef<float> lhs, ArrayRef<float> rhs,
                         int64_t depth) const;
  /// Rounds each value with its own parameters.
  qdqrt::Tensor round(ArrayRef<float> values, ArrayRef<float> scales,
                      ArrayRef<float> zeroPoints) const;

private:
  std::unique_ptr<qdqrt::Model> product, rounding;
  qdqrt::RunOptions options;
};

/// Sums over the inputs `x` of a layer, which in the float model are `x + d`.
struct Moments {
  /// Of `x * transpose(x)`.
  Matrix gram;
  /// Of `d * transpose(x)`; empty if every `d` is 0.
  Matrix drift;
  int64_t numInputs = 0;
};

class MomentCollector {
public:
  MomentCollector(const FeedbackKernels &kernels, int64_t size)
      : kernels(kernels), sums{{size, size}, {}} {}

  /// Each run of `inputs` along `axis` is one `x`. `exact` holds the float
  /// model's inputs, or nothing.
  void add(Floats inputs, ArrayRef<float> exact, int64_t axis);
  Moments finish();

private:
  void flush();

  const FeedbackKernels &kernels;
  Moments sums;
  std::vector<float> pending, pendingDrifts;
};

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

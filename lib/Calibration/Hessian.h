//===- Hessian.h - A layer's Hessian, and its Cholesky factor ---*- C++ -*-===//

#ifndef QDQ_LIB_CALIBRATION_HESSIAN_H
#define QDQ_LIB_CALIBRATION_HESSIAN_H

#include "FeedbackKernels.h"

namespace mlir::qdq {

/// Rows are updated one by one within a block, and by one GEMM between blocks.
inline constexpr int64_t kBlockRows = 64;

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

inline void addMultiple(MutableArrayRef<float> sum, float factor,
                        ArrayRef<float> terms) {
  float *next = sum.data();
  for (float term : terms)
    *next++ += factor * term;
}

/// Sums over the inputs `x` of a layer, which in the float model are `x + d`.
struct Moments {
  /// Of `x * transpose(x)`.
  Matrix hessian;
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

/// Cholesky's method, in place: afterwards the upper triangle is `R`, where
/// `transpose(R) * R` is the matrix. No pivot falls below `leastPivot`.
void factorize(Matrix &matrix, float leastPivot,
               const FeedbackKernels &kernels);

/// What gives `hessian` a mean diagonal of 1. Where nothing does, it is 0, and
/// nothing is fed back.
double findNormalizer(Matrix &hessian);

/// `hessian` times `normalizer`, with its rows and columns in `order`, and
/// damping.
Matrix normalizeAndDamp(Matrix hessian, double normalizer, float damping,
                        ArrayRef<int64_t> order);

/// Replaces `values` by the `X` for which `transpose(factor) * X` gives them.
void substitute(Matrix &values, Matrix &factor, const FeedbackKernels &kernels);

} // namespace mlir::qdq

#endif // QDQ_LIB_CALIBRATION_HESSIAN_H

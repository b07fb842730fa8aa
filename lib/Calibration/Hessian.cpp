//===- Hessian.cpp - A layer's Hessian, and its Cholesky factor -----------===//

#include "Hessian.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace mlir::qdq;

static constexpr size_t kPendingRows = 1024;
/// Each diagonal element grows by this share of itself too. Features go
/// together differently in text on another topic, however much data there is on
/// this one.
static constexpr float kShrinkage = 0.2;

static double sumSquares(ArrayRef<float> values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

void MomentCollector::add(Floats inputs, ArrayRef<float> exact, int64_t axis) {
  size_t stride = inputs.getStride(axis), size = sums.hessian.rows;
  bool hasDrift = exact.size() == inputs.values.size();
  if (hasDrift && sums.drift.values.empty())
    sums.drift = Matrix(sums.hessian.rows, sums.hessian.rows);
  std::vector<float> x(size), drift(size);
  for (size_t row = 0; row * size < inputs.values.size(); ++row) {
    for (size_t feature = 0; feature < size; ++feature) {
      size_t place = (row / stride * size + feature) * stride + row % stride;
      x[feature] =
          std::isfinite(inputs.values[place]) ? inputs.values[place] : 0;
      drift[feature] = hasDrift ? exact[place] - x[feature] : 0;
    }
    // So far off, it is another token, as when a router has changed its mind.
    if (!(sumSquares(drift) <= sumSquares(x) / 2))
      llvm::fill(drift, 0);
    llvm::append_range(pending, x);
    llvm::append_range(pendingDrifts, drift);
    // At a fixed count, so that the sums do not depend on the batches.
    if (pending.size() == kPendingRows * size)
      flush();
  }
}

void MomentCollector::flush() {
  auto numRows = static_cast<int64_t>(pending.size()) / sums.hessian.rows;
  for (auto [sum, factor] : {std::pair(&sums.hessian, &pending),
                             std::pair(&sums.drift, &pendingDrifts)})
    if (numRows > 0 && !sum->values.empty())
      addMultiple(sum->values, 1,
                  Floats(kernels.multiply(*factor, pending, numRows)).values);
  sums.numInputs += numRows;
  pending.clear();
  pendingDrifts.clear();
}

Moments MomentCollector::finish() {
  flush();
  pending.shrink_to_fit();
  pendingDrifts.shrink_to_fit();
  return std::move(sums);
}

void qdq::factorize(Matrix &matrix, float leastPivot,
                    const FeedbackKernels &kernels) {
  for (int64_t start = 0; start < matrix.rows; start += kBlockRows) {
    int64_t count = std::min(kBlockRows, matrix.rows - start);
    if (start > 0) {
      std::vector<float> above, beside;
      for (int64_t row = 0; row < start; ++row) {
        llvm::append_range(above, matrix[row].slice(start, count));
        llvm::append_range(beside, matrix[row].drop_front(start));
      }
      qdqrt::Tensor known = kernels.multiply(above, beside, start);
      int64_t width = matrix.columns - start;
      for (int64_t row = 0; row < count; ++row)
        addMultiple(matrix[start + row].drop_front(start), -1,
                    Floats(known).values.slice(row * width, width));
    }
    for (int64_t row = start; row < start + count; ++row) {
      MutableArrayRef<float> own = matrix[row].drop_front(row);
      for (int64_t earlier = start; earlier < row; ++earlier)
        addMultiple(own, -matrix[earlier][row],
                    matrix[earlier].drop_front(row));
      own[0] = std::max(own[0], leastPivot);
      float inverse = 1 / std::sqrt(own[0]);
      for (float &value : own)
        value *= inverse;
    }
  }
}

double qdq::findNormalizer(Matrix &hessian) {
  double trace = 0;
  for (int64_t row = 0; row < hessian.rows; ++row)
    trace += hessian[row][row];
  return std::isnormal(trace) ? static_cast<double>(hessian.rows) / trace : 0;
}

Matrix qdq::normalizeAndDamp(Matrix hessian, double normalizer, float damping,
                             ArrayRef<int64_t> order) {
  Matrix result(hessian.rows, hessian.columns);
  for (int64_t row = 0; row < hessian.rows; ++row) {
    if (normalizer > 0)
      for (auto [value, column] : llvm::zip_equal(result[row], order))
        value = static_cast<float>(hessian[order[row]][column] * normalizer);
    result[row][row] += kShrinkage * result[row][row] + damping;
  }
  return result;
}

void qdq::substitute(Matrix &values, Matrix &factor,
                     const FeedbackKernels &kernels) {
  for (int64_t start = 0; start < values.rows; start += kBlockRows) {
    int64_t count = std::min(kBlockRows, values.rows - start);
    MutableArrayRef<float> all = values.values;
    if (start > 0) {
      std::vector<float> above;
      for (int64_t row = 0; row < start; ++row)
        llvm::append_range(above, factor[row].slice(start, count));
      addMultiple(
          all.drop_front(start * values.columns), -1,
          Floats(kernels.multiply(above, all.take_front(start * values.columns),
                                  start))
              .values);
    }
    for (int64_t row = start; row < start + count; ++row) {
      for (int64_t earlier = start; earlier < row; ++earlier)
        addMultiple(values[row], -factor[earlier][row], values[earlier]);
      for (float &value : values[row])
        value /= factor[row][row];
    }
  }
}

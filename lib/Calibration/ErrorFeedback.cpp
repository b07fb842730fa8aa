//===- ErrorFeedback.cpp - The rounding of GPTQ ---------------------------===//

#include "ErrorFeedback.h"

using namespace mlir;
using namespace mlir::qdq;

/// The share of the mean diagonal that is added to it. The first makes it
/// definite. The second is for each feature per input: with few inputs,
/// rounding would fit their accidents.
static constexpr double kLeastDamping = 0.01, kDampingPerFeature = 0.2;
/// The share of the drift that a layer makes up for. More fits the data better,
/// and other inputs worse.
static constexpr double kDriftShare = 0.25;

/// Rounding goes backwards through this order. The largest inputs are rounded
/// first, while many rows can make up for them. Each run of `length` rows stays
/// together.
static SmallVector<int64_t> orderRows(Matrix &hessian, int64_t length) {
  SmallVector<float> means(llvm::divideCeil(hessian.rows, length));
  for (int64_t row = 0; row < hessian.rows; ++row)
    means[row / length] +=
        hessian[row][row] / static_cast<float>(std::min(
                                length, hessian.rows - row / length * length));
  auto getKey = [&](int64_t row) {
    return std::tuple(means[row / length], row / length, hessian[row][row],
                      row);
  };
  auto order = llvm::to_vector(llvm::seq(hessian.rows));
  llvm::sort(order, [&](int64_t lhs, int64_t rhs) {
    return getKey(lhs) < getKey(rhs);
  });
  return order;
}

/// What a search multiplies a scale by. The first wins a tie.
static constexpr float kScaleFactors[] = {1,    0.97, 1.03, 0.94,
                                          1.06, 0.91, 1.09, 1.13};

static float roundToBF16(float x) {
  return llvm::bit_cast<float>((llvm::bit_cast<uint32_t>(x) + 0x8000) &
                               ~0xFFFF);
}

/// Rounds the rows `start` to `end` of `order`, for which `errors` holds what
/// they have to make up for, and afterwards their own errors. A search rounds
/// them with each of its scales, side by side, and each column keeps its best.
static void roundBlock(Matrix &weight, Matrix &errors, Matrix &factor,
                       ArrayRef<int64_t> order, int64_t start, int64_t end,
                       Grid &grid, const FeedbackKernels &kernels) {
  int64_t width = weight.columns,
          numTries = grid.searchesScales ? std::size(kScaleFactors) : 1;
  auto repeat = [&](ArrayRef<float> values) {
    std::vector<float> copies;
    while (copies.size() < values.size() * numTries)
      llvm::append_range(copies, values);
    return copies;
  };
  Matrix rounded(end - start, numTries * width), misses(rounded);
  std::vector<float> losses(numTries * width), scales, zeroPoints;
  for (int64_t row = end - 1; row >= start; --row) {
    if (!grid.searchesScales || scales.empty()) {
      scales = repeat(grid.scales[order[row] / grid.groupLength]);
      zeroPoints = repeat(grid.zeroPoints[order[row] / grid.groupLength]);
      for (int64_t each = width; each < numTries * width; ++each)
        scales[each] = roundToBF16(scales[each] * kScaleFactors[each / width]);
    }
    std::vector<float> owed = repeat(errors[row]),
                       target = repeat(weight[order[row]]);
    for (int64_t later = row + 1; later < end; ++later)
      addMultiple(owed, factor[row][later], misses[later - start]);
    MutableArrayRef<float> values = rounded[row - start],
                           miss = misses[row - start];
    llvm::copy(target, miss.begin());
    float pivot = factor[row][row];
    addMultiple(target, 1 / pivot, owed);
    llvm::copy(Floats(kernels.round(target, scales, zeroPoints)).values,
               values.begin());
    for (size_t each = 0; each < losses.size(); ++each) {
      float loss = pivot * (target[each] - values[each]);
      losses[each] += loss * loss;
      miss[each] -= values[each];
    }
  }

  SmallVector<int64_t> best = llvm::to_vector(llvm::seq(width));
  for (int64_t each = width; each < numTries * width; ++each)
    if (int64_t &kept = best[each % width]; losses[each] < losses[kept])
      kept = each;
  auto keepBest = [&](ArrayRef<float> tries, MutableArrayRef<float> result) {
    for (auto [value, kept] : llvm::zip_equal(result, best))
      value = tries[kept];
  };
  for (int64_t row = start; row < end; ++row) {
    keepBest(rounded[row - start], weight[order[row]]);
    keepBest(misses[row - start], errors[row]);
  }
  keepBest(scales, grid.scales[order[start] / grid.groupLength]);
}

/// The layer's error is `|R * E|` for the errors `E` of the rows. Row `k` of
/// that holds only the errors from `k` on, so going backwards, each can cancel
/// those after it. That is GPTQ's update, without the inverse of the Hessian.
/// Against the float model's outputs the error is `|R * E + B|`, where
/// `transpose(R) * B` is `transpose(drift) * weight`, as in GPTAQ.
void qdq::roundWithFeedback(Matrix &weight, Moments moments, Grid &grid,
                            const FeedbackKernels &kernels) {
  Matrix &hessian = moments.hessian;
  SmallVector<int64_t> order =
      orderRows(hessian, grid.searchesScales ? grid.groupLength : 1);
  double normalizer = findNormalizer(hessian);
  auto damping = static_cast<float>(
      kLeastDamping +
      kDampingPerFeature * static_cast<double>(hessian.rows) /
          static_cast<double>(std::max<int64_t>(moments.numInputs, 1)));
  Matrix factor =
      normalizeAndDamp(std::move(hessian), normalizer, damping, order);
  factorize(factor, damping, kernels);

  // Until it is rounded, a row of `errors` holds what it has to make up for.
  Matrix errors(weight.rows, weight.columns);
  if (!moments.drift.values.empty() && normalizer > 0) {
    qdqrt::Tensor missed =
        kernels.multiply(moments.drift.values, weight.values, weight.rows);
    for (int64_t row = 0; row < weight.rows; ++row)
      addMultiple(errors[row], static_cast<float>(kDriftShare * normalizer),
                  Floats(missed).values.slice(order[row] * weight.columns,
                                              weight.columns));
    substitute(errors, factor, kernels);
  }
  for (int64_t end = weight.rows, start; end > 0; end = start) {
    // A search takes one group at a time, of which the last may be short.
    int64_t length = grid.groupLength, first = order[end - 1] / length * length;
    start = end - (grid.searchesScales ? std::min(length, weight.rows - first)
                                       : std::min(kBlockRows, end));
    if (end < weight.rows) {
      std::vector<float> coupling;
      for (int64_t later = end; later < weight.rows; ++later)
        for (int64_t row = start; row < end; ++row)
          coupling.push_back(factor[row][later]);
      qdqrt::Tensor owed = kernels.multiply(
          coupling, ArrayRef(errors.values).drop_front(end * errors.columns),
          weight.rows - end);
      addMultiple(
          MutableArrayRef(errors.values).drop_front(start * errors.columns), 1,
          Floats(owed).values);
    }
    roundBlock(weight, errors, factor, order, start, end, grid, kernels);
  }
}

//===- FeatureStatistics.cpp - The features of an input -------------------===//

#include "FeatureStatistics.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qdq;

/// Past this, a square would overflow.
static constexpr float kLargestValue = 1e15F;

static void summarizeRow(Slab &slab) {
  for (size_t feature = 0; feature < slab.size(); ++feature) {
    float x = slab.values[feature];
    slab.lows[feature] = x < 0 ? x : 0;
    slab.highs[feature] = x > 0 ? x : 0;
    slab.sums[feature] = x;
    slab.squares[feature] = x * x;
    slab.numNonzero[feature] = x != 0 ? 1 : 0;
  }
}

static void summarizeSample(Slab &slab) {
  for (size_t feature = 0; feature < slab.size(); ++feature) {
    float low = 0, high = 0, sum = 0, square = 0;
    int64_t count = 0;
    for (float x : slab[feature]) {
      low = std::min(low, x);
      high = std::max(high, x);
      sum += x;
      square += x * x;
      count += x != 0;
    }
    slab.lows[feature] = low;
    slab.highs[feature] = high;
    slab.sums[feature] = sum;
    slab.squares[feature] = square;
    slab.numNonzero[feature] = static_cast<float>(count);
  }
}

void Slab::forEach(Floats tensor, int64_t axis, bool isSample, double begin,
                   double end, function_ref<void(const Slab &)> visit) {
  if (tensor.values.empty())
    return;
  int64_t numFeatures = tensor.shape[axis], stride = tensor.getStride(axis);
  auto numRows = static_cast<int64_t>(tensor.values.size()) / numFeatures;
  int64_t count = !isSample ? numRows : axis == 0 ? 1 : tensor.shape[0];
  Slab slab;
  slab.length = numRows / count;
  slab.values.resize(numFeatures * slab.length);
  for (auto *each :
       {&slab.lows, &slab.highs, &slab.sums, &slab.squares, &slab.numNonzero})
    each->resize(numFeatures);

  auto locate = [&](double share) {
    return static_cast<int64_t>(std::ceil(share * static_cast<double>(count)));
  };
  for (int64_t number = locate(begin); number < locate(end); ++number) {
    int64_t first = number * slab.length;
    if (slab.length == stride) {
      llvm::copy(tensor.values.slice(first * numFeatures, slab.values.size()),
                 slab.values.begin());
    } else {
      for (int64_t row = first; row < first + slab.length; ++row)
        for (int64_t feature = 0; feature < numFeatures; ++feature)
          slab.values[feature * slab.length + row - first] =
              tensor.values[(row / stride * numFeatures + feature) * stride +
                            row % stride];
    }
    for (float &x : slab.values)
      x = std::abs(x) < kLargestValue ? x : 0;
    slab.length == 1 ? summarizeRow(slab) : summarizeSample(slab);
    slab.energy = llvm::sum_of(slab.squares, 0.0);
    if (slab.energy > 0)
      visit(slab);
  }
}

void FeatureStatistics::add(const Slab &slab, double share) {
  lows.resize(slab.size());
  highs.resize(slab.size());
  sums.resize(slab.size());
  squares.resize(slab.size());
  numValues += slab.length;
  for (size_t feature = 0; feature < slab.size(); ++feature) {
    lows[feature] = std::min(lows[feature], slab.lows[feature]);
    highs[feature] = std::max(highs[feature], slab.highs[feature]);
    sums[feature] += share * slab.sums[feature];
    squares[feature] += share * slab.squares[feature];
  }
  weight += share * static_cast<double>(slab.length);
}

SmallVector<float> FeatureStatistics::getMeans() const {
  return llvm::map_to_vector(
      sums, [&](double sum) { return static_cast<float>(sum / weight); });
}

SmallVector<float> FeatureStatistics::getRMS() const {
  return llvm::map_to_vector(squares, [&](double sum) {
    return static_cast<float>(std::sqrt(sum / weight));
  });
}

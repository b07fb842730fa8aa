//===- FeatureStatistics.h - The features of an input -----------*- C++ -*-===//

#ifndef QDQ_LIB_CALIBRATION_FEATURESTATISTICS_H
#define QDQ_LIB_CALIBRATION_FEATURESTATISTICS_H

#include "qdq/Calibration/Probe.h"

namespace mlir::qdq {

/// What has one range at run time: a row of a linear layer's input, or a sample
/// of a convolution's. NaN and infinity count as 0.
struct Slab {
  /// Calls `visit` for each that is not all zeros, from the share `begin` of
  /// them to the share `end`.
  static void forEach(Floats tensor, int64_t axis, bool isSample, double begin,
                      double end, function_ref<void(const Slab &)> visit);

  size_t size() const { return sums.size(); }
  ArrayRef<float> operator[](size_t feature) const {
    return ArrayRef(values).slice(feature * length, length);
  }

  /// The values of a feature lie together, and there are `length` of them.
  std::vector<float> values;
  int64_t length = 1;
  /// For each feature. The extremes hold 0.
  std::vector<float> lows, highs, sums, squares, numNonzero;
  double energy = 0;
};

/// Of each feature, over many slabs.
class FeatureStatistics {
public:
  /// `share` is its weight in the means.
  void add(const Slab &slab, double share);

  bool empty() const { return weight == 0; }
  SmallVector<float> getMeans() const;
  SmallVector<float> getRMS() const;

  std::vector<float> lows, highs;
  /// Of each feature.
  int64_t numValues = 0;

private:
  std::vector<double> sums, squares;
  double weight = 0;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_CALIBRATION_FEATURESTATISTICS_H

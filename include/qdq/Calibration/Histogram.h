//===- Histogram.h - Choosing a range that clips outliers -------*- C++ -*-===//

#ifndef QDQ_CALIBRATION_HISTOGRAM_H
#define QDQ_CALIBRATION_HISTOGRAM_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq {

struct ClippingOptions {
  ClippingMethod method = ClippingMethod::Percentile;
  double percentile = 100;
  /// From the format's least code to its greatest.
  int64_t numSteps = 255;
  bool isSymmetric = false;
};

/// Counts values by the upper 16 bits of their f32 form. So a bin is under 0.8%
/// of its values wide, no range has to be known beforehand, and the order of
/// the values does not matter.
class Histogram {
public:
  static constexpr size_t kNumBins = 1 << 16;

  Histogram() = default;
  /// From the counts of all bins.
  explicit Histogram(ArrayRef<int64_t> counts);

  void add(ArrayRef<float> values);

  /// Edges of bins, with 0 between them; `[inf, -inf]` if no value was finite.
  std::array<float, 2> chooseRange(const ClippingOptions &options) const;

private:
  static constexpr size_t kBinsPerBinade = 128;

  int64_t &at(size_t bin);

  /// By sign and exponent. Most stay empty.
  std::array<std::vector<int64_t>, kNumBins / kBinsPerBinade> binades;
};

} // namespace mlir::qdq

#endif // QDQ_CALIBRATION_HISTOGRAM_H

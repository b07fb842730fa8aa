//===- Ladder.h - The error of each rung ------------------------*- C++ -*-===//

#ifndef QDQ_LIB_CALIBRATION_LADDER_H
#define QDQ_LIB_CALIBRATION_LADDER_H

#include "FeatureStatistics.h"
#include "qdq/Dialect/QDQ/Transforms/Features.h"

namespace mlir::qdq {

/// Predicts the error that each rung gives the layers of one group, and takes
/// the first that is good enough.
///
/// It multiplies nothing. Rounding errors are independent, so each adds its
/// square times that of what it meets: a column of the weights, or a feature of
/// the input. The error of a slab is relative to what its own distance from the
/// mean does to the result, since a common offset carries no information.
class Ladder {
public:
  /// What the whole model asks of each of its layers.
  struct Demands {
    bool mayCalibrate = true;
    /// Whether a linear layer takes its best rung, and not a good enough one.
    bool isExacting = false;
  };

  Ladder(const FeatureGroup &group, Demands demands);

  void addWeight(const Features &features, Floats weight);
  /// Takes the ranges and the factors from what was seen so far.
  void prepare(const FeatureStatistics &seen);
  /// `slab` must not be among those.
  void judge(const Slab &slab);

  SmallVector<float> chooseFactors(const FeatureStatistics &statistics) const;
  Rung chooseRung() const;

private:
  struct Candidate {
    Rung rung;
    /// What the input is multiplied by, and what then is its mean.
    SmallVector<float> inverses = {}, means = {};
    /// The square norm of the weights that each feature meets.
    SmallVector<float> columns = {};
    /// The sum, over the outputs, of the mean square error of a weight.
    double weightNoise = 0;
    float low = 0, high = 0;
    double sumOfErrors = 0;
  };
  /// The weights of one output, by feature.
  struct Output {
    SmallVector<float> magnitudes;
    /// How many weights of each feature it stands for, in the units of
    /// `columns`.
    double share;
  };

  void prepare(Candidate &candidate, const FeatureStatistics &seen);
  double findNoise(const Candidate &candidate, const Slab &slab) const;
  double findPixelNoise(const Candidate &candidate, const Slab &slab) const;
  double findRotatedNoise(const Candidate &candidate, const Slab &slab) const;

  std::vector<Candidate> candidates;
  bool isConvolution, isPointwise, isGrouped, isLight, hasCoarseWeights,
      roundsInput, isExacting;
  int64_t rotation;
  /// Each weight adds a mean of 1 to them.
  SmallVector<float> columns;
  std::vector<Output> outputs;
  SmallVector<float> means;
  int64_t numJudged = 0;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_CALIBRATION_LADDER_H

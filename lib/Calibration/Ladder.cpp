//===- Ladder.cpp - The error of each rung --------------------------------===//

#include "Ladder.h"
#include "qdq/Dialect/QDQ/Transforms/Presets.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qdq;

/// A rung is good enough with this relative error of the layer's result, or
/// with so many times the error of the best rung that has integer inputs.
static constexpr double kTolerance = 0.015, kMostExcess = 1.25;
/// The same for an exacting model, which has no tolerance.
static constexpr double kLeastExcess = 1.05;
/// Past this error, floats are worth their time if they halve it.
static constexpr double kWideTolerance = 0.06;
/// A grouped or pooled convolution has few products, so floats cost it little.
static constexpr double kLightTolerance = 0.01;
/// A convolution pays far more for a dynamic range, and the next one averages
/// its errors over a window.
static constexpr double kConvolutionTolerance = 0.045;
/// Fewer values of each feature say too little of its range.
static constexpr int64_t kLeastCalibratedValues = 128;
static constexpr int64_t kSampledOutputs = 32;
/// Of 8 bits.
static constexpr float kNumSteps = 255;

/// As `qdq.rotate`.
static void rotate(MutableArrayRef<float> x, int64_t size) {
  for (size_t step = size / 4; step > 0; step /= 4)
    for (size_t run = 0; run < x.size(); run += 4 * step)
      for (size_t i = run; i < run + step; ++i) {
        float half =
            (x[i] + x[i + step] + x[i + 2 * step] + x[i + 3 * step]) / 2;
        for (size_t partner = 0; partner < 4; ++partner)
          x[i + partner * step] = half - x[i + partner * step];
      }
}

/// The mean square of an error that is even over one step.
static double getRoundingNoise(double range) {
  return range * range / (12 * kNumSteps * kNumSteps);
}

/// Each as a share of the mean, plus `floor`.
static SmallVector<float> normalize(ArrayRef<float> values, double floor) {
  double mean = llvm::sum_of(values, 0.0) / static_cast<double>(values.size());
  return llvm::map_to_vector(values, [&](float value) {
    return static_cast<float>((mean > 0 ? value / mean : 1) + floor);
  });
}

Ladder::Ladder(const FeatureGroup &group, Demands demands)
    : columns(group[0].count) {
  const Features &first = group[0];
  const LayerSchemes &schemes = first.layer->schemes;
  isConvolution = first.layer->kind == LayerKind::Conv;
  isPointwise = !first.input->pixelBlock.empty();
  isExacting = demands.isExacting && !isConvolution;
  isGrouped = !first.weightAxis;
  isLight = isGrouped || (isConvolution && isPooled(first));
  hasCoarseWeights = schemes.weights.isOpen && isCoarse(schemes.weights.format);
  roundsInput = schemes.activations.format != nullptr;
  rotation = first.fitRotation(
      schemes.activations.methods.rotation.value_or(kPresetRotation));
  for (Rung rung : listRungs(first))
    if (demands.mayCalibrate || !isCalibrated(rung))
      candidates.push_back({rung});
}

void Ladder::addWeight(const Features &features, Floats weight) {
  // The outputs of a group have scales of their own, whatever the factors.
  if (!features.weightAxis)
    return;
  int64_t stride = weight.getStride(*features.weightAxis),
          count = features.count;
  auto numRuns = static_cast<int64_t>(weight.values.size()) / count;
  SmallVector<float> squares(count);
  for (const float *x = weight.values.begin(); x != weight.values.end();)
    for (float &square : squares)
      for (const float *end = x + stride; x != end; ++x)
        square += *x * *x;
  double mean = llvm::sum_of(squares, 0.0) / static_cast<double>(count);
  if (!std::isnormal(mean))
    return;
  for (auto [column, square] : llvm::zip_equal(columns, squares))
    column += static_cast<float>(square / mean);

  // The taps of a convolution share the scale of their output.
  int64_t numTaps = isConvolution ? stride : 1, numOutputs = numRuns / numTaps;
  int64_t numSampled = std::min(numOutputs, kSampledOutputs);
  for (int64_t sample = 0; sample < numSampled; ++sample) {
    int64_t run = sample * numOutputs / numSampled * numTaps;
    const float *start =
        &weight.values[run / stride * count * stride + run % stride];
    Output &output = outputs.emplace_back();
    output.share =
        static_cast<double>(numRuns) / static_cast<double>(numSampled) / mean;
    for (int64_t feature = 0; feature < count; ++feature)
      output.magnitudes.push_back(*std::max_element(
          start + feature * stride, start + feature * stride + numTaps,
          [](float x, float y) { return std::abs(x) < std::abs(y); }));
  }
}

SmallVector<float>
Ladder::chooseFactors(const FeatureStatistics &statistics) const {
  // A feature that was quiet may not stay so, least of all in another picture.
  constexpr double kInputFloor = 0.1, kChannelFloor = 1, kWeightFloor = 0.02;
  SmallVector<float> factors = normalize(
      statistics.getRMS(), isConvolution ? kChannelFloor : kInputFloor);
  if (isGrouped)
    return factors;
  auto norms =
      llvm::map_to_vector(columns, [](float x) { return std::sqrt(x); });
  for (auto [factor, norm] :
       llvm::zip_equal(factors, normalize(norms, kWeightFloor)))
    factor = std::sqrt(factor / norm);
  return factors;
}

void Ladder::prepare(Candidate &candidate, const FeatureStatistics &seen) {
  SmallVector<float> factors(columns.size(), 1);
  if (isEqualized(candidate.rung))
    factors = chooseFactors(seen);
  for (auto [feature, factor] : llvm::enumerate(factors)) {
    candidate.inverses.push_back(1 / factor);
    candidate.means.push_back(means[feature] / factor);
    candidate.columns.push_back(columns[feature] * factor * factor);
    candidate.low = std::min(candidate.low, seen.lows[feature] / factor);
    candidate.high = std::max(candidate.high, seen.highs[feature] / factor);
  }
  for (const Output &output : outputs) {
    SmallVector<float> row = output.magnitudes;
    for (auto [weight, factor] : llvm::zip_equal(row, factors))
      weight *= factor;
    if (candidate.rung == Rung::Rotated)
      rotate(row, rotation);
    auto [low, high] = std::minmax_element(row.begin(), row.end());
    candidate.weightNoise +=
        output.share * getRoundingNoise(2 * std::max(-*low, *high));
  }
}

void Ladder::prepare(const FeatureStatistics &seen) {
  if (seen.empty() || hasCoarseWeights)
    return;
  if (seen.numValues < kLeastCalibratedValues)
    llvm::erase_if(candidates, [](const Candidate &each) {
      return isCalibrated(each.rung);
    });
  means = seen.getMeans();
  // A norm follows, after which each channel counts alike.
  if (isGrouped)
    columns = llvm::map_to_vector(normalize(seen.getRMS(), 0.1),
                                  [](float rms) { return 1 / (rms * rms); });
  for (Candidate &candidate : candidates)
    prepare(candidate, seen);
}

/// The square distance of a feature's values from `mean`.
static double getDeviation(const Slab &slab, size_t feature, double mean) {
  return std::max(0.0, slab.squares[feature] - 2 * mean * slab.sums[feature] +
                           mean * mean * static_cast<double>(slab.length));
}

double Ladder::findNoise(const Candidate &candidate, const Slab &slab) const {
  float low = 0, high = 0;
  double rounded = 0, deviation = 0;
  for (auto [feature, inverse] : llvm::enumerate(candidate.inverses)) {
    low = std::min(low, slab.lows[feature] * inverse);
    high = std::max(high, slab.highs[feature] * inverse);
    // Zero has a code of its own.
    rounded += candidate.columns[feature] * slab.numNonzero[feature];
    deviation +=
        getDeviation(slab, feature, means[feature]) * inverse * inverse;
  }
  double noise = candidate.weightNoise * deviation;
  if (!roundsInput || candidate.rung == Rung::Wide)
    return noise;
  if (!isCalibrated(candidate.rung))
    return noise + (isPointwise ? findPixelNoise(candidate, slab)
                                : rounded * getRoundingNoise(high - low));

  if (low < candidate.low || high > candidate.high)
    for (auto [feature, inverse] : llvm::enumerate(candidate.inverses))
      for (float x : slab[feature]) {
        double clipped = x * inverse -
                         std::clamp(x * inverse, candidate.low, candidate.high);
        noise += candidate.columns[feature] * clipped * clipped;
      }
  return noise + rounded * getRoundingNoise(candidate.high - candidate.low);
}

/// Of rounding the input alone, with a range for each pixel.
double Ladder::findPixelNoise(const Candidate &candidate,
                              const Slab &slab) const {
  std::vector<float> lows(slab.length), highs(lows), rounded(lows);
  for (auto [feature, inverse] : llvm::enumerate(candidate.inverses))
    for (auto [pixel, x] : llvm::enumerate(slab[feature])) {
      lows[pixel] = std::min(lows[pixel], x * inverse);
      highs[pixel] = std::max(highs[pixel], x * inverse);
      rounded[pixel] += x != 0 ? candidate.columns[feature] : 0;
    }
  double noise = 0;
  for (auto [low, high, share] : llvm::zip_equal(lows, highs, rounded))
    noise += share * getRoundingNoise(high - low);
  return noise;
}

double Ladder::findRotatedNoise(const Candidate &candidate,
                                const Slab &slab) const {
  SmallVector<float> row;
  double deviation = 0;
  for (auto [x, inverse, mean] :
       llvm::zip_equal(slab.values, candidate.inverses, candidate.means)) {
    row.push_back(x * inverse);
    deviation += (row.back() - mean) * (row.back() - mean);
  }
  rotate(row, rotation);
  auto [low, high] = std::minmax_element(row.begin(), row.end());
  double range = roundsInput ? std::max(*high, 0.F) - std::min(*low, 0.F) : 0;
  return candidate.weightNoise * deviation +
         llvm::sum_of(candidate.columns, 0.0) * getRoundingNoise(range);
}

void Ladder::judge(const Slab &slab) {
  // Or else a slab that lies at the mean would have an infinite error.
  constexpr double kOffsetShare = 1e-3;
  double signal = 0;
  for (auto [feature, mean] : llvm::enumerate(means))
    signal += columns[feature] * (getDeviation(slab, feature, mean) +
                                  kOffsetShare * slab.squares[feature]);
  if (!std::isnormal(signal))
    return;
  ++numJudged;
  for (Candidate &candidate : candidates)
    candidate.sumOfErrors +=
        (candidate.rung == Rung::Rotated ? findRotatedNoise(candidate, slab)
                                         : findNoise(candidate, slab)) /
        signal;
}

Rung Ladder::chooseRung() const {
  ArrayRef<Candidate> narrow = candidates;
  const Candidate *wide =
      narrow.back().rung == Rung::Wide ? &narrow.back() : nullptr;
  narrow = narrow.drop_back(wide != nullptr);
  // Coarse weights need all that there is, as does a layer without evidence.
  if (numJudged == 0)
    return narrow.back().rung;

  auto getError = [&](const Candidate &candidate) {
    return std::sqrt(candidate.sumOfErrors / static_cast<double>(numJudged));
  };
  double least = *llvm::min_element(llvm::map_to_vector(narrow, getError));
  if (wide && least > (isLight ? kLightTolerance : kWideTolerance) &&
      least > 2 * getError(*wide))
    return Rung::Wide;
  for (const Candidate &candidate : narrow) {
    double tolerance = isConvolution && isCalibrated(candidate.rung)
                           ? kConvolutionTolerance
                           : kTolerance;
    if (getError(candidate) <= (isExacting
                                    ? kLeastExcess * least
                                    : std::max(tolerance, kMostExcess * least)))
      return candidate.rung;
  }
  return narrow.back().rung;
}

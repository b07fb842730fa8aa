//===- Histogram.cpp - Choosing a range that clips outliers ---------------===//

#include "qdq/Calibration/Histogram.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qdq;

static constexpr size_t kSignBin = 0x8000, kInfinityBin = 0x7F80;

namespace {
/// The magnitudes of the values of one sign, in rising order.
class Tail {
public:
  /// A bin, with the sums of 1, `x` and `x * x` over it and all before it.
  struct Bin {
    double start = 0, end = 0, count = 0;
    std::array<double, 3> sums = {};
  };

  void add(size_t number, int64_t count);
  double getCount() const { return bins.back().sums[0]; }
  double getGreatest() const { return bins.back().end; }
  /// The least edge beyond which lie at most `count` values.
  double findEdge(double count) const;
  /// The squared error of rounding to multiples of `step`, up to `limit`.
  double estimateError(double step, double limit) const;

  /// The first is empty, and stands for the edge 0.
  std::vector<Bin> bins = {Bin()};

private:
  const std::array<double, 3> &getSumsUpTo(double edge) const;
};
} // namespace

void Tail::add(size_t number, int64_t count) {
  auto getEdge = [](size_t bin) {
    return std::min(llvm::bit_cast<float>(static_cast<uint32_t>(bin << 16)),
                    std::numeric_limits<float>::max());
  };
  // The first bin holds the zeros.
  Bin bin{getEdge(number), number == 0 ? 0 : getEdge(number + 1),
          static_cast<double>(count), bins.back().sums};
  for (auto [power, sum] : llvm::enumerate(bin.sums))
    sum += bin.count * std::pow((bin.start + bin.end) / 2, power);
  bins.push_back(bin);
}

double Tail::findEdge(double count) const {
  return llvm::partition_point(
             bins,
             [&](const Bin &bin) { return getCount() - bin.sums[0] > count; })
      ->end;
}

const std::array<double, 3> &Tail::getSumsUpTo(double edge) const {
  auto isWithin = [&](const Bin &bin) { return bin.end <= edge; };
  return std::prev(llvm::partition_point(bins, isWithin))->sums;
}

double Tail::estimateError(double step, double limit) const {
  const auto &lost = getSumsUpTo(std::min(step / 2, limit)),
             &kept = getSumsUpTo(limit), &all = bins.back().sums;
  double clipping = (all[2] - kept[2]) - 2 * limit * (all[1] - kept[1]) +
                    limit * limit * (all[0] - kept[0]);
  return lost[2] + (kept[0] - lost[0]) * step * step / 12 + clipping;
}

/// The limit up to `greatest` for which `getCost` is least; the widest, of
/// equal ones. It may lie in the gap between two outliers.
static double findCheapestLimit(double greatest,
                                function_ref<double(double)> getCost) {
  constexpr int kNumOctaves = 24, kStepsPerOctave = 128;
  std::pair<double, double> best(getCost(greatest), -greatest);
  for (int step = 1; step < kNumOctaves * kStepsPerOctave; ++step) {
    double limit = std::ldexp(greatest, -step / kStepsPerOctave) *
                   (1 - step % kStepsPerOctave / (2.0 * kStepsPerOctave));
    best = std::min(best, {getCost(limit), -limit});
  }
  return -best.second;
}

/// Moves one end at a time.
static std::array<double, 2> minimizeError(const Tail &below, const Tail &above,
                                           double numSteps) {
  constexpr int kNumRounds = 4;
  auto getError = [&](double low, double high) {
    double step = (low + high) / numSteps;
    return below.estimateError(step, low) + above.estimateError(step, high);
  };
  double low = below.getGreatest(), high = above.getGreatest();
  for (int round = 0; round < kNumRounds; ++round) {
    high = findCheapestLimit(above.getGreatest(),
                             [&](double x) { return getError(low, x); });
    low = findCheapestLimit(below.getGreatest(),
                            [&](double x) { return getError(x, high); });
  }
  return {low, high};
}

/// Spreads the magnitudes but 0 over `count` bins of one width.
static std::vector<double> resample(const Tail &magnitudes, size_t count) {
  std::vector<double> even(count);
  double perUnit = static_cast<double>(count) / magnitudes.getGreatest();
  for (const Tail::Bin &bin : magnitudes.bins) {
    double start = bin.start * perUnit, end = bin.end * perUnit;
    for (auto index = static_cast<size_t>(start);
         index < count && static_cast<double>(index) < end; ++index) {
      auto edge = static_cast<double>(index);
      even[index] += bin.count *
                     (std::min(end, edge + 1) - std::max(start, edge)) /
                     (end - start);
    }
  }
  return even;
}

/// The Kullback-Leibler divergence of the values, clipped to the bins `kept`,
/// from those bins as `numLevels` codes tell them apart.
static double getDivergence(ArrayRef<double> kept, double clipped,
                            size_t numLevels) {
  double total = llvm::sum_of(kept), divergence = 0;
  for (size_t level = 0; level < numLevels; ++level) {
    size_t begin = level * kept.size() / numLevels,
           end = (level + 1) * kept.size() / numLevels;
    auto getActual = [&](size_t bin) {
      return kept[bin] + (bin + 1 == kept.size() ? clipped : 0);
    };
    auto filled = static_cast<double>(llvm::count_if(
        llvm::seq(begin, end), [&](size_t bin) { return getActual(bin) > 0; }));
    double mass = llvm::sum_of(kept.slice(begin, end - begin));
    for (size_t bin = begin; bin < end; ++bin)
      if (double share = getActual(bin) / (total + clipped); share > 0)
        divergence += share * std::log(share * filled * total / mass);
  }
  return divergence;
}

static double minimizeDivergence(const Tail &magnitudes, size_t numLevels) {
  constexpr size_t kNumEvenBins = 2048, kStride = 4;
  if (magnitudes.getGreatest() == 0)
    return 0;
  std::vector<double> even = resample(magnitudes, kNumEvenBins);
  std::pair<double, size_t> best(std::numeric_limits<double>::infinity(),
                                 kNumEvenBins);
  for (size_t kept = kNumEvenBins; kept > numLevels; kept -= kStride) {
    double divergence =
        getDivergence(ArrayRef(even).take_front(kept),
                      llvm::sum_of(ArrayRef(even).drop_front(kept)), numLevels);
    if (divergence < best.first)
      best = {divergence, kept};
  }
  return magnitudes.getGreatest() * static_cast<double>(best.second) /
         kNumEvenBins;
}

Histogram::Histogram(ArrayRef<int64_t> counts) {
  for (auto [bin, count] : llvm::enumerate(counts.take_front(kNumBins)))
    if (count > 0)
      at(bin) = count;
}

int64_t &Histogram::at(size_t bin) {
  std::vector<int64_t> &binade = binades[bin / kBinsPerBinade];
  if (binade.empty())
    binade.resize(kBinsPerBinade);
  return binade[bin % kBinsPerBinade];
}

void Histogram::add(ArrayRef<float> values) {
  for (float value : values)
    ++at(llvm::bit_cast<uint32_t>(value) >> 16);
}

std::array<float, 2>
Histogram::chooseRange(const ClippingOptions &options) const {
  auto getCount = [&](size_t bin) {
    const std::vector<int64_t> &binade = binades[bin / kBinsPerBinade];
    return binade.empty() ? 0 : binade[bin % kBinsPerBinade];
  };
  Tail below, above, both;
  for (size_t bin = 0; bin < kInfinityBin; ++bin) {
    int64_t negative = getCount(kSignBin + bin), positive = getCount(bin);
    for (auto [tail, count] :
         {std::pair(&below, negative), std::pair(&above, positive),
          std::pair(&both, negative + positive)})
      if (count > 0)
        tail->add(bin, count);
  }
  if (both.getCount() == 0)
    return {std::numeric_limits<float>::infinity(),
            -std::numeric_limits<float>::infinity()};

  auto numSteps = static_cast<double>(options.numSteps);
  double spared = both.getCount() * (100 - options.percentile) / 100;
  std::array<double, 2> ends = {};
  if (options.method == ClippingMethod::Entropy) {
    bool hasBothSigns = below.getGreatest() > 0 && above.getGreatest() > 0;
    bool isHalved = hasBothSigns || options.isSymmetric;
    ends.fill(minimizeDivergence(
        both, std::max<int64_t>((options.numSteps + 1) >> isHalved, 1)));
  } else if (options.method == ClippingMethod::Percentile) {
    if (options.isSymmetric)
      ends.fill(both.findEdge(spared));
    else
      ends = {below.findEdge(spared / 2), above.findEdge(spared / 2)};
  } else if (options.isSymmetric) {
    ends.fill(minimizeError(Tail(), both, numSteps / 2)[1]);
  } else {
    ends = minimizeError(below, above, numSteps);
  }
  return {static_cast<float>(0 - std::min(ends[0], below.getGreatest())),
          static_cast<float>(std::min(ends[1], above.getGreatest()))};
}

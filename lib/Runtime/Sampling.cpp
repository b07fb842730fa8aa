//===- Sampling.cpp - The choice of a token on the host -------------------===//

#include "Sampling.h"

#include <algorithm>
#include <cmath>
#include <queue>
#include <tuple>

using namespace qdqrt;

int64_t qdqrt::findGreatest(const float *values, int64_t count) {
  constexpr int64_t kBlock = 64;
  int64_t best = 0;
  for (int64_t start = 0; start < count; start += kBlock) {
    // Most blocks hold nothing better, which a vector loop finds out.
    int64_t end = std::min(start + kBlock, count);
    int hasBetter = 0;
    for (int64_t index = start; index < end; ++index)
      hasBetter |= static_cast<int>(!(values[index] <= values[best]));
    for (int64_t index = start; hasBetter != 0 && index < end; ++index) {
      if (std::isnan(values[index]))
        return index;
      if (values[index] > values[best])
        best = index;
    }
  }
  return best;
}

static float findKthGreatest(const float *values, int64_t count, int64_t k) {
  std::priority_queue greatest(values, values + k, std::greater<>());
  for (int64_t index = k; index < count; ++index)
    if (values[index] > greatest.top()) {
      greatest.pop();
      greatest.push(values[index]);
    }
  return greatest.top();
}

namespace {
struct Candidate {
  int64_t token;
  /// Its probability, times a number that is the same for all.
  float weight;
};
} // namespace

/// Keeps the likeliest candidates that make up `share` of the `total` weight,
/// and returns their weight.
static double keepNucleus(std::vector<Candidate> &candidates, double total,
                          double share) {
  // Those below this could not even fill the rest together, so they need no
  // sorting. The likeliest has the weight 1.
  double least = (1 - share) * total / static_cast<double>(candidates.size());
  auto end = std::remove_if(
      candidates.begin(), candidates.end(),
      [&](const Candidate &each) { return each.weight < std::min(least, 1.); });
  std::sort(candidates.begin(), end,
            [](const Candidate &a, const Candidate &b) {
              return std::tie(b.weight, a.token) < std::tie(a.weight, b.token);
            });
  double kept = 0;
  auto next = candidates.begin();
  while (next != end && (kept == 0 || kept < share * total))
    kept += next++->weight;
  candidates.erase(next, candidates.end());
  return kept;
}

int64_t qdqrt::drawToken(const float *logits, int64_t count,
                         const Sampling &sampling, double share) {
  int64_t best = findGreatest(logits, count);
  if (!std::isfinite(logits[best]))
    return best;
  float least = sampling.topK > 0 && sampling.topK < count
                    ? findKthGreatest(logits, count, sampling.topK)
                    : -INFINITY;
  std::vector<Candidate> candidates;
  double total = 0;
  for (int64_t token = 0; token < count; ++token) {
    if (logits[token] < least)
      continue;
    float weight =
        std::exp((logits[token] - logits[best]) / sampling.temperature);
    candidates.push_back({token, weight});
    total += weight;
  }
  if (sampling.topP < 1)
    total = keepNucleus(candidates, total, sampling.topP);
  double rest = share * total;
  for (const auto &[token, weight] : candidates) {
    rest -= weight;
    if (rest < 0)
      return token;
  }
  return best;
}

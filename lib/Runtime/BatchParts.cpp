//===- BatchParts.cpp - A large batch, a few samples at a time ------------===//

#include "Call.h"
#include "Team.h"

#include <algorithm>

using namespace qdqrt;

using Inputs = std::vector<const Tensor *>;
/// The first sample of each part, and the number of all.
using Bounds = std::vector<int64_t>;

/// About a core's share of the caches.
static constexpr size_t kCacheBytesOfThread = 4 << 20;
/// A thread gets samples of its own from this much working memory on, and from
/// this share of the weights, all of which it then reads.
static constexpr size_t kLeastBytesApart = 1 << 20, kWeightsOverBytesApart = 32;

static size_t countWeightBytes(const ModelState &model) {
  size_t count = 0;
  for (const Tensor &weight : model.weights)
    count += weight.bytes.size();
  return count;
}

/// 0 unless all inputs have equally many.
static int64_t countSamples(const Inputs &inputs) {
  int64_t count = inputs.empty() ? 0 : inputs[0]->type.shape.at(0);
  auto agrees = [&](const Tensor *each) {
    return each->type.shape.at(0) == count;
  };
  return std::all_of(inputs.begin(), inputs.end(), agrees) ? count : 0;
}

static Tensor sliceSamples(const Tensor &whole, int64_t begin, int64_t end) {
  size_t sampleBytes = whole.bytes.size() / whole.type.shape[0];
  Tensor part = whole;
  part.type.shape[0] = end - begin;
  part.bytes =
      whole.bytes.slice(begin * sampleBytes, (end - begin) * sampleBytes);
  return part;
}

namespace {
/// One call's batch, of which several threads may run parts at once.
class Batch {
public:
  Batch(ModelState &model, const Entry &entry, const Inputs &inputs,
        Bounds bounds)
      : model(model), entry(entry), inputs(inputs), bounds(std::move(bounds)) {}

  /// All threads work on each part.
  std::vector<Tensor> runTogether(const RunOptions &options);
  /// Each part has one thread. No thread then waits for another, or reads what
  /// another wrote, which is slow where cores share no cache.
  std::vector<Tensor> runApart(const RunOptions &options);

private:
  void runRemainingParts(const RunOptions &options);
  void runPart(int64_t begin, int64_t end, const RunOptions &options);

  ModelState &model;
  const Entry &entry;
  const Inputs &inputs;
  Bounds bounds;
  std::atomic<size_t> nextPart{0};
  std::mutex mutex;
  /// Each has no axes until a part tells its sizes.
  std::vector<Tensor> outputs = std::vector<Tensor>(entry.outputs.size());
};
} // namespace

void Batch::runPart(int64_t begin, int64_t end, const RunOptions &options) {
  std::vector<Tensor> slices;
  Inputs own;
  slices.reserve(inputs.size());
  for (const Tensor *input : inputs)
    own.push_back(&slices.emplace_back(sliceSamples(*input, begin, end)));
  auto placeOutput = [&](size_t number, const TensorType &type) {
    std::scoped_lock lock(mutex);
    Tensor &whole = outputs[number];
    if (whole.type.shape.empty()) {
      TensorType wholeType = type;
      wholeType.shape[0] = bounds.back();
      whole = {wholeType,
               model.outputMemory.allocate(number, wholeType.getByteSize())};
    }
    return sliceSamples(whole, begin, end).bytes;
  };
  call(model, entry, own, options, {placeOutput});
}

void Batch::runRemainingParts(const RunOptions &options) {
  for (size_t part = nextPart++; part + 1 < bounds.size(); part = nextPart++)
    runPart(bounds[part], bounds[part + 1], options);
}

std::vector<Tensor> Batch::runTogether(const RunOptions &options) {
  runRemainingParts(options);
  return outputs;
}

std::vector<Tensor> Batch::runApart(const RunOptions &options) {
  int numThreads = chooseNumThreads(options);
  std::vector<Profile> profiles(numThreads);
  auto work = [&](int thread) {
    RunOptions alone = options;
    alone.numThreads = 1;
    alone.profile = options.profile ? &profiles[thread] : nullptr;
    runRemainingParts(alone);
  };
  Team(numThreads)
      .run([](void *data, const int64_t *,
              int thread) { (*static_cast<decltype(work) *>(data))(thread); },
           &work);
  for (const Profile &profile : profiles)
    for (const auto &[kernel, cost] : profile) {
      KernelCost &sum = (*options.profile)[kernel];
      sum.numLaunches += cost.numLaunches;
      sum.numTasks += cost.numTasks;
      sum.numBytes += cost.numBytes;
      sum.time += cost.time / numThreads;
    }
  return outputs;
}

/// Whether so many samples, one at a time, leave the threads busy enough.
static bool isBalanced(int64_t numSamples, int64_t numThreads) {
  int64_t numIdle = (numThreads - numSamples % numThreads) % numThreads;
  return numThreads > 1 && 7 * numIdle <= numSamples;
}

/// Rounds of `width` parts each, which are about equal within a round.
static Bounds cutIntoRounds(int64_t numSamples, int64_t numRounds,
                            int64_t width) {
  int64_t depth = (numSamples - 1) / width + 1;
  Bounds bounds = {0};
  for (int64_t round = 1; round <= numRounds; ++round) {
    int64_t begin = bounds.back(),
            end = std::min(depth * round / numRounds * width, numSamples);
    for (int64_t part = 1; part <= width; ++part)
      bounds.push_back(begin + (end - begin) * part / width);
  }
  bounds.erase(std::unique(bounds.begin(), bounds.end()), bounds.end());
  return bounds;
}

std::vector<Tensor> qdqrt::callInParts(ModelState &model, const Entry &entry,
                                       const Inputs &inputs,
                                       const RunOptions &options) {
  int64_t numSamples = entry.hasIndependentSamples ? countSamples(inputs) : 0;
  if (numSamples < 2)
    return call(model, entry, inputs, options);
  int numThreads = chooseNumThreads(options);
  size_t weightBytes = countWeightBytes(model), wholeBytes = 0;
  // PyTorch runs a fallback on the caller's thread.
  bool mayRunApart = isBalanced(numSamples, numThreads) &&
                     model.signature.fallbacks.empty() && model.gpus.empty();
  // Each part reads all weights again, so it must not be too small for those.
  size_t leastApart =
      numThreads *
      std::max(kLeastBytesApart, weightBytes / kWeightsOverBytesApart);
  size_t cacheBytes = kCacheBytesOfThread * numThreads;
  size_t bytesApart = std::max(cacheBytes, 2 * leastApart),
         bytesTogether = std::max(cacheBytes, weightBytes);
  try {
    return call(model, entry, inputs, options,
                {nullptr, std::min(2 * bytesTogether,
                                   mayRunApart ? leastApart : SIZE_MAX)});
  } catch (const ArenaTooLarge &error) {
    wholeBytes = error.size;
  }

  auto cut = [&](size_t roundBytes, int64_t mostParts, int64_t width) {
    auto wanted = static_cast<int64_t>((wholeBytes - 1) / roundBytes + 1);
    int64_t numRounds = std::min(wanted, (mostParts - 1) / width + 1);
    return Batch(model, entry, inputs,
                 cutIntoRounds(numSamples, numRounds, width));
  };
  // Many entries take no batch of one, and some have other conditions.
  for (int64_t most : {numSamples, numSamples / 2}) {
    try {
      if (mayRunApart && wholeBytes > leastApart &&
          isBalanced(most, numThreads))
        return cut(bytesApart, most, numThreads).runApart(options);
      if (wholeBytes > 2 * bytesTogether)
        return cut(bytesTogether, most, 1).runTogether(options);
    } catch (const Rejection &) {
      continue;
    }
  }
  return call(model, entry, inputs, options);
}

//===- BatchParts.cpp - A large batch, a few samples at a time ------------===//

#include "Call.h"
#include "Team.h"

#include <algorithm>

using namespace qdqrt;

using Inputs = std::vector<const Tensor *>;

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
        int64_t numParts)
      : model(model), entry(entry), inputs(inputs), numParts(numParts) {}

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
  int64_t numParts, numSamples = countSamples(inputs);
  std::atomic<int64_t> nextPart{0};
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
      wholeType.shape[0] = numSamples;
      whole = {wholeType,
               model.outputMemory.allocate(number, wholeType.getByteSize())};
    }
    return sliceSamples(whole, begin, end).bytes;
  };
  call(model, entry, own, options, {placeOutput});
}

void Batch::runRemainingParts(const RunOptions &options) {
  for (int64_t part = nextPart++; part < numParts; part = nextPart++)
    runPart(numSamples * part / numParts, numSamples * (part + 1) / numParts,
            options);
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
      .run([](void *data,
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

/// Whether the last of so many equal parts leave the threads busy enough.
static bool isBalanced(int64_t numParts, int64_t numThreads) {
  int64_t numIdle = (numThreads - numParts % numThreads) % numThreads;
  return numThreads > 1 && 7 * numIdle <= numParts;
}

std::vector<Tensor> qdqrt::callInParts(ModelState &model, const Entry &entry,
                                       const Inputs &inputs,
                                       const RunOptions &options) {
  int64_t numSamples = entry.hasIndependentSamples ? countSamples(inputs) : 0;
  if (numSamples < 2)
    return call(model, entry, inputs, options);
  int numThreads = chooseNumThreads(options);
  size_t weightBytes = countWeightBytes(model), wholeBytes = 0;
  // Each part reads all weights again, so it may be at least as large as those.
  auto getPartBytes = [&](int threadsOfPart) {
    return std::max(weightBytes, kCacheBytesOfThread * threadsOfPart);
  };
  size_t leastTogether = 2 * getPartBytes(numThreads), leastApart = SIZE_MAX;
  // PyTorch runs a fallback on the caller's thread.
  if (isBalanced(numSamples, numThreads) && model.signature.fallbacks.empty() &&
      model.gpus.empty())
    leastApart = numThreads * std::max(kLeastBytesApart,
                                       weightBytes / kWeightsOverBytesApart);
  try {
    return call(model, entry, inputs, options,
                {nullptr, std::min(leastTogether, leastApart)});
  } catch (const ArenaTooLarge &error) {
    wholeBytes = error.size;
  }
  auto countRounds = [&](size_t roundBytes) {
    return static_cast<int64_t>((wholeBytes - 1) / roundBytes + 1);
  };
  // Many entries take no batch of one, and some have other conditions.
  for (int64_t most : {numSamples, numSamples / 2}) {
    int64_t numApart =
        std::min(most, countRounds(getPartBytes(1) * numThreads) * numThreads);
    try {
      if (wholeBytes > leastApart && isBalanced(numApart, numThreads))
        return Batch(model, entry, inputs, numApart).runApart(options);
      if (wholeBytes > leastTogether)
        return Batch(model, entry, inputs,
                     std::min(most, countRounds(getPartBytes(numThreads))))
            .runTogether(options);
    } catch (const Rejection &) {
      continue;
    }
  }
  return call(model, entry, inputs, options);
}

//===- BatchParts.cpp - A large batch, a few samples at a time ------------===//

#include "Call.h"

#include <algorithm>

using namespace qdqrt;

using Inputs = std::vector<const Tensor *>;

/// About a core's share of the caches.
static constexpr size_t kCacheBytesOfThread = 4 << 20;

/// Each part reads all weights again, so it may be at least as large as those.
static size_t choosePartBytes(const ModelState &model,
                              const RunOptions &options) {
  size_t weightBytes = 0;
  for (const Tensor &weight : model.weights)
    weightBytes += weight.bytes.size();
  return std::max(weightBytes, kCacheBytesOfThread * chooseNumThreads(options));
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

static std::vector<Tensor> callEachPart(ModelState &model, const Entry &entry,
                                        const Inputs &inputs,
                                        const RunOptions &options,
                                        int64_t numParts) {
  int64_t numSamples = countSamples(inputs);
  std::vector<Tensor> outputs;
  for (int64_t number = 0; number < numParts; ++number) {
    int64_t begin = numSamples * number / numParts,
            end = numSamples * (number + 1) / numParts;
    std::vector<Tensor> slices, results;
    Inputs own;
    slices.reserve(inputs.size());
    for (const Tensor *input : inputs)
      own.push_back(&slices.emplace_back(sliceSamples(*input, begin, end)));
    results.reserve(outputs.size());
    for (const Tensor &output : outputs)
      results.push_back(sliceSamples(output, begin, end));
    results = call(model, entry, own, options, std::move(results));
    // Only the first part tells the sizes of the outputs.
    for (size_t index = outputs.size(); index < results.size(); ++index) {
      const Bytes &first = results[index].bytes;
      Tensor &output = outputs.emplace_back(Tensor{results[index].type, {}});
      output.type.shape[0] = numSamples;
      output.bytes =
          model.outputMemory.allocate(index, output.type.getByteSize());
      first.view().copy(output.bytes.data(), first.size());
    }
  }
  return outputs;
}

std::vector<Tensor> qdqrt::callInParts(ModelState &model, const Entry &entry,
                                       const Inputs &inputs,
                                       const RunOptions &options) {
  int64_t numSamples = entry.hasIndependentSamples ? countSamples(inputs) : 0;
  if (numSamples < 2)
    return call(model, entry, inputs, options);
  size_t partBytes = choosePartBytes(model, options), wholeBytes = 0;
  try {
    return call(model, entry, inputs, options, {}, 2 * partBytes);
  } catch (const ArenaTooLarge &error) {
    wholeBytes = error.size;
  }
  auto wanted = static_cast<int64_t>((wholeBytes - 1) / partBytes + 1);
  // Many entries take no batch of one, and some have other conditions.
  for (int64_t most : {numSamples, numSamples / 2}) {
    try {
      return callEachPart(model, entry, inputs, options,
                          std::min(wanted, most));
    } catch (const Rejection &) {
      continue;
    }
  }
  return call(model, entry, inputs, options);
}

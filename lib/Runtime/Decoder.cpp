//===- Decoder.cpp - A language model's step, and its KV cache ------------===//

#include "qdq/Runtime/Decoder.h"
#include "Call.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

using namespace qdqrt;

static constexpr int64_t kFirstCapacity = 256;

static bool isStep(const Entry &entry) {
  auto isState = [](const NamedType &output) {
    const std::vector<int64_t> &shape = output.type.shape;
    return shape.size() == 4 && shape[1] > 0 && shape[3] > 0;
  };
  if (entry.inputs.empty() || entry.inputs.front().name != "step_ids" ||
      entry.outputs.empty())
    return false;
  const TensorType &logits = entry.outputs.front().type;
  return logits.dtype == DType::F32 && logits.shape.size() == 2 &&
         logits.shape[1] > 0 &&
         std::all_of(entry.outputs.begin() + 1, entry.outputs.end(), isState);
}

/// The bytes of one token in one head.
static size_t getRowSize(const Tensor &states) {
  return states.type.shape[3] * getByteWidth(states.type.dtype);
}

/// Copies `count` tokens of every head from the start of one sequence to
/// `position` in another.
static void copyTokens(const Tensor &from, int64_t fromSequence,
                       const Tensor &to, int64_t toSequence, int64_t position,
                       int64_t count) {
  size_t row = getRowSize(to);
  int64_t heads = to.type.shape[1];
  auto locate = [&](const Tensor &states, int64_t sequence, int64_t head) {
    return states.bytes.data() +
           (sequence * heads + head) * states.type.shape[2] * row;
  };
  for (int64_t head = 0; head < heads && count > 0; ++head)
    std::memcpy(locate(to, toSequence, head) + position * row,
                locate(from, fromSequence, head), count * row);
}

/// A tensor for each of the step's keys and values, all in one piece of memory.
static std::vector<Tensor> allocateStates(const Entry &step, int64_t batch,
                                          int64_t numTokens) {
  constexpr size_t kAlignment = 64;
  std::vector<Tensor> states;
  std::vector<size_t> offsets = {0};
  for (size_t index = 1; index < step.outputs.size(); ++index) {
    TensorType type = step.outputs[index].type;
    type.shape[0] = batch;
    type.shape[2] = numTokens;
    size_t end = 0;
    if (__builtin_add_overflow(offsets.back(), type.getByteSize() + kAlignment,
                               &end))
      fail("the KV cache is too large");
    offsets.push_back(end / kAlignment * kAlignment);
    states.push_back({std::move(type), {}});
  }
  Bytes memory = Bytes::allocate(offsets.back());
  for (size_t index = 0; index < states.size(); ++index)
    states[index].bytes =
        memory.slice(offsets[index], states[index].type.getByteSize());
  return states;
}

Decoder::Decoder(const Model &model) : Decoder(*model.state) {}

Decoder::Decoder(ModelState &model) : model(model) {
  for (const Entry &entry : model.signature.entries)
    if (isStep(entry))
      bindings.push_back({&entry, {}});
  if (bindings.empty())
    fail("the model was compiled without a step for generation");

  cache.resize(getFirstStep().outputs.size() - 1);
  std::map<std::string, const Tensor *> inputs = {
      {"step_ids", &ids}, {"step_positions", &positions}, {"step_mask", &mask}};
  for (size_t index = 0; index < cache.size(); ++index)
    inputs["step_cache[" + std::to_string(index) + "]"] = &cache[index];
  for (Binding &binding : bindings) {
    if (binding.entry->outputs.size() != cache.size() + 1)
      fail("the steps for generation differ in their outputs");
    for (const NamedType &input : binding.entry->inputs)
      if (!binding.inputs.emplace_back(inputs[input.name]))
        fail("the step for generation has the unknown input '", input.name,
             "'");
  }
}

Decoder::Decoder(const Decoder &source, const std::vector<int64_t> &sequences)
    : Decoder(source.model) {
  std::scoped_lock lock(source.mutex);
  for (int64_t sequence : sequences)
    if (sequence < 0 || sequence >= source.batch)
      fail("there is no sequence ", sequence, " in a batch of ", source.batch);
  length = source.length;
  for (int64_t sequence : length > 0 ? sequences : std::vector<int64_t>()) {
    auto row = source.lastMask.begin() + sequence * length;
    lastMask.insert(lastMask.end(), row, row + length);
    lastPositions.push_back(source.lastPositions[sequence]);
  }
  replaceCache(source.cache, sequences, length + 1);
}

int64_t Decoder::getVocabularySize() const {
  return getFirstStep().outputs.front().type.shape[1];
}

void Decoder::replaceCache(const std::vector<Tensor> &source,
                           const std::vector<int64_t> &sequences,
                           int64_t newCapacity) {
  auto newBatch = static_cast<int64_t>(sequences.size());
  std::vector<Tensor> fresh =
      allocateStates(getFirstStep(), newBatch, newCapacity);
  for (size_t index = 0; index < cache.size(); ++index) {
    for (int64_t to = 0; to < newBatch; ++to)
      copyTokens(source[index], sequences[to], fresh[index], to, 0, length);
    // The bindings point here.
    cache[index] = std::move(fresh[index]);
  }
  batch = newBatch;
  capacity = newCapacity;
}

void Decoder::prepareOutputs(const Tokens &tokens, float *logits) {
  if (outputs.size() < 2 || outputs[1].type.shape[0] != batch ||
      outputs[1].type.shape[2] != tokens.count) {
    outputs = allocateStates(getFirstStep(), batch, tokens.count);
    outputs.emplace(outputs.begin());
  }
  outputs[0] =
      Tensor::borrow({DType::F32, {batch, getVocabularySize()}}, logits);
}

void Decoder::runStep(const RunOptions &options) {
  std::string objection;
  for (const auto &[entry, inputs] : bindings) {
    auto admits = [](const NamedType &stated, const Tensor *input) {
      return stated.type.admits(input->type);
    };
    try {
      if (std::equal(entry->inputs.begin(), entry->inputs.end(), inputs.begin(),
                     admits))
        return callInto(model, *entry, inputs, options, outputs);
    } catch (const Rejection &rejection) {
      if (objection.empty())
        objection = std::string(": ") + rejection.what();
    }
  }
  fail("the model cannot read ", ids.type.str(), " after ", length, " tokens",
       objection);
}

void Decoder::append(const Tokens &tokens, float *logits,
                     const RunOptions &options) {
  if (tokens.batch < 1 || tokens.count < 1)
    fail("there are no tokens to read");
  if (length > 0 && tokens.batch != batch)
    fail("the cache holds ", batch, " sequences, but the input has ",
         tokens.batch);
  int64_t total = length + tokens.count;
  if (total > capacity || tokens.batch != batch) {
    std::vector<int64_t> all(tokens.batch);
    std::iota(all.begin(), all.end(), 0);
    replaceCache(cache, all, std::max(kFirstCapacity, 2 * total));
  }

  auto borrow = [&](const int64_t *data, int64_t count) {
    return Tensor::borrow({DType::I64, {batch, count}},
                          const_cast<int64_t *>(data));
  };
  ids = borrow(tokens.ids, tokens.count);
  positions = borrow(tokens.positions, tokens.count);
  mask = borrow(tokens.mask, total);
  prepareOutputs(tokens, logits);
  runStep(options);

  for (size_t index = 0; index < cache.size(); ++index)
    for (int64_t sequence = 0; sequence < batch; ++sequence)
      copyTokens(outputs[index + 1], sequence, cache[index], sequence, length,
                 tokens.count);
  length = total;
  lastMask.assign(tokens.mask, tokens.mask + batch * length);
  lastPositions.resize(batch);
  for (int64_t sequence = 0; sequence < batch; ++sequence)
    lastPositions[sequence] =
        tokens.positions[(sequence + 1) * tokens.count - 1];
}

void Decoder::read(const Tokens &tokens, float *logits,
                   const RunOptions &options) {
  std::scoped_lock lock(mutex);
  append(tokens, logits, options);
}

/// The first of the greatest, or the first NaN, as in PyTorch.
static int64_t findGreatest(const float *values, int64_t count) {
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

void Decoder::readGreedily(std::vector<int64_t> &tokens,
                           const std::vector<int64_t> &banned,
                           const RunOptions &options) {
  std::scoped_lock lock(mutex);
  if (length == 0 || static_cast<int64_t>(tokens.size()) != batch)
    fail("got ", tokens.size(), " tokens to continue ", length > 0 ? batch : 0,
         " sequences");
  std::vector<int64_t> nextPositions = lastPositions,
                       nextMask(batch * (length + 1), 1);
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    ++nextPositions[sequence];
    std::copy_n(&lastMask[sequence * length], length,
                &nextMask[sequence * (length + 1)]);
  }
  int64_t vocabulary = getVocabularySize();
  greedyLogits.resize(batch * vocabulary);
  append({batch, 1, tokens.data(), nextPositions.data(), nextMask.data()},
         greedyLogits.data(), options);

  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    float *logits = &greedyLogits[sequence * vocabulary];
    for (int64_t token : banned)
      if (token >= 0 && token < vocabulary)
        logits[token] = -INFINITY;
    tokens[sequence] = findGreatest(logits, vocabulary);
  }
}

//===- State.cpp - The tensors that a model keeps between calls -----------===//

#include "qdq/Runtime/State.h"
#include "qdq/Runtime/Error.h"

#include <algorithm>
#include <cstring>
#include <numeric>

using namespace qdqrt;

static constexpr int64_t kFirstCapacity = 256;

State::State(const std::vector<StateType> &types)
    : types(types), tensors(types.size()) {
  for (const StateType &state : types)
    if (state.growingAxis == 0 || state.growingAxis >= state.type.shape.size())
      fail("the state '", state.name, "' has no axis ", state.growingAxis,
           " to grow along");
}

size_t State::find(const std::string &name) const {
  for (const StateType &state : types)
    if (state.name == name)
      return &state - types.data();
  fail("the model declares no state '", name, "'");
}

/// All in one piece of memory.
static std::vector<Tensor> allocateAll(const std::vector<StateType> &types,
                                       int64_t batch, int64_t length) {
  constexpr size_t kAlignment = 64;
  std::vector<Tensor> tensors;
  std::vector<size_t> offsets = {0};
  for (const StateType &state : types) {
    TensorType type = state.type;
    type.shape[0] = batch;
    type.shape[state.growingAxis] = length;
    size_t end = 0;
    if (__builtin_add_overflow(offsets.back(), type.getByteSize() + kAlignment,
                               &end))
      fail("the KV cache is too large");
    offsets.push_back(end / kAlignment * kAlignment);
    tensors.push_back({std::move(type), {}});
  }
  Bytes memory = Bytes::allocate(offsets.back());
  for (size_t number = 0; number < tensors.size(); ++number)
    tensors[number].bytes =
        memory.slice(offsets[number], tensors[number].type.getByteSize());
  return tensors;
}

std::vector<Tensor> State::allocate(int64_t count) const {
  return allocateAll(types, batch, count);
}

/// Copies the first `count` along `axis` of one sequence to `position` in
/// another.
static void copyAlong(size_t axis, const Tensor &from, int64_t fromSequence,
                      const Tensor &to, int64_t toSequence, int64_t position,
                      int64_t count) {
  const int64_t *shape = to.type.shape.data();
  auto multiply = [&](size_t begin, size_t end) {
    return std::accumulate(shape + begin, shape + end, int64_t{1},
                           std::multiplies());
  };
  int64_t numRuns = multiply(1, axis);
  size_t stepBytes =
      multiply(axis + 1, to.type.shape.size()) * getByteWidth(to.type.dtype);
  auto locate = [&](const Tensor &tensor, int64_t sequence, int64_t run) {
    return tensor.bytes.data() +
           (sequence * numRuns + run) * tensor.type.shape[axis] * stepBytes;
  };
  for (int64_t run = 0; run < numRuns && count > 0; ++run)
    std::memcpy(locate(to, toSequence, run) + position * stepBytes,
                locate(from, fromSequence, run), count * stepBytes);
}

void State::reallocate(const State &source,
                       const std::vector<int64_t> &sequences,
                       int64_t newCapacity) {
  auto newBatch = static_cast<int64_t>(sequences.size());
  std::vector<Tensor> fresh = allocateAll(types, newBatch, newCapacity);
  for (size_t number = 0; number < tensors.size(); ++number) {
    for (int64_t to = 0; to < newBatch; ++to)
      copyAlong(types[number].growingAxis, source.tensors[number],
                sequences[to], fresh[number], to, 0, source.length);
    tensors[number] = std::move(fresh[number]);
  }
  batch = newBatch;
  length = source.length;
  capacity = newCapacity;
}

void State::select(const State &source, const std::vector<int64_t> &sequences) {
  for (int64_t sequence : sequences)
    if (sequence < 0 || sequence >= source.batch)
      fail("there is no sequence ", sequence, " in a batch of ", source.batch);
  reallocate(source, sequences, source.length + 1);
}

void State::reserve(int64_t newBatch, int64_t count) {
  if (length > 0 && newBatch != batch)
    fail("the cache holds ", batch, " sequences, but the input has ", newBatch);
  if (length + count <= capacity && newBatch == batch)
    return;
  std::vector<int64_t> all(newBatch);
  std::iota(all.begin(), all.end(), 0);
  reallocate(*this, all, std::max(kFirstCapacity, 2 * (length + count)));
}

void State::append(const std::vector<Tensor> &additions, int64_t count) {
  for (size_t number = 0; number < tensors.size(); ++number)
    for (int64_t sequence = 0; sequence < batch; ++sequence)
      copyAlong(types[number].growingAxis, additions[number], sequence,
                tensors[number], sequence, length, count);
  length += count;
}

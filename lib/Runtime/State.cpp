//===- State.cpp - The tensors that a model keeps between calls -----------===//

#include "qdq/Runtime/State.h"
#include "qdq/Runtime/Error.h"

#include <algorithm>
#include <cstring>
#include <numeric>

using namespace qdqrt;

static constexpr int64_t kFirstCapacity = 256;

StateMemory StateMemory::getHost() {
  return {kHost, [](size_t size) { return Bytes::allocate(size); },
          [](const std::vector<Run> &runs) {
            for (const auto &[to, from, size] : runs)
              std::memcpy(to, from, size);
          }};
}

State::State(const std::vector<StateType> &types, StateMemory memory)
    : types(types), memory(std::move(memory)), tensors(types.size()) {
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
                                       const StateMemory &where, int64_t batch,
                                       int64_t length) {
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
    tensors.push_back({std::move(type), {}, where.device});
  }
  Bytes memory = where.allocate(offsets.back());
  for (size_t number = 0; number < tensors.size(); ++number)
    tensors[number].bytes =
        memory.slice(offsets[number], tensors[number].type.getByteSize());
  return tensors;
}

std::vector<Tensor> State::allocate(int64_t count) const {
  return allocateAll(types, memory, batch, count);
}

static size_t countStepBytes(const TensorType &type, size_t axis) {
  return std::accumulate(type.shape.begin() + static_cast<ptrdiff_t>(axis) + 1,
                         type.shape.end(), getByteWidth(type.dtype),
                         std::multiplies());
}

/// Adds the runs that copy `count` along `axis` of one sequence, from `first`
/// on, to `position` in another.
static void addRuns(std::vector<StateMemory::Run> &runs, size_t axis,
                    const Tensor &from, int64_t fromSequence, const Tensor &to,
                    int64_t toSequence, int64_t position, int64_t count,
                    int64_t first = 0) {
  const int64_t *shape = to.type.shape.data();
  int64_t numRuns =
      std::accumulate(shape + 1, shape + axis, int64_t{1}, std::multiplies());
  size_t stepBytes = countStepBytes(to.type, axis);
  auto locate = [&](const Tensor &tensor, int64_t sequence, int64_t run) {
    return tensor.bytes.data() +
           (sequence * numRuns + run) * tensor.type.shape[axis] * stepBytes;
  };
  if (count == 0)
    return;
  // On a GPU, one long copy takes less time than many short ones.
  if (to.device != kHost && position == 0 && first == 0 &&
      from.type.shape[axis] == shape[axis]) {
    count = numRuns * shape[axis];
    runs.push_back({locate(to, toSequence, 0), locate(from, fromSequence, 0),
                    count * stepBytes});
    return;
  }
  for (int64_t run = 0; run < numRuns; ++run)
    runs.push_back({locate(to, toSequence, run) + position * stepBytes,
                    locate(from, fromSequence, run) + first * stepBytes,
                    count * stepBytes});
}

void State::reallocate(const State &source,
                       const std::vector<int64_t> &sequences,
                       int64_t newCapacity, int64_t first) {
  auto newBatch = static_cast<int64_t>(sequences.size());
  std::vector<Tensor> fresh = allocateAll(types, memory, newBatch, newCapacity);
  std::vector<StateMemory::Run> runs;
  for (size_t number = 0; number < tensors.size(); ++number)
    for (int64_t to = 0; to < newBatch; ++to)
      addRuns(runs, types[number].growingAxis, source.tensors[number],
              sequences[to], fresh[number], to, 0, source.length - first,
              first);
  memory.copy(runs);
  // Element by element, since each keeps its address.
  std::move(fresh.begin(), fresh.end(), tensors.begin());
  batch = newBatch;
  length = source.length - first;
  capacity = newCapacity;
}

void State::select(const State &source, const std::vector<int64_t> &sequences) {
  for (int64_t sequence : sequences)
    if (sequence < 0 || sequence >= source.batch)
      fail("there is no sequence ", sequence, " in a batch of ", source.batch);
  reallocate(source, sequences,
             memory.device == kHost ? source.length + 1 : source.capacity);
}

static std::vector<int64_t> listSequences(int64_t batch) {
  std::vector<int64_t> all(batch);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

void State::keepLast(int64_t count) {
  reallocate(*this, listSequences(batch),
             std::max(kFirstCapacity, 2 * count + 1), length - count);
}

void State::reserve(int64_t newBatch, int64_t count) {
  if (length > 0 && newBatch != batch)
    fail("the cache holds ", batch, " sequences, but the input has ", newBatch);
  if (length + count > capacity || newBatch != batch)
    reallocate(*this, listSequences(newBatch),
               std::max(kFirstCapacity, 2 * (length + count)));
}

void State::append(const std::vector<Tensor> &additions, int64_t count) {
  std::vector<StateMemory::Run> runs;
  for (size_t number = 0; number < tensors.size(); ++number)
    for (int64_t sequence = 0; sequence < batch; ++sequence)
      addRuns(runs, types[number].growingAxis, additions[number], sequence,
              tensors[number], sequence, length, count);
  memory.copy(runs);
  advance(count);
}

Tensor State::getRoom(size_t number, int64_t count) const {
  TensorType type = tensors[number].type;
  size_t axis = types[number].growingAxis;
  char *start =
      tensors[number].bytes.data() + length * countStepBytes(type, axis);
  type.shape[axis] = count;
  return Tensor::borrow(std::move(type), start, memory.device);
}

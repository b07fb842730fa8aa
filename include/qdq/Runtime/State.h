//===- State.h - The tensors that a model keeps between calls ---*- C++ -*-===//

#ifndef QDQ_RUNTIME_STATE_H
#define QDQ_RUNTIME_STATE_H

#include "qdq/Runtime/Artifact.h"

#include <functional>

namespace qdqrt {

/// Where state lies.
struct StateMemory {
  struct Run {
    void *to;
    const void *from;
    size_t size;
  };

  static StateMemory getHost();

  int device;
  std::function<Bytes(size_t)> allocate;
  std::function<void(const std::vector<Run> &)> copy;
};

/// The declared state of a model, for a batch of sequences of one length.
class State {
public:
  /// It has no sequences. `types` has to outlast it.
  State(const std::vector<StateType> &types, StateMemory memory);

  int64_t getBatch() const { return batch; }
  int64_t getLength() const { return length; }
  int64_t getCapacity() const { return capacity; }
  /// The position of that state among the types. Throws if there is none.
  size_t find(const std::string &name) const;
  /// With room to spare along its growing axis. It keeps its address.
  const Tensor &getTensor(size_t number) const { return tensors[number]; }

  /// Sequence `i` becomes a copy of sequence `sequences[i]` of `source`.
  void select(const State &source, const std::vector<int64_t> &sequences);
  /// Frees all but the last `count` of each sequence.
  void keepLast(int64_t count);
  /// Makes room for `count` more. Only an empty state can change its batch.
  void reserve(int64_t newBatch, int64_t count);

  /// A tensor for each state that is `count` long, for `append`.
  std::vector<Tensor> allocate(int64_t count) const;
  /// After `reserve`.
  void append(const std::vector<Tensor> &additions, int64_t count);

  /// For code that appends in place: where the next `count` of a state start.
  /// The tensor is dense only if they fill the capacity.
  Tensor getRoom(size_t number, int64_t count) const;
  /// After that code has run.
  void advance(int64_t count) { length += count; }

private:
  void reallocate(const State &source, const std::vector<int64_t> &sequences,
                  int64_t newCapacity, int64_t first = 0);

  const std::vector<StateType> &types;
  StateMemory memory;
  std::vector<Tensor> tensors;
  int64_t batch = 0, length = 0, capacity = 0;
};

} // namespace qdqrt

#endif // QDQ_RUNTIME_STATE_H

//===- Call.h - One run of generated code -----------------------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_CALL_H
#define QDQ_LIB_RUNTIME_CALL_H

#include "Fork.h"
#include "GpuQueue.h"
#include "Library.h"
#include "Memory.h"
#include "Tasks.h"
#include "qdq/Runtime/Error.h"
#include "qdq/Runtime/Model.h"

#include <mutex>

namespace qdqrt {

/// Thrown by an entry that does not take the inputs' sizes.
class Rejection : public Error {
public:
  using Error::Error;
};

/// Thrown by a call that would need more working memory than it may take,
/// before it has done any work.
class ArenaTooLarge : public Rejection {
public:
  explicit ArenaTooLarge(size_t size)
      : Rejection("the call needs too much memory"), size(size) {}

  size_t size;
};

/// Memory that a call needs, kept for the next one.
struct Workspace {
  Bytes arena;
  std::map<int64_t, Bytes> bodyArenas;
  /// For each thread, and for all of them.
  std::vector<Bytes> scratch;
  Bytes sharedScratch;
  TaskBoard tasks;
  std::map<int, GpuWorkspace> gpus;
};

struct ModelState {
  ModelState(Signature signature, const Bytes &image)
      : signature(std::move(signature)), library(image) {}

  Signature signature;
  Library library;
  CudaHooks hooks;
  std::map<int, Gpu> gpus;
  std::map<std::string, EntryPoint> entryPoints;
  std::vector<Tensor> weights;
  /// Filled by the initializer.
  std::vector<Bytes> buffers, allocations;
  SlabAllocator slabs;
  OutputRecycler outputMemory;

  std::mutex &mutex = getForkSafeMutex();
  std::vector<Workspace> idleWorkspaces;
};

int chooseNumThreads(const RunOptions &options);

/// What a caller decides about the memory of a call.
struct MemoryPolicy {
  /// If set, it gives the bytes of each output on the host, by its number.
  std::function<Bytes(size_t, const TensorType &)> placeOutput;
  size_t mostArenaBytes = SIZE_MAX;
};

/// Runs a generated function, and serves its requests. Returns its outputs.
std::vector<Tensor> call(ModelState &model, const Entry &entry,
                         const std::vector<const Tensor *> &inputs,
                         const RunOptions &options,
                         const MemoryPolicy &memory = {});

/// The same, but a large batch of independent samples runs a few at a time.
std::vector<Tensor> callInParts(ModelState &model, const Entry &entry,
                                const std::vector<const Tensor *> &inputs,
                                const RunOptions &options);

/// The same, for `outputs` on the host that have the right sizes.
void callInto(ModelState &model, const Entry &entry,
              const std::vector<const Tensor *> &inputs,
              const RunOptions &options, std::vector<Tensor> &outputs);

/// The same, for outputs that stay where they are given, on any device. Those
/// in a GPU's state have room for `capacity` tokens; for others it is 0. It
/// allocates those that have no memory yet.
void callInPlace(ModelState &model, const Entry &entry,
                 const std::vector<const Tensor *> &inputs,
                 const RunOptions &options, std::vector<Tensor> &outputs,
                 int64_t capacity);

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_CALL_H

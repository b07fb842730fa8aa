//===- GpuQueue.h - The work that one call gives to GPUs --------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_GPUQUEUE_H
#define QDQ_LIB_RUNTIME_GPUQUEUE_H

#include "GraphCache.h"
#include "qdq/Runtime/Model.h"

#include <optional>

namespace qdqrt {

/// What a call keeps of a GPU for the next one.
struct GpuWorkspace {
  /// A `DeviceFault`, by which the GPU tells a call that a check failed.
  Bytes fault;
  /// Follows the last kernel with checks.
  std::shared_ptr<void> event;
  GraphCache graphs;
};

/// Queues copies and kernels on the caller's streams. It waits only for what
/// the host has to read, or may overwrite. Kernels are held back until
/// something has to follow them, so that they can go as one graph.
class GpuQueue {
public:
  GpuQueue(std::map<int, Gpu> &gpus, const CudaHooks &hooks,
           std::map<int, GpuWorkspace> &workspaces)
      : gpus(gpus), hooks(hooks), workspaces(workspaces) {}

  /// Memory that later calls use too, perhaps on other streams.
  Bytes allocateForModel(int device, size_t size);
  /// Memory for this call's stream.
  Bytes allocate(int device, size_t size);
  /// The same, until the call ends.
  void *allocateForCall(int device, size_t size);
  /// The same, full of zeros.
  void *allocateCleared(int device, size_t size);

  void copy(void *to, int toDevice, const void *from, int fromDevice,
            size_t size);
  /// Takes the words of `ServiceId::LaunchGrid`.
  void launch(const int64_t *words);

  /// Starts the kernels that were held back.
  void flush();
  /// Spares the wait for the checks, if NaN in `outputs` can show a failure.
  void deferChecks(const std::vector<Tensor> &outputs);
  /// Throws if such a check has failed by now.
  void reportEarlierFault();
  /// Waits for the kernels that have checks, and throws if one failed.
  void finishChecks();
  /// Waits for everything.
  void finish();

private:
  struct Stream {
    Handle handle = nullptr;
    std::optional<bool> isCapturing;
    std::vector<GridLaunch> held;
    /// How many of those it takes to get past the last with checks.
    size_t numChecked = 0;
    bool hasOpenChecks = false;
  };

  Handle getStream(int device);
  bool isCapturing(int device);
  /// Makes what `waiter` gets from now on follow what `device` has so far.
  void order(int device, int waiter);
  void *getFault(int device);

  std::map<int, Gpu> &gpus;
  const CudaHooks &hooks;
  std::map<int, GpuWorkspace> &workspaces;
  std::map<int, Stream> streams;
  std::vector<Bytes> temporaries;
};

/// The message of a check that failed, with the numbers that it compared.
std::string describeFault(const DeviceFault &fault);

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_GPUQUEUE_H

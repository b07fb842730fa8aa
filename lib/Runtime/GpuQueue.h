//===- GpuQueue.h - The work that one call gives to GPUs --------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_GPUQUEUE_H
#define QDQ_LIB_RUNTIME_GPUQUEUE_H

#include "Gpu.h"
#include "qdq/Runtime/Model.h"

namespace qdqrt {

/// How a GPU tells a call that a check failed. The next call reuses it.
struct FaultChannel {
  /// A `DeviceFault`.
  Bytes fault;
  /// Follows the last kernel with checks.
  std::shared_ptr<void> event;
};

/// Queues copies and kernels on the caller's streams. It waits only for what
/// the host has to read, or may overwrite.
class GpuQueue {
public:
  GpuQueue(std::map<int, Gpu> &gpus, const CudaHooks &hooks,
           std::map<int, FaultChannel> &channels)
      : gpus(gpus), hooks(hooks), channels(channels) {}

  /// Memory that later calls use too, perhaps on other streams.
  Bytes allocateForModel(int device, size_t size);
  /// Memory for this call's stream.
  Bytes allocate(int device, size_t size);
  /// The same, until the call ends.
  void *allocateForCall(int device, size_t size);

  void copy(void *to, int toDevice, const void *from, int fromDevice,
            size_t size);
  /// Takes the words of `ServiceId::LaunchGrid`.
  void launch(const int64_t *words);

  /// Waits for the kernels that have checks, and throws if one failed.
  void finishChecks();
  /// Waits for everything.
  void finish();

private:
  struct Stream {
    Handle handle = nullptr;
    bool hasOpenChecks = false;
  };

  Handle getStream(int device);
  bool isCapturing(int device);
  /// Makes what `waiter` gets from now on follow what `device` has so far.
  void order(int device, int waiter);
  FaultChannel &getChannel(int device);

  std::map<int, Gpu> &gpus;
  const CudaHooks &hooks;
  std::map<int, FaultChannel> &channels;
  std::map<int, Stream> streams;
  std::vector<Bytes> temporaries;
};

/// The message of a check that failed, with the numbers that it compared.
std::string describeFault(const DeviceFault &fault);

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_GPUQUEUE_H

//===- GpuQueue.cpp - The work that one call gives to GPUs ----------------===//

#include "GpuQueue.h"
#include "qdq/Runtime/Error.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

using namespace qdqrt;

/// A long loop keeps the GPU busy meanwhile.
static constexpr size_t kMostHeldLaunches = 1024;

std::string qdqrt::describeFault(const DeviceFault &fault) {
  std::string message = fault.message;
  if (fault.numValues == 2)
    message += " (" + std::to_string(fault.values[0]) + " vs. " +
               std::to_string(fault.values[1]) + ")";
  return message;
}

Handle GpuQueue::getStream(int device) {
  auto [stream, isNew] = streams.try_emplace(device);
  if (isNew && hooks.getStream)
    stream->second.handle = hooks.getStream(device);
  return stream->second.handle;
}

bool GpuQueue::isCapturing(int device) {
  Handle stream = getStream(device);
  std::optional<bool> &known = streams[device].isCapturing;
  if (int status = 0; !known) {
    gpus.at(device).call("use the stream", &Driver::getCaptureStatus, stream,
                         &status);
    known = status != 0;
  }
  return *known;
}

Bytes GpuQueue::allocateForModel(int device, size_t size) {
  return hooks.allocate ? allocate(device, size)
                        : gpus.at(device).allocate(std::max<size_t>(size, 1));
}

Bytes GpuQueue::allocate(int device, size_t size) {
  // An empty tensor has an address too.
  size_t least = std::max<size_t>(size, 1);
  if (!hooks.allocate && !gpus.at(device).hasPools() && isCapturing(device))
    fail("a CUDA graph cannot capture this call, since ", nameDevice(device),
         " has no memory pools; give the model an allocator");
  Bytes memory = hooks.allocate
                     ? hooks.allocate(device, least)
                     : gpus.at(device).allocate(least, getStream(device));
  return memory.slice(0, size);
}

void *GpuQueue::allocateForCall(int device, size_t size) {
  return temporaries.emplace_back(allocate(device, size)).data();
}

void *GpuQueue::allocateCleared(int device, size_t size) {
  void *memory = allocateForCall(device, size);
  if (size > 0)
    gpus.at(device).call("clear memory", &Driver::fill, memory, 0, size,
                         getStream(device));
  return memory;
}

void GpuQueue::order(int device, int waiter) {
  std::shared_ptr<void> event = gpus.at(device).createEvent();
  gpus.at(device).call("order a copy", &Driver::recordEvent, event.get(),
                       getStream(device));
  gpus.at(waiter).call("order a copy", &Driver::makeStreamWait,
                       getStream(waiter), event.get(), 0);
}

void GpuQueue::copy(void *to, int toDevice, const void *from, int fromDevice,
                    size_t size) {
  if (size == 0)
    return;
  flush();
  int device = toDevice == kHost ? fromDevice : toDevice;
  Gpu &gpu = gpus.at(device);
  Handle stream = getStream(device);
  if (toDevice == fromDevice)
    return gpu.call("copy a tensor", &Driver::copy, to, from, size, stream);
  if (toDevice != kHost && fromDevice != kHost) {
    order(fromDevice, toDevice);
    gpu.call("receive a tensor", &Driver::copyToPeer, to, gpu.getContext(),
             from, gpus.at(fromDevice).getContext(), size, stream);
    // The source's memory is about to be reused.
    return order(toDevice, fromDevice);
  }

  if (isCapturing(device))
    fail("a CUDA graph cannot capture this call, since it moves tensors "
         "between cpu and ",
         nameDevice(device));
  if (fromDevice == kHost) {
    gpu.call("receive a tensor", &Driver::upload, to, from, size, stream);
    // The driver has read pageable memory by now, but reads any other later,
    // when its owner may have reused it.
    if (!gpu.isPageable(from))
      gpu.call("receive a tensor", &Driver::waitForStream, stream);
    return;
  }
  gpu.call("read a tensor", &Driver::download, to, from, size, stream);
  gpu.call("run the model", &Driver::waitForStream, stream);
  finishChecks();
}

void *GpuQueue::getFault(int device) {
  GpuWorkspace &workspace = workspaces[device];
  if (!workspace.event) {
    workspace.fault = gpus.at(device).allocatePinned(sizeof(DeviceFault));
    new (workspace.fault.data()) DeviceFault();
    workspace.event = gpus.at(device).createEvent();
  }
  return workspace.fault.data();
}

void GpuQueue::launch(const int64_t *words) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto *text = reinterpret_cast<const char *>(words[0]);
  int device = words[1];
  int64_t blocks = words[2], threads = words[3], sharedBytes = words[4];
  bool hasChecks = (words[5] & kHasChecks) != 0;
  if (blocks == 0)
    return;
  if (blocks > std::numeric_limits<int32_t>::max())
    fail("a tensor is too large for the kernel '", text, "'");

  bool reportsFaults = !isCapturing(device) && hasChecks;
  Stream &stream = streams[device];
  GridLaunch &launch = stream.held.emplace_back(
      GridLaunch{gpus.at(device).getKernel(text, sharedBytes),
                 static_cast<unsigned>(blocks),
                 static_cast<unsigned>(threads),
                 static_cast<unsigned>(sharedBytes),
                 (words[5] & kOverlaps) != 0,
                 {words + 7, words + 7 + words[6]}});
  // The host cannot look at the replay of a caller's graph, so there a check
  // traps.
  if (hasChecks)
    launch.words.insert(
        launch.words.end(),
        {reportsFaults ? reinterpret_cast<int64_t>(getFault(device)) : 0,
         words[0]});
  if (reportsFaults)
    stream.numChecked = stream.held.size();
  if (stream.held.size() >= kMostHeldLaunches)
    flush();
}

void GpuQueue::flush() {
  for (auto &[device, stream] : streams) {
    if (stream.held.empty())
      continue;
    const Gpu &gpu = gpus.at(device);
    GpuWorkspace &workspace = workspaces[device];
    std::vector<GridLaunch> rest = std::exchange(stream.held, {});
    // The checks mostly come first, and the host waits for nothing after them.
    if (size_t count = std::exchange(stream.numChecked, 0)) {
      auto end = rest.begin() + static_cast<ptrdiff_t>(count);
      stream.hasOpenChecks = true;
      workspace.graphs.submit(
          gpu, stream.handle,
          {std::make_move_iterator(rest.begin()), std::make_move_iterator(end)},
          /*mayUseGraph=*/true);
      gpu.call("run the model", &Driver::recordEvent, workspace.event.get(),
               stream.handle);
      rest.erase(rest.begin(), end);
    }
    workspace.graphs.submit(gpu, stream.handle, std::move(rest),
                            !isCapturing(device));
  }
}

void GpuQueue::deferChecks(const std::vector<Tensor> &outputs) {
  if (streams.size() != 1 || streams.begin()->second.numChecked == 0)
    return;
  auto &[device, stream] = *streams.begin();
  Gpu &gpu = gpus.at(device);
  auto canShowFailure = [&, device = device](const Tensor &output) {
    return output.device == device && output.type.dtype >= DType::F16;
  };
  // PyTorch's users know this way to have an error where it arises.
  const char *blocks = std::getenv("CUDA_LAUNCH_BLOCKING");
  if ((blocks && std::string_view(blocks) == "1") || !gpu.canPoison() ||
      stream.hasOpenChecks ||
      !std::all_of(outputs.begin(), outputs.end(), canShowFailure))
    return;
  auto fault = reinterpret_cast<int64_t>(getFault(device));
  for (const Tensor &output : outputs)
    stream.held.push_back({gpu.getKernel(kPoisonKernel, 0),
                           1,
                           kPoisonThreads,
                           0,
                           false,
                           {reinterpret_cast<int64_t>(output.bytes.data()),
                            static_cast<int64_t>(output.bytes.size()), fault}});
  stream.numChecked = stream.held.size();
  flush();
  stream.hasOpenChecks = false;
}

void GpuQueue::reportEarlierFault() {
  for (auto &[device, workspace] : workspaces) {
    auto *fault = reinterpret_cast<DeviceFault *>(workspace.fault.data());
    if (!fault || !__atomic_load_n(&fault->message, __ATOMIC_ACQUIRE))
      continue;
    gpus.at(device).call("run the model", &Driver::waitForEvent,
                         workspace.event.get());
    fail("an earlier call failed on ", nameDevice(device),
         ", and gave NaN: ", describeFault(*fault));
  }
}

void GpuQueue::finishChecks() {
  flush();
  for (auto &[device, stream] : streams) {
    if (!std::exchange(stream.hasOpenChecks, false))
      continue;
    GpuWorkspace &workspace = workspaces.at(device);
    gpus.at(device).call("run the model", &Driver::waitForEvent,
                         workspace.event.get());
    const auto &fault =
        *reinterpret_cast<DeviceFault *>(workspace.fault.data());
    if (fault.message)
      throw Error(describeFault(fault));
  }
}

void GpuQueue::finish() {
  flush();
  for (auto &[device, stream] : streams)
    gpus.at(device).call("run the model", &Driver::waitForStream,
                         stream.handle);
  finishChecks();
}

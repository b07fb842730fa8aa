//===- GpuQueue.cpp - The work that one call gives to GPUs ----------------===//

#include "GpuQueue.h"
#include "qdq/Runtime/Error.h"

#include <algorithm>
#include <limits>
#include <utility>

using namespace qdqrt;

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
  int status = 0;
  gpus.at(device).call("use the stream", &Driver::getCaptureStatus,
                       getStream(device), &status);
  return status != 0;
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

FaultChannel &GpuQueue::getChannel(int device) {
  FaultChannel &channel = channels[device];
  if (!channel.event) {
    channel.fault = gpus.at(device).allocatePinned(sizeof(DeviceFault));
    new (channel.fault.data()) DeviceFault();
    channel.event = gpus.at(device).createEvent();
  }
  return channel;
}

void GpuQueue::launch(const int64_t *words) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto *text = reinterpret_cast<const char *>(words[0]);
  int device = words[1];
  int64_t blocks = words[2], threads = words[3], sharedBytes = words[4];
  bool hasChecks = words[5] != 0;
  if (blocks == 0)
    return;
  if (blocks > std::numeric_limits<int32_t>::max())
    fail("a tensor is too large for the kernel '", text, "'");

  // The host cannot look at a graph's replay, so there a check traps.
  FaultChannel *channel =
      hasChecks && !isCapturing(device) ? &getChannel(device) : nullptr;
  void *fault = channel ? channel->fault.data() : nullptr;
  std::vector<void *> parameters(words[6]);
  for (size_t index = 0; index < parameters.size(); ++index)
    parameters[index] = const_cast<int64_t *>(words + 7 + index);
  if (hasChecks)
    parameters.insert(parameters.end(), {static_cast<void *>(&fault),
                                         static_cast<void *>(&text)});

  Gpu &gpu = gpus.at(device);
  Handle stream = getStream(device);
  gpu.call("run the model", &Driver::launch, gpu.getKernel(text, sharedBytes),
           blocks, 1, 1, threads, 1, 1, sharedBytes, stream, parameters.data(),
           nullptr);
  if (!channel)
    return;
  gpu.call("run the model", &Driver::recordEvent, channel->event.get(), stream);
  streams[device].hasOpenChecks = true;
}

void GpuQueue::finishChecks() {
  for (auto &[device, stream] : streams) {
    if (!std::exchange(stream.hasOpenChecks, false))
      continue;
    FaultChannel &channel = channels.at(device);
    gpus.at(device).call("run the model", &Driver::waitForEvent,
                         channel.event.get());
    const auto &fault = *reinterpret_cast<DeviceFault *>(channel.fault.data());
    if (fault.message)
      throw Error(describeFault(fault));
  }
}

void GpuQueue::finish() {
  for (auto &[device, stream] : streams)
    gpus.at(device).call("run the model", &Driver::waitForStream,
                         stream.handle);
  finishChecks();
}

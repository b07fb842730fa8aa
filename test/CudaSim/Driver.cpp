//===- Driver.cpp - The driver's devices, streams and events --------------===//

#include "Driver.h"

using namespace cudasim;

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
#pragma GCC visibility push(default)
extern "C" {

Status cuInit(unsigned flags) {
  std::lock_guard<std::mutex> lock(driver.mutex);
  if (!driver.devices) {
    driver.devices = std::min<uint64_t>(getSetting("QDQ_SIM_DEVICES", 2), 64);
    driver.architecture = getSetting("QDQ_SIM_ARCH", 80);
  }
  return driver.devices ? Success : report({NoDevice, "there is no device"});
}

Status cuDriverGetVersion(int *version) {
  *version = 13000;
  return Success;
}

Status cuGetErrorName(int status, const char **name) {
  static constexpr std::pair<Status, const char *> names[] = {
      {Success, "CUDA_SUCCESS"},
      {InvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {NotInitialized, "CUDA_ERROR_NOT_INITIALIZED"},
      {NoDevice, "CUDA_ERROR_NO_DEVICE"},
      {InvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
      {InvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
      {InvalidPtx, "CUDA_ERROR_INVALID_PTX"},
      {InvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
      {IllegalState, "CUDA_ERROR_ILLEGAL_STATE"},
      {NotFound, "CUDA_ERROR_NOT_FOUND"},
      {IllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS"},
      {MisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS"},
      {LaunchFailed, "CUDA_ERROR_LAUNCH_FAILED"},
      {NotSupported, "CUDA_ERROR_NOT_SUPPORTED"},
      {CaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
      {CaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"},
      {CaptureIsolation, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION"},
      {CapturedEvent, "CUDA_ERROR_CAPTURED_EVENT"}};
  *name = nullptr;
  for (auto [known, text] : names)
    *name = known == status ? text : *name;
  return *name ? Success : InvalidValue;
}

/// Describes the thread's last error in full.
Status cuGetErrorString(int status, const char **text) {
  if (status == Success || status != lastStatus)
    return cuGetErrorName(status, text);
  *text = lastMessage;
  return Success;
}

Status cuDeviceGetCount(int *count) {
  return call([&] { *count = driver.devices; });
}

Status cuDeviceGet(int *device, int ordinal) {
  return call([&] { *device = checkDevice(ordinal); });
}

Status cuDeviceGetName(char *name, int size, int device) {
  return call([&] {
    std::snprintf(name, size, "QDQ simulator %d", checkDevice(device));
  });
}

Status cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum {
    Multiprocessors = 16,
    Major = 75,
    Minor = 76,
    MaxSharedBytes = 97,
    MemoryPools = 115
  };
  return call([&] {
    checkDevice(device);
    if (attribute == Multiprocessors)
      *value = 108;
    else if (attribute == Major)
      *value = driver.architecture / 10;
    else if (attribute == Minor)
      *value = driver.architecture % 10;
    else if (attribute == MaxSharedBytes)
      *value = getMaxSharedBytes(driver.architecture);
    else if (attribute == MemoryPools)
      *value = hasPools();
    else
      fail(InvalidValue, "device attribute %d is not simulated", attribute);
  });
}

Status cuDevicePrimaryCtxRetain(Handle *context, int device) {
  return call([&] { *context = checkDevice(device) + 1; });
}

Status cuCtxGetCurrent(Handle *context) {
  return call([&] { *context = currentContext; });
}

Status cuCtxSetCurrent(Handle context) {
  return call([&] { currentContext = context ? getDevice(context) + 1 : 0; });
}

Status cuCtxSynchronize() {
  return call([&] {
    int device = getDevice();
    for (auto &[handle, stream] : driver.streams)
      if (stream.getCapture() && stream.device == device)
        invalidate(*stream.graph, "cuCtxSynchronize");
    synchronize("cuCtxSynchronize");
  });
}

Status cuStreamCreate(Handle *stream, unsigned flags) {
  return call([&] { *stream = driver.streams.add({getDevice(), nullptr}); });
}

Status cuStreamDestroy_v2(Handle stream) {
  return call([&] { driver.streams.remove(stream); });
}

Status cuStreamSynchronize(Handle stream) {
  return call([&] {
    if (Graph *graph = getStream(stream).getCapture())
      invalidate(*graph, "cuStreamSynchronize");
    checkUnsafeCall("cuStreamSynchronize");
    synchronize("cuStreamSynchronize");
  });
}

Status cuStreamIsCapturing(Handle stream, int *state) {
  return call([&] {
    Graph *graph = getStream(stream).getCapture();
    *state = graph ? graph->state : Graph::Ended;
  });
}

/// A stream that waits for a captured event joins the capture.
Status cuStreamWaitEvent(Handle stream, Handle handle, unsigned flags) {
  return call([&] {
    const Event &event = driver.events.get(handle);
    Graph *graph = getStream(stream).getCapture();
    if (graph && event.isRecorded && event.getCapture() != graph)
      invalidate(*graph, "waiting for uncaptured work", CaptureIsolation);
    if (event.getCapture())
      driver.streams.get(stream).graph = event.graph;
  });
}

Status cuEventCreate(Handle *event, unsigned flags) {
  return call([&] { *event = driver.events.add({{getDevice(), nullptr}}); });
}

Status cuEventRecord(Handle handle, Handle stream) {
  return call([&] {
    Event &event = driver.events.get(handle);
    if (event.device != getStream(stream).device)
      fail(InvalidHandle, "the event and the stream are on different devices");
    event = {getStream(stream), true};
  });
}

Status cuEventSynchronize(Handle event) {
  return call([&] {
    if (Graph *graph = driver.events.get(event).getCapture())
      invalidate(*graph, "cuEventSynchronize", CapturedEvent);
    checkUnsafeCall("cuEventSynchronize");
    synchronize("cuEventSynchronize");
  });
}

Status cuEventDestroy_v2(Handle event) {
  return call([&] { driver.events.remove(event); });
}

} // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

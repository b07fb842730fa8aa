//===- DriverMemory.cpp - The driver's allocations and copies -------------===//

#include "Driver.h"

using namespace cudasim;

static uint8_t *getDeviceBytes(int device, uint64_t address, size_t size) {
  Allocation &found = findAllocation(device, address, size, InvalidValue);
  if (found.device == kPinned)
    fail(InvalidValue, "0x%" PRIx64 " is a host pointer", address);
  return found.data + (address - found.address);
}

namespace {
/// One side of a copy: device memory, or else `host`.
struct Place {
  int device;
  uint64_t address;
  const void *host = nullptr;

  void *find(size_t size) const {
    if (device != kPinned)
      return getDeviceBytes(device, address, size);
    checkHostRange(host, size);
    return const_cast<void *>(host);
  }
};
} // namespace

static void copy(const char *kind, Place to, Place from, size_t size,
                 const Stream &stream) {
  if (!size)
    return;
  // Once for the caller, and again when a graph runs.
  to.find(size), from.find(size);
  submit(stream, [=] {
    std::memmove(to.find(size), from.find(size), size);
    log(R"("copy": ")" + std::string(kind) + R"(", "bytes": )" +
        std::to_string(size));
  });
}

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
#pragma GCC visibility push(default)
extern "C" {

Status cuMemAlloc_v2(uint64_t *address, size_t size) {
  return call([&] {
    checkUnsafeCall("cuMemAlloc_v2");
    *address = allocate(getDevice(), size).address;
  });
}

Status cuMemFree_v2(uint64_t address) {
  return call([&] {
    if (!address)
      return;
    checkUnsafeCall("cuMemFree_v2");
    release(address, false);
    synchronize("cuMemFree_v2");
  });
}

Status cuMemAllocAsync(uint64_t *address, size_t size, Handle handle) {
  return call([&] {
    if (!hasPools())
      fail(NotSupported, "the device has no memory pools");
    Stream stream = getStream(handle);
    *address =
        size ? allocate(stream.device, size, /*fromPool=*/true).address : 0;
    if (Graph *graph = stream.getCapture())
      graph->allocated.push_back(*address);
  });
}

Status cuMemFreeAsync(uint64_t address, Handle handle) {
  return call([&] {
    Graph *graph = getStream(handle).getCapture();
    if (!address)
      return;
    if (!graph)
      return release(address, false);
    auto &allocated = graph->allocated;
    auto found = std::find(allocated.begin(), allocated.end(), address);
    if (found == allocated.end())
      fail(InvalidValue, "a graph can free only what it allocated");
    allocated.erase(found);
    graph->freed.push_back(address);
  });
}

Status cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
  return call([&] {
    getDevice();
    checkUnsafeCall("cuMemHostAlloc");
    *pointer = allocate(kPinned, size).data;
  });
}

Status cuMemFreeHost(void *pointer) {
  return call([&] {
    if (!pointer)
      return;
    checkUnsafeCall("cuMemFreeHost");
    synchronize("cuMemFreeHost");
    release(reinterpret_cast<uint64_t>(pointer), true);
  });
}

/// Only for the host's pointers.
Status cuPointerGetAttribute(void *value, int attribute, const void *pointer) {
  enum { MemoryType = 2, HostMemory = 1 };
  return call([&] {
    if (attribute != MemoryType)
      fail(InvalidValue, "pointer attribute %d is not simulated", attribute);
    if (!checkHostRange(pointer, 1))
      fail(InvalidValue, "the driver does not know the memory at %p", pointer);
    *static_cast<unsigned *>(value) = HostMemory;
  });
}

Status cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size,
                            Handle handle) {
  return call([&] {
    Stream stream = getStream(handle);
    copy("HtoD", {stream.device, to}, {kPinned, 0, from}, size, stream);
    if (size && !stream.getCapture() && checkHostRange(from, size))
      driver.uploads.push_back({from, {static_cast<const char *>(from), size}});
  });
}

Status cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size,
                            Handle handle) {
  return call([&] {
    Stream stream = getStream(handle);
    copy("DtoH", {kPinned, 0, to}, {stream.device, from}, size, stream);
    // The driver returns from a copy to pageable memory only when it is done.
    if (size && !stream.getCapture() && !checkHostRange(to, size))
      synchronize("cuMemcpyDtoHAsync_v2");
  });
}

Status cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t size,
                            Handle handle) {
  return call([&] {
    Stream stream = getStream(handle);
    copy("DtoD", {stream.device, to}, {stream.device, from}, size, stream);
  });
}

Status cuMemcpyPeerAsync(uint64_t to, Handle toContext, uint64_t from,
                         Handle fromContext, size_t size, Handle stream) {
  return call([&] {
    copy("Peer", {getDevice(toContext), to}, {getDevice(fromContext), from},
         size, getStream(stream));
  });
}

Status cuMemsetD8Async(uint64_t to, uint8_t value, size_t size, Handle handle) {
  return call([&] {
    Stream stream = getStream(handle);
    Place place = {stream.device, to};
    if (size)
      submit(stream, [=] { std::memset(place.find(size), value, size); });
  });
}

} // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

//===- Memory.cpp - Errors, and the memory of the devices -----------------===//

#include "Memory.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

using namespace cudasim;

/// The bits from here up hold the device's number plus one.
static constexpr int kDeviceShift = 48;
static constexpr uint64_t kAlignment = 256;
/// Keeps an access that overruns one allocation from landing in the next.
static constexpr uint64_t kGap = 1 << 24;

// Never destroyed: a client may free memory from its own static destructors.
static auto &allocations = *new std::map<uint64_t, Allocation>;
static auto &usedBytes = *new std::map<int, uint64_t>;
static auto &pools =
    *new std::map<std::pair<int, uint64_t>, std::vector<uint64_t>>;

void cudasim::fail(Status status, const char *format, ...) {
  char message[1024];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  throw Error{status, message};
}

uint64_t cudasim::getSetting(const char *name, uint64_t fallback) {
  const char *text = std::getenv(name);
  return text && *text ? std::strtoull(text, nullptr, 10) : fallback;
}

Allocation &cudasim::allocate(int device, uint64_t size, bool fromPool) {
  static uint64_t next = kGap;
  if (size == 0)
    fail(InvalidValue, "an allocation of 0 bytes");
  uint64_t limit = uint64_t(16) << 30, &used = usedBytes[device];
  if (device != kPinned)
    limit = getSetting("QDQ_SIM_MEMORY", limit);
  uint64_t padded = (size + kAlignment - 1) & -kAlignment;
  void *data = size > limit || used > limit - size
                   ? nullptr
                   : std::aligned_alloc(kAlignment, padded);
  if (!data)
    fail(OutOfMemory,
         "out of memory: %" PRIu64 " bytes wanted, %" PRIu64 " of %" PRIu64
         " in use",
         size, used, limit);
  std::memset(data, kGarbage, size);
  used += size;

  auto address = reinterpret_cast<uint64_t>(data);
  if (fromPool && !pools[{device, size}].empty()) {
    address = pools[{device, size}].back();
    pools[{device, size}].pop_back();
  } else if (device != kPinned) {
    address = (uint64_t(device + 1) << kDeviceShift) + next;
    next += padded + kGap;
  }
  return allocations[address] = {
             address, size, static_cast<uint8_t *>(data), device, fromPool, 0,
             0,       {}};
}

void cudasim::release(uint64_t address, bool pinned) {
  auto found = allocations.find(address);
  if (found == allocations.end() || (found->second.device == kPinned) != pinned)
    fail(InvalidValue, "0x%" PRIx64 " is not a live allocation of %s memory",
         address, pinned ? "pinned" : "device");
  usedBytes[found->second.device] -= found->second.size;
  if (found->second.isPooled)
    pools[{found->second.device, found->second.size}].push_back(address);
  std::free(found->second.data);
  allocations.erase(found);
}

static Allocation *findAtOrBelow(uint64_t address) {
  auto above = allocations.upper_bound(address);
  return above == allocations.begin() ? nullptr : &(--above)->second;
}

Allocation &cudasim::findAllocation(int device, uint64_t address, uint64_t size,
                                    Status onFailure) {
  Allocation *near = findAtOrBelow(address);
  if (near && near->holds(address, size)) {
    if (near->device != device && near->device != kPinned)
      fail(onFailure, "0x%" PRIx64 " belongs to device %d, not to device %d",
           address, near->device, device);
    return *near;
  }
  if (near && address - near->address <
                  near->size + (near->device == kPinned ? 16 : kGap / 2))
    fail(onFailure,
         "out of bounds: %" PRIu64 " bytes at offset %" PRIu64
         " of an allocation of %" PRIu64,
         size, address - near->address, near->size);
  fail(onFailure, "0x%" PRIx64 " is %s", address,
       address >> kDeviceShift ? "out of bounds of every live allocation"
                               : "a host pointer");
}

bool cudasim::checkHostRange(const void *pointer, uint64_t size) {
  auto address = reinterpret_cast<uint64_t>(pointer);
  if (!address || address >> kDeviceShift)
    fail(InvalidValue, "0x%" PRIx64 " is not a host pointer", address);
  Allocation *near = findAtOrBelow(address);
  if (!near || !near->holds(address, 1))
    return false;
  findAllocation(kPinned, address, size, InvalidValue);
  return true;
}

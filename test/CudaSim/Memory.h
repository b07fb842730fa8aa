//===- Memory.h - Errors, and the memory of the devices ---------*- C++ -*-===//

#ifndef QDQ_TEST_CUDASIM_MEMORY_H
#define QDQ_TEST_CUDASIM_MEMORY_H

#include <cstdint>
#include <string>
#include <vector>

namespace cudasim {

/// The values of CUresult.
enum Status {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  NoDevice = 100,
  InvalidDevice = 101,
  InvalidContext = 201,
  InvalidPtx = 218,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  IllegalAddress = 700,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  NotSupported = 801,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
  CaptureIsolation = 905,
  CapturedEvent = 907,
};

/// Thrown to the entry point, which returns the status and keeps the message.
struct Error {
  Status status;
  std::string message;
};

[[noreturn, gnu::format(printf, 2, 3)]] void fail(Status status,
                                                  const char *format, ...);

/// The value of an environment variable, or `fallback` if it has none.
uint64_t getSetting(const char *name, uint64_t fallback);

/// Fills what nothing has written: a NaN in every float format.
constexpr uint8_t kGarbage = 0xff;
/// In place of a device: pinned host memory, which all devices reach.
constexpr int kPinned = -1;

/// Device addresses are ones that the host cannot map. Only a pool reuses them.
struct Allocation {
  uint64_t address = 0;
  uint64_t size = 0;
  uint8_t *data = nullptr;
  int device = kPinned;
  bool isPooled = false;
  /// The numbers of the last two launches that wrote to it.
  uint64_t lastWriter = 0, formerWriter = 0;
  /// A bit for each byte that the running kernel has read.
  std::vector<uint64_t> readBits;

  bool holds(uint64_t first, uint64_t bytes) const {
    return first - address < size && bytes <= size - (first - address);
  }
};

/// A pool gives the address that was freed last among those of the same size.
Allocation &allocate(int device, uint64_t size, bool fromPool = false);
void release(uint64_t address, bool pinned);

/// The allocation that holds the bytes, which must be pinned or on `device`.
Allocation &findAllocation(int device, uint64_t address, uint64_t size,
                           Status onFailure);

/// Checks the host's side of a copy, and tells whether it is pinned.
bool checkHostRange(const void *pointer, uint64_t size);

} // namespace cudasim

#endif // QDQ_TEST_CUDASIM_MEMORY_H

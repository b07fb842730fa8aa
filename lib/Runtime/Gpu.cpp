//===- Gpu.cpp - A model's kernels on one GPU -----------------------------===//

#include "Gpu.h"
#include "qdq/Runtime/ABI.h"
#include "qdq/Runtime/Error.h"
#include "qdq/Runtime/Tensor.h"

#include <cstring>

using namespace qdqrt;

// From the driver's enumerations.
static constexpr int kMajorVersion = 75, kMinorVersion = 76;
static constexpr int kMemoryPoolsSupported = 115;
static constexpr int kMemoryType = 2;
static constexpr int kErrorLog = 5, kErrorLogSize = 6;
static constexpr int kMaxDynamicSharedBytes = 8;
static constexpr unsigned kPortableAndMapped = 3;
static constexpr unsigned kWithoutTiming = 2;

int Gpu::findCapability(int device) {
  const Driver &driver = Driver::get();
  int count = 0, major = 0, minor = 0;
  driver.check(driver.countDevices(&count), "start", device);
  if (device >= count)
    fail("the model needs ", nameDevice(device), ", but there ",
         count == 1 ? "is " : "are ", count, count == 1 ? " GPU" : " GPUs");
  driver.check(driver.getAttribute(&major, kMajorVersion, device), "start",
               device);
  driver.check(driver.getAttribute(&minor, kMinorVersion, device), "start",
               device);
  return major * 10 + minor;
}

Gpu::Gpu(int device, const GpuTarget &oldest, std::string_view ptx,
         const FileMap &code)
    : device(device),
      hasPoisonKernel(ptx.find(kPoisonKernel) != std::string_view::npos) {
  int capability = findCapability(device);
  if (capability < oldest.capability)
    fail("the model needs a GPU of compute capability ", oldest.capability / 10,
         ".", oldest.capability % 10, " or later, but ", nameDevice(device),
         " has ", capability / 10, ".", capability % 10);
  driver.check(driver.getAttribute(&poolSupport, kMemoryPoolsSupported, device),
               "start", device);
  // It stays retained, since tensors may outlast the model.
  driver.check(driver.retainContext(&context, device), "start", device);
  modules.push_back(load(ptx));
  int version = 0;
  driver.check(driver.getVersion(&version), "start", device);
  for (const GpuTarget &target : getGpuTargets()) {
    auto file = code.find(target.getFileName());
    bool runs = target.isSpecific ? target.capability == capability
                                  : target.capability <= capability;
    if (&target == &oldest || !runs || version < target.driverVersion ||
        file == code.end())
      continue;
    modules.push_back(load(file->second.view()));
    (target.isSpecific ? specificCapability : laterCapability) =
        target.capability;
  }
}

std::shared_ptr<void> Gpu::load(std::string_view ptx) const {
  Handle loaded = nullptr;
  char log[1024] = {};
  constexpr int kOptions[] = {kErrorLog, kErrorLogSize};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes it so.
  void *values[] = {log, reinterpret_cast<void *>(sizeof(log) - 1)};
  try {
    call("load the model's PTX", &Driver::loadModule, &loaded,
         std::string(ptx).c_str(), 2, kOptions, values);
  } catch (const Error &error) {
    bool saysMore = !std::strstr(error.what(), log);
    fail(error.what(), saysMore ? ": " : "", saysMore ? log : "");
  }
  return {loaded, getDeleter(driver.unloadModule)};
}

Handle Gpu::getKernel(const char *name, int sharedBytes) {
  std::scoped_lock lock(mutex);
  if (auto known = kernels.find(name); known != kernels.end())
    return known->second;
  Handle kernel = nullptr;
  ContextScope scope(context);
  for (size_t later = modules.size() - 1; later > 0 && !kernel; --later)
    if (driver.getFunction(&kernel, modules[later].get(), name) != 0)
      kernel = nullptr;
  if (!kernel)
    call("load a kernel", &Driver::getFunction, &kernel, modules[0].get(),
         name);
  call("reserve shared memory", &Driver::setFunctionAttribute, kernel,
       kMaxDynamicSharedBytes, sharedBytes);
  return kernels[name] = kernel;
}

static std::string describeAllocation(size_t size) {
  return "allocate " + std::to_string(size) + " bytes";
}

Bytes Gpu::allocate(size_t size) const {
  void *memory = nullptr;
  call(describeAllocation(size), &Driver::allocate, &memory, size);
  return Bytes::adopt(memory, size, getDeleter(driver.release));
}

Bytes Gpu::allocate(size_t size, Handle stream) const {
  void *memory = nullptr;
  if (!hasPools()) {
    call(describeAllocation(size), &Driver::allocate, &memory, size);
    return Bytes::adopt(memory, size, getDeleter([stream](void *used) {
                          Driver::get().waitForStream(stream);
                          Driver::get().release(used);
                        }));
  }
  call(describeAllocation(size), &Driver::allocateInStream, &memory, size,
       stream);
  return Bytes::adopt(memory, size, getDeleter([stream](void *used) {
                        Driver::get().releaseInStream(used, stream);
                      }));
}

Bytes Gpu::allocatePinned(size_t size) const {
  void *memory = nullptr;
  call("pin memory", &Driver::allocatePinned, &memory, size,
       kPortableAndMapped);
  return Bytes::adopt(memory, size, getDeleter(driver.releasePinned));
}

bool Gpu::isPageable(const void *memory) const {
  ContextScope scope(context);
  unsigned type = 0;
  return driver.getPointerAttribute(&type, kMemoryType, memory) != 0 ||
         type == 0;
}

std::shared_ptr<void> Gpu::createEvent() const {
  Handle event = nullptr;
  call("create an event", &Driver::createEvent, &event, kWithoutTiming);
  return {event, getDeleter(driver.destroyEvent)};
}

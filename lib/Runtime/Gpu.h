//===- Gpu.h - A model's kernels on one GPU ---------------------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_GPU_H
#define QDQ_LIB_RUNTIME_GPU_H

#include "Driver.h"
#include "qdq/Runtime/Files.h"
#include "qdq/Target/Target.h"

#include <mutex>
#include <unordered_map>

namespace qdqrt {

/// It works in the device's primary context, which PyTorch uses too.
class Gpu {
public:
  /// Loads `ptx`, and what `code` has for this very generation. Throws if the
  /// device is missing, or older than `oldest`.
  Gpu(int device, const GpuTarget &oldest, std::string_view ptx,
      const FileMap &code);
  Gpu(const Gpu &) = delete;
  Gpu &operator=(const Gpu &) = delete;

  /// Calls a function of the driver in this context, and checks its result.
  template <typename Function, typename... Arguments>
  void call(std::string_view action, Function Driver::*function,
            Arguments... arguments) const {
    ContextScope scope(context);
    driver.check((driver.*function)(arguments...), action, device);
  }

  /// `name` has to keep its address.
  Handle getKernel(const char *name, int sharedBytes);

  /// Memory for any stream.
  Bytes allocate(size_t size) const;
  /// Memory that is taken and given back in the order of `stream`. Without
  /// pools, giving it back waits for the stream.
  Bytes allocate(size_t size, Handle stream) const;
  /// Host memory that every GPU can write.
  Bytes allocatePinned(size_t size) const;
  std::shared_ptr<void> createEvent() const;

  /// Whether host memory is neither pinned nor managed.
  bool isPageable(const void *memory) const;
  /// Many virtual GPUs have no memory pools.
  bool hasPools() const { return poolSupport != 0; }
  /// That of the specific target whose kernels are loaded, or 0.
  int getSpecificCapability() const { return specificCapability; }
  Handle getContext() const { return context; }

private:
  std::shared_ptr<void> load(std::string_view ptx) const;

  /// Returns a function that passes a resource to `destroy`, and may outlast
  /// this.
  template <typename Destroy>
  auto getDeleter(Destroy destroy) const {
    return [context = context, destroy](void *resource) {
      ContextScope scope(context);
      destroy(resource);
    };
  }

  const Driver &driver = Driver::get();
  int device;
  int poolSupport = 0, specificCapability = 0;
  Handle context = nullptr;
  std::shared_ptr<void> module, specificModule;
  std::mutex mutex;
  std::unordered_map<const char *, Handle> kernels;
};

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_GPU_H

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
  /// Loads `ptx`, and what `code` has for later targets that this GPU runs.
  /// Throws if the device is missing, or older than `oldest`.
  Gpu(int device, const GpuTarget &oldest, std::string_view ptx,
      const FileMap &code);
  Gpu(const Gpu &) = delete;
  Gpu &operator=(const Gpu &) = delete;

  /// As 90 for 9.0. Throws if the device is missing.
  static int findCapability(int device);

  /// Calls a function of the driver in this context, and checks its result.
  template <typename Function, typename... Arguments>
  void call(std::string_view action, Function Driver::*function,
            Arguments... arguments) const {
    ContextScope scope(context);
    // A call checks its own stream, and other threads' captures are not its
    // concern.
    RelaxedCaptureScope relaxed;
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

  /// Returns a function that passes a resource to `destroy`, and may outlast
  /// this.
  template <typename Destroy>
  auto getDeleter(Destroy destroy) const {
    return [context = context, destroy](void *resource) {
      ContextScope scope(context);
      RelaxedCaptureScope relaxed;
      destroy(resource);
    };
  }

  /// Whether host memory is neither pinned nor managed.
  bool isPageable(const void *memory) const;
  /// Many virtual GPUs have no memory pools.
  bool hasPools() const { return poolSupport != 0; }
  /// That of the specific target whose kernels are loaded, or 0.
  int getSpecificCapability() const { return specificCapability; }
  /// The same for a later portable target.
  int getLaterCapability() const { return laterCapability; }
  /// Whether the code has `kPoisonKernel`.
  bool canPoison() const { return hasPoisonKernel; }
  Handle getContext() const { return context; }

private:
  std::shared_ptr<void> load(std::string_view ptx) const;

  const Driver &driver = Driver::get();
  int device;
  int poolSupport = 0, specificCapability = 0, laterCapability = 0;
  bool hasPoisonKernel;
  Handle context = nullptr;
  /// The portable one comes first.
  std::vector<std::shared_ptr<void>> modules;
  std::mutex mutex;
  std::unordered_map<const char *, Handle> kernels;
};

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_GPU_H

//===- Driver.h - The CUDA driver, loaded on first use ----------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_DRIVER_H
#define QDQ_LIB_RUNTIME_DRIVER_H

#include <cstddef>
#include <string_view>

namespace qdqrt {

/// A context, module, function, stream or event.
using Handle = void *;

/// The functions that the runtime calls, declared here so that building needs
/// no toolkit. Each returns a `CUresult`; a device's address is a pointer.
struct Driver {
  /// From `QDQ_CUDA_DRIVER`, or else the system's. Throws if there is none.
  static const Driver &get();

  /// Throws the driver's error, after "cannot `action` on cuda:N".
  void check(int result, std::string_view action, int device) const;

  int (*init)(unsigned flags);
  int (*getErrorString)(int result, const char **text);
  int (*getVersion)(int *version);
  int (*countDevices)(int *count);
  int (*getAttribute)(int *value, int attribute, int device);
  int (*retainContext)(Handle *context, int device);
  int (*getContext)(Handle *context);
  int (*setContext)(Handle context);

  int (*loadModule)(Handle *module, const void *text, unsigned numOptions,
                    const int *options, void **values);
  int (*unloadModule)(Handle module);
  int (*getFunction)(Handle *function, Handle module, const char *name);
  int (*setFunctionAttribute)(Handle function, int attribute, int value);
  int (*launch)(Handle function, unsigned gridX, unsigned gridY, unsigned gridZ,
                unsigned blockX, unsigned blockY, unsigned blockZ,
                unsigned sharedBytes, Handle stream, void **parameters,
                void **extra);

  int (*allocate)(void **memory, size_t size);
  int (*release)(void *memory);
  int (*allocateInStream)(void **memory, size_t size, Handle stream);
  int (*releaseInStream)(void *memory, Handle stream);
  int (*allocatePinned)(void **memory, size_t size, unsigned flags);
  int (*releasePinned)(void *memory);
  int (*getPointerAttribute)(void *value, int attribute, const void *pointer);
  int (*upload)(void *to, const void *from, size_t size, Handle stream);
  int (*download)(void *to, const void *from, size_t size, Handle stream);
  int (*copy)(void *to, const void *from, size_t size, Handle stream);
  int (*copyToPeer)(void *to, Handle toContext, const void *from,
                    Handle fromContext, size_t size, Handle stream);

  int (*waitForStream)(Handle stream);
  int (*getCaptureStatus)(Handle stream, int *status);
  int (*createEvent)(Handle *event, unsigned flags);
  int (*destroyEvent)(Handle event);
  int (*recordEvent)(Handle event, Handle stream);
  int (*waitForEvent)(Handle event);
  int (*makeStreamWait)(Handle stream, Handle event, unsigned flags);
};

/// Makes a context current, and puts the one before back: PyTorch takes its
/// current device from it.
class ContextScope {
public:
  explicit ContextScope(Handle context);
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;
  ~ContextScope();

private:
  Handle context, previous = nullptr;
};

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_DRIVER_H

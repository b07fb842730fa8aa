//===- Driver.h - The CUDA driver, loaded on first use ----------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_DRIVER_H
#define QDQ_LIB_RUNTIME_DRIVER_H

#include <cstddef>
#include <string_view>

namespace qdqrt {

/// A context, module, function, stream, event, graph or node.
using Handle = void *;

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
struct KernelNode {
  Handle function;
  unsigned grid[3], block[3], sharedBytes;
  void **parameters, **extra;
};

/// `CUlaunchAttribute`, for one whose value is a number.
struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

/// `CUlaunchConfig`.
struct LaunchConfig {
  unsigned grid[3], block[3], sharedBytes;
  Handle stream;
  LaunchAttribute *attributes;
  unsigned numAttributes;
};

/// `CUgraphEdgeData`.
struct GraphEdge {
  unsigned char fromPort, toPort, type, reserved[5];
};

/// For programmatic dependent launch, in a stream and in a graph.
inline constexpr LaunchAttribute kOverlappingLaunch = {6, {1}};
inline constexpr GraphEdge kOverlappingEdge = {1, 0, 1, {}};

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
  int (*launchWithAttributes)(const LaunchConfig *config, Handle function,
                              void **parameters, void **extra);

  int (*allocate)(void **memory, size_t size);
  int (*release)(void *memory);
  int (*allocateInStream)(void **memory, size_t size, Handle stream);
  int (*releaseInStream)(void *memory, Handle stream);
  int (*allocatePinned)(void **memory, size_t size, unsigned flags);
  int (*releasePinned)(void *memory);
  int (*getPointerAttribute)(void *value, int attribute, const void *pointer);
  int (*upload)(void *to, const void *from, size_t size, Handle stream);
  int (*download)(void *to, const void *from, size_t size, Handle stream);
  int (*fill)(void *to, unsigned char value, size_t size, Handle stream);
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
  int (*exchangeCaptureMode)(int *mode);

  int (*createGraph)(Handle *graph, unsigned flags);
  int (*addKernelNode)(Handle *node, Handle graph, const Handle *dependencies,
                       size_t numDependencies, const KernelNode *kernel);
  /// Null before CUDA 12.3, which no code that overlaps is loaded by.
  int (*addEdges)(Handle graph, const Handle *from, const Handle *to,
                  const GraphEdge *edges, size_t count);
  int (*destroyGraph)(Handle graph);
  int (*instantiateGraph)(Handle *executable, Handle graph,
                          unsigned long long flags);
  int (*updateKernelNode)(Handle executable, Handle node,
                          const KernelNode *kernel);
  int (*launchGraph)(Handle executable, Handle stream);
  int (*destroyExecutable)(Handle executable);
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

/// While any thread captures a graph, the driver takes calls such as freeing
/// memory for errors that ruin the capture. This declares them harmless.
class RelaxedCaptureScope {
public:
  RelaxedCaptureScope() { Driver::get().exchangeCaptureMode(&mode); }
  RelaxedCaptureScope(const RelaxedCaptureScope &) = delete;
  RelaxedCaptureScope &operator=(const RelaxedCaptureScope &) = delete;
  ~RelaxedCaptureScope() { Driver::get().exchangeCaptureMode(&mode); }

private:
  /// At first `CU_STREAM_CAPTURE_MODE_RELAXED`, and then the thread's former
  /// one.
  int mode = 2;
};

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_DRIVER_H

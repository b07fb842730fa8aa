//===- Driver.h - The state of the simulated driver -------------*- C++ -*-===//
//
// All work is done at once, in the order of the calls, under one lock. Handles
// are numbers that are never reused, so that a stale one is an error.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_TEST_CUDASIM_DRIVER_H
#define QDQ_TEST_CUDASIM_DRIVER_H

#include "Program.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

namespace cudasim {

/// Stands for the driver's opaque pointers. A context is its device plus one.
using Handle = uintptr_t;
using Work = std::function<void()>;

enum CaptureMode { Global, ThreadLocal, Relaxed };

struct Graph {
  ~Graph() {
    for (uint64_t address : freed)
      release(address, false);
  }

  std::vector<Work> nodes;
  /// Those that were added without an edge from the node before.
  std::set<size_t> loose;
  /// Memory from cuMemAllocAsync. What the graph frees lives as long as it.
  std::vector<uint64_t> allocated, freed;
  /// The values of CUstreamCaptureStatus.
  enum { Ended, Capturing, Invalidated } state = Capturing;
  int mode = Global;
  Handle origin = 0;
  const void *thread = nullptr;
};

/// CUDA_KERNEL_NODE_PARAMS_v1.
struct KernelNode {
  Handle function;
  Dim3 grid, block;
  unsigned sharedBytes;
  void **arguments, **extra;
};

/// CUlaunchAttribute and CUlaunchConfig.
struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  Dim3 grid, block;
  unsigned sharedBytes;
  Handle stream;
  const LaunchAttribute *attributes;
  unsigned numAttributes;
};

struct Node {
  Handle graph;
  size_t position;
  Handle function;
  Launch launch;
};

/// What a graph held when it was instantiated, with any updates since.
struct Executable {
  Handle source;
  std::shared_ptr<Graph> graph;
  std::vector<Work> nodes;
};

struct Stream {
  int device = 0;
  std::shared_ptr<Graph> graph;

  Graph *getCapture() const {
    return graph && graph->state != Graph::Ended ? graph.get() : nullptr;
  }
};

/// Remembers the stream as it was when the event was recorded.
struct Event : Stream {
  bool isRecorded = false;
};

struct Function {
  Handle module;
  Kernel *kernel;
};

/// A copy from pinned memory that the host has not waited for. A GPU may read
/// the memory at any time until then.
struct Upload {
  const void *source;
  std::string bytes;
};

inline Handle nextHandle = 0x1000;

template <typename T>
struct Table : std::map<Handle, T> {
  T &get(Handle handle) {
    auto found = this->find(handle);
    if (found == this->end())
      fail(InvalidHandle, "0x%" PRIxPTR " is not a live handle", handle);
    return found->second;
  }
  Handle add(T value) {
    return this->emplace(nextHandle += 16, std::move(value)).first->first;
  }
  void remove(Handle handle) { get(handle), this->erase(handle); }
};

struct Driver {
  std::mutex mutex;
  int devices = 0;
  unsigned architecture = 0;
  Table<std::shared_ptr<Module>> modules;
  Table<Function> functions;
  Table<Stream> streams;
  Table<Event> events;
  Table<std::shared_ptr<Graph>> graphs;
  Table<Node> nodes;
  Table<Executable> executables;
  std::vector<Upload> uploads;
};

// Never destroyed: a client may call from its own static destructors.
inline Driver &driver = *new Driver;
inline thread_local Handle currentContext;
inline thread_local int threadCaptureMode = Global;
inline thread_local Status lastStatus;
inline thread_local char lastMessage[1024];

inline Status report(const Error &error) {
  std::snprintf(lastMessage, sizeof(lastMessage), "%s", error.message.c_str());
  return lastStatus = error.status;
}

template <typename Body>
Status call(Body body) try {
  std::lock_guard<std::mutex> lock(driver.mutex);
  if (!driver.devices)
    fail(NotInitialized, "cuInit has not succeeded");
  body();
  return Success;
} catch (const Error &error) {
  return report(error);
}

inline const char *getStatsPath() {
  const char *path = std::getenv("QDQ_SIM_STATS");
  return path && *path ? path : nullptr;
}

inline void log(const std::string &members) {
  const char *path = getStatsPath();
  if (FILE *file = path ? std::fopen(path, "a") : nullptr) {
    std::fprintf(file, "{%s}\n", members.c_str());
    std::fclose(file);
  }
}

/// For each call that makes the host wait for a device.
inline void synchronize(const char *name) {
  log(R"("sync": ")" + std::string(name) + '"');
  for (const auto &[source, bytes] : std::exchange(driver.uploads, {}))
    if (std::memcmp(source, bytes.data(), bytes.size()) != 0)
      fail(IllegalState, "pinned memory at %p changed while a copy read it",
           source);
}

inline bool hasPools() { return getSetting("QDQ_SIM_POOLS", 1) != 0; }

inline int checkDevice(int device) {
  if (device < 0 || device >= driver.devices)
    fail(InvalidDevice, "there is no device %d", device);
  return device;
}

inline int getDevice(Handle context = currentContext) {
  if (!context || context > Handle(driver.devices))
    fail(InvalidContext, "there is no %s context",
         context ? "such" : "current");
  return context - 1;
}

/// The first three handles name default streams.
inline Stream getStream(Handle stream) {
  return stream < 3 ? Stream{getDevice(), nullptr} : driver.streams.get(stream);
}

[[noreturn]] inline void invalidate(Graph &graph, const char *name,
                                    Status status = CaptureUnsupported) {
  graph.state = Graph::Invalidated;
  fail(status, "%s is not allowed during this stream capture", name);
}

/// For the calls that the mode of a capture may forbid on any stream.
inline void checkUnsafeCall(const char *name) {
  if (threadCaptureMode == Relaxed)
    return;
  for (auto &[handle, stream] : driver.streams)
    if (Graph *graph = stream.getCapture())
      if (graph->thread == &currentContext
              ? graph->mode != Relaxed
              : graph->mode == Global && threadCaptureMode == Global)
        invalidate(*graph, name);
}

inline void submit(const Stream &stream, Work work) {
  Graph *graph = stream.getCapture();
  if (!graph)
    return work();
  if (graph->state == Graph::Invalidated)
    fail(CaptureInvalidated, "an earlier error ended the stream capture");
  graph->nodes.push_back(std::move(work));
}

/// Takes a copy of the arguments.
Launch prepareLaunch(const KernelNode &node, int device);
Work toWork(Handle function, const Launch &launch);

} // namespace cudasim

#endif // QDQ_TEST_CUDASIM_DRIVER_H

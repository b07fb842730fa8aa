//===- Driver.cpp - The entry points of the CUDA driver -------------------===//
//
// All work is done at once, in the order of the calls, under one lock. Handles
// are numbers that are never reused, so that a stale one is an error.
//
//===----------------------------------------------------------------------===//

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
#include <utility>

using namespace cudasim;

/// Stands for the driver's opaque pointers. A context is its device plus one.
using Handle = uintptr_t;
using Work = std::function<void()>;

namespace {
enum CaptureMode { Global, ThreadLocal, Relaxed };

struct Graph {
  ~Graph() {
    for (uint64_t address : freed)
      release(address, false);
  }

  std::vector<Work> nodes;
  /// Memory from cuMemAllocAsync. What the graph frees lives as long as it.
  std::vector<uint64_t> allocated, freed;
  /// The values of CUstreamCaptureStatus.
  enum { Ended, Capturing, Invalidated } state = Capturing;
  int mode = Global;
  Handle origin = 0;
  const void *thread = nullptr;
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

Handle nextHandle = 0x1000;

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
  Table<std::shared_ptr<Graph>> graphs, executables;
  std::vector<Upload> uploads;
};
} // namespace

// Never destroyed: a client may call from its own static destructors.
static Driver &driver = *new Driver;
static thread_local Handle currentContext;
static thread_local Status lastStatus;
static thread_local char lastMessage[1024];

static Status report(const Error &error) {
  std::snprintf(lastMessage, sizeof(lastMessage), "%s", error.message.c_str());
  return lastStatus = error.status;
}

template <typename Body>
static Status call(Body body) try {
  std::lock_guard<std::mutex> lock(driver.mutex);
  if (!driver.devices)
    fail(NotInitialized, "cuInit has not succeeded");
  body();
  return Success;
} catch (const Error &error) {
  return report(error);
}

static const char *getStatsPath() {
  const char *path = std::getenv("QDQ_SIM_STATS");
  return path && *path ? path : nullptr;
}

static void log(const std::string &members) {
  const char *path = getStatsPath();
  if (FILE *file = path ? std::fopen(path, "a") : nullptr) {
    std::fprintf(file, "{%s}\n", members.c_str());
    std::fclose(file);
  }
}

/// For each call that makes the host wait for a device.
static void synchronize(const char *name) {
  log(R"("sync": ")" + std::string(name) + '"');
  for (const auto &[source, bytes] : std::exchange(driver.uploads, {}))
    if (std::memcmp(source, bytes.data(), bytes.size()) != 0)
      fail(IllegalState, "pinned memory at %p changed while a copy read it",
           source);
}

static bool hasPools() { return getSetting("QDQ_SIM_POOLS", 1) != 0; }

static int checkDevice(int device) {
  if (device < 0 || device >= driver.devices)
    fail(InvalidDevice, "there is no device %d", device);
  return device;
}

static int getDevice(Handle context = currentContext) {
  if (!context || context > Handle(driver.devices))
    fail(InvalidContext, "there is no %s context",
         context ? "such" : "current");
  return context - 1;
}

/// The first three handles name default streams.
static Stream getStream(Handle stream) {
  return stream < 3 ? Stream{getDevice(), nullptr} : driver.streams.get(stream);
}

[[noreturn]] static void invalidate(Graph &graph, const char *name,
                                    Status status = CaptureUnsupported) {
  graph.state = Graph::Invalidated;
  fail(status, "%s is not allowed during this stream capture", name);
}

/// For the calls that the mode of a capture may forbid on any stream.
static void checkUnsafeCall(const char *name) {
  for (auto &[handle, stream] : driver.streams)
    if (Graph *graph = stream.getCapture())
      if (graph->mode == Global ||
          (graph->mode == ThreadLocal && graph->thread == &currentContext))
        invalidate(*graph, name);
}

static void submit(const Stream &stream, Work work) {
  Graph *graph = stream.getCapture();
  if (!graph)
    return work();
  if (graph->state == Graph::Invalidated)
    fail(CaptureInvalidated, "an earlier error ended the stream capture");
  graph->nodes.push_back(std::move(work));
}

static uint8_t *getDeviceBytes(int device, uint64_t address, size_t size) {
  Allocation &found = findAllocation(device, address, size, InvalidValue);
  if (found.device == kPinned)
    fail(InvalidValue, "0x%" PRIx64 " is a host pointer", address);
  return found.data + (address - found.address);
}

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

static void run(const Launch &launch) {
  Counts counts = execute(launch, getStatsPath());
  auto volume = [](Dim3 size) { return uint64_t(size[0]) * size[1] * size[2]; };
  const std::pair<const char *, uint64_t> values[] = {
      {"device", launch.kernel->device},
      {"blocks", volume(launch.grid)},
      {"threads", volume(launch.block)},
      {"global_read_bytes", counts.readBytes},
      {"global_write_bytes", counts.writeBytes},
      {"distinct_read_bytes", counts.distinctReadBytes},
      {"global_requests", counts.requests},
      {"global_sectors", counts.sectors},
      {"bank_conflicts", counts.plainConflicts + counts.ldmatrixConflicts +
                             counts.cpAsyncConflicts},
      {"ldmatrix_conflicts", counts.ldmatrixConflicts},
      {"cp_async_conflicts", counts.cpAsyncConflicts},
      {"mma", counts.mma},
      {"ldmatrix", counts.ldmatrix},
      {"cp_async", counts.cpAsync},
      {"instructions", counts.instructions}};
  std::string line = R"("kernel": ")" + launch.kernel->name + '"';
  for (auto [key, value] : values)
    line.append(", \"").append(key).append("\": ") += std::to_string(value);
  log(line);
}

static void checkLaunch(const Launch &launch) {
  const Kernel &kernel = *launch.kernel;
  auto [x, y, z] = launch.grid;
  if (x - 1 >= INT32_MAX || y - 1 >= 65535 || z - 1 >= 65535)
    fail(InvalidValue, "%s cannot have a grid of (%u, %u, %u)",
         kernel.name.c_str(), x, y, z);
  auto [width, height, depth] = launch.block;
  if (width - 1 >= 1024 || height - 1 >= 1024 || depth - 1 >= 64 ||
      width * height * depth > kernel.maxThreads ||
      (kernel.requiredBlock[0] && launch.block != kernel.requiredBlock))
    fail(InvalidValue, "%s cannot have a block of (%u, %u, %u)",
         kernel.name.c_str(), width, height, depth);
  if (launch.dynamicSharedBytes > kernel.maxDynamicSharedBytes)
    fail(InvalidValue, "%s may have %u bytes of dynamic shared memory, not %u",
         kernel.name.c_str(), kernel.maxDynamicSharedBytes,
         launch.dynamicSharedBytes);
}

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

Status cuModuleLoadData(Handle *handle, const char *text) {
  return call([&] {
    auto module = std::make_shared<Module>();
    module->text = text;
    module->parse(getDevice(), driver.architecture);
    *handle = driver.modules.add(module);
  });
}

Status cuModuleLoadDataEx(Handle *handle, const char *text, unsigned count,
                          const int *options, void **values) {
  enum { ErrorLog = 5, ErrorLogSize = 6 };
  Status status = cuModuleLoadData(handle, text);
  unsigned log = std::find(options, options + count, ErrorLog) - options;
  unsigned size = std::find(options, options + count, ErrorLogSize) - options;
  if (log < count && size < count)
    std::snprintf(static_cast<char *>(values[log]),
                  unsigned(reinterpret_cast<uintptr_t>(values[size])), "%s",
                  status == Success ? "" : lastMessage);
  return status;
}

Status cuModuleUnload(Handle module) {
  return call([&] { driver.modules.remove(module); });
}

Status cuModuleGetFunction(Handle *function, Handle module, const char *name) {
  return call([&] {
    for (Kernel &kernel : driver.modules.get(module)->kernels)
      if (kernel.name == name)
        return void(*function = driver.functions.add({module, &kernel}));
    fail(NotFound, "the module has no kernel '%s'", name);
  });
}

static Kernel &getKernel(Handle handle) {
  Function function = driver.functions.get(handle);
  driver.modules.get(function.module);
  return *function.kernel;
}

Status cuFuncSetAttribute(Handle function, int attribute, int value) {
  enum { MaxDynamicSharedBytes = 8 };
  return call([&] {
    Kernel &kernel = getKernel(function);
    if (attribute != MaxDynamicSharedBytes)
      fail(InvalidValue, "function attribute %d is not simulated", attribute);
    if (unsigned(value) >
        getMaxSharedBytes(driver.architecture) - kernel.staticSharedBytes)
      fail(InvalidValue, "%d bytes of shared memory are too many", value);
    kernel.maxDynamicSharedBytes = value;
  });
}

Status cuLaunchKernel(Handle function, unsigned gridX, unsigned gridY,
                      unsigned gridZ, unsigned blockX, unsigned blockY,
                      unsigned blockZ, unsigned sharedBytes, Handle stream,
                      void **arguments, void **extra) {
  return call([&] {
    const Kernel &kernel = getKernel(function);
    if (kernel.device != getDevice() ||
        kernel.device != getStream(stream).device)
      fail(InvalidHandle,
           "%s was loaded on device %d, but the context or the stream is "
           "another's",
           kernel.name.c_str(), kernel.device);
    if (extra || (!arguments && kernel.parameterBytes))
      fail(InvalidValue, "arguments must be given as kernelParams");
    Launch launch = {&kernel,
                     {gridX, gridY, gridZ},
                     {blockX, blockY, blockZ},
                     sharedBytes,
                     std::vector<uint8_t>(kernel.parameterBytes)};
    checkLaunch(launch);
    for (auto [offset, size] : kernel.parameters)
      std::memcpy(&launch.parameters[offset], *arguments++, size);
    submit(getStream(stream), [=] { getKernel(function), run(launch); });
  });
}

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
    *address = size ? allocate(stream.device, size).address : 0;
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

Status cuStreamBeginCapture_v2(Handle handle, int mode) {
  return call([&] {
    if (handle < 3)
      fail(CaptureUnsupported, "a default stream cannot be captured");
    Stream &stream = driver.streams.get(handle);
    if (stream.getCapture())
      fail(IllegalState, "the stream is being captured already");
    stream.graph = std::make_shared<Graph>();
    stream.graph->mode = mode;
    stream.graph->origin = handle;
    stream.graph->thread = &currentContext;
  });
}

Status cuStreamEndCapture(Handle stream, Handle *result) {
  return call([&] {
    *result = 0;
    Graph *capture = getStream(stream).getCapture();
    if (!capture || capture->origin != stream)
      fail(IllegalState, "no capture began on the stream");
    std::shared_ptr<Graph> graph = std::move(driver.streams.get(stream).graph);
    bool isValid = graph->state == Graph::Capturing;
    graph->state = Graph::Ended;
    if (!isValid)
      fail(CaptureInvalidated, "an earlier error ended the stream capture");
    *result = driver.graphs.add(graph);
  });
}

Status cuGraphInstantiateWithFlags(Handle *executable, Handle graph,
                                   unsigned long long flags) {
  return call(
      [&] { *executable = driver.executables.add(driver.graphs.get(graph)); });
}

Status cuGraphLaunch(Handle executable, Handle stream) {
  return call([&] {
    for (const Work &node : driver.executables.get(executable)->nodes)
      submit(getStream(stream), node);
  });
}

Status cuGraphDestroy(Handle graph) {
  return call([&] { driver.graphs.remove(graph); });
}

Status cuGraphExecDestroy(Handle executable) {
  return call([&] { driver.executables.remove(executable); });
}

} // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

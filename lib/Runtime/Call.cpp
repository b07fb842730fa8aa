//===- Call.cpp - The services that generated code calls ------------------===//

#include "Call.h"
#include "CpuQuota.h"

#include <algorithm>
#include <charconv>
#include <cstring>

using namespace qdqrt;

/// A kernel that touches less is done before a second thread would start.
static constexpr int64_t kLeastParallelBytes = 64 << 10;
/// Kernels on a GPU read and write this many bytes at once.
static constexpr int64_t kDeviceAlignment = 16;

namespace qdqrt {
struct Call {
  ModelState &model;
  const Entry &entry;
  const std::vector<const Tensor *> &inputs;
  const RunOptions &options;
  Workspace &workspace;
  std::vector<Tensor> &outputs;
  /// Of the state in which the outputs lie; 0 if they are by themselves.
  int64_t capacity;
  const MemoryPolicy &memory;
  GpuQueue queue{model.gpus, model.hooks, workspace.gpus};
  Team team{workspace.tasks.countThreads()};
  /// By body and device.
  std::map<std::pair<int64_t, int64_t>, Bytes> deviceBodyArenas = {};
  std::vector<Bytes> allocations = {};
  /// Of the latest kernel.
  int64_t numTasks = 0;
  /// Guards the growth of the shared scratch, whose size this repeats.
  std::mutex mutex = {};
  std::atomic<int64_t> sharedBytes = 0;
};
} // namespace qdqrt

/// Other threads read the host's for each kernel, so it shares no cache line.
struct alignas(64) qdqrt::Worker {
  const Service *services;
  Call *call;
  TaskCursor tasks = {};
};

static int64_t toWord(const Bytes &bytes) {
  return reinterpret_cast<int64_t>(bytes.data());
}

template <typename Pointer>
static Pointer toPointer(int64_t word) {
  return reinterpret_cast<Pointer>(word); // NOLINT(performance-no-int-to-ptr)
}

static int64_t reserve(Bytes &bytes, int64_t size) {
  if (!bytes.data() || bytes.size() < static_cast<size_t>(size)) {
    bytes = Bytes(); // Free the old memory first.
    bytes = Bytes::allocate(size);
  }
  return toWord(bytes);
}

/// Kernels read and write a lone word by itself.
static bool isAlignedForGpu(const Bytes &bytes) {
  return toWord(bytes) % kDeviceAlignment == 0 ||
         (bytes.size() == 4 && toWord(bytes) % 4 == 0);
}

static int64_t getInput(Worker *worker, const int64_t *words) {
  Call &call = *worker->call;
  const Tensor &input = *call.inputs[words[0]];
  int device = call.entry.inputs[words[0]].device;
  if (input.device == device &&
      (device == kHost || isAlignedForGpu(input.bytes)))
    return toWord(input.bytes);
  void *copy = call.queue.allocateForCall(device, input.bytes.size());
  call.queue.copy(copy, device, input.bytes.data(), input.device,
                  input.bytes.size());
  return reinterpret_cast<int64_t>(copy);
}

static int64_t getInputSize(Worker *worker, const int64_t *words) {
  return worker->call->inputs[words[0]]->type.shape[words[1]];
}

static int64_t getWeight(Worker *worker, const int64_t *words) {
  return toWord(worker->call->model.weights[words[0]].bytes);
}

/// Only the initializer, which runs alone, meets a buffer for the first time.
static Bytes &findBuffer(ModelState &model, size_t number) {
  if (number >= model.buffers.size())
    model.buffers.resize(number + 1);
  return model.buffers[number];
}

static int64_t getBuffer(Worker *worker, const int64_t *words) {
  ModelState &model = worker->call->model;
  Bytes &buffer = findBuffer(model, words[0]);
  if (!buffer.data())
    buffer = model.slabs.allocate(words[1]);
  return toWord(buffer);
}

static int64_t getArena(Worker *worker, const int64_t *words) {
  if (static_cast<size_t>(words[0]) > worker->call->memory.mostArenaBytes)
    throw ArenaTooLarge(words[0]);
  return reserve(worker->call->workspace.arena, words[0]);
}

static int64_t allocateOutput(Worker *worker, const int64_t *words) {
  Call &call = *worker->call;
  const TensorType &stated = call.entry.outputs[words[0]].type;
  int device = call.entry.outputs[words[0]].device;
  const int64_t *sizes = words + 1, *sizesEnd = sizes + stated.shape.size();
  Tensor &output = call.outputs[words[0]];
  if (!output.bytes.data()) {
    output = {{stated.dtype, {sizes, sizesEnd}}, {}, device};
    size_t size = output.type.getByteSize();
    if (device != kHost)
      output.bytes = call.queue.allocate(device, size);
    else if (call.memory.placeOutput)
      output.bytes = call.memory.placeOutput(words[0], output.type);
    else
      output.bytes = call.model.outputMemory.allocate(words[0], size);
  } else if (output.type.dtype != stated.dtype ||
             !std::equal(sizes, sizesEnd, output.type.shape.begin(),
                         output.type.shape.end())) {
    fail("an output is ", TensorType{stated.dtype, {sizes, sizesEnd}}.str(),
         ", but was given as ", output.type.str());
  }
  if (device != kHost && call.capacity == 0 && !isAlignedForGpu(output.bytes))
    fail("an output on ", nameDevice(device), " must be aligned to ",
         kDeviceAlignment, " bytes");
  return toWord(output.bytes);
}

static void runKernel(Worker *host, const int64_t *words) {
  TaskBoard &board = host->call->workspace.tasks;
  if (words[1] < kLeastParallelBytes || board.countThreads() == 1) {
    Worker alone{host->services, host->call};
    return toPointer<Kernel>(words[0])(&alone, words + 2);
  }

  board.clear();
  host->call->team.run(
      [](void *data, const int64_t *words, int thread) {
        const auto &host = *static_cast<Worker *>(data);
        Worker worker{
            host.services, host.call, {host.call->workspace.tasks, thread}};
        toPointer<Kernel>(words[0])(&worker, words + 2);
      },
      host, words);
}

static int64_t launch(Worker *host, const int64_t *words) {
  Profile *profile = host->call->options.profile;
  if (!profile) {
    runKernel(host, words);
    return 0;
  }
  host->call->numTasks = 0;
  auto start = std::chrono::steady_clock::now();
  runKernel(host, words);
  auto time = std::chrono::steady_clock::now() - start;
  KernelCost &cost = (*profile)[toPointer<Kernel>(words[0])];
  ++cost.numLaunches;
  cost.numTasks += host->call->numTasks;
  cost.numBytes += words[1];
  cost.time += time;
  return 0;
}

static int64_t getScratch(Worker *worker, const int64_t *words) {
  return reserve(worker->call->workspace.scratch[worker->tasks.thread],
                 words[0]);
}

/// All threads of a kernel ask for the same size, so it grows before any use.
static int64_t getSharedScratch(Worker *worker, const int64_t *words) {
  Call &call = *worker->call;
  if (call.sharedBytes.load(std::memory_order_acquire) < words[0]) {
    std::scoped_lock lock(call.mutex);
    reserve(call.workspace.sharedScratch, words[0]);
    call.sharedBytes.store(words[0], std::memory_order_release);
  }
  return words[0] > 0 ? toWord(call.workspace.sharedScratch) : 0;
}

static int64_t takeNextTask(Worker *worker, const int64_t *words) {
  Call &call = *worker->call;
  if (worker->tasks.thread == 0 && call.options.profile)
    call.numTasks = std::max(call.numTasks, words[0]);
  return worker->tasks.take(words[0]);
}

static int64_t finishPhase(Worker *worker, const int64_t *words) {
  worker->tasks.finishPhase(words[0], worker->call->team);
  return 0;
}

template <typename Exception>
static int64_t raise(Worker *, const int64_t *words) {
  DeviceFault fault{toPointer<const char *>(words[0]), words[1], {}};
  std::copy_n(words + 2, fault.numValues, fault.values);
  throw Exception(describeFault(fault));
}

static int64_t runFallback(Worker *worker, const int64_t *words) {
  const int64_t *next = words + 3;
  auto readTensors = [&](int64_t count) {
    std::vector<Tensor> tensors;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t *end = next + 3 + next[2];
      tensors.push_back(
          Tensor::borrow({static_cast<DType>(next[1]), {next + 3, end}},
                         toPointer<void *>(next[0])));
      next = end;
    }
    return tensors;
  };
  Call &call = *worker->call;
  const Fallback &fallback = call.model.signature.fallbacks[words[0]];
  if (!call.options.fallback)
    fail("the operator '", fallback.name,
         "' is left to PyTorch, so this model runs only from Python");
  // PyTorch needs the threads.
  call.team.disband();
  std::vector<Tensor> inputs = readTensors(words[1]);
  call.options.fallback(fallback, inputs, readTensors(words[2]));
  return 0;
}

static int64_t getDeviceBuffer(Worker *worker, const int64_t *words) {
  Bytes &buffer = findBuffer(worker->call->model, words[0]);
  if (!buffer.data())
    buffer = worker->call->queue.allocateForModel(words[2], words[1]);
  return toWord(buffer);
}

static int64_t getDeviceArena(Worker *worker, const int64_t *words) {
  // Calls of like sizes then get the same memory, and so can replay a graph.
  int64_t step = 512;
  while (words[0] / 16 > step)
    step *= 2;
  int64_t size = words[0] + (-words[0] & (step - 1));
  return reinterpret_cast<int64_t>(
      worker->call->queue.allocateForCall(words[1], size));
}

static int64_t copy(Worker *worker, const int64_t *words) {
  worker->call->queue.copy(toPointer<void *>(words[0]), words[1],
                           toPointer<void *>(words[2]), words[3], words[4]);
  return 0;
}

static int64_t launchGrid(Worker *worker, const int64_t *words) {
  worker->call->queue.launch(words);
  return 0;
}

static int64_t getSpecificCapability(Worker *worker, const int64_t *words) {
  return worker->call->model.gpus.at(words[0]).getSpecificCapability();
}

static int64_t getLaterCapability(Worker *worker, const int64_t *words) {
  return worker->call->model.gpus.at(words[0]).getLaterCapability();
}

static int64_t hasBF16Dot(Worker *, const int64_t *) { return detectBF16Dot(); }

static int64_t callBody(Worker *worker, const int64_t *words) {
  toPointer<Kernel>(words[0])(worker, words + 1);
  return 0;
}

static int64_t getBodyArena(Worker *worker, const int64_t *words) {
  Call &call = *worker->call;
  if (words[2] == kHost)
    return reserve(call.workspace.bodyArenas[words[0]], words[1]);
  Bytes &arena = call.deviceBodyArenas[{words[0], words[2]}];
  if (!arena.data() || arena.size() < static_cast<size_t>(words[1])) {
    // Kernels that were held back may still need the old one.
    if (arena.data())
      call.queue.flush();
    arena = call.queue.allocate(words[2], words[1]);
  }
  return toWord(arena);
}

static int64_t getClearedArena(Worker *worker, const int64_t *words) {
  return reinterpret_cast<int64_t>(
      worker->call->queue.allocateCleared(words[1], words[0]));
}

static int64_t getCapacity(Worker *worker, const int64_t *words) {
  return std::max(worker->call->capacity, words[0]);
}

static int64_t getNumThreads(Worker *worker, const int64_t *) {
  return worker->tasks.numThreads;
}

static int64_t allocate(Worker *worker, const int64_t *words) {
  Call &call = *worker->call;
  std::scoped_lock lock(call.model.mutex);
  if (call.entry.symbol != kInitializerSymbol)
    return toWord(call.allocations.emplace_back(Bytes::allocate(words[0])));
  return toWord(
      call.model.allocations.emplace_back(call.model.slabs.allocate(words[0])));
}

static constexpr Service kServices[] = {getInput,
                                        getInputSize,
                                        getWeight,
                                        getBuffer,
                                        getArena,
                                        allocateOutput,
                                        launch,
                                        getScratch,
                                        takeNextTask,
                                        raise<Error>,
                                        raise<Rejection>,
                                        runFallback,
                                        getDeviceBuffer,
                                        getDeviceArena,
                                        copy,
                                        launchGrid,
                                        getSpecificCapability,
                                        hasBF16Dot,
                                        callBody,
                                        getBodyArena,
                                        getClearedArena,
                                        getCapacity,
                                        getLaterCapability,
                                        getNumThreads,
                                        allocate,
                                        getSharedScratch,
                                        finishPhase};
static_assert(std::size(kServices) ==
              static_cast<size_t>(ServiceId::FinishPhase) + 1);

static void moveOutputsToHost(Call &call) {
  for (Tensor &output : call.outputs) {
    if (output.device == kHost)
      continue;
    Tensor onHost = Tensor::allocate(output.type);
    call.queue.copy(onHost.bytes.data(), kHost, output.bytes.data(),
                    output.device, output.bytes.size());
    output = std::move(onHost);
  }
}

int qdqrt::chooseNumThreads(const RunOptions &options) {
  // Threads beyond a quota would spend it on spinning, and stall all others.
  static const int most = std::min(countQuotaCores("/"), Team::kMaxThreads);
  if (options.numThreads > 0)
    return std::min(options.numThreads, most);
  const char *text = std::getenv("QDQ_NUM_THREADS");
  if (!text || !*text)
    return std::min(Team::countCores(), most);
  int count = 0;
  const char *end = text + std::strlen(text);
  if (std::from_chars(text, end, count).ptr != end || count < 1 ||
      count > Team::kMaxThreads)
    fail("QDQ_NUM_THREADS is '", text, "', but must be a number from 1 to ",
         Team::kMaxThreads);
  return count;
}

static void runEntry(ModelState &model, const Entry &entry,
                     const std::vector<const Tensor *> &inputs,
                     const RunOptions &options, std::vector<Tensor> &outputs,
                     bool leavesOutputs, int64_t capacity = 0,
                     const MemoryPolicy &memory = {}) {
  Workspace workspace;
  if (std::scoped_lock lock(model.mutex); !model.idleWorkspaces.empty()) {
    workspace = std::move(model.idleWorkspaces.back());
    model.idleWorkspaces.pop_back();
  }
  int numThreads = chooseNumThreads(options);
  if (workspace.tasks.countThreads() != numThreads) {
    workspace.tasks.setThreads(numThreads);
    workspace.scratch.resize(numThreads);
  }

  auto keepWorkspace = [&] {
    std::scoped_lock lock(model.mutex);
    model.idleWorkspaces.push_back(std::move(workspace));
  };

  Call call{model,     entry,   inputs,   options,
            workspace, outputs, capacity, memory};
  Worker host{kServices, &call};
  call.queue.reportEarlierFault();
  try {
    model.entryPoints.at(entry.symbol)(&host);
  } catch (const Rejection &) {
    // Every call of some sizes comes here, on its way to their own entry.
    call.team.disband();
    call.queue.finishChecks();
    keepWorkspace();
    throw;
  }
  call.team.disband();
  if (!leavesOutputs)
    moveOutputsToHost(call);
  // Later calls may come on other streams.
  if (entry.symbol == kInitializerSymbol)
    call.queue.finish();
  if (options.keepsOutputsOnDevices)
    call.queue.deferChecks(outputs);
  call.queue.finishChecks();
  keepWorkspace();
}

std::vector<Tensor> qdqrt::call(ModelState &model, const Entry &entry,
                                const std::vector<const Tensor *> &inputs,
                                const RunOptions &options,
                                const MemoryPolicy &memory) {
  std::vector<Tensor> outputs(entry.outputs.size());
  runEntry(model, entry, inputs, options, outputs,
           options.keepsOutputsOnDevices,
           /*capacity=*/0, memory);
  return outputs;
}

void qdqrt::callInto(ModelState &model, const Entry &entry,
                     const std::vector<const Tensor *> &inputs,
                     const RunOptions &options, std::vector<Tensor> &outputs) {
  if (model.gpus.empty())
    return runEntry(model, entry, inputs, options, outputs, true);
  std::vector<Tensor> results(outputs.size());
  runEntry(model, entry, inputs, options, results, false);
  for (size_t index = 0; index < results.size(); ++index) {
    const Tensor &result = results[index], &output = outputs[index];
    if (!result.type.admits(output.type))
      fail("an output is ", result.type.str(), ", but was given as ",
           output.type.str());
    result.bytes.view().copy(output.bytes.data(), result.bytes.size());
  }
}

void qdqrt::callInPlace(ModelState &model, const Entry &entry,
                        const std::vector<const Tensor *> &inputs,
                        const RunOptions &options, std::vector<Tensor> &outputs,
                        int64_t capacity) {
  runEntry(model, entry, inputs, options, outputs, true, capacity);
}

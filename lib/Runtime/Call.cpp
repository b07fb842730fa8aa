//===- Call.cpp - The services that generated code calls ------------------===//

#include "Call.h"

#include <algorithm>
#include <charconv>
#include <cstring>

// Threads come from libgomp, which PyTorch loads too: inside PyTorch there is
// then one pool, not two that starve each other. Its stable entry points are
// called directly, because clang has no `-fopenmp` for libgomp.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" void GOMP_parallel(void (*function)(void *), void *data,
                              unsigned numThreads, unsigned flags);
extern "C" int omp_get_thread_num();
extern "C" int omp_get_num_procs();
// NOLINTEND(readability-identifier-naming)

using namespace qdqrt;

/// A kernel that touches less is done before a second thread would start.
static constexpr int64_t kLeastParallelBytes = 64 << 10;
static constexpr int kMaxThreads = 1024;
/// Kernels on a GPU read and write this many bytes at once.
static constexpr int64_t kDeviceAlignment = 16;

namespace {
struct Call {
  ModelState &model;
  const Entry &entry;
  const std::vector<const Tensor *> &inputs;
  const RunOptions &options;
  Workspace &workspace;
  std::vector<Tensor> outputs;
  GpuQueue queue{model.gpus, model.hooks, workspace.channels};
};
} // namespace

struct qdqrt::Worker {
  const Service *services;
  Call *call;
  int thread = 0;
  int numThreads = 1;
  /// How many threads' shares of the tasks this one found used up.
  int sharesFinished = 0;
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

static int64_t getInput(Worker *worker, const int64_t *words) {
  Call &call = *worker->call;
  const Tensor &input = *call.inputs[words[0]];
  int device = call.entry.inputs[words[0]].device;
  if (input.device == device &&
      (device == kHost || toWord(input.bytes) % kDeviceAlignment == 0))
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

static int64_t getBuffer(Worker *worker, const int64_t *words) {
  return reserve(worker->call->model.buffers[words[0]], words[1]);
}

static int64_t getArena(Worker *worker, const int64_t *words) {
  return reserve(worker->call->workspace.arena, words[0]);
}

static int64_t allocateOutput(Worker *worker, const int64_t *words) {
  Call &call = *worker->call;
  TensorType type = call.entry.outputs[words[0]].type;
  type.shape.assign(words + 1, words + 1 + type.shape.size());
  int device = call.entry.outputs[words[0]].device;
  Tensor &output = call.outputs[words[0]];
  if (!output.bytes.data())
    output = device == kHost
                 ? Tensor::allocate(std::move(type))
                 : Tensor{type, call.queue.allocate(device, type.getByteSize()),
                          device};
  else if (!type.admits(output.type))
    fail("an output is ", type.str(), ", but was given as ", output.type.str());
  if (device != kHost && toWord(output.bytes) % kDeviceAlignment != 0)
    fail("an output on ", nameDevice(device), " must be aligned to ",
         kDeviceAlignment, " bytes");
  return toWord(output.bytes);
}

static void runKernel(Worker *host, const int64_t *words) {
  struct Launch {
    Worker prototype;
    const int64_t *words;
    std::atomic<bool> hasFailed{false};
    std::exception_ptr failure = nullptr;
  } launch{*host, words};

  std::vector<ThreadState> &threads = host->call->workspace.threads;
  int numThreads =
      words[1] < kLeastParallelBytes ? 1 : static_cast<int>(threads.size());
  launch.prototype.numThreads = numThreads;
  for (int thread = 0; thread < numThreads; ++thread)
    threads[thread].tasksTaken.store(0, std::memory_order_relaxed);

  auto runThread = [](void *data) {
    auto &launch = *static_cast<Launch *>(data);
    Worker worker = launch.prototype;
    if (worker.numThreads > 1)
      worker.thread = omp_get_thread_num();
    try {
      toPointer<Kernel>(launch.words[0])(&worker, launch.words + 2);
    } catch (...) {
      if (!launch.hasFailed.exchange(true))
        launch.failure = std::current_exception();
    }
  };
  if (numThreads == 1)
    runThread(&launch);
  else
    GOMP_parallel(runThread, &launch, numThreads, /*flags=*/0);
  if (launch.failure)
    std::rethrow_exception(launch.failure);
}

static int64_t launch(Worker *host, const int64_t *words) {
  Profile *profile = host->call->options.profile;
  if (!profile) {
    runKernel(host, words);
    return 0;
  }
  auto start = std::chrono::steady_clock::now();
  runKernel(host, words);
  auto time = std::chrono::steady_clock::now() - start;
  KernelCost &cost = (*profile)[toPointer<Kernel>(words[0])];
  ++cost.numLaunches;
  cost.numBytes += words[1];
  cost.time += time;
  return 0;
}

static int64_t getScratch(Worker *worker, const int64_t *words) {
  return reserve(worker->call->workspace.threads[worker->thread].scratch,
                 words[0]);
}

/// Each thread starts on its own run of tasks, so that it meets the same rows
/// in kernel after kernel, and then helps the others.
static int64_t takeNextTask(Worker *worker, const int64_t *words) {
  int64_t count = words[0];
  int numThreads = worker->numThreads;
  for (; worker->sharesFinished < numThreads; ++worker->sharesFinished) {
    int owner = (worker->thread + worker->sharesFinished) % numThreads;
    int64_t task = count * owner / numThreads +
                   worker->call->workspace.threads[owner].tasksTaken.fetch_add(
                       1, std::memory_order_relaxed);
    if (task < count * (owner + 1) / numThreads)
      return task;
  }
  return count;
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
  const Call &call = *worker->call;
  const Fallback &fallback = call.model.signature.fallbacks[words[0]];
  if (!call.options.fallback)
    fail("the operator '", fallback.name,
         "' is left to PyTorch, so this model runs only from Python");
  std::vector<Tensor> inputs = readTensors(words[1]);
  call.options.fallback(fallback, inputs, readTensors(words[2]));
  return 0;
}

static int64_t getDeviceBuffer(Worker *worker, const int64_t *words) {
  Bytes &buffer = worker->call->model.buffers[words[0]];
  if (!buffer.data())
    buffer = worker->call->queue.allocateForModel(words[2], words[1]);
  return toWord(buffer);
}

static int64_t getDeviceArena(Worker *worker, const int64_t *words) {
  return reinterpret_cast<int64_t>(
      worker->call->queue.allocateForCall(words[1], words[0]));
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

static int64_t hasHopperKernels(Worker *worker, const int64_t *words) {
  return worker->call->model.gpus.at(words[0]).hasHopperKernels();
}

static constexpr Service kServices[] = {
    getInput,        getInputSize,     getWeight,
    getBuffer,       getArena,         allocateOutput,
    launch,          getScratch,       takeNextTask,
    raise<Error>,    raise<Rejection>, runFallback,
    getDeviceBuffer, getDeviceArena,   copy,
    launchGrid,      hasHopperKernels};
static_assert(std::size(kServices) ==
              static_cast<size_t>(ServiceId::HasHopperKernels) + 1);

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

static int chooseNumThreads(const RunOptions &options) {
  if (options.numThreads > 0)
    return std::min(options.numThreads, kMaxThreads);
  const char *text = std::getenv("QDQ_NUM_THREADS");
  if (!text || !*text)
    return omp_get_num_procs();
  int count = 0;
  const char *end = text + std::strlen(text);
  if (std::from_chars(text, end, count).ptr != end || count < 1 ||
      count > kMaxThreads)
    fail("QDQ_NUM_THREADS is '", text, "', but must be a number from 1 to ",
         kMaxThreads);
  return count;
}

std::vector<Tensor> qdqrt::call(ModelState &model, const Entry &entry,
                                const std::vector<const Tensor *> &inputs,
                                const RunOptions &options,
                                std::vector<Tensor> outputs) {
  Workspace workspace;
  if (std::scoped_lock lock(model.mutex); !model.idleWorkspaces.empty()) {
    workspace = std::move(model.idleWorkspaces.back());
    model.idleWorkspaces.pop_back();
  }
  size_t numThreads = chooseNumThreads(options);
  if (workspace.threads.size() != numThreads)
    workspace.threads = std::vector<ThreadState>(numThreads);

  bool leavesOutputs = options.keepsOutputsOnDevices || !outputs.empty();
  outputs.resize(entry.outputs.size());
  Call call{model, entry, inputs, options, workspace, std::move(outputs)};
  Worker host{kServices, &call};
  model.entryPoints.at(entry.symbol)(&host);
  if (!leavesOutputs)
    moveOutputsToHost(call);
  // Later calls may come on other streams.
  if (entry.symbol == kInitializerSymbol)
    call.queue.finish();
  call.queue.finishChecks();

  std::scoped_lock lock(model.mutex);
  model.idleWorkspaces.push_back(std::move(workspace));
  return std::move(call.outputs);
}

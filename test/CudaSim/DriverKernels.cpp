//===- DriverKernels.cpp - The driver's modules and launches --------------===//

#include "Driver.h"

using namespace cudasim;

static void run(const Launch &launch) {
  Counts counts =
      execute(launch, getStatsPath(), getSetting("QDQ_SIM_BLOCKS", UINT64_MAX));
  auto volume = [](Dim3 size) { return uint64_t(size[0]) * size[1] * size[2]; };
  const std::pair<const char *, uint64_t> values[] = {
      {"device", launch.kernel->device},
      {"blocks", volume(launch.grid)},
      {"threads", volume(launch.block)},
      {"overlaps", launch.overlaps},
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

static Kernel &getKernel(Handle handle) {
  Function function = driver.functions.get(handle);
  driver.modules.get(function.module);
  return *function.kernel;
}

Launch cudasim::prepareLaunch(const KernelNode &node, int device) {
  const Kernel &kernel = getKernel(node.function);
  if (kernel.device != getDevice() || kernel.device != device)
    fail(InvalidHandle,
         "%s was loaded on device %d, but the context or the stream is "
         "another's",
         kernel.name.c_str(), kernel.device);
  void **arguments = node.arguments;
  if (node.extra || (!arguments && kernel.parameterBytes))
    fail(InvalidValue, "arguments must be given as kernelParams");
  Launch launch = {&kernel, node.grid, node.block, node.sharedBytes,
                   std::vector<uint8_t>(kernel.parameterBytes)};
  checkLaunch(launch);
  for (auto [offset, size] : kernel.parameters)
    std::memcpy(&launch.parameters[offset], *arguments++, size);
  return launch;
}

Work cudasim::toWork(Handle function, const Launch &launch) {
  return [=] { getKernel(function), run(launch); };
}

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
#pragma GCC visibility push(default)
extern "C" {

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
    KernelNode node = {function,
                       {gridX, gridY, gridZ},
                       {blockX, blockY, blockZ},
                       sharedBytes,
                       arguments,
                       extra};
    submit(getStream(stream),
           toWork(function, prepareLaunch(node, getStream(stream).device)));
  });
}

Status cuLaunchKernelEx(const LaunchConfig *config, Handle function,
                        void **arguments, void **extra) {
  enum { ProgrammaticStreamSerialization = 6 };
  return call([&] {
    Stream stream = getStream(config->stream);
    Launch launch = prepareLaunch({function, config->grid, config->block,
                                   config->sharedBytes, arguments, extra},
                                  stream.device);
    for (unsigned number = 0; number < config->numAttributes; ++number) {
      const LaunchAttribute &attribute = config->attributes[number];
      if (attribute.id != ProgrammaticStreamSerialization)
        fail(InvalidValue, "launch attribute %d is not simulated",
             attribute.id);
      launch.overlaps = attribute.value[0] != 0;
    }
    submit(stream, toWork(function, launch));
  });
}

} // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

//===- Driver.cpp - The CUDA driver, loaded on first use ------------------===//

#include "Driver.h"
#include "qdq/Runtime/Error.h"
#include "qdq/Runtime/Tensor.h"

#include <cstdlib>

#include <dlfcn.h>

using namespace qdqrt;

static const char *describe(const Driver &driver, int result) {
  const char *text = nullptr;
  driver.getErrorString(result, &text);
  return text ? text : "unknown error";
}

static Driver load() {
  constexpr char kProblem[] = "the model needs a GPU, but the CUDA driver ";
  const char *path = std::getenv("QDQ_CUDA_DRIVER");
  path = path && *path ? path : "libcuda.so.1";
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail(kProblem, "cannot be loaded (", dlerror(),
         "); install it, or move the model to the device cpu");
  auto bind = [&](auto &function, const char *name) {
    function = reinterpret_cast<std::decay_t<decltype(function)>>(
        dlsym(library, name));
    if (!function)
      fail(kProblem, "'", path, "' has no ", name, "; it must support CUDA 12");
  };
  Driver driver{};
  bind(driver.init, "cuInit");
  bind(driver.getErrorString, "cuGetErrorString");
  bind(driver.getVersion, "cuDriverGetVersion");
  bind(driver.countDevices, "cuDeviceGetCount");
  bind(driver.getAttribute, "cuDeviceGetAttribute");
  bind(driver.retainContext, "cuDevicePrimaryCtxRetain");
  bind(driver.getContext, "cuCtxGetCurrent");
  bind(driver.setContext, "cuCtxSetCurrent");
  bind(driver.loadModule, "cuModuleLoadDataEx");
  bind(driver.unloadModule, "cuModuleUnload");
  bind(driver.getFunction, "cuModuleGetFunction");
  bind(driver.setFunctionAttribute, "cuFuncSetAttribute");
  bind(driver.launch, "cuLaunchKernel");
  bind(driver.launchWithAttributes, "cuLaunchKernelEx");
  bind(driver.allocate, "cuMemAlloc_v2");
  bind(driver.release, "cuMemFree_v2");
  bind(driver.allocateInStream, "cuMemAllocAsync");
  bind(driver.releaseInStream, "cuMemFreeAsync");
  bind(driver.allocatePinned, "cuMemHostAlloc");
  bind(driver.releasePinned, "cuMemFreeHost");
  bind(driver.getPointerAttribute, "cuPointerGetAttribute");
  bind(driver.upload, "cuMemcpyHtoDAsync_v2");
  bind(driver.download, "cuMemcpyDtoHAsync_v2");
  bind(driver.fill, "cuMemsetD8Async");
  bind(driver.copy, "cuMemcpyDtoDAsync_v2");
  bind(driver.copyToPeer, "cuMemcpyPeerAsync");
  bind(driver.waitForStream, "cuStreamSynchronize");
  bind(driver.getCaptureStatus, "cuStreamIsCapturing");
  bind(driver.createEvent, "cuEventCreate");
  bind(driver.destroyEvent, "cuEventDestroy_v2");
  bind(driver.recordEvent, "cuEventRecord");
  bind(driver.waitForEvent, "cuEventSynchronize");
  bind(driver.makeStreamWait, "cuStreamWaitEvent");
  bind(driver.exchangeCaptureMode, "cuThreadExchangeStreamCaptureMode");
  bind(driver.createGraph, "cuGraphCreate");
  bind(driver.addKernelNode, "cuGraphAddKernelNode");
  driver.addEdges = reinterpret_cast<decltype(driver.addEdges)>(
      dlsym(library, "cuGraphAddDependencies_v2"));
  bind(driver.destroyGraph, "cuGraphDestroy");
  bind(driver.instantiateGraph, "cuGraphInstantiateWithFlags");
  bind(driver.updateKernelNode, "cuGraphExecKernelNodeSetParams");
  bind(driver.launchGraph, "cuGraphLaunch");
  bind(driver.destroyExecutable, "cuGraphExecDestroy");
  if (int result = driver.init(0))
    fail(kProblem, "cannot start: ", describe(driver, result));
  return driver;
}

const Driver &Driver::get() {
  static const Driver driver = load();
  return driver;
}

void Driver::check(int result, std::string_view action, int device) const {
  if (result != 0)
    fail("cannot ", action, " on ", nameDevice(device), ": ",
         describe(*this, result));
}

// If these calls fail, so does the next one, which says what it was for.
ContextScope::ContextScope(Handle context) : context(context) {
  Driver::get().getContext(&previous);
  if (previous != context)
    Driver::get().setContext(context);
}

ContextScope::~ContextScope() {
  if (previous != context)
    Driver::get().setContext(previous);
}

//===- Pipelines.cpp - The back ends, from end to end ---------------------===//

#include "qdq/Codegen/Pipelines.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Host/Passes.h"
#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Target/Target.h"

using namespace mlir;
using namespace mlir::qdq;

void qdq::buildCpuKernelPipeline(OpPassManager &pm, bool packsWeights) {
  buildNormalizationPipeline(pm, /*keepsDevices=*/false);
  pm.addPass(createMarkIndependentSamplesPass());
  pm.addPass(cpu::createSumGroupsPass());
  buildLayoutPipeline(pm);
  pm.addPass(createSplitReductionsPass());
  if (packsWeights)
    pm.addPass(cpu::createPackWeightsPass());
  buildOutliningPipeline(pm);
  pm.addPass(createConfigureKernelsPass());
}

void qdq::buildCudaKernelPipeline(OpPassManager &pm, StringRef arch) {
  pm.addPass(createVerifyPlacementPass());
  pm.addPass(cuda::createChooseDevicesPass());
  pm.addPass(createCheckDevicesPass({/*allowCUDA=*/true}));
  buildNormalizationPipeline(pm, /*keepsDevices=*/true);
  buildLayoutPipeline(pm);
  pm.addPass(cuda::createAssignDevicesPass());
  pm.addPass(cuda::createKeepStatePass());
  pm.addPass(cuda::createShuffleButterfliesPass());
  pm.addPass(cuda::createRaiseFlagsPass());
  pm.addPass(createSplitReductionsPass());
  pm.addPass(cuda::createPrepareMatmulsPass());
  // For the part of a split model that stays on the CPU.
  pm.addPass(cpu::createPackWeightsPass());
  buildOutliningPipeline(pm);
  pm.addPass(createConfigureKernelsPass({arch.str(), ""}));
}

void qdq::buildNativePipeline(OpPassManager &pm, StringRef isa,
                              StringRef tiles) {
  cpu::buildEmissionPipeline(pm, isa, tiles);
  host::buildLLVMPipeline(pm);
}

static void buildCheckedCpuKernelPipeline(OpPassManager &pm) {
  pm.addPass(createVerifyPlacementPass());
  pm.addPass(createCheckDevicesPass());
  buildCpuKernelPipeline(pm);
}

void qdq::buildCpuPipeline(OpPassManager &pm, StringRef isa) {
  buildCheckedCpuKernelPipeline(pm);
  pm.addPass(host::createPlanMemoryPass());
  buildNativePipeline(pm, isa, isa);
}

namespace {
struct CpuOptions : PassPipelineOptions<CpuOptions> {
  Option<std::string> isa{*this, "isa", llvm::cl::desc("The CPU target"),
                          llvm::cl::init(qdqrt::getCommonCpuTarget().name)};
};

struct CudaOptions : PassPipelineOptions<CudaOptions> {
  Option<std::string> arch{*this, "arch",
                           llvm::cl::desc("The oldest GPU to run on")};
};
} // namespace

void qdq::registerCodegenPasses() {
  registerQDQCodegenPasses();
  host::registerQDQHostPasses();
  cpu::registerQDQCPUPasses();
  cuda::registerQDQCUDAPasses();

  PassPipelineRegistration<>(
      "qdq-to-cpu-kernels",
      "Lowers qdq, aten and linalg to configured kernels for the CPU",
      buildCheckedCpuKernelPipeline);
  PassPipelineRegistration<CudaOptions>(
      "qdq-to-cuda-kernels",
      "Lowers qdq, aten and linalg to configured kernels for GPUs",
      [](OpPassManager &pm, const CudaOptions &options) {
        buildCudaKernelPipeline(pm, options.arch);
      });
  PassPipelineRegistration<CpuOptions>(
      "qdq-lower-to-cpu", "Lowers qdq, aten and linalg to the LLVM dialect",
      [](OpPassManager &pm, const CpuOptions &options) {
        buildCpuPipeline(pm, options.isa);
      });
  PassPipelineRegistration<CudaOptions>(
      "qdq-lower-to-cuda",
      "Lowers qdq, aten and linalg to PTX, and its host code to the LLVM "
      "dialect",
      [](OpPassManager &pm, const CudaOptions &options) {
        buildCudaKernelPipeline(pm, options.arch);
        pm.addPass(host::createPlanMemoryPass());
        cuda::buildPTXPipeline(pm, options.arch);
        buildNativePipeline(pm, /*isa=*/"", /*tiles=*/"");
      });
}

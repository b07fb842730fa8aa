//===- Pipelines.cpp - The passes of qdq-lower-to-cuda, in order ----------===//

#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Common/Passes.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"

#include "mlir/Conversion/NVGPUToNVVM/NVGPUToNVVM.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVM/NVVM/Target.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::qdq;

void cuda::buildKernelFormationPipeline(OpPassManager &pm) {
  pm.addPass(createVerifyPlacementPass());
  pm.addPass(createChooseDevicesPass());
  pm.addPass(cpu::createCheckDevicesPass({/*allowCUDA=*/true}));
  buildNormalizationPipeline(pm, /*keepsDevices=*/true);
  buildLayoutPipeline(pm);
  pm.addPass(createAssignDevicesPass());
  pm.addPass(createPrepareContractionsPass());
  pm.addPass(cpu::createPackWeightsPass());
  buildOutliningPipeline(pm);
}

void cuda::buildPTXPipeline(OpPassManager &pm, StringRef arch) {
  pm.addPass(createEmitKernelsPass({arch.str()}));
  OpPassManager &device = pm.nest<gpu::GPUModuleOp>();
  device.addPass(createCSEPass());
  device.addPass(createExpandMathPass());
  device.addPass(createSCFToControlFlowPass());
  device.addPass(createConvertNVGPUToNVVMPass());
  device.addPass(createConvertNVVMToLLVMPass());
  device.addPass(createConvertVectorToLLVMPass());
  device.addPass(createLowerToNVVMPass());
  device.addPass(createReconcileUnrealizedCastsPass());
  pm.addPass(createEmitPTXPass());
}

void cuda::registerExtensions(DialectRegistry &registry) {
  NVVM::registerNVVMTargetInterfaceExternalModels(registry);
  registerGPUDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  gpu::registerOffloadingLLVMTranslationInterfaceExternalModels(registry);
}

namespace {
struct LowerToCUDAOptions : PassPipelineOptions<LowerToCUDAOptions> {
  Option<std::string> arch{*this, "arch",
                           llvm::cl::desc("The oldest GPU to run on"),
                           llvm::cl::init("sm_80")};
};
} // namespace

void cuda::registerPassesAndPipelines() {
  registerQDQCUDAPasses();
  PassPipelineRegistration<LowerToCUDAOptions>(
      "qdq-lower-to-cuda",
      "Lowers qdq, aten and linalg to PTX, and its host code to the LLVM "
      "dialect",
      [](OpPassManager &pm, const LowerToCUDAOptions &options) {
        constexpr auto kHost = qdqrt::InstructionSet::Generic;
        buildKernelFormationPipeline(pm);
        pm.addPass(cpu::createPlanMemoryPass());
        buildPTXPipeline(pm, options.arch);
        cpu::buildEmissionPipeline(pm, kHost, kHost);
      });
}

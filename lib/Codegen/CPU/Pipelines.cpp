//===- Pipelines.cpp - The passes of qdq-lower-to-cpu, in order -----------===//

#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/Common/Passes.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::InstructionSet;

llvm::cl::ValuesClass cpu::getInstructionSetValues() {
  auto value = [](InstructionSet isa, StringRef description) {
    return llvm::cl::OptionEnumValue{qdqrt::getName(isa),
                                     llvm::to_underlying(isa), description};
  };
  return llvm::cl::values(
      value(InstructionSet::Generic, "any x86-64 CPU"),
      value(InstructionSet::AVX2, "AVX2 with FMA"),
      value(InstructionSet::AVX512VNNI, "AVX-512 with VNNI"));
}

void cpu::buildKernelFormationPipeline(OpPassManager &pm) {
  pm.addPass(createVerifyPlacementPass());
  pm.addPass(createCheckDevicesPass());
  buildEvaluationPipeline(pm);
}

void cpu::buildEvaluationPipeline(OpPassManager &pm) {
  buildNormalizationPipeline(pm, /*keepsDevices=*/false);
  pm.addPass(createSumGroupsPass());
  buildLayoutPipeline(pm);
  pm.addPass(createPackWeightsPass());
  buildOutliningPipeline(pm);
}

void cpu::buildLLVMPipeline(OpPassManager &pm, InstructionSet isa,
                            InstructionSet tiles) {
  pm.addPass(createPlanMemoryPass());
  buildEmissionPipeline(pm, isa, tiles);
}

void cpu::buildEmissionPipeline(OpPassManager &pm, InstructionSet isa,
                                InstructionSet tiles) {
  pm.addPass(createEmitKernelsPass({tiles}));
  pm.addPass(createLowerDotPass({isa}));
  // Before anything folds the comparisons whose numbers an error shows.
  pm.addPass(createLowerServicesPass());
  pm.addPass(createApproximateMathPass());
  pm.addPass(createCSEPass());

  pm.addPass(createSCFToControlFlowPass());
  pm.addPass(createConvertVectorToLLVMPass());
  pm.addPass(createConvertMathToLLVMPass());
  pm.addPass(createFinalizeMemRefToLLVMConversionPass());
  pm.addPass(createArithToLLVMConversionPass());
  pm.addPass(createConvertFuncToLLVMPass());
  pm.addPass(createConvertControlFlowToLLVMPass());
  pm.addPass(createUBToLLVMConversionPass());
  pm.addPass(createReconcileUnrealizedCastsPass());
}

namespace {
struct LowerToCPUOptions : PassPipelineOptions<LowerToCPUOptions> {
  Option<InstructionSet> isa{
      *this, "isa", llvm::cl::desc("The instruction set"),
      llvm::cl::init(InstructionSet::AVX2), cpu::getInstructionSetValues()};
};
} // namespace

void cpu::registerPassesAndPipelines() {
  registerQDQCPUPasses();
  PassPipelineRegistration<LowerToCPUOptions>(
      "qdq-lower-to-cpu", "Lowers qdq, aten and linalg to the LLVM dialect",
      [](OpPassManager &pm, const LowerToCPUOptions &options) {
        buildKernelFormationPipeline(pm);
        buildLLVMPipeline(pm, options.isa, options.isa);
      });
}

//===- EmitPTX.cpp - From the NVVM dialect to PTX -------------------------===//

#include "ByteFields.h"
#include "qdq/Codegen/CUDA/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

namespace mlir::qdq::cuda {
#define GEN_PASS_DEF_EMITPTXPASS
#include "qdq/Codegen/CUDA/Passes.h.inc"
} // namespace mlir::qdq::cuda

using namespace mlir;
using namespace mlir::qdq;

static std::unique_ptr<llvm::TargetMachine>
createMachine(NVVM::NVVMTargetAttr target) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  llvm::Triple triple(target.getTriple());
  std::string error;
  // PTX then spells out each rounding, which also keeps `ptxas` from fusing.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  const llvm::Target *backEnd =
      llvm::TargetRegistry::lookupTarget(triple, error);
  return std::unique_ptr<llvm::TargetMachine>(
      backEnd ? backEnd->createTargetMachine(triple, target.getChip(),
                                             target.getFeatures(), options,
                                             std::nullopt)
              : nullptr);
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  auto run = [&](StringRef pipeline) {
    llvm::ModulePassManager passes;
    llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
    passes.run(module, modules);
  };
  // Only loads and stores stay vectors: the lanes of the rest fold apart.
  // They leave loops before `instcombine` can sink them into a store's guard.
  run("function(scalarize-masked-mem-intrin,early-cse<memssa>,"
      "loop-mssa(loop-rotate,licm),infer-alignment,scalarizer,early-cse,"
      "instcombine<no-verify-fixpoint>,simplifycfg,early-cse<memssa>,"
      "loop-mssa(licm),instcombine<no-verify-fixpoint>,infer-alignment)");
  for (llvm::Function &function : module)
    cuda::convertByteFields(function);
  modules.clear();
  run("function(early-cse,adce,simplifycfg)");
}

static FailureOr<std::string> compile(gpu::GPUModuleOp module,
                                      llvm::TargetMachine &machine) {
  llvm::LLVMContext context;
  module->setDiscardableAttr(
      LLVM::LLVMDialect::getDataLayoutAttrName(),
      StringAttr::get(module.getContext(),
                      machine.createDataLayout().getStringRepresentation()));
  std::unique_ptr<llvm::Module> code = translateModuleToLLVMIR(module, context);
  if (!code)
    return failure();
  code->setTargetTriple(machine.getTargetTriple());
  optimize(*code, machine);

  SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  llvm::legacy::PassManager emitter;
  machine.addPassesToEmitFile(emitter, stream, nullptr,
                              llvm::CodeGenFileType::AssemblyFile);
  emitter.run(*code);
  return text.str().str();
}

llvm::StringMap<std::string> cuda::takePTX(Operation *module) {
  llvm::StringMap<std::string> texts;
  for (auto binary : llvm::make_early_inc_range(
           module->getRegion(0).getOps<gpu::BinaryOp>())) {
    texts[binary.getName()] =
        cast<gpu::ObjectAttr>(binary.getObjects()[0]).getObject().str();
    binary.erase();
  }
  return texts;
}

namespace {
struct EmitPTXPass : cuda::impl::EmitPTXPassBase<EmitPTXPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<NVVM::NVVMDialect>();
    cuda::registerExtensions(registry);
  }

  void runOnOperation() override {
    for (auto module : llvm::make_early_inc_range(
             getOperation().getOps<gpu::GPUModuleOp>())) {
      ArrayAttr targets = module.getTargetsAttr();
      auto target = targets && targets.size() == 1
                        ? dyn_cast<NVVM::NVVMTargetAttr>(targets[0])
                        : nullptr;
      std::unique_ptr<llvm::TargetMachine> machine =
          target ? createMachine(target) : nullptr;
      if (!machine) {
        module.emitOpError("needs one '#nvvm.target' with a known triple");
        return signalPassFailure();
      }
      FailureOr<std::string> text = compile(module, *machine);
      if (failed(text))
        return signalPassFailure();
      ImplicitLocOpBuilder b(module.getLoc(), module);
      Attribute object = gpu::ObjectAttr::get(
          target, gpu::CompilationTarget::Assembly, b.getStringAttr(*text));
      gpu::BinaryOp::create(b, module.getName(), /*offloadingHandler=*/nullptr,
                            b.getArrayAttr(object));
      module.erase();
    }
  }
};
} // namespace

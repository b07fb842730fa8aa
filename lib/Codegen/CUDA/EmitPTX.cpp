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

static constexpr StringLiteral kTriple = "nvptx64-nvidia-cuda";

FailureOr<int> cuda::parseArch(StringRef name, Location loc) {
  constexpr int kArchs[] = {kOldestArch, 86, 87, 89, 90, 100, 120};
  std::string choices;
  for (int arch : kArchs) {
    std::string known = "sm_" + std::to_string(arch);
    if (name.equals_insensitive(known))
      return arch;
    choices += (choices.empty() ? "" : ", ") + known;
  }
  return emitError(loc) << "there is no CUDA architecture '" << name
                        << "'; the choices are " << choices
                        << ", and code for one runs on all later GPUs";
}

static std::unique_ptr<llvm::TargetMachine> createMachine(int arch) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  llvm::Triple triple(kTriple);
  std::string error;
  // PTX then spells out each rounding, which also keeps `ptxas` from fusing.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  // The oldest PTX that has the architecture, for the sake of old drivers.
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, "sm_" + std::to_string(arch),
                                arch < 100 ? "+ptx80" : "+ptx87", options,
                                std::nullopt));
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
  run("function(scalarize-masked-mem-intrin,early-cse,infer-alignment,"
      "scalarizer,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
      "early-cse<memssa>,loop-mssa(loop-rotate,licm),"
      "instcombine<no-verify-fixpoint>,infer-alignment)");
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

std::string cuda::takePTX(Operation *module) {
  gpu::BinaryOp binary = *module->getRegion(0).getOps<gpu::BinaryOp>().begin();
  std::string text =
      cast<gpu::ObjectAttr>(binary.getObjects()[0]).getObject().str();
  binary.erase();
  return text;
}

namespace {
struct EmitPTXPass : cuda::impl::EmitPTXPassBase<EmitPTXPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<NVVM::NVVMDialect>();
    cuda::registerExtensions(registry);
  }

  void runOnOperation() override {
    MLIRContext *context = &getContext();
    FailureOr<int> number = cuda::parseArch(arch, UnknownLoc::get(context));
    if (failed(number))
      return signalPassFailure();
    std::unique_ptr<llvm::TargetMachine> machine = createMachine(*number);
    Attribute target = NVVM::NVVMTargetAttr::get(
        context, /*optLevel=*/2, kTriple, machine->getTargetCPU(),
        machine->getTargetFeatureString());
    for (auto module : llvm::make_early_inc_range(
             getOperation().getOps<gpu::GPUModuleOp>())) {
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

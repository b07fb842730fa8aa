//===- NativeCode.cpp - From the LLVM dialect to a shared library ---------===//

#include "qdq/Codegen/CPU/NativeCode.h"
#include "qdq/Utils/RuntimeTypes.h"

#include "lld/Common/Driver.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

#include <dlfcn.h>
#include <unwind.h>

LLD_HAS_DRIVER(elf)

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::InstructionSet;

static constexpr StringLiteral kTriple = "x86_64-unknown-linux-gnu";

/// The runtime checks for the same features before it picks a set.
static StringRef getFeatures(InstructionSet isa) {
  switch (isa) {
  case InstructionSet::Generic:
    return "";
  case InstructionSet::AVX2:
    return "+avx2,+fma,+f16c,+bmi,+bmi2";
  case InstructionSet::AVX512VNNI:
    return "+avx2,+fma,+f16c,+bmi,+bmi2,+avx512f,+avx512bw,+avx512dq,"
           "+avx512vl,+avx512vnni";
  }
  llvm_unreachable("unknown instruction set");
}

static std::unique_ptr<llvm::TargetMachine> createMachine(InstructionSet isa) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
  });
  llvm::Triple triple(kTriple);
  std::string error;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, error);
  // Only the multiply-adds that the IR asks for are fused, on every CPU.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, "x86-64", getFeatures(isa), options, llvm::Reloc::PIC_));
}

static void prepareFunctions(llvm::Module &module, InstructionSet isa,
                             ArrayRef<std::string> entryPoints) {
  for (llvm::Function &function : module) {
    if (function.isDeclaration())
      continue;
    if (!llvm::is_contained(entryPoints, function.getName()))
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
    // The tile loop needs every register, and a profile should show it apart.
    function.addFnAttr(llvm::Attribute::NoInline);
    // The runtime's errors unwind through these frames.
    function.setUWTableKind(llvm::UWTableKind::Sync);
    function.addFnAttr(
        "tune-cpu", isa == InstructionSet::AVX512VNNI ? "znver4" : "generic");
  }
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  // The loops are already vectors and tiles.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopInterleaving = tuning.LoopUnrolling = false;
  tuning.LoopVectorization = tuning.SLPVectorization = false;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O1)
      .run(module, modules);
}

/// The file of the system library that defines `function` in this process.
template <typename Function>
static const char *findLibrary(Function *function) {
  Dl_info info{};
  dladdr(reinterpret_cast<void *>(function), &info);
  return info.dli_fname;
}

static LogicalResult runLinker(ArrayRef<const char *> arguments,
                               raw_ostream &log) {
  static std::mutex linkerHasGlobalState;
  std::scoped_lock lock(linkerHasGlobalState);
  // LLD resets every command-line option that it can see, the host's too.
  llvm::cl::SubCommand &options = llvm::cl::SubCommand::getTopLevel();
  llvm::SaveAndRestore named(options.OptionsMap);
  llvm::SaveAndRestore positional(options.PositionalOpts);
  options.OptionsMap.clear();
  options.PositionalOpts.clear();
  return success(
      lld::lldMain(arguments, log, log, {{lld::Gnu, &lld::elf::link}})
          .retCode == 0);
}

static FailureOr<qdqrt::Bytes> link(Location loc, StringRef object) {
  SmallString<128> folder;
  if (std::error_code error =
          llvm::sys::fs::createUniqueDirectory("qdq", folder))
    return emitError(loc) << "cannot create a temporary folder: "
                          << error.message();
  llvm::scope_exit cleanup(
      [&] { std::ignore = llvm::sys::fs::remove_directories(folder); });
  std::string input = (folder + "/kernels.o").str();
  std::string output = (folder + "/kernels.so").str();
  if (failed(callRuntime(loc, [&] { qdqrt::replaceFile(input, object); })))
    return failure();

  // Without FMA or F16C, LLVM calls libm and libgcc.
  const char *arguments[] = {"ld.lld",
                             "-shared",
                             "--eh-frame-hdr",
                             "--as-needed",
                             "--threads=1",
                             "-o",
                             output.c_str(),
                             input.c_str(),
                             findLibrary(&::fmaf),
                             findLibrary(&_Unwind_Resume)};
  std::string log;
  llvm::raw_string_ostream stream(log);
  if (failed(runLinker(arguments, stream)))
    return emitError(loc) << "cannot link the generated code: " << log;

  qdqrt::Bytes library;
  if (failed(callRuntime(loc, [&] { library = qdqrt::readFile(output); })))
    return failure();
  return library;
}

FailureOr<qdqrt::Bytes>
cpu::emitSharedLibrary(ModuleOp module, InstructionSet isa,
                       ArrayRef<std::string> entryPoints) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code = translateModuleToLLVMIR(module, context);
  if (!code)
    return failure();
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(isa);
  code->setTargetTriple(machine->getTargetTriple());
  code->setDataLayout(machine->createDataLayout());
  prepareFunctions(*code, isa, entryPoints);
  optimize(*code, *machine);

  SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager emitter;
  machine->addPassesToEmitFile(emitter, stream, nullptr,
                               llvm::CodeGenFileType::ObjectFile);
  emitter.run(*code);
  return link(module.getLoc(), object);
}

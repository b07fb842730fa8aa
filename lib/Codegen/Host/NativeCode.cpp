//===- NativeCode.cpp - From the LLVM dialect to a shared library ---------===//

#include "qdq/Codegen/Host/NativeCode.h"
#include "qdq/Program/RuntimeTypes.h"

#include "lld/Common/Driver.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/InterfaceStub/ELFObjHandler.h"
#include "llvm/InterfaceStub/IFSHandler.h"
#include "llvm/InterfaceStub/IFSStub.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

#include <dlfcn.h>
#include <unistd.h>
#include <unwind.h>

LLD_HAS_DRIVER(elf)

using namespace mlir;
using namespace mlir::qdq;

static llvm::Triple getTriple(qdqrt::Architecture architecture) {
  return {qdqrt::getName(architecture), "unknown", "linux", "gnu"};
}

static std::unique_ptr<llvm::TargetMachine>
createMachine(const qdqrt::CpuTarget &target) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    for (auto *initialize :
         {LLVMInitializeX86TargetInfo, LLVMInitializeX86Target,
          LLVMInitializeX86TargetMC, LLVMInitializeX86AsmPrinter,
          LLVMInitializeAArch64TargetInfo, LLVMInitializeAArch64Target,
          LLVMInitializeAArch64TargetMC, LLVMInitializeAArch64AsmPrinter})
      initialize();
  });
  llvm::Triple triple = getTriple(target.architecture);
  std::string error;
  const llvm::Target *backEnd =
      llvm::TargetRegistry::lookupTarget(triple, error);
  // Only the multiply-adds that the IR asks for are fused, on every CPU.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(backEnd->createTargetMachine(
      triple, triple.isX86() ? "x86-64" : "generic", target.joinFeatures(),
      options, llvm::Reloc::PIC_));
}

/// LLVM calls this wherever it has widened a bf16 value, as in a select, and
/// libgcc has it only from version 13.
static void defineBFloat16Truncation(llvm::Module &module) {
  llvm::IRBuilder<> b(module.getContext());
  llvm::Function *function = llvm::Function::Create(
      llvm::FunctionType::get(b.getBFloatTy(), b.getFloatTy(), false),
      llvm::GlobalValue::ExternalLinkage, "__truncsfbf2", module);
  function->setVisibility(llvm::GlobalValue::HiddenVisibility);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", function));
  llvm::Value *real = function->getArg(0);
  llvm::Value *bits = b.CreateBitCast(real, b.getInt32Ty());
  llvm::Value *isOdd = b.CreateAnd(b.CreateLShr(bits, 16), 1);
  llvm::Value *rounded =
      b.CreateAdd(bits, b.CreateAdd(isOdd, b.getInt32(0x7FFF)));
  rounded = b.CreateSelect(b.CreateFCmpUNO(real, real), b.getInt32(0x7FC00000),
                           rounded);
  b.CreateRet(
      b.CreateBitCast(b.CreateTrunc(b.CreateLShr(rounded, 16), b.getInt16Ty()),
                      b.getBFloatTy()));
}

static void prepareFunctions(llvm::Module &module,
                             const qdqrt::CpuTarget &target,
                             ArrayRef<std::string> entryPoints) {
  for (llvm::Function &function : module) {
    if (function.isDeclaration())
      continue;
    // A profile looks kernels up by name.
    if (function.hasAddressTaken())
      function.setVisibility(llvm::GlobalValue::ProtectedVisibility);
    else if (!llvm::is_contained(entryPoints, function.getName()))
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
    // The microkernel needs every register, and a profile should show it apart.
    function.addFnAttr(llvm::Attribute::NoInline);
    // The runtime's errors unwind through these frames.
    function.setUWTableKind(llvm::UWTableKind::Sync);
    function.addFnAttr("tune-cpu", target.tuning);
  }
}

/// Where it can, LLVM 22 folds a truncation into a masked store. If only one
/// lane is on, it then stores that lane at its old width, over its neighbors.
static void scalarizeSingleLaneStores(llvm::Function &function) {
  using namespace llvm::PatternMatch;
  for (llvm::Instruction &op :
       llvm::make_early_inc_range(llvm::instructions(function))) {
    llvm::Value *vector = nullptr, *address = nullptr;
    llvm::Constant *mask = nullptr;
    if (!match(&op, m_Intrinsic<llvm::Intrinsic::masked_store>(
                        m_Value(vector), m_Value(address), m_Constant(mask))))
      continue;
    llvm::APInt lanes = llvm::possiblyDemandedEltsInMask(mask);
    if (!lanes.isPowerOf2())
      continue;
    llvm::IRBuilder<> b(&op);
    llvm::Value *element = b.CreateExtractElement(vector, lanes.logBase2());
    b.CreateStore(element, b.CreateConstGEP1_64(element->getType(), address,
                                                lanes.logBase2()));
    op.eraseFromParent();
  }
}

/// Without instructions for 16-bit floats, LLVM would move each lane of their
/// masked vectors by itself, and through a conversion.
static void moveMaskedHalvesAsIntegers(llvm::Function &function) {
  using namespace llvm::PatternMatch;
  for (llvm::Instruction &op :
       llvm::make_early_inc_range(llvm::instructions(function))) {
    llvm::Value *vector = nullptr, *address = nullptr, *mask = nullptr;
    bool loads =
        match(&op, m_Intrinsic<llvm::Intrinsic::masked_load>(
                       m_Value(address), m_Value(mask), m_Value(vector)));
    if ((!loads &&
         !match(&op, m_Intrinsic<llvm::Intrinsic::masked_store>(
                         m_Value(vector), m_Value(address), m_Value(mask)))) ||
        !vector->getType()->getScalarType()->is16bitFPTy())
      continue;
    llvm::IRBuilder<> b(&op);
    llvm::Type *type = vector->getType()->getWithNewType(b.getInt16Ty());
    llvm::Value *bits = b.CreateBitCast(vector, type);
    llvm::Align alignment(2);
    if (loads)
      op.replaceAllUsesWith(b.CreateBitCast(
          b.CreateMaskedLoad(type, address, alignment, mask, bits),
          op.getType()));
    else
      b.CreateMaskedStore(bits, address, alignment, mask);
    op.eraseFromParent();
  }
}

/// Whether `mask` is put together from a constant, among others.
static bool hasConstantPart(llvm::Value *mask, unsigned depth = 0) {
  auto *op = dyn_cast<llvm::Instruction>(mask);
  return op && depth < llvm::MaxAnalysisRecursionDepth &&
         llvm::any_of(
             op->operand_values(),
             [&](llvm::Value *operand) {
               return operand->getType() == mask->getType() &&
                      !isa<llvm::UndefValue>(operand) &&
                      (isa<llvm::Constant>(operand) ||
                       hasConstantPart(operand, depth + 1));
             });
}

/// When LLVM 22 splits a masked load, and learns only then that no lane of one
/// half is on, it may load that half whole. So such masks pass through
/// assembly.
static void hidePartlyConstantMasks(llvm::Function &function) {
  for (llvm::Instruction &op : llvm::instructions(function)) {
    auto *call = dyn_cast<llvm::IntrinsicInst>(&op);
    if (!call || !call->mayReadOrWriteMemory())
      continue;
    for (llvm::Use &mask : call->args()) {
      auto *type = dyn_cast<llvm::FixedVectorType>(mask->getType());
      if (!type || !type->isIntOrIntVectorTy(1) || !hasConstantPart(mask))
        continue;
      llvm::IRBuilder<> b(call);
      llvm::Type *bits = b.getIntNTy(type->getNumElements()),
                 *word = b.getInt64Ty();
      llvm::Value *hidden = b.CreateCall(
          llvm::InlineAsm::get(llvm::FunctionType::get(word, word, false), "",
                               "=r,0", /*hasSideEffects=*/false),
          b.CreateZExt(b.CreateBitCast(b.CreateFreeze(mask), bits), word));
      mask.set(b.CreateBitCast(b.CreateTrunc(hidden, bits), type));
    }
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
  llvm::for_each(module, moveMaskedHalvesAsIntegers);
  llvm::for_each(module, scalarizeSingleLaneStores);
  llvm::for_each(module, hidePartlyConstantMasks);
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

/// Writes empty libraries into `folder`, for whose names the dynamic linker of
/// another machine then finds the real ones.
static FailureOr<std::vector<std::string>>
writeLibraryStubs(Location loc, StringRef folder,
                  qdqrt::Architecture architecture) {
  std::vector<std::string> paths;
  for (const char *name : {"libc.so.6", "libm.so.6", "libgcc_s.so.1"}) {
    llvm::ifs::IFSStub stub;
    stub.SoName = name;
    stub.Target = llvm::ifs::parseTriple(getTriple(architecture).str());
    paths.push_back((folder + "/" + name).str());
    if (llvm::Error error = llvm::ifs::writeBinaryStub(paths.back(), stub))
      return emitError(loc) << "cannot link the generated code: "
                            << llvm::toString(std::move(error));
  }
  return paths;
}

FailureOr<qdqrt::Bytes>
host::linkSharedLibrary(Location loc, StringRef object,
                        qdqrt::Architecture architecture) {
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

  // LLVM calls libc to copy, and libm and libgcc where instructions are
  // missing.
  std::vector<const char *> arguments = {
      "ld.lld", "-shared",      "--eh-frame-hdr", "--threads=1",
      "-o",     output.c_str(), input.c_str()};
  FailureOr<std::vector<std::string>> stubs = std::vector<std::string>();
  if (architecture == qdqrt::getHostArchitecture())
    arguments.insert(arguments.end(),
                     {"--as-needed", "--no-undefined", findLibrary(&::getpid),
                      findLibrary(&::fmaf), findLibrary(&_Unwind_Resume)});
  else
    stubs = writeLibraryStubs(loc, folder, architecture);
  if (failed(stubs))
    return failure();
  for (const std::string &path : *stubs)
    arguments.push_back(path.c_str());
  std::string log;
  llvm::raw_string_ostream stream(log);
  if (failed(runLinker(arguments, stream)))
    return emitError(loc) << "cannot link the generated code: " << log;

  qdqrt::Bytes library;
  if (failed(callRuntime(loc, [&] { library = qdqrt::readFile(output); })))
    return failure();
  return library;
}

static std::string emitObject(llvm::Module &code,
                              llvm::TargetMachine &machine) {
  optimize(code, machine);
  defineBFloat16Truncation(code);
  SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager emitter;
  machine.addPassesToEmitFile(emitter, stream, nullptr,
                              llvm::CodeGenFileType::ObjectFile);
  emitter.run(code);
  return object.str().str();
}

FailureOr<std::future<std::string>>
host::startCompiling(ModuleOp module, const qdqrt::CpuTarget &target,
                     ArrayRef<std::string> entryPoints) {
  struct Job {
    llvm::LLVMContext context;
    std::unique_ptr<llvm::TargetMachine> machine;
    std::unique_ptr<llvm::Module> code;
  };
  auto job = std::make_shared<Job>();
  job->context.setDiscardValueNames(true);
  job->code = translateModuleToLLVMIR(module, job->context);
  if (!job->code)
    return failure();
  job->machine = createMachine(target);
  job->code->setTargetTriple(job->machine->getTargetTriple());
  job->code->setDataLayout(job->machine->createDataLayout());
  prepareFunctions(*job->code, target, entryPoints);
  // It runs on the thread that waits for it if no other can be had.
  return std::async(std::launch::async | std::launch::deferred,
                    [job] { return emitObject(*job->code, *job->machine); });
}

//===- Executable.cpp - A module on its way to native code ----------------===//

#include "qdq/Execution/Executable.h"
#include "Signature.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Host/NativeCode.h"
#include "qdq/Codegen/Host/Passes.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Codegen/Pipelines.h"
#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Execution/Interrupt.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Runtime/ABI.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::qdq;

std::optional<int> qdq::getDefaultArch(ModuleOp module) {
  if (!findGPU(module))
    return std::nullopt;
  return qdqrt::getGpuTargets().front().capability;
}

bool qdq::hasKernels(ModuleOp module) {
  return !module.getOps<kernel::FuncOp>().empty();
}

/// The runtime calls one, and kernels that were written by hand may need none.
static void addMissingInitializer(ModuleOp module) {
  SymbolTable symbols(module);
  if (!symbols.lookup(qdqrt::kInitializerSymbol))
    addInitializer(symbols, {});
}

FailureOr<Executable> Executable::create(OwningOpRef<ModuleOp> module,
                                         std::optional<int> cudaArch,
                                         bool packsWeights) {
  PassManager pm(module->getContext());
  std::string arch = cudaArch ? qdqrt::findGpuTarget(*cudaArch)->name : "";
  if (hasKernels(*module))
    pm.addPass(createConfigureKernelsPass({arch, ""}));
  else if (cudaArch)
    buildCudaKernelPipeline(pm, arch);
  else
    buildCpuKernelPipeline(pm, packsWeights);
  if (failed(checkInterrupt(module->getContext())) || failed(pm.run(*module)))
    return failure();
  addMissingInitializer(*module);
  FailureOr<qdqrt::Signature> signature = describeSignature(*module, cudaArch);
  if (failed(signature))
    return failure();
  Executable executable;
  executable.signature = std::move(*signature);
  executable.module = std::move(module);
  return executable;
}

FailureOr<std::future<std::string>>
Executable::startObject(ModuleOp planned, const qdqrt::CpuTarget &cpu,
                        const qdqrt::CpuTarget &tiles) const {
  OwningOpRef<ModuleOp> lowered = planned.clone();
  PassManager pm(lowered->getContext());
  buildNativePipeline(pm, cpu.name, tiles.name);
  // Verifying after each of these passes would take longer than they do.
  pm.enableVerifier(false);
  if (failed(checkInterrupt(lowered->getContext())) ||
      failed(pm.run(*lowered)) || failed(verify(*lowered)))
    return failure();
  SmallVector<std::string> entryPoints = {qdqrt::kInitializerSymbol};
  for (const qdqrt::Entry &entry : signature.entries)
    entryPoints.push_back(entry.symbol);
  entryPoints.emplace_back(qdqrt::kSelfCheckSymbol);
  llvm::append_range(entryPoints, qdqrt::kGenerationSymbols);
  return host::startCompiling(*lowered, cpu, entryPoints);
}

FailureOr<qdqrt::FileMap>
Executable::emit(ArrayRef<const qdqrt::CpuTarget *> cpus,
                 const qdqrt::CpuTarget *tiles) const {
  OwningOpRef<ModuleOp> planned = module.get().clone();
  bool usesCuda = !signature.cuda.devices.empty();
  PassManager pm(planned->getContext());
  pm.addPass(host::createPlanMemoryPass());
  if (usesCuda)
    cuda::buildPTXPipeline(pm, signature.cuda.getTarget().name);
  if (failed(pm.run(*planned)))
    return failure();
  qdqrt::FileMap files;
  for (const auto &[arch, text] : cuda::takePTX(*planned))
    files[qdqrt::findGpuTarget(arch)->getFileName()] = qdqrt::Bytes::copy(text);

  // Code that only launches kernels on GPUs is the same for every CPU.
  auto distinct = llvm::to_vector(cpus);
  if (usesCuda && !hasKernels(*planned))
    distinct = {&qdqrt::getPortableCpuTarget(cpus.front()->architecture)};
  std::vector<std::future<std::string>> compiling;
  for (const qdqrt::CpuTarget *cpu : distinct) {
    auto object = startObject(*planned, *cpu, tiles ? *tiles : *cpu);
    if (failed(object))
      return failure();
    compiling.push_back(std::move(*object));
  }
  // The linker changes LLVM's global state, so it waits for all of them.
  for (const std::future<std::string> &object : compiling)
    object.wait();
  FailureOr<qdqrt::Bytes> library = failure();
  for (auto [index, cpu] : llvm::enumerate(cpus)) {
    if (index < compiling.size())
      library = host::linkSharedLibrary(
          planned->getLoc(), compiling[index].get(), cpu->architecture);
    if (failed(library))
      return failure();
    files[cpu->getLibraryName()] = *library;
  }
  return files;
}

SmallVector<const qdqrt::CpuTarget *>
Executable::listCpuTargets(qdqrt::Architecture architecture) const {
  auto hasDots = [](kernel::MatmulOp op) {
    bool isNarrow =
        op.isInteger() || (op.hasPackedRhs() && op.getRhsType().isBF16());
    return isNarrow || op.getGroupScales() ? WalkResult::interrupt()
                                           : WalkResult::advance();
  };
  bool needsDots = module.get().walk(hasDots).wasInterrupted();
  SmallVector<const qdqrt::CpuTarget *> targets;
  for (const qdqrt::CpuTarget &target : qdqrt::getCpuTargets())
    if (target.architecture == architecture &&
        (needsDots || !target.checksItself))
      targets.push_back(&target);
  return targets;
}

/// The least that can be compiled: one function that does nothing.
static OwningOpRef<ModuleOp> createIdleModule(Location loc) {
  ModuleOp module = ModuleOp::create(loc);
  auto b = ImplicitLocOpBuilder::atBlockEnd(loc, module.getBody());
  auto function = func::FuncOp::create(b, "idle", b.getFunctionType({}, {}));
  b.setInsertionPointToEnd(function.addEntryBlock());
  func::ReturnOp::create(b);
  return module;
}

const qdqrt::CpuTarget *qdq::findHostTarget(Location loc) {
  static std::atomic<const qdqrt::CpuTarget *> checked = nullptr;
  while (true) {
    const qdqrt::CpuTarget *cpu = nullptr;
    if (failed(callRuntime(loc, [&] { cpu = &qdqrt::chooseCpuTarget(); })) ||
        !cpu->checksItself || cpu == checked)
      return cpu;
    // A library of nothing but the check.
    FailureOr<Executable> empty = Executable::create(createIdleModule(loc));
    FailureOr<qdqrt::FileMap> files = failure();
    if (succeeded(empty))
      files = empty->emit(cpu);
    if (failed(files) || failed(callRuntime(loc, [&] {
          if (qdqrt::passesSelfCheck(files->at(cpu->getLibraryName())))
            checked = cpu;
          else
            qdqrt::distrustCpuTarget(*cpu);
        })))
      return nullptr;
  }
}

FailureOr<HostCode> Executable::emitForHost() const {
  Location loc = module.get().getLoc();
  const qdqrt::CpuTarget *cpu = findHostTarget(loc);
  if (!cpu)
    return failure();
  FailureOr<qdqrt::FileMap> files = emit(cpu);
  if (failed(files))
    return failure();
  return HostCode{loc, signature, cpu, std::move(*files)};
}

std::unique_ptr<qdqrt::Model>
HostCode::load(const qdqrt::TensorMap &weights,
               const qdqrt::RunOptions &options) const {
  std::unique_ptr<qdqrt::Model> model;
  (void)callRuntime(loc, [&] {
    model = std::make_unique<qdqrt::Model>(signature, files, weights, *cpu,
                                           options);
  });
  return model;
}

std::unique_ptr<qdqrt::Model>
Executable::load(const qdqrt::TensorMap &weights,
                 const qdqrt::RunOptions &options) const {
  FailureOr<HostCode> code = emitForHost();
  return succeeded(code) ? code->load(weights, options) : nullptr;
}

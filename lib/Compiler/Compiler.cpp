//===- Compiler.cpp - From a program to an artifact -----------------------===//

#include "qdq/Compiler/Compiler.h"
#include "SourcePaths.h"
#include "qdq/Calibration/Batches.h"
#include "qdq/Calibration/Calibrator.h"
#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Execution/Executable.h"
#include "qdq/Execution/FoldWeights.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Recipe/Recipe.h"
#include "qdq/Runtime/Error.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qdq;

static void addVerifiers(OpPassManager &pm) {
  pm.addPass(createVerifyPlacementPass());
  pm.addPass(createVerifyDTypesPass({/*lenient=*/true}));
}

static std::unique_ptr<Pass> createCasts(StringRef autocast, bool repair) {
  return createAutocastPass(
      {autocast.empty() ? "none" : autocast.str(), repair});
}

LogicalResult qdq::prepare(ModuleOp module, const PrepareOptions &options) {
  PassManager pm(module.getContext());
  pm.addPass(createAbsorbBroadcastsPass());
  if (!options.device.empty())
    pm.addPass(createPlacePass({options.device}));
  pm.addPass(createVerifyPlacementPass());
  pm.addPass(
      createCasts(options.autocast, /*repair=*/!options.autocast.empty()));
  // For IR that has its quantizers already.
  pm.addPass(createWidenQuantizedPass());
  addVerifiers(pm);
  return pm.run(module);
}

LogicalResult qdq::check(ModuleOp module, StringRef autocast) {
  // Each apart, since a pass manager stops at the first pass that fails.
  auto passes = [&](std::unique_ptr<Pass> pass) {
    PassManager pm(module.getContext());
    pm.addPass(std::move(pass));
    return succeeded(pm.run(module));
  };
  bool isPlaced = passes(createVerifyPlacementPass());
  if (!passes(createCasts(autocast, /*repair=*/false)))
    return failure();
  // Nothing has moved since, so each op is held to the rules of its own device.
  for (Operation &op : module)
    op.removeDiscardableAttr(kAutocastAttrName);
  return success(passes(createVerifyDTypesPass()) && isPlaced);
}

LogicalResult qdq::prepareForInsertion(ModuleOp module) {
  PassManager pm(module.getContext());
  // First, so that nobody calibrates a model that cannot be compiled.
  pm.addPass(createCheckDevicesPass({/*allowCUDA=*/true}));
  // A weight is one only in the function that loads it.
  if (module.walk([](func::CallOp) { return WalkResult::interrupt(); })
          .wasInterrupted()) {
    pm.addPass(createInlinerPass({}, [](OpPassManager &) {}));
    pm.addPass(createSymbolDCEPass());
  }
  // Equal ops are equal only once the casts of their regions are spelled out.
  pm.addPass(createCasts("", /*repair=*/false));
  // Equal views of a value become one, and so are quantized once.
  pm.addPass(createCSEPass());
  return pm.run(module);
}

LogicalResult qdq::insertQuantizers(ModuleOp module, const Recipe &recipe,
                                    bool isPreview) {
  InsertFakeQuantPassOptions options;
  options.recordRecipe = true;
  options.preview = isPreview;
  PassManager pm(module.getContext());
  pm.addPass(createInsertFakeQuantPass(recipe, options));
  pm.addPass(createWidenQuantizedPass());
  addVerifiers(pm);
  return pm.run(module);
}

FailureOr<std::string> qdq::planTraining(ModuleOp module, StringRef recipe) {
  FailureOr<Recipe> loaded = loadRecipe(module.getContext(), recipe);
  if (failed(loaded))
    return failure();
  std::string plans;
  llvm::raw_string_ostream stream(plans);
  auto plan = [&](unsigned version) {
    InsertFakeQuantPassOptions options;
    options.printPlan = true;
    options.checkpointVersion = version;
    PassManager pm(module.getContext());
    pm.addPass(createInsertFakeQuantPass(*loaded, options, stream));
    return pm.run(*OwningOpRef<ModuleOp>(module.clone()));
  };
  if (failed(plan(2)))
    return failure();
  // Its warnings are not about what the user gets.
  ScopedDiagnosticHandler silencer(module.getContext(), [](Diagnostic &) {});
  std::string current = std::exchange(plans, "");
  if (failed(plan(1)) || plans == current)
    return current;
  llvm::json::Value both = llvm::cantFail(llvm::json::parse(current));
  (*both.getAsObject())["version1"] = llvm::cantFail(llvm::json::parse(plans));
  return llvm::formatv("{0:2}\n", both).str();
}

static LogicalResult convert(Program &program,
                             const qdqrt::RunOptions &options) {
  ModuleOp module = *program.module;
  // Observers that are left had no data, which is fine if their ranges are set.
  if (failed(Calibrator(program).finish(Batches(module.getContext()), options)))
    return failure();
  PassManager pm(module.getContext());
  pm.addPass(createLabelLayersPass());
  pm.addPass(createConvertPass());
  addVerifiers(pm);
  if (failed(pm.run(module)))
    return failure();
  program.eraseUnusedWeights();
  if (failed(verifyHasWeights(program)))
    return failure();
  return foldWeights(program, options);
}

LogicalResult qdq::verifyTarget(ModuleOp module, std::optional<int> cudaArch) {
  PassManager pm(module.getContext());
  pm.addPass(createVerifyPlacementPass());
  pm.addPass(createCheckDevicesPass({/*allowCUDA=*/cudaArch.has_value()}));
  return pm.run(module);
}

static FailureOr<std::string> writeBytecode(ModuleOp module) {
  module->setDiscardableAttr(
      kWeightsAttrName,
      StringAttr::get(module.getContext(), qdqrt::kWeightsFile));
  module->removeDiscardableAttr(kClassesAttrName);
  std::string bytecode;
  llvm::raw_string_ostream stream(bytecode);
  // The diagnostics that are still to come need the whole paths.
  OwningOpRef<ModuleOp> stored = module.clone();
  shortenSourcePaths(*stored);
  if (failed(writeBytecodeToFile(*stored, stream)))
    return failure();
  return bytecode;
}

static FailureOr<bool> wantsHostAlone(Location loc) {
  StringRef wanted = StringRef(std::getenv("QDQ_CPU_TARGETS")).trim();
  bool isHost = wanted.equals_insensitive("host");
  if (!isHost && !wanted.empty() && !wanted.equals_insensitive("all"))
    return emitError(UnknownLoc::get(loc.getContext()))
           << "QDQ_CPU_TARGETS is '" << wanted << "', but must be all or host";
  return isHost;
}

/// The code that an artifact gets.
static FailureOr<qdqrt::FileMap> emitCode(const Executable &executable,
                                          const CompileOptions &options,
                                          Location loc) {
  FailureOr<bool> isAlone = wantsHostAlone(loc);
  if (failed(isAlone))
    return failure();
  if (options.architecture != qdqrt::getHostArchitecture() ||
      !(*isAlone || options.defersOtherCpus))
    return executable.emit(executable.listCpuTargets(options.architecture),
                           options.tiles);
  const qdqrt::CpuTarget *host = findHostTarget(loc);
  if (!host)
    return failure();
  return executable.emit(host, options.tiles);
}

FailureOr<qdqrt::Artifact> qdq::compile(Program program,
                                        const CompileOptions &options) {
  Location loc = program.module->getLoc();
  // The dialect of kernels may change from release to release, so it is never
  // stored.
  FailureOr<std::string> bytecode = std::string();
  if (!hasKernels(*program.module)) {
    if (failed(verifyTarget(*program.module, options.cudaArch)) ||
        failed(convert(program, options.run)))
      return failure();
    bytecode = writeBytecode(*program.module);
  }
  if (failed(bytecode))
    return failure();

  FailureOr<Executable> executable =
      Executable::create(std::move(program.module), options.cudaArch);
  if (failed(executable))
    return failure();
  // IR that was lowered before it came here has its weights in other globals.
  for (const auto &[name, type, device] : executable->getSignature().weights)
    if (failed(verifyWeight(program.weights, name, nullptr, loc)))
      return failure();

  FailureOr<qdqrt::FileMap> code = emitCode(*executable, options, loc);
  if (failed(code))
    return failure();
  qdqrt::FileMap files = std::move(*code);
  qdqrt::Artifact artifact;
  if (failed(callRuntime(loc, [&] {
        if (!bytecode->empty())
          files[qdqrt::kBytecodeFile] = qdqrt::Bytes::copy(*bytecode);
        files[qdqrt::kWeightsFile] =
            qdqrt::serializeSafetensors(std::exchange(program.weights, {}));
        artifact = qdqrt::Artifact::create(executable->getSignature(), files);
      })))
    return failure();
  return artifact;
}

LogicalResult qdq::addOtherCpus(MLIRContext *context,
                                qdqrt::Artifact &artifact) {
  Location loc = UnknownLoc::get(context);
  FailureOr<bool> isAlone = wantsHostAlone(loc);
  if (failed(isAlone) || *isAlone)
    return success(succeeded(isAlone));
  FailureOr<Program> program = readProgram(context, artifact);
  if (failed(program))
    return failure();
  // The same IR gives the same kernels, and so the same signature.
  FailureOr<Executable> executable =
      Executable::create(std::move(program->module));
  if (failed(executable))
    return failure();
  auto missing = executable->listCpuTargets(qdqrt::getHostArchitecture());
  llvm::erase_if(missing, [&](const qdqrt::CpuTarget *cpu) {
    return artifact.getFiles().count(cpu->getLibraryName()) != 0;
  });
  FailureOr<qdqrt::FileMap> code = executable->emit(missing);
  if (failed(code))
    return failure();
  return callRuntime(loc, [&] {
    for (const auto &[name, library] : *code)
      artifact.addFile(name, library.view());
  });
}

FailureOr<qdqrt::Artifact> qdq::moveArtifact(MLIRContext *context,
                                             const qdqrt::Artifact &artifact,
                                             StringRef device,
                                             const qdqrt::RunOptions &options) {
  context->loadDialect<QDQDialect>();
  DeviceAttr target = DeviceAttr::fromString(context, device);
  if (!target)
    return emitError(UnknownLoc::get(context))
           << "unknown device '" << device << "'; expected cpu, cuda or cuda:N";
  FailureOr<Program> program = readProgram(context, artifact);
  if (failed(program) || failed(prepare(*program->module, {device.str(), ""})))
    return failure();
  // IR without inputs or weights names no device, even after a move.
  std::optional<int> arch;
  if (target.getKind() == DeviceKind::CUDA)
    arch = qdqrt::getGpuTargets().front().capability;
  FailureOr<qdqrt::Artifact> moved =
      compile(std::move(*program), {options, nullptr, arch});
  for (const auto &[name, contents] : artifact.getFiles())
    if (succeeded(moved) && moved->getFiles().count(name) == 0 &&
        !llvm::is_contained({".so", ".ptx"}, llvm::sys::path::extension(name)))
      moved->addFile(name, contents.view());
  return moved;
}

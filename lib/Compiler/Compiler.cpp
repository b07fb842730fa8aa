//===- Compiler.cpp - From a program to an artifact -----------------------===//

#include "qdq/Compiler/Compiler.h"
#include "Batches.h"
#include "Executable.h"
#include "FoldWeights.h"
#include "SourcePaths.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Common/Kernels.h"
#include "qdq/Compiler/Calibrator.h"
#include "qdq/Compiler/Job.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Recipe/Recipe.h"
#include "qdq/Runtime/Error.h"
#include "qdq/Utils/RuntimeTypes.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::qdq;

/// The artifact whose IR is at `path`, if there is one and it is whole.
static std::optional<qdqrt::Artifact> findArtifact(StringRef path) try {
  if (!path.consume_back(qdqrt::kBytecodeFile) ||
      !(path.empty() || path.ends_with('/')))
    return std::nullopt;
  return qdqrt::Artifact::read(path.str() + ".");
} catch (const qdqrt::Error &) {
  return std::nullopt;
}

FailureOr<Program> qdq::readProgram(MLIRContext *context, StringRef path,
                                    StringRef weightsPath) {
  // Read apart, the IR and the weights might come from two saves.
  if (auto artifact = weightsPath.empty() ? findArtifact(path) : std::nullopt) {
    FailureOr<Program> program = readProgram(context, *artifact);
    if (succeeded(program))
      program->extractConstants();
    return program;
  }
  Location loc = UnknownLoc::get(context);
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!file)
    return emitError(loc) << "cannot read '" << path
                          << "': " << file.getError().message();
  if ((*file)->getBuffer().starts_with("PK\3\4"))
    return emitError(loc) << "'" << path << "' is an archive, not IR; "
                          << "quant-import turns a .pt2 into IR";
  auto sources = std::make_shared<llvm::SourceMgr>();
  sources->AddNewSourceBuffer(std::move(*file), SMLoc());
  Program program{parseSourceFile<ModuleOp>(sources, context), {}};
  if (!program.module)
    return failure();

  SmallString<128> weights = weightsPath;
  if (auto name =
          (*program.module)->getAttrOfType<StringAttr>(kWeightsAttrName);
      name && weights.empty()) {
    weights = name.getValue();
    if (llvm::sys::path::is_relative(weights)) {
      weights = llvm::sys::path::parent_path(path);
      llvm::sys::path::append(weights, name.getValue());
    }
  }
  if (!weights.empty() && failed(callRuntime(
                              loc,
                              [&] {
                                program.weights =
                                    qdqrt::readSafetensors(weights.str().str());
                              },
                              "weights: ")))
    return failure();
  program.extractConstants();
  return program;
}

FailureOr<Program> qdq::readProgram(MLIRContext *context,
                                    const qdqrt::Artifact &artifact) {
  Program program;
  std::string bytecode;
  if (failed(callRuntime(UnknownLoc::get(context), [&] {
        bytecode = artifact.getFile(qdqrt::kBytecodeFile).view();
        program.weights = qdqrt::parseSafetensors(
            artifact.getFile(qdqrt::kWeightsFile), qdqrt::kWeightsFile);
      })))
    return failure();
  program.module = parseSourceString<ModuleOp>(bytecode, context);
  if (!program.module)
    return failure();
  return program;
}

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
  pm.addPass(cpu::createCheckDevicesPass({/*allowCUDA=*/true}));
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

static LogicalResult verifyWeights(const qdqrt::TensorMap &weights,
                                   StringRef name, Type type, Location loc) {
  auto weight = weights.find(name.str());
  if (weight == weights.end() && name.ends_with("_range"))
    return emitError(loc) << "'" << name << "' was converted before it was "
                          << "calibrated; compile the IR from before "
                          << "qdq-convert, or run qdq-calibrate first";
  if (weight == weights.end()) {
    InFlightDiagnostic error = emitError(loc)
                               << "the weight '" << name << "' is missing";
    error.attachNote()
        << "one that was on meta has no values; load them before exporting, or "
           "supply them in the weights file";
    return error;
  }
  std::optional<qdqrt::TensorType> expected = getRuntimeType(type);
  if (!expected || !expected->admits(weight->second.type))
    return emitError(loc) << "the weight '" << name << "' must be " << type
                          << ", but is " << weight->second.type.str();
  return success();
}

LogicalResult qdq::verifyHasWeights(const Program &program) {
  for (GlobalOp global : program.module.get().getOps<GlobalOp>())
    if (!global.getValueAttr() &&
        failed(verifyWeights(program.weights, global.getSymName(),
                             global.getType(), global.getLoc())))
      return failure();
  return success();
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
  pm.addPass(cpu::createCheckDevicesPass({/*allowCUDA=*/cudaArch.has_value()}));
  return pm.run(module);
}

std::optional<int> qdq::getDefaultArch(ModuleOp module) {
  return findGPU(module) ? std::optional(cuda::kOldestArch) : std::nullopt;
}

FailureOr<qdqrt::Artifact> qdq::compile(Program program,
                                        const CompileOptions &options) {
  if (failed(verifyTarget(*program.module, options.cudaArch)) ||
      failed(convert(program, options.run)))
    return failure();
  ModuleOp module = *program.module;
  Location loc = module.getLoc();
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

  FailureOr<Executable> executable =
      Executable::create(std::move(program.module), options.cudaArch);
  if (failed(executable))
    return failure();
  // IR that was lowered before it came here has its weights in other globals.
  for (const auto &[name, type, device] : executable->getSignature().weights)
    if (program.weights.count(name) == 0)
      return verifyWeights(program.weights, name, nullptr, loc);

  FailureOr<qdqrt::FileMap> code =
      executable->emit(qdqrt::kInstructionSets, options.tiles);
  if (failed(code))
    return failure();
  qdqrt::FileMap files = std::move(*code);
  qdqrt::Artifact artifact;
  if (failed(callRuntime(loc, [&] {
        files[qdqrt::kBytecodeFile] = qdqrt::Bytes::copy(bytecode);
        files[qdqrt::kWeightsFile] =
            qdqrt::serializeSafetensors(program.weights);
        artifact = qdqrt::Artifact::create(executable->getSignature(), files);
      })))
    return failure();
  return artifact;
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
    arch = cuda::kOldestArch;
  FailureOr<qdqrt::Artifact> moved =
      compile(std::move(*program), {options, std::nullopt, arch});
  for (const char *name : {kRecipeFile, kQualityFile, qdqrt::kGenerationFile})
    if (succeeded(moved) && artifact.getFiles().count(name) > 0)
      moved->addFile(name, artifact.getFile(name).view());
  return moved;
}

//===- quant-compile.cpp - From IR to an artifact -------------------------===//

#include "../DeferredInterrupt.h"
#include "qdq/Codegen/Transforms/TargetOptions.h"
#include "qdq/Compiler/Job.h"
#include "qdq/Compiler/Session.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Program/RuntimeTypes.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;
using namespace mlir::qdq;
namespace cl = llvm::cl;

namespace {
struct Options {
  cl::OptionCategory category{"Compilation"};
  cl::opt<std::string> input{cl::Positional, cl::Required,
                             cl::desc("<IR as text or bytecode>"),
                             cl::cat(category)};
  cl::opt<std::string> output{"o", cl::Required, cl::value_desc("folder"),
                              cl::desc("The artifact to write"),
                              cl::cat(category)};
  cl::opt<std::string> recipe{
      "recipe", cl::value_desc("preset or file"),
      cl::desc("What to quantize; without it the IR is compiled as it is"),
      cl::cat(category)};
  cl::opt<std::string> calibration{
      "calibration", cl::value_desc("path"),
      cl::desc("A safetensors file, or a folder with one for each batch"),
      cl::cat(category)};
  cl::opt<std::string> weights{
      "weights", cl::value_desc("file"),
      cl::desc("The weights, if not in the file that the IR names"),
      cl::cat(category)};
  cl::opt<std::string> target{
      "target",
      cl::desc("What to generate code for: cpu, cpu:x86_64, cpu:aarch64, cuda, "
               "or the oldest GPU as in "
               "cuda:sm_NN; by default what --device is, or else cpu"),
      cl::cat(category)};
  cl::opt<std::string> device{"device",
                              cl::desc("Move every tensor there, wherever the "
                                       "IR has it: cpu, cuda or cuda:N"),
                              cl::cat(category)};
  cl::opt<std::string> autocast{"autocast", cl::value_desc("bf16 or f16"),
                                cl::desc("Compile as under PyTorch's autocast"),
                                cl::cat(category)};
  cl::opt<std::string> tiles{
      "cpu-tiles", cl::value_desc("instruction set"),
      cl::desc("Use its register tiles on every CPU, in order to check them"),
      cl::cat(category)};
};
} // namespace

/// Unset unless `target` names one.
static std::optional<qdqrt::Architecture> findArchitecture(StringRef target) {
  for (auto each : {qdqrt::Architecture::X86, qdqrt::Architecture::Arm})
    if (target.equals_insensitive(std::string("cpu:") + qdqrt::getName(each)))
      return each;
  return std::nullopt;
}

/// The `cudaArch` that the target and the device ask for.
static FailureOr<std::optional<int>> chooseArch(const Options &options,
                                                Location loc) {
  loc.getContext()->loadDialect<QDQDialect>();
  DeviceAttr device = DeviceAttr::fromString(loc.getContext(), options.device);
  if (!options.device.empty() &&
      (!device || device.getKind() == DeviceKind::Meta))
    return emitError(loc) << "there is no back end for the device '"
                          << options.device
                          << "'; the devices are: cpu, cuda, cuda:N";
  bool isOnGPU = device && device.getKind() == DeviceKind::CUDA;
  StringRef target = options.target;
  if (options.target.getNumOccurrences() == 0)
    target = isOnGPU ? "cuda" : "cpu";

  std::optional<int> arch;
  if (target.equals_insensitive("cuda") ||
      target.consume_front_insensitive("cuda:")) {
    const qdqrt::GpuTarget *gpu =
        parseGpuTarget(target.equals_insensitive("cuda") ? "" : target, loc);
    if (!gpu)
      return failure();
    arch = gpu->capability;
  } else if (!target.equals_insensitive("cpu") && !findArchitecture(target)) {
    return emitError(loc) << "there is no back end for the target '"
                          << options.target
                          << "'; the targets are: cpu, cpu:x86_64, "
                             "cpu:aarch64, cuda, cuda:sm_NN";
  }
  if (device && isOnGPU != arch.has_value())
    return emitError(loc) << "the target '" << options.target
                          << "' has no code for the device '" << options.device
                          << "'";
  return arch;
}

/// For IR whose kernels are formed, on which only their devices still count.
static FailureOr<qdqrt::Artifact> compileKernels(const Options &options,
                                                 Program program,
                                                 CompileOptions settings) {
  Location loc = UnknownLoc::get(program.module->getContext());
  for (const auto *option : {&options.recipe, &options.calibration,
                             &options.device, &options.autocast})
    if (option->getNumOccurrences() > 0)
      return emitError(loc) << "--" << option->ArgStr << " comes too late for "
                            << "IR whose kernels are formed";
  std::optional<int> needed = getDefaultArch(*program.module);
  if (options.target.getNumOccurrences() == 0)
    settings.cudaArch = needed;
  if (needed.has_value() != settings.cudaArch.has_value())
    return emitError(loc) << "the kernels were formed for another target than '"
                          << options.target << "'";
  return compile(std::move(program), settings);
}

static FailureOr<qdqrt::Artifact> quantize(const Options &options,
                                           Program program,
                                           const CompileOptions &settings) {
  ModuleOp module = *program.module;
  Location loc = UnknownLoc::get(module.getContext());
  // Before the autocast, whose rules depend on the device.
  std::string device = options.device;
  if (settings.cudaArch && device.empty() && !getDefaultArch(module))
    device = "cuda";
  if (failed(prepare(module, {device, options.autocast})) ||
      failed(verifyTarget(module, settings.cudaArch)))
    return failure();
  std::optional<std::string> recipe;
  if (options.recipe.getNumOccurrences() > 0)
    recipe = options.recipe;
  FailureOr<Job> job = Job::create(std::move(program), recipe);
  if (failed(job))
    return failure();
  if (!options.calibration.empty() && !job->usesData())
    emitWarning(loc) << "nothing is left to calibrate, so '"
                     << options.calibration << "' is not read";
  else if (!options.calibration.empty() &&
           failed(job->addFiles(options.calibration)))
    return failure();
  return job->finish(settings);
}

static LogicalResult run(const Options &options, MLIRContext *context) {
  Location loc = UnknownLoc::get(context);
  FailureOr<std::optional<int>> arch = chooseArch(options, loc);
  if (failed(arch))
    return failure();
  CompileOptions settings;
  settings.cudaArch = *arch;
  settings.architecture =
      findArchitecture(options.target).value_or(settings.architecture);
  if (options.tiles.getNumOccurrences() > 0) {
    settings.tiles = parseCpuTarget(options.tiles, loc);
    if (!settings.tiles)
      return failure();
  }
  FailureOr<Program> program =
      readProgram(context, options.input, options.weights);
  if (failed(program))
    return failure();
  FailureOr<qdqrt::Artifact> artifact =
      hasKernels(*program->module)
          ? compileKernels(options, std::move(*program), settings)
          : quantize(options, std::move(*program), settings);
  if (failed(artifact))
    return failure();
  DeferredInterrupt deferred;
  return callRuntime(loc, [&] { artifact->write(options.output); });
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  Options options;
  cl::HideUnrelatedOptions(options.category);
  cl::ParseCommandLineOptions(argc, argv,
                              "Quantizes a model and generates its code\n");
  Session session(StringRef("quant-compile"));
  return failed(run(options, session.getContext()));
}

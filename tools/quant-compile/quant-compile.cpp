//===- quant-compile.cpp - From IR to an artifact -------------------------===//

#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Compiler/Calibrator.h"
#include "qdq/Compiler/Compiler.h"
#include "qdq/Compiler/Session.h"
#include "qdq/Utils/RuntimeTypes.h"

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
  cl::opt<std::string> target{"target", cl::init("cpu"),
                              cl::desc("What to generate code for: cpu"),
                              cl::cat(category)};
  cl::opt<std::string> device{
      "device",
      cl::desc("Move every tensor there, wherever the IR has it: cpu"),
      cl::cat(category)};
  cl::opt<std::string> autocast{"autocast", cl::value_desc("bf16 or f16"),
                                cl::desc("Compile as under PyTorch's autocast"),
                                cl::cat(category)};
  cl::opt<qdqrt::InstructionSet> tiles{
      "cpu-tiles",
      cl::desc("Use these register tiles on every CPU, in order to check them"),
      cpu::getInstructionSetValues(), cl::cat(category)};
};
} // namespace

static LogicalResult run(const Options &options, MLIRContext *context) {
  Location loc = UnknownLoc::get(context);
  if (!StringRef(options.target).equals_insensitive("cpu"))
    return emitError(loc) << "there is no back end for the target '"
                          << options.target << "'; the targets are: cpu";
  if (!options.device.empty() &&
      !llvm::is_contained({"cpu", "cpu:0"}, StringRef(options.device).lower()))
    return emitError(loc) << "there is no back end for the device '"
                          << options.device << "'; the devices are: cpu";
  FailureOr<Program> program =
      readProgram(context, options.input, options.weights);
  if (failed(program))
    return failure();
  ModuleOp module = *program->module;
  if (failed(prepare(module, {options.device, options.autocast})))
    return failure();
  if (options.recipe.getNumOccurrences() > 0 &&
      failed(insertQuantizers(module, options.recipe)))
    return failure();

  if (!options.calibration.empty() && !Calibrator::isNeeded(module)) {
    emitWarning(loc) << "nothing is left to calibrate, so '"
                     << options.calibration << "' is not read";
  } else if (!options.calibration.empty()) {
    Calibrator calibrator(module, program->weights);
    if (failed(calibrator.observeFiles(options.calibration)) ||
        failed(calibrator.finish()))
      return failure();
  }

  CompileOptions compileOptions;
  if (options.tiles.getNumOccurrences() > 0)
    compileOptions.tiles = options.tiles;
  FailureOr<qdqrt::Artifact> artifact =
      compile(std::move(*program), compileOptions);
  if (failed(artifact))
    return failure();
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

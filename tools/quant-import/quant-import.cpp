//===- quant-import.cpp - From a .pt2 to IR and a weights file ------------===//

#include "../DeferredInterrupt.h"
#include "qdq/Compiler/Session.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Import/ReadPt2.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Runtime/Draft.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qdq;
namespace cl = llvm::cl;

static LogicalResult run(const std::string &input, const std::string &output,
                         MLIRContext *context) {
  Location unknown = UnknownLoc::get(context);
  bool printsIR = output == "-";
  SmallString<128> weights(output);
  llvm::sys::path::replace_extension(weights, "safetensors");
  if (weights == output || input == output)
    return emitError(unknown)
           << "the IR cannot go to '" << output << "'; name a .mlir file";

  Location loc = FileLineColLoc::get(context, input, 0, 0);
  FailureOr<ExportedProgram> source = readPt2(input, loc);
  if (failed(source))
    return failure();
  FailureOr<Program> program = importPrograms(*source, loc);
  if (failed(program))
    return failure();
  if (!printsIR)
    (*program->module)
        ->setDiscardableAttr(
            kWeightsAttrName,
            StringAttr::get(context, llvm::sys::path::filename(weights)));

  std::string text;
  llvm::raw_string_ostream stream(text);
  program->module->print(stream, OpPrintingFlags().enableDebugInfo());
  if (printsIR) {
    llvm::outs() << text;
    return success();
  }
  DeferredInterrupt deferred;
  return callRuntime(unknown, [&] {
    // Neither replaces its old file until both are written.
    qdqrt::Draft weightsDraft(weights.str().str()), textDraft(output);
    weightsDraft.write(qdqrt::serializeSafetensors(program->weights).view());
    textDraft.write(text);
    weightsDraft.commit();
    textDraft.commit();
  });
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  cl::OptionCategory category("Import");
  cl::opt<std::string> input(cl::Positional, cl::Required,
                             cl::desc("<model.pt2>"), cl::cat(category));
  cl::opt<std::string> output(
      "o", cl::init("-"), cl::value_desc("model.mlir"),
      cl::desc("The IR, with the weights beside it; by default, print the IR"),
      cl::cat(category));
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv,
                              "Imports what torch.export.save wrote\n");
  Session session(StringRef("quant-import"));
  return failed(run(input, output, session.getContext()));
}

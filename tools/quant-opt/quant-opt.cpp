//===- quant-opt.cpp - mlir-opt with QDQ's dialects and passes ------------===//

#include "qdq/Compiler/Registration.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"

using namespace mlir;

static constexpr StringLiteral kOverview =
    "QDQ's optimizer driver\n\n"
    "It also takes all dialects, passes and options of mlir-opt, which "
    "--help-hidden lists.\n";

/// Those of `mlir-opt` that the short help shows too.
static constexpr StringLiteral kCommonOptions[] = {
    "allow-unregistered-dialect",
    "dump-pass-pipeline",
    "emit-bytecode",
    "help",
    "mlir-elide-elementsattrs-if-larger",
    "mlir-print-debuginfo",
    "mlir-print-ir-after-all",
    "mlir-timing",
    "pass-pipeline",
    "remarks-filter",
    "split-input-file",
    "verify-diagnostics",
    "version"};

static bool asksForShortHelp(ArrayRef<const char *> arguments) {
  return llvm::any_of(arguments, [](StringRef argument) {
    return llvm::is_contained({"--help", "-help", "-h"}, argument);
  });
}

static void hideUpstreamOptions() {
  for (auto &entry : llvm::cl::getRegisteredOptions())
    if (!entry.first.starts_with("qdq-") &&
        !llvm::is_contained(kCommonOptions, entry.first))
      entry.second->setHiddenFlag(llvm::cl::Hidden);
}

int main(int argc, char **argv) {
  // All passes are one option, so upstream's cannot be hidden once they are in.
  bool showsShortHelp = asksForShortHelp({argv + 1, argv + argc});
  if (!showsShortHelp)
    registerAllPasses();
  qdq::registerPasses();
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  qdq::registerDialects(registry);

  std::string overview = registerCLIOptions(kOverview, registry);
  if (showsShortHelp) {
    hideUpstreamOptions();
    overview = kOverview;
  }
  auto [input, output] = parseCLIOptions(argc, argv, overview);
  return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));
}

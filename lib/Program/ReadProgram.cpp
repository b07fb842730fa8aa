//===- ReadProgram.cpp - IR and its weights, from files -------------------===//

#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Program/Program.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Runtime/Error.h"

#include "mlir/Parser/Parser.h"
#include "llvm/ADT/SmallString.h"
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

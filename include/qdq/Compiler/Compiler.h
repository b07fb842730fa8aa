//===- Compiler.h - From a program to an artifact ---------------*- C++ -*-===//
//
// After `prepare`, a `Job` takes the other steps. Errors go to the context.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_COMPILER_COMPILER_H
#define QDQ_COMPILER_COMPILER_H

#include "qdq/Runtime/Model.h"
#include "qdq/Utils/Program.h"

namespace mlir::qdq {

struct Recipe;

/// Reads IR as text or bytecode. `weightsPath` is empty for the file that the
/// module names.
FailureOr<Program> readProgram(MLIRContext *context, StringRef path,
                               StringRef weightsPath);

/// The quantized IR and the weights of an artifact.
FailureOr<Program> readProgram(MLIRContext *context,
                               const qdqrt::Artifact &artifact);

/// Adds the function of `other` to `program` as `name`. Both are just imported
/// from one model, and come to share weights and calibrated ranges. Calls reach
/// the new entry by the names of its inputs, which have to be its own.
void addEntry(Program &program, Program other, StringRef name);

struct PrepareOptions {
  /// Where to move everything. If empty, devices that meet are an error.
  std::string device;
  /// bf16 or f16. If empty, only the model's own regions autocast, and dtypes
  /// that meet are an error.
  std::string autocast;
};

/// Places the module and spells out its casts, and verifies both.
LogicalResult prepare(ModuleOp module, const PrepareOptions &options = {});

/// Makes sure that each global without a value has its data.
LogicalResult verifyHasWeights(const Program &program);

/// Reports all faults of device and dtype that the module would have under
/// `autocast`, which may be empty. It mends none, but inserts the casts.
LogicalResult check(ModuleOp module, StringRef autocast);

/// Brings the module into the form in which its layers are found.
LogicalResult prepareForInsertion(ModuleOp module);

/// Follows that. A preview does not miss data.
LogicalResult insertQuantizers(ModuleOp module, const Recipe &recipe,
                               bool isPreview = false);

/// Describes the quantizers for a front end that trains. If a checkpoint of
/// version 1 holds others, those are under `version1`.
FailureOr<std::string> planTraining(ModuleOp module, StringRef recipe);

struct CompileOptions {
  /// For the work on weights.
  qdqrt::RunOptions run;
  /// Gives every library the tiles of one set, to check them on another CPU.
  std::optional<qdqrt::InstructionSet> tiles;
  /// The oldest GPU to generate code for, such as 80. A program that names no
  /// GPU then runs on `cuda:0`. If unset, all of it has to be on the CPU.
  std::optional<int> cudaArch = std::nullopt;
};

/// The `cudaArch` that runs the module where it is placed, on the most GPUs.
std::optional<int> getDefaultArch(ModuleOp module);

/// Fails if the module has a device that this `cudaArch` gives no code for.
LogicalResult verifyTarget(ModuleOp module, std::optional<int> cudaArch);

/// Converts the program, quantizes its weights, and generates code for each
/// instruction set.
FailureOr<qdqrt::Artifact> compile(Program program,
                                   const CompileOptions &options = {});

/// Generates an artifact's code again for `device`. Its weights stay as they
/// are.
FailureOr<qdqrt::Artifact> moveArtifact(MLIRContext *context,
                                        const qdqrt::Artifact &artifact,
                                        StringRef device,
                                        const qdqrt::RunOptions &options = {});

} // namespace mlir::qdq

#endif // QDQ_COMPILER_COMPILER_H

//===- Compiler.h - From a program to an artifact ---------------*- C++ -*-===//
//
// After `prepare`, a `Job` takes the other steps. Errors go to the context.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_COMPILER_COMPILER_H
#define QDQ_COMPILER_COMPILER_H

#include "qdq/Execution/Executable.h"
#include "qdq/Program/Program.h"

namespace mlir::qdq {

struct Recipe;

/// Adds the function of `other` to `program`, as a step of generation. Both are
/// just imported from one model, and come to share weights and calibrated
/// ranges.
void addGenerationStep(Program &program, Program other);

struct PrepareOptions {
  /// Where to move everything. If empty, devices that meet are an error.
  std::string device;
  /// bf16 or f16. If empty, only the model's own regions autocast, and dtypes
  /// that meet are an error.
  std::string autocast;
};

/// Places the module and spells out its casts, and verifies both.
LogicalResult prepare(ModuleOp module, const PrepareOptions &options = {});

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
  /// Gives every library the microkernel of one target, to check it on another
  /// CPU.
  const qdqrt::CpuTarget *tiles = nullptr;
  /// The oldest GPU to generate code for, such as 80. A program that names no
  /// GPU then runs on `cuda:0`. If unset, all of it has to be on the CPU.
  std::optional<int> cudaArch = std::nullopt;
  qdqrt::Architecture architecture = qdqrt::getHostArchitecture();
  /// Generates code for this CPU alone, and leaves the rest to `addOtherCpus`.
  bool defersOtherCpus = false;
};

/// Fails if the module has a device that this `cudaArch` gives no code for.
LogicalResult verifyTarget(ModuleOp module, std::optional<int> cudaArch);

/// Converts the program, quantizes its weights, and generates code for each
/// CPU target. A program whose kernels are formed only gets its code, and its
/// artifact holds no IR.
FailureOr<qdqrt::Artifact> compile(Program program,
                                   const CompileOptions &options = {});

/// Completes an artifact for the CPU that this process made with
/// `defersOtherCpus`.
LogicalResult addOtherCpus(MLIRContext *context, qdqrt::Artifact &artifact);

/// Generates an artifact's code again for `device`. Its weights stay as they
/// are.
FailureOr<qdqrt::Artifact> moveArtifact(MLIRContext *context,
                                        const qdqrt::Artifact &artifact,
                                        StringRef device,
                                        const qdqrt::RunOptions &options = {});

} // namespace mlir::qdq

#endif // QDQ_COMPILER_COMPILER_H

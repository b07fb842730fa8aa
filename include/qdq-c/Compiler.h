/*===- Compiler.h - Quantizing exported programs from C -----------*- C -*-===*\
|*                                                                            *|
|* Create a compiler, calibrate it if it needs that, and finish it. Errors    *|
|* are as in Runtime.h.                                                       *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef QDQ_C_COMPILER_H
#define QDQ_C_COMPILER_H

#include "qdq-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct QdqCompiler QdqCompiler;

typedef void (*QdqStringCallback)(const char *text, size_t size,
                                  void *userData);

/// What `torch.export` made of a model.
typedef struct QdqExportedProgram {
  /// The graph in PyTorch's serialization schema.
  const char *json;
  /// Parameters, buffers and constants. Their data has to outlast the compiler.
  const QdqTensor *tensors;
  size_t numTensors;
  /// Whether the export was size-oblivious, so that a least size of 2 is real.
  bool hasExactRanges;
} QdqExportedProgram;

/// Whether `recipe` names a preset. If so, it is never taken for a path.
bool qdqIsPreset(const char *recipe);
/// Fails unless it is a preset, or a file that reads as a recipe.
QdqError *qdqCheckRecipe(const char *recipe);

/// Imports a model and inserts its quantizers. Programs after the first are the
/// same model for other sizes. `recipe` is a preset or a path; null leaves the
/// model in float. `warn` may be null.
QdqError *qdqCompilerCreate(const QdqExportedProgram *programs,
                            size_t numPrograms, const char *recipe,
                            QdqStringCallback warn, void *userData,
                            QdqCompiler **compiler);

typedef struct QdqCompilerOptions {
  /// As for `qdqCompilerCreate`.
  const char *recipe;
  /// Where to move every tensor; null makes devices that meet an error.
  const char *device;
  /// "bf16" or "f16"; null makes dtypes that meet an error.
  const char *autocast;
} QdqCompilerOptions;

QdqError *qdqCompilerCreateWithOptions(const QdqExportedProgram *programs,
                                       size_t numPrograms,
                                       const QdqCompilerOptions *options,
                                       QdqStringCallback warn, void *userData,
                                       QdqCompiler **compiler);
/// The same, with the `steps` of text generation as further entries. They share
/// the model's weights and ranges, and have inputs of other names than its own.
QdqError *qdqCompilerCreateWithSteps(const QdqExportedProgram *programs,
                                     size_t numPrograms,
                                     const QdqExportedProgram *steps,
                                     size_t numSteps,
                                     const QdqCompilerOptions *options,
                                     QdqStringCallback warn, void *userData,
                                     QdqCompiler **compiler);
/// JSON that maps the arguments of `forward` to named tensors.
const char *qdqCompilerGetCallSpec(const QdqCompiler *compiler);
/// A dry run: prints as JSON what the recipe does with each layer.
QdqError *qdqCompilerDescribeLayers(const QdqCompiler *compiler,
                                    QdqStringCallback print, void *userData);
/// Whether it would use batches. A preset does, but also works without.
bool qdqCompilerNeedsCalibration(const QdqCompiler *compiler);
/// Whether batches that the model made up would be much better than none.
bool qdqCompilerWantsSyntheticData(const QdqCompiler *compiler);
/// Says that the batches are such. No quality is then measured on them.
void qdqCompilerMarkSynthetic(QdqCompiler *compiler);
/// Keeps a copy of the batch on disk. The model runs on it in
/// `qdqCompilerFinish`.
QdqError *qdqCompilerCalibrate(QdqCompiler *compiler, const QdqTensor *batch,
                               size_t numTensors, const QdqRunOptions *options);
/// After this the compiler can only be destroyed.
QdqError *qdqCompilerFinish(QdqCompiler *compiler, const QdqRunOptions *options,
                            QdqArtifact **artifact);
/// The same, but quicker: the code for other CPUs than this one may be missing
/// until `qdqArtifactComplete` generates it. Call that before saving.
QdqError *qdqCompilerFinishForHost(QdqCompiler *compiler,
                                   const QdqRunOptions *options,
                                   QdqArtifact **artifact);
QdqError *qdqArtifactComplete(const QdqArtifact *artifact, QdqArtifact **whole);
void qdqCompilerDestroy(QdqCompiler *compiler);

/// Sets, for the whole process, what long work asks between its steps. If that
/// returns true, the work ends in an error. It runs on the caller's thread.
void qdqSetInterruptCheck(bool (*isInterrupted)(void));
/// Sets what is told, in the same way, how many bytes of the quantized weights
/// are done.
void qdqSetProgressReport(void (*report)(int64_t done, int64_t total));

/// Calls `report` for each fault of device or dtype that the program has under
/// `autocast`, which may be null. It reads no tensors. An error means that the
/// program could not be checked.
QdqError *qdqCheck(const QdqExportedProgram *program, const char *autocast,
                   QdqStringCallback report, void *userData);

/// Generates an artifact's code again for "cpu", "cuda" or "cuda:N". Its
/// weights stay as they are.
QdqError *qdqArtifactMove(const QdqArtifact *artifact, const char *device,
                          const QdqRunOptions *options, QdqArtifact **moved);

/// Prints the quantized IR of an artifact.
QdqError *qdqArtifactPrintIR(const QdqArtifact *artifact,
                             QdqStringCallback print, void *userData);
/// Prints JSON that says, for each layer, which of the artifact's weights are
/// its codes and their parameters.
QdqError *qdqArtifactDescribeStorage(const QdqArtifact *artifact,
                                     QdqStringCallback print, void *userData);

#ifdef __cplusplus
}
#endif

#endif // QDQ_C_COMPILER_H

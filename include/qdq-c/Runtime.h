/*===- Runtime.h - Loading and running artifacts from C -----------*- C -*-===*\
|*                                                                            *|
|* A function that can fail returns an error, which the caller destroys, or   *|
|* null. Its results are set only on success.                                 *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef QDQ_C_RUNTIME_H
#define QDQ_C_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct QdqError QdqError;
typedef struct QdqArtifact QdqArtifact;
typedef struct QdqModel QdqModel;
typedef struct QdqOutputs QdqOutputs;

const char *qdqErrorGetMessage(const QdqError *error);
void qdqErrorDestroy(QdqError *error);

typedef enum QdqDType {
  QdqDTypeBool,
  QdqDTypeU8,
  QdqDTypeI8,
  QdqDTypeI16,
  QdqDTypeI32,
  QdqDTypeI64,
  QdqDTypeF16,
  QdqDTypeBF16,
  QdqDTypeF32,
  QdqDTypeF64,
} QdqDType;

/// A dense tensor in row-major order, which owns nothing. It is in the CPU's
/// memory unless a function takes its device too.
typedef struct QdqTensor {
  const char *name;
  QdqDType dtype;
  size_t rank;
  const int64_t *shape;
  void *data;
} QdqTensor;

/// Runs the operator that the JSON `call` describes, and fills `outputs`.
/// Returns whether it did.
typedef bool (*QdqFallback)(const char *call, const QdqTensor *inputs,
                            size_t numInputs, const QdqTensor *outputs,
                            size_t numOutputs, void *userData);

/// All zeros, like a null pointer to it, gives the defaults.
typedef struct QdqRunOptions {
  /// 0 means `QDQ_NUM_THREADS`, or else every core.
  int numThreads;
  QdqFallback fallback;
  void *userData;
} QdqRunOptions;

typedef struct QdqFile {
  const char *name;
  const char *data;
  size_t size;
} QdqFile;

QdqError *qdqArtifactRead(const char *folder, QdqArtifact **artifact);
/// Copies the files.
QdqError *qdqArtifactCreate(const QdqFile *files, size_t numFiles,
                            QdqArtifact **artifact);
/// Replaces the artifact at `folder`, if any, in one step. Nothing else in
/// the folder changes, and a read meanwhile gives the old artifact or the new.
QdqError *qdqArtifactWrite(const QdqArtifact *artifact, const char *folder);
/// A copy with one more file, or another of that name, for a front end.
QdqError *qdqArtifactCopyWithFile(const QdqArtifact *artifact, QdqFile file,
                                  QdqArtifact **copy);
size_t qdqArtifactGetNumFiles(const QdqArtifact *artifact);
QdqFile qdqArtifactGetFile(const QdqArtifact *artifact, size_t index);
void qdqArtifactDestroy(QdqArtifact *artifact);

/// The model does not need the artifact to last.
QdqError *qdqModelCreate(const QdqArtifact *artifact,
                         const QdqRunOptions *options, QdqModel **model);
/// The name of the CPU target whose code runs, as `QDQ_CPU` takes it.
const char *qdqModelGetInstructionSet(const QdqModel *model);
/// Inputs go by name. Many threads may run one model at once.
QdqError *qdqModelRun(const QdqModel *model, const QdqTensor *inputs,
                      size_t numInputs, const QdqRunOptions *options,
                      QdqOutputs **outputs);
/// The same for one of several public functions. `qdqModelRun` takes the only
/// one that fits the inputs.
QdqError *qdqModelRunFunction(const QdqModel *model, const char *function,
                              const QdqTensor *inputs, size_t numInputs,
                              const QdqRunOptions *options,
                              QdqOutputs **outputs);
void qdqModelDestroy(QdqModel *model);

size_t qdqOutputsGetCount(const QdqOutputs *outputs);
/// Has no name, and lasts as long as `outputs`.
QdqTensor qdqOutputsGet(const QdqOutputs *outputs, size_t index);
void qdqOutputsDestroy(QdqOutputs *outputs);

#ifdef __cplusplus
}
#endif

#endif // QDQ_C_RUNTIME_H

/*===- Cuda.h - Models on GPUs, from C ----------------------------*- C -*-===*\
|*                                                                            *|
|* Runtime.h runs such models too, but copies every tensor from and to the    *|
|* host. With these functions, tensors stay where they are.                   *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef QDQ_C_CUDA_H
#define QDQ_C_CUDA_H

#include "qdq-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/// A device is the ordinal of a GPU, or this.
enum { QdqHost = -1 };

/// Lends QDQ the streams and the memory of the embedding program. `userData`
/// has to outlast the model and its outputs.
typedef struct QdqCudaHooks {
  /// The `CUstream` on which a call is to work. If null, the default stream.
  void *(*getStream)(int device, void *userData);
  /// Memory that is ready in the order of that stream, aligned to 256 bytes, or
  /// null if there is none. If the function is null, the driver's is used.
  void *(*allocate)(int device, size_t size, void *userData);
  /// Work on that stream may still be using the memory.
  void (*release)(void *memory, void *userData);
  void *userData;
} QdqCudaHooks;

/// As `qdqModelCreate`. `hooks` may be null.
QdqError *qdqModelCreateWithHooks(const QdqArtifact *artifact,
                                  const QdqRunOptions *options,
                                  const QdqCudaHooks *hooks, QdqModel **model);

/// As `qdqModelRun`, with the device of each input. The outputs stay on their
/// devices, and are ready in the order of the streams. An input on the host has
/// been read when this returns, even from pinned memory.
QdqError *qdqModelRunOnDevices(const QdqModel *model, const QdqTensor *inputs,
                               const int *devices, size_t numInputs,
                               const QdqRunOptions *options,
                               QdqOutputs **outputs);

int qdqOutputsGetDevice(const QdqOutputs *outputs, size_t index);

#ifdef __cplusplus
}
#endif

#endif // QDQ_C_CUDA_H

/*===- Training.h - Quantization-aware training from C ------------*- C -*-===*\
|*                                                                            *|
|* A front end asks for a plan, and runs the quantizers that it lists with    *|
|* generated kernels. Errors are as in Runtime.h.                             *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef QDQ_C_TRAINING_H
#define QDQ_C_TRAINING_H

#include "qdq-c/Compiler.h"
#include "qdq-c/Cuda.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Prints the plan of `qdq-insert-fake-quant` as JSON. The programs are one
/// model in different modes; their tensors are not read. `warn` may be null.
QdqError *qdqPlanTraining(const QdqExportedProgram *programs,
                          size_t numPrograms, const char *recipe,
                          QdqStringCallback print, void *printData,
                          QdqStringCallback warn, void *warnData);

/// Gets an f32 tensor, which lasts only as long as the call.
typedef void (*QdqTensorCallback)(const QdqTensor *tensor, void *userData);

/// In place of `qdqCompilerFinish`: prints a plan that starts training from
/// what quantization chooses on the batches so far. `take` gets the tensors
/// that `Job::planTraining` lists.
QdqError *qdqCompilerPlanTraining(QdqCompiler *compiler,
                                  const QdqRunOptions *options,
                                  QdqStringCallback print, void *printData,
                                  QdqTensorCallback take, void *takeData);

/// Whether an ATen operator such as "add.Tensor" or "relu" becomes generated
/// code. A front end decomposes the others while it traces, where it can.
bool qdqHasLowering(const char *target);

/// The least and the greatest code of a format such as "int4".
QdqError *qdqFormatGetCodeRange(const char *format, int64_t *lo, int64_t *hi);

/// Prints what a front end has to know of a format, as JSON.
QdqError *qdqFormatDescribe(const char *format, QdqStringCallback print,
                            void *printData);

/// Prints the `format` and the `block` of one of MASE's quantizers, for a
/// tensor of `rank` axes, as JSON. `parameters` is a JSON object.
QdqError *qdqMaseQuantizerDescribe(const char *name, const char *parameters,
                                   size_t rank, QdqStringCallback print,
                                   void *printData);

/// The plan gives the first three, as a quantizer's `clipping`.
typedef struct QdqClipping {
  uint32_t method;
  double percentile;
  int64_t numSteps;
  bool isSymmetric;
} QdqClipping;

/// Chooses the least and the greatest value of a range. `counts` has 65,536
/// bins: one for each pattern of the upper 16 bits of an f32.
QdqError *qdqHistogramChooseRange(const int64_t *counts,
                                  const QdqClipping *clipping, float range[2]);

/// qdq/Training/TrainingKernel.h lists the tensors of each.
typedef enum QdqKernelKind {
  QdqKernelFakeQuant,
  QdqKernelFakeQuantWithMask,
  QdqKernelMaskGradient,
  QdqKernelGradient,
  QdqKernelGradientWithScale,
  QdqKernelFindRange,
  QdqKernelObserve,
  QdqKernelRoundBlocks,
  QdqKernelRoundBlocksGradient,
  QdqKernelRoundToWidths,
  QdqKernelWidthsGradient,
  QdqKernelTrackWidth,
  QdqKernelToIndices,
  QdqKernelFromIndices,
  QdqKernelEntropy,
  QdqKernelEntropyGradient,
  QdqKernelPack4Bit,
  QdqKernelUnpack4Bit,
  QdqKernelCompressScales,
  QdqKernelExpandScales,
  QdqKernelRotate,
  QdqKernelFused,
  QdqKernelFusedGradient,
  QdqKernelLinear4Bit,
  QdqKernelLinear4BitGradient,
} QdqKernelKind;

typedef enum QdqParamSource {
  QdqParamsGiven,
  QdqParamsOfBlocks,
  QdqParamsOfRange,
  QdqParamsObserved,
} QdqParamSource;

/// As `FusedSpec` there, but a `length` of 0 stands for any.
typedef struct QdqFusedOptions {
  QdqParamSource source;
  QdqDType resultDType;
  int64_t length;
  int64_t rotation;
  bool hasMask;
  float momentum;
  bool skipsOverflow;
} QdqFusedOptions;

typedef struct QdqKernelOptions {
  QdqKernelKind kind;
  /// Not read for a kernel that applies none, such as one that finds a range.
  const char *format;
  /// f32, bf16 or f16.
  QdqDType dtype;
  size_t rank;
  /// For each axis, 1 if the scale varies along it, and -1 if not. Some kernels
  /// take a group's length too.
  const int64_t *block;
  bool symmetric;
  /// Read only for the kinds from `QdqKernelFused` on.
  QdqFusedOptions fused;
} QdqKernelOptions;

typedef struct QdqKernel QdqKernel;

/// For tensors that are all on `device`. `hooks` may be null.
QdqError *qdqKernelCreateOnDevice(const QdqKernelOptions *options, int device,
                                  const QdqCudaHooks *hooks,
                                  QdqKernel **kernel);
/// The same code ahead of time: an artifact with the inputs "input0" and so on.
QdqError *qdqKernelCompile(const QdqKernelOptions *options, int device,
                           QdqArtifact **artifact);
/// `data` has the kernel's inputs and then its outputs, dense and row-major,
/// for a tensor of the sizes `shape`. Many threads may run one kernel at once.
QdqError *qdqKernelRun(const QdqKernel *kernel, const int64_t *shape,
                       void *const *data, size_t numTensors,
                       const QdqRunOptions *options);
/// The same, for tensors that each have their own sizes. Their names are not
/// read.
QdqError *qdqKernelRunTensors(const QdqKernel *kernel, const QdqTensor *tensors,
                              size_t numTensors, const QdqRunOptions *options);
void qdqKernelDestroy(QdqKernel *kernel);

#ifdef __cplusplus
}
#endif

#endif // QDQ_C_TRAINING_H

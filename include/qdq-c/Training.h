/*===- Training.h - Quantization-aware training from C ------------*- C -*-===*\
|*                                                                            *|
|* A front end asks for a plan, and runs the quantizers that it lists with    *|
|* generated kernels. Errors are as in Runtime.h.                             *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef QDQ_C_TRAINING_H
#define QDQ_C_TRAINING_H

#include "qdq-c/Compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Prints the plan of `qdq-insert-fake-quant` as JSON. The programs are one
/// model in different modes; their tensors are not read. `warn` may be null.
QdqError *qdqPlanTraining(const QdqExportedProgram *programs,
                          size_t numPrograms, const char *recipe,
                          QdqStringCallback print, void *printData,
                          QdqStringCallback warn, void *warnData);

/// The least and the greatest code of a format such as "int4".
QdqError *qdqFormatGetCodeRange(const char *format, int64_t *lo, int64_t *hi);

/// qdq/Compiler/TrainingKernel.h lists the tensors of each.
typedef enum QdqKernelKind {
  QdqKernelFakeQuant,
  QdqKernelFakeQuantWithMask,
  QdqKernelMaskGradient,
  QdqKernelGradient,
  QdqKernelGradientWithScale,
  QdqKernelFindRange,
  QdqKernelObserve,
} QdqKernelKind;

typedef struct QdqKernelOptions {
  QdqKernelKind kind;
  /// Not read for the kernels that mask a gradient or find a range.
  const char *format;
  /// f32, bf16 or f16.
  QdqDType dtype;
  size_t rank;
  /// For each axis, 1 if the scale varies along it, and -1 if not.
  const int64_t *block;
  bool symmetric;
} QdqKernelOptions;

typedef struct QdqKernel QdqKernel;

QdqError *qdqKernelCreate(const QdqKernelOptions *options, QdqKernel **kernel);
/// `data` has the kernel's inputs and then its outputs, dense and row-major,
/// for a tensor of the sizes `shape`. Many threads may run one kernel at once.
QdqError *qdqKernelRun(const QdqKernel *kernel, const int64_t *shape,
                       void *const *data, size_t numTensors,
                       const QdqRunOptions *options);
void qdqKernelDestroy(QdqKernel *kernel);

#ifdef __cplusplus
}
#endif

#endif // QDQ_C_TRAINING_H

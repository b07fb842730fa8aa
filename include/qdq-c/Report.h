/*===- Report.h - Comparing a compiled model with its source ------*- C -*-===*\
|*                                                                            *|
|* qdq/Compiler/Report.h says what is measured. Errors are as in Runtime.h.   *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef QDQ_C_REPORT_H
#define QDQ_C_REPORT_H

#include "qdq-c/Compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct QdqComparison QdqComparison;

/// The programs and `autocast`, which may be null, are as the compiler of
/// `artifact` had them. Their tensors have to outlast the comparison.
QdqError *qdqComparisonCreate(const QdqExportedProgram *programs,
                              size_t numPrograms, const char *autocast,
                              const QdqArtifact *artifact,
                              const QdqRunOptions *options,
                              QdqComparison **comparison);
/// JSON that maps the arguments of `forward` to named tensors.
const char *qdqComparisonGetCallSpec(const QdqComparison *comparison);
/// With `findsEffects`, the float model runs once more for each layer.
QdqError *qdqComparisonAdd(QdqComparison *comparison, const QdqTensor *batch,
                           size_t numTensors, bool findsEffects,
                           const QdqRunOptions *options);
/// Prints what the batches so far have shown, as JSON.
QdqError *qdqComparisonPrint(const QdqComparison *comparison,
                             QdqStringCallback print, void *userData);
void qdqComparisonDestroy(QdqComparison *comparison);

#ifdef __cplusplus
}
#endif

#endif // QDQ_C_REPORT_H

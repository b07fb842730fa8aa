/*===- Pt2.h - Reading a .pt2 from C ------------------------------*- C -*-===*\
|*                                                                            *|
|* The reader of quant-import. It uses the libtorch_cpu.so that the process   *|
|* holds, or else the one that the dynamic linker finds. Errors are as in     *|
|* Runtime.h.                                                                 *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef QDQ_C_PT2_H
#define QDQ_C_PT2_H

#include "qdq-c/Compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct QdqPt2 QdqPt2;

/// Reads what `torch.export.save` wrote. Nothing is unpickled.
QdqError *qdqPt2Read(const char *path, QdqPt2 **pt2);
/// What it points to lasts as long as `pt2`.
QdqExportedProgram qdqPt2GetProgram(const QdqPt2 *pt2);
void qdqPt2Destroy(QdqPt2 *pt2);

#ifdef __cplusplus
}
#endif

#endif // QDQ_C_PT2_H

/*===- Draft.h - Files that arrive whole, for a front end ---------*- C -*-===*\
|*                                                                            *|
|* Create a draft, write to its path, and commit it. Until then the old file  *|
|* stays whole. Errors are as in Runtime.h.                                   *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef QDQ_C_DRAFT_H
#define QDQ_C_DRAFT_H

#include "qdq-c/Runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct QdqDraft QdqDraft;

QdqError *qdqDraftCreate(const char *path, QdqDraft **draft);
/// Where to write. Files beside it with longer names arrive with it.
const char *qdqDraftGetPath(const QdqDraft *draft);
QdqError *qdqDraftCommit(const QdqDraft *draft);
void qdqDraftDestroy(QdqDraft *draft);

#ifdef __cplusplus
}
#endif

#endif // QDQ_C_DRAFT_H

//===- Prologues.h - Small kernels that join the next one -------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_TRANSFORMS_PROLOGUES_H
#define QDQ_LIB_CODEGEN_TRANSFORMS_PROLOGUES_H

#include "Grouping.h"

namespace mlir::qdq {

/// For one token, a launch costs a GPU more than a norm or a rotation does. So
/// the rows that only feed a layer become its prologue, and those that append
/// to a KV cache the prologue of attention.
void fusePrologues(Grouping &grouping);

} // namespace mlir::qdq

#endif // QDQ_LIB_CODEGEN_TRANSFORMS_PROLOGUES_H

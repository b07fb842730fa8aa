//===- Narrowing.h - Stores tensors in their narrow type --------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_TRANSFORMS_NARROWING_H
#define QDQ_LIB_CODEGEN_TRANSFORMS_NARROWING_H

#include "Grouping.h"

namespace mlir::qdq {

/// Leaves the cheap ops that end a GPU's kernel to its readers, where fewer
/// bytes then go through memory, as when an f16 result is widened for a norm.
void narrowStoredResults(Grouping &grouping);

} // namespace mlir::qdq

#endif // QDQ_LIB_CODEGEN_TRANSFORMS_NARROWING_H

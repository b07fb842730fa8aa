//===- FloatLeftovers.h - What insertion cannot see as a layer --*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_TRANSFORMS_FLOATLEFTOVERS_H
#define QDQ_LIB_DIALECT_QDQ_TRANSFORMS_FLOATLEFTOVERS_H

#include "qdq/Dialect/QDQ/Transforms/Layers.h"

namespace mlir::qdq {

/// Warns of each weight that stays in float for want of a mark or a role, and
/// says how to change that. It comes before the quantizers are inserted.
void warnOfFloatLeftovers(ModuleOp module, ArrayRef<Layer> layers);

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_TRANSFORMS_FLOATLEFTOVERS_H

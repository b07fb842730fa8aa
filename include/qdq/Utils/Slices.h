//===- Slices.h - Moving and removing computations --------------*- C++ -*-===//

#ifndef QDQ_UTILS_SLICES_H
#define QDQ_UTILS_SLICES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qdq {

/// Gives the bodiless `function` a copy of all that `values` depend on, which
/// must include no block argument. Its terminator returns the copies in order;
/// values that are computed alike share one.
func::ReturnOp cloneComputation(ArrayRef<Value> values, func::FuncOp function);

/// Erases the ops under `root` that have no effect and no user.
void eraseDeadOps(Operation *root);

} // namespace mlir::qdq

#endif // QDQ_UTILS_SLICES_H

//===- Slices.h - Moving and removing computations --------------*- C++ -*-===//

#ifndef QDQ_BUILDERS_SLICES_H
#define QDQ_BUILDERS_SLICES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::qdq {

/// Gives the bodiless `function` a copy of all that `values` depend on, which
/// must include no block argument. Its terminator returns the copies in order;
/// values that are computed alike share one.
func::ReturnOp cloneComputation(ArrayRef<Value> values, func::FuncOp function);

/// Erases the ops under `root` that have no effect and no user.
void eraseDeadOps(Operation *root);

/// Erases dead ops, and then the `qdq` globals that nothing reads. Returns the
/// symbols that are still in use.
DenseSet<StringRef> eraseUnusedGlobals(ModuleOp module);

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_SLICES_H

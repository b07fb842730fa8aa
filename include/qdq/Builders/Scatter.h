//===- Scatter.h - Loops that update a tensor in order ----------*- C++ -*-===//

#ifndef QDQ_BUILDERS_SCATTER_H
#define QDQ_BUILDERS_SCATTER_H

#include "qdq/Builders/Sizes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq {

/// A perfect nest of `scf.for`, each from 0 in steps of 1, that carries one
/// tensor and ends by inserting one element. `linalg` has no such op.
struct ScatterNest {
  /// `op` is the outermost loop.
  static std::optional<ScatterNest> match(Operation *op);

  /// Whether different steps of `loop` touch different elements, and so may run
  /// in any order.
  bool isIndependent(unsigned loop) const;
  Value getLength(unsigned loop) const {
    return scf::ForOp(loops[loop]).getUpperBound();
  }
  /// The tensor as the innermost body has it.
  Value getCarried() const { return tensor::InsertOp(write).getDest(); }

  SmallVector<scf::ForOp> loops;
  tensor::InsertOp write;
};

inline bool isScatter(Operation *op) {
  return ScatterNest::match(op).has_value();
}

/// For each point of loops of `lengths`, in order, replaces the element of
/// `init` that `locate` names. `update` gets the point and that element.
Value buildScatter(ImplicitLocOpBuilder &b, Value init,
                   ArrayRef<OpFoldResult> lengths,
                   function_ref<SmallVector<Value>(ValueRange)> locate,
                   function_ref<Value(ValueRange, Value)> update);

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_SCATTER_H

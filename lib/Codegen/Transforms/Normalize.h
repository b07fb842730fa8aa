//===- Normalize.h - The steps of qdq-normalize-linalg ----------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_TRANSFORMS_NORMALIZE_H
#define QDQ_LIB_CODEGEN_TRANSFORMS_NORMALIZE_H

#include "qdq/Builders/Sizes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq {

/// Rewrites the `tensor` ops that move data as generic ops or `tensor.reshape`.
void generalizeTensorOps(func::FuncOp function);

/// Moves each `tensor.extract` outside a kernel, and the arithmetic on it, into
/// the ops that use the result. The host reads no elements.
void sinkScalarReads(func::FuncOp function);

/// Folds and merges, without the canonicalizer, whose patterns bring back the
/// casts and slices that the pass removes.
void simplifyTensorCode(func::FuncOp function);

/// Whether `shape`, the second operand of a reshape, lists its sizes.
inline bool listsSizes(Value shape) {
  return isa_and_present<arith::ConstantOp, tensor::FromElementsOp>(
      shape.getDefiningOp());
}

/// Asserts what reshapes and generic ops assume about dynamic sizes.
void insertSizeChecks(func::FuncOp function);

/// Assert a relation that `op` needs, unless it is known to hold.
void checkEqual(ImplicitLocOpBuilder &b, Operation *op, OpFoldResult lhs,
                OpFoldResult rhs, StringRef fault);
void checkAtMost(ImplicitLocOpBuilder &b, Operation *op, OpFoldResult lhs,
                 OpFoldResult rhs, StringRef fault);

} // namespace mlir::qdq

#endif // QDQ_LIB_CODEGEN_TRANSFORMS_NORMALIZE_H

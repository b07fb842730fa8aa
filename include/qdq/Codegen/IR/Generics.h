//===- Generics.h - What kernels ask of generic ops -------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_IR_GENERICS_H
#define QDQ_CODEGEN_IR_GENERICS_H

#include "qdq/Builders/Sizes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qdq {

/// A truth value takes a byte, and kernels have no unsigned types.
Type getStorageType(Type elementType);
int64_t getByteWidth(Type elementType);
/// Of a tensor with a static shape.
int64_t countTensorBytes(Value tensor);

/// `n` if `map` has the loop only as `loop floordiv n`, or else 0.
int64_t getGroupLength(AffineMap map, unsigned loop);

/// The op that folds each element into a reduction's result; null unless that
/// is the result's only use, and the order of the elements may change.
Operation *matchCombiner(linalg::GenericOp op);

/// Whether `op` is a reduction whose threads need not meet, since any may store
/// the result: by `qdq_kernel.flags` or `qdq_kernel.uniform`.
bool reducesByStoring(Operation *op);
/// Whether `op` reduces in any other way.
bool isReduction(Operation *op);
/// Whether the result of a reduction depends on the order of the elements.
bool isOrdered(linalg::GenericOp reduction);
/// The length of the aligned runs within which `qdq_kernel.exchange` ops under
/// `root` read; 1 if there are none.
int64_t getExchangeSpan(Operation *root);

/// Whether `op` only copies, permutes, broadcasts or fills.
bool isView(linalg::GenericOp op);

/// Whether `value` is a tensor in a layout that a back end defines.
bool isEncoded(Value value);
bool hasEncodedResult(linalg::GenericOp op);

/// The result's last loop that is longer than 1, along which its elements are
/// adjacent. For flags, it is the input's.
std::optional<unsigned> getInnermostLoop(linalg::GenericOp op);

Sizes getLoopSizes(ImplicitLocOpBuilder &b, linalg::GenericOp op);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_IR_GENERICS_H

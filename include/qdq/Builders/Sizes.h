//===- Sizes.h - The sizes of tensors, as SSA values ------------*- C++ -*-===//

#ifndef QDQ_BUILDERS_SIZES_H
#define QDQ_BUILDERS_SIZES_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpDefinition.h"

namespace mlir::qdq {

using Sizes = SmallVector<OpFoldResult>;

/// Marks a call whose last operands are empty tensors with its results' sizes.
inline constexpr StringLiteral kDestinationsAttrName = "kernel.destinations";

inline RankedTensorType getTensorType(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}

/// The size of one axis, traced to the value that defined it, so that equal
/// sizes are the same value. Builds a `tensor.dim` where the trace ends.
OpFoldResult getSize(ImplicitLocOpBuilder &b, Value tensor, int64_t axis);
Sizes getSizes(ImplicitLocOpBuilder &b, Value tensor);

/// Whether two results of `getSize` are known to be equal.
bool isSameSize(OpFoldResult lhs, OpFoldResult rhs);

/// Whether an operand's `axis` broadcasts to the size `to`: its own is 1 by its
/// type, or, unlike `to`, by an assertion at the top of the function. An export
/// leaves some sizes dynamic that its guards pin to 1.
bool broadcasts(Value tensor, int64_t axis, OpFoldResult to);

Value buildIndex(ImplicitLocOpBuilder &b, int64_t value);
Value buildIndex(ImplicitLocOpBuilder &b, OpFoldResult size);
Value buildProduct(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes);

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_SIZES_H

//===- FloatTypes.h - Promoting and casting float tensors -------*- C++ -*-===//

#ifndef QDQ_BUILDERS_FLOATTYPES_H
#define QDQ_BUILDERS_FLOATTYPES_H

#include "mlir/IR/Builders.h"

namespace mlir::qdq {

inline bool isHalf(Type type) { return type.isF16() || type.isBF16(); }

/// The narrowest float type that holds both; a null type counts as none.
Type promote(Type lhs, Type rhs);

/// The type of `tensor` with other elements.
Type withElementType(Value tensor, Type elementType);

/// Casts a float or a tensor of floats with `arith`. bf16 and f16 go by f32.
Value buildFloatCast(ImplicitLocOpBuilder &b, Value value, Type elementType);

/// Marks the casts that lead from `source` to `result` as implicit.
Value markImplicitCasts(Value source, Value result);

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_FLOATTYPES_H

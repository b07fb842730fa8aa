//===- Aten.h - The aten dialect --------------------------------*- C++ -*-===//

#ifndef QDQ_DIALECT_ATEN_ATEN_H
#define QDQ_DIALECT_ATEN_ATEN_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq::aten {

/// An argument of an operator: one value or literal, or a list of them. A null
/// item is `None`.
struct NamedArgument {
  NamedArgument(StringRef name, OpFoldResult item) : name(name), items{item} {}
  NamedArgument(StringRef name, SmallVector<OpFoldResult> items)
      : name(name), items(std::move(items)), isList(true) {}

  /// Null for a list.
  OpFoldResult getSingle() const { return isList ? nullptr : items.front(); }

  StringRef name;
  SmallVector<OpFoldResult> items;
  bool isList = false;
};

} // namespace mlir::qdq::aten

#include "qdq/Dialect/Aten/AtenDialect.h.inc"

#define GET_OP_CLASSES
#include "qdq/Dialect/Aten/AtenOps.h.inc"

namespace mlir::qdq::aten {

/// Builds a call with one result of these sizes and this element type.
Value buildCall(ImplicitLocOpBuilder &b, StringRef target,
                ArrayRef<NamedArgument> arguments, ArrayRef<OpFoldResult> sizes,
                Type elementType);

} // namespace mlir::qdq::aten

#endif // QDQ_DIALECT_ATEN_ATEN_H

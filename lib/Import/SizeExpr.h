//===- SizeExpr.h - Arithmetic on the sizes of inputs -----------*- C++ -*-===//

#ifndef QDQ_LIB_IMPORT_SIZEEXPR_H
#define QDQ_LIB_IMPORT_SIZEEXPR_H

#include "mlir/IR/Builders.h"

namespace mlir::qdq {

/// The leaves of an expression. Each gives null for one that it does not know.
struct SizeLeaves {
  /// `Symbol('s0')`.
  function_ref<Value(StringRef name)> getSymbol;
  /// `L['x'][0].size()[1]` is the path {"x", "0"} and axis 1.
  function_ref<Value(ArrayRef<std::string> path, int64_t axis)> getInputSize;
};

/// Builds an index, f64 or i1 from an expression in SymPy's `srepr` form, or
/// from a guard in Python. The text is parsed, never run. Null if it is not
/// understood.
Value buildSizeExpr(ImplicitLocOpBuilder &b, StringRef text, SizeLeaves leaves);

} // namespace mlir::qdq

#endif // QDQ_LIB_IMPORT_SIZEEXPR_H

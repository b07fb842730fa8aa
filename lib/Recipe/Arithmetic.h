//===- Arithmetic.h - The expressions in a recipe ---------------*- C++ -*-===//

#ifndef QDQ_LIB_RECIPE_ARITHMETIC_H
#define QDQ_LIB_RECIPE_ARITHMETIC_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

namespace mlir::qdq {

using VariableFn = function_ref<llvm::Expected<double>(StringRef)>;

/// Evaluates Python's arithmetic on numbers and variables, with the functions
/// `abs`, `float`, `int`, `max`, `min` and `round`. Nothing else can be
/// written.
llvm::Expected<double> evaluateArithmetic(StringRef text, VariableFn lookup);

} // namespace mlir::qdq

#endif // QDQ_LIB_RECIPE_ARITHMETIC_H

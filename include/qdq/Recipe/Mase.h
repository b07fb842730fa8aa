//===- Mase.h - MASE's quantizers, by its names -----------------*- C++ -*-===//

#ifndef QDQ_RECIPE_MASE_H
#define QDQ_RECIPE_MASE_H

#include "qdq/Recipe/Recipe.h"

#include "llvm/Support/JSON.h"

namespace mlir::qdq {

/// MASE's files also write a flag as 0 or 1.
std::optional<bool> getMaseFlag(const llvm::json::Value &value);

/// The scheme of the quantizer `name`. It takes the parameters that it knows
/// out of `params`, where null stands for None. Errors put `prefix` before a
/// key.
FailureOr<Scheme> getMaseScheme(StringRef name, llvm::json::Object &params,
                                Location loc, StringRef prefix = "");

} // namespace mlir::qdq

#endif // QDQ_RECIPE_MASE_H

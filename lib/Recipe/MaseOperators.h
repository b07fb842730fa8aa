//===- MaseOperators.h - What MASE rounds in each operator ------*- C++ -*-===//

#ifndef QDQ_LIB_RECIPE_MASEOPERATORS_H
#define QDQ_LIB_RECIPE_MASEOPERATORS_H

#include "qdq/Recipe/Recipe.h"

namespace mlir::qdq {

/// One `config` table. Each of MASE's operators reads it in a way of its own.
struct MaseNodeConfig {
  /// What MASE's module or function for `op` makes of it.
  LayerSchemes getSchemes(StringRef op, bool isModule) const;
  /// The same in checkpoints of version 1.
  LayerSchemes getVersion1Schemes(StringRef op) const;

  std::string quantizer;
  LayerSchemes stated;
  /// The input's format without a sign, if it is fixed point.
  FormatAttr unsignedInput;
  bool floors = false;
};

/// The operators that a config can select, by MASE's names.
ArrayRef<StringLiteral> getMaseOperators();

/// Whether `op` leaves its input and its bias alone under this quantizer.
bool roundsOnlyWeights(StringRef op, StringRef quantizer);

} // namespace mlir::qdq

#endif // QDQ_LIB_RECIPE_MASEOPERATORS_H

//===- MaseConfig.h - MASE's TOML configs as recipes ------------*- C++ -*-===//

#ifndef QDQ_LIB_RECIPE_MASECONFIG_H
#define QDQ_LIB_RECIPE_MASECONFIG_H

#include "qdq/Recipe/Recipe.h"

#define TOML_EXCEPTIONS 0
#include <toml++/toml.h>

namespace mlir::qdq {

/// Reads `[passes.quantize]` of a whole config. Errors point into `path`.
FailureOr<Recipe> readMaseConfig(MLIRContext *context,
                                 const toml::table &config, StringRef path);

} // namespace mlir::qdq

#endif // QDQ_LIB_RECIPE_MASECONFIG_H

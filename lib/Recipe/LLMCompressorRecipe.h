//===- LLMCompressorRecipe.h - llm-compressor's recipes ---------*- C++ -*-===//

#ifndef QDQ_LIB_RECIPE_LLMCOMPRESSORRECIPE_H
#define QDQ_LIB_RECIPE_LLMCOMPRESSORRECIPE_H

#include "YamlDocument.h"
#include "qdq/Recipe/Recipe.h"

namespace mlir::qdq {

/// Whether a modifier states its schemes as SparseML's do not.
bool isLLMCompressorRecipe(YamlDocument &document);

FailureOr<Recipe> readLLMCompressorRecipe(MLIRContext *context,
                                          YamlDocument &document);

} // namespace mlir::qdq

#endif // QDQ_LIB_RECIPE_LLMCOMPRESSORRECIPE_H

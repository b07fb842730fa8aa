//===- Methods.h - Where SmoothQuant and GPTQ apply -------------*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_TRANSFORMS_METHODS_H
#define QDQ_LIB_DIALECT_QDQ_TRANSFORMS_METHODS_H

#include "qdq/Dialect/QDQ/Transforms/Layers.h"

namespace mlir::qdq {

/// The axis of `site` along the sum, if its layer multiplies an activation by a
/// constant weight along one axis of static size. Both methods need that.
std::optional<int64_t> getFeatureAxis(const Layer &layer, const Site &site);

/// Whether the recipe asks for the method, and it applies.
bool isSmoothed(const Layer &layer);
bool takesGPTQ(const Layer &layer, const Site &site);

/// Refuses a way to calibrate that a layer's format lacks, and warns of a
/// method that reaches no layer.
LogicalResult verifyMethods(ArrayRef<Layer> layers);

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_TRANSFORMS_METHODS_H

//===- Features.h - What a layer sums over ----------------------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_TRANSFORMS_FEATURES_H
#define QDQ_DIALECT_QDQ_TRANSFORMS_FEATURES_H

#include "qdq/Dialect/QDQ/Transforms/Layers.h"

namespace mlir::qdq {

/// The input features of a linear layer, or the input channels of a
/// convolution, whose weight is a constant.
struct Features {
  /// Nothing for another layer, or one that came quantized.
  static std::optional<Features> find(Layer &layer);

  Layer *layer;
  Site *input, *weight;
  int64_t count, inputAxis;
  /// Unset for a grouped convolution.
  std::optional<int64_t> weightAxis;
  /// From the axes of the weight to the feature that it meets.
  AffineMap featureMap;
  /// From the axes of the result to those of the weight; 0 for a summed one.
  AffineMap outputMap;
  /// Whether a number that is added to the sums is added to the result.
  bool takesBias = true;
  /// Whether it is a convolution of which each output reads one of many
  /// channels.
  bool isDepthwise = false;

  /// The greatest size of a rotation, up to `most`, that fits; 0 if none does.
  int64_t fitRotation(int64_t most) const;
};

/// Layers that share an input or a weight, and so have to scale it alike.
using FeatureGroup = SmallVector<Features, 2>;

/// A layer is in one group with its namesakes in the variants of its function.
std::vector<FeatureGroup> groupByFeatures(MutableArrayRef<Layer> layers);

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_TRANSFORMS_FEATURES_H

//===- Convolution.h - Convolutions as matrix products ----------*- C++ -*-===//

#ifndef QDQ_BUILDERS_CONVOLUTION_H
#define QDQ_BUILDERS_CONVOLUTION_H

#include "qdq/Builders/Sizes.h"

namespace mlir::qdq {

/// A convolution of `[batch,] channels, spatial...` by a weight of
/// `outputs, inputs of a group, taps...`. A transposed one has the weight
/// `inputs, outputs of a group, taps...`.
struct ConvolutionShape {
  /// One spatial axis. Input `i` lies at `inset + i * spread` in a padded input
  /// of zeros, and output `o` reads `start + o * stride + k * dilation` for
  /// each tap `k`.
  struct Axis {
    int64_t taps, dilation;
    int64_t inset = 0, spread = 1, start = 0, stride = 1;
  };

  bool hasBatch() const { return resultSizes.size() == axes.size() + 2; }
  /// Whether it is a linear layer on the channels of each pixel.
  bool isPointwise() const;

  bool isTransposed = false;
  /// Whether the op pads or crops the end of an axis by a choice of its own.
  bool isLopsided = false;
  /// The channels are those of one group.
  int64_t groups = 1, inputChannels = 0, outputChannels = 0;
  SmallVector<Axis> axes;
  Sizes resultSizes;
};

/// Floats, or else i8 codes.
struct ConvolutionFactor {
  Value values;
  /// Null, or a vector: by sample for the input, by output for the weight. The
  /// input of a pointwise convolution may have them by sample and pixel.
  Value zeroPoints = nullptr;
  bool isUnsigned = false;
};

/// Builds the sums of products in `sumType`, with the sizes of the result.
Value buildConvolution(ImplicitLocOpBuilder &b, const ConvolutionShape &shape,
                       ConvolutionFactor input, ConvolutionFactor weight,
                       Type sumType);

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_CONVOLUTION_H

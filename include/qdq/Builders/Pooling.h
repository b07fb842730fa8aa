//===- Pooling.h - Maxima and means of windows ------------------*- C++ -*-===//

#ifndef QDQ_BUILDERS_POOLING_H
#define QDQ_BUILDERS_POOLING_H

#include "qdq/Builders/Sizes.h"

namespace mlir::qdq {

/// Windows over the last axes of a tensor.
struct PoolingShape {
  /// Output `o` reads `o * stride - padding + k * dilation` for each tap `k`.
  struct Axis {
    int64_t taps = 0, stride = 1, padding = 0, dilation = 1;

    /// Without taps, the outputs share out the whole axis among them.
    bool isAdaptive() const { return taps == 0; }
  };

  SmallVector<Axis> axes;
  Sizes resultSizes;
  /// Whether the last window may reach beyond the padding.
  bool roundsUp = false;
  bool isMaximum = false;
  /// Whether a mean counts the padding as zeros.
  bool countsPadding = false;
  /// What a mean divides by instead, if it is not 0.
  int64_t divisor = 0;
};

/// The result has the input's type. Only a maximum takes integers, which
/// `isUnsigned` describes.
Value buildPooling(ImplicitLocOpBuilder &b, const PoolingShape &shape,
                   Value input, bool isUnsigned = false);

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_POOLING_H

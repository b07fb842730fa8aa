//===- AxisOrder.h - Tensors that order their axes otherwise ----*- C++ -*-===//

#ifndef QDQ_BUILDERS_AXISORDER_H
#define QDQ_BUILDERS_AXISORDER_H

#include "qdq/Builders/Sizes.h"

namespace mlir::qdq {

/// How a tensor's axes relate to a standard order, such as NHWC to NCHW.
struct AxisOrder {
  /// The standard axis that `axis` is, or is a part of.
  int64_t operator[](size_t axis) const {
    return standardAxes.empty() ? static_cast<int64_t>(axis)
                                : standardAxes[axis];
  }
  /// The first axis that is a part of `standardAxis`.
  int64_t find(int64_t standardAxis) const;

  /// Rearranges `tensor` into `rank` standard axes. Those it lacks get size 1.
  Value buildStandard(ImplicitLocOpBuilder &b, Value tensor,
                      int64_t rank) const;
  /// The reverse. In `shape`, the parts of a standard axis are static.
  Value buildFromStandard(ImplicitLocOpBuilder &b, Value tensor,
                          ArrayRef<int64_t> shape) const;

  /// Empty if the order is the standard one. Where several axes make one, as
  /// groups and their channels do, the earlier is the outer.
  SmallVector<int64_t> standardAxes;
};

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_AXISORDER_H

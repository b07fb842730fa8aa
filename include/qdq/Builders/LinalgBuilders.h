//===- LinalgBuilders.h - Short ways to build linalg ops --------*- C++ -*-===//

#ifndef QDQ_BUILDERS_LINALGBUILDERS_H
#define QDQ_BUILDERS_LINALGBUILDERS_H

#include "qdq/Builders/Sizes.h"

#include "mlir/IR/AffineMap.h"

namespace mlir::qdq {

/// A tensor, and the map from an op's loops to its axes.
struct IndexedTensor {
  Value tensor;
  AffineMap map;
};

/// Builds the scalar ops for one element, with the caller's builder.
using ElementFn = function_ref<Value(ValueRange)>;

Value buildEmpty(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                 Type elementType);
Value buildFilled(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                  Value scalar);
Value buildReshape(ImplicitLocOpBuilder &b, Value tensor,
                   ArrayRef<OpFoldResult> sizes);

/// The position along `axis` of the element that an `ElementFn` is building.
Value buildPosition(ImplicitLocOpBuilder &b, int64_t axis);

/// NumPy's broadcast of `tensor` to `rank` axes: aligned at the last axis, and
/// repeating along each axis of static size 1.
AffineMap getBroadcastMap(Value tensor, int64_t rank);

/// From the axes of a real tensor to those of its scale.
AffineMap getBlockMap(Builder &b, int64_t rank,
                      std::optional<ArrayRef<int64_t>> block);

/// A tensor of `sizes`, each element made from one element of every input.
Value buildIndexed(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                   ArrayRef<IndexedTensor> inputs, ElementFn element);

/// The same, with inputs that broadcast.
Value buildElementwise(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                       ValueRange inputs, ElementFn element);

/// Updates `init` over the loops that its map leaves out. `combine` gets the
/// inputs' elements and, last, the value so far.
Value buildAccumulation(ImplicitLocOpBuilder &b, ArrayRef<IndexedTensor> inputs,
                        IndexedTensor init, ElementFn combine);

/// Reduces `axes` of `input` to size 1. `combine` gets an element and the value
/// so far, which starts as `neutral`.
Value buildReduction(ImplicitLocOpBuilder &b, Value input,
                     ArrayRef<int64_t> axes, Value neutral, ElementFn combine);

/// Sums `axes` of an f32 tensor to size 1.
Value buildSum(ImplicitLocOpBuilder &b, Value input, ArrayRef<int64_t> axes);

/// `code - zeroPoint` as an i32; `zeroPoint` is null for 0.
Value buildSteps(ImplicitLocOpBuilder &b, Value code, Value zeroPoint,
                 bool isUnsigned);

/// A constant of any integer, index or float type.
Value buildNumber(ImplicitLocOpBuilder &b, Type type, double value);

/// Converts between number types as PyTorch does; i1 is a truth value.
Value buildCast(ImplicitLocOpBuilder &b, Value scalar, Type type);

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_LINALGBUILDERS_H

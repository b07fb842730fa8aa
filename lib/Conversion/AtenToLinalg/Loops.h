//===- Loops.h - The loop nests that lowerings are made of ------*- C++ -*-===//
//
// A kernel computes each element on its own. Only a scatter, which has a header
// of its own, writes where it likes.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_LIB_CONVERSION_ATENTOLINALG_LOOPS_H
#define QDQ_LIB_CONVERSION_ATENTOLINALG_LOOPS_H

#include "qdq/Builders/LinalgBuilders.h"

namespace mlir::qdq::aten {

/// The extremes keep NaN.
enum class Combiner : uint8_t { Sum, Product, Maximum, Minimum };

Value buildIdentity(ImplicitLocOpBuilder &b, Combiner combiner, Type type);
Value buildCombined(ImplicitLocOpBuilder &b, Combiner combiner, Value x,
                    Value y);

/// A tensor of the first one's sizes.
Value mapTensors(ImplicitLocOpBuilder &b, ValueRange tensors,
                 ElementFn element);
Value castTensor(ImplicitLocOpBuilder &b, Value tensor, Type type);

/// Combines `axes` to size 1.
Value reduceAxes(ImplicitLocOpBuilder &b, Value tensor, ArrayRef<int64_t> axes,
                 Combiner combiner);
/// How many elements that combines, as a number of the tensor's type.
Value countElements(ImplicitLocOpBuilder &b, Value tensor,
                    ArrayRef<int64_t> axes);
Value averageAxes(ImplicitLocOpBuilder &b, Value tensor,
                  ArrayRef<int64_t> axes);

/// A tensor of `sizes`, each element of which combines `term` over further
/// loops of `innerSizes`. These come after the result's loops.
Value buildFold(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                ArrayRef<OpFoldResult> innerSizes, Combiner combiner, Type type,
                function_ref<Value()> term);

/// Whether `index` is at least 0, and less than `size`.
Value isInRange(ImplicitLocOpBuilder &b, Value index, Value size);

/// What `build` makes if `condition` holds; if not, it reads nothing.
Value buildIf(ImplicitLocOpBuilder &b, Value condition,
              function_ref<Value()> build, Value otherwise);

/// Within one element: `step` gets each position from `begin` to `end` and the
/// values so far, and returns the next ones. It cannot ask for a position.
SmallVector<Value>
buildLoop(ImplicitLocOpBuilder &b, Value begin, Value end, ValueRange initial,
          function_ref<SmallVector<Value>(Value, ValueRange)> step);

/// A number as a 0-d tensor. Steps that differ only in such a number share one
/// kernel.
Value buildStepParameter(ImplicitLocOpBuilder &b, int64_t number);

} // namespace mlir::qdq::aten

#endif // QDQ_LIB_CONVERSION_ATENTOLINALG_LOOPS_H

//===- Windows.cpp - Where maxima lie, and windows put back ---------------===//

#include "Loops.h"
#include "Lowering.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// The setting of one spatial axis, of which a single value stands for all.
static Scalar getSetting(Lowering &l, StringRef name, size_t axis,
                         Scalar byDefault) {
  SmallVector<Scalar> list = l.getIndices(name);
  return list.empty() ? byDefault : list[axis < list.size() ? axis : 0];
}

namespace {
/// Window `w` covers `w * stride - padding + k * dilation` for each tap `k`.
struct SlidingAxis {
  SlidingAxis(Lowering &l, size_t axis, bool stridesByWindow)
      : taps(getSetting(l, "kernel_size", axis, l.index(0))),
        stride(
            getSetting(l, "stride", axis, stridesByWindow ? taps : l.index(1))),
        padding(getSetting(l, "padding", axis, l.index(0))),
        dilation(getSetting(l, "dilation", axis, l.index(1))) {}

  Scalar taps, stride, padding, dilation;
};
} // namespace

/// What the role of pooling leaves: integers, and the indices of the maxima.
static Results lowerMaxPool(Lowering &l) {
  ImplicitLocOpBuilder &b = l.b;
  auto self = l.op.getTensor("self");
  StringRef name = l.op.getBaseName();
  bool isAdaptive = name.starts_with("adaptive");
  int64_t rank = l.getRank();
  int64_t firstAxis = rank - (name.split("pool").second.front() - '0');
  if (!self || self.getType().getRank() != rank || firstAxis < 0)
    return {};
  Type type = l.getComputeType();
  Sizes sizes = getSizes(b, self), taps;
  SmallVector<SlidingAxis> axes;
  for (int64_t axis : llvm::seq(firstAxis, rank)) {
    sizes[axis] = l.sizes[axis];
    axes.emplace_back(l, axis - firstAxis, /*stridesByWindow=*/true);
    // No adaptive window is longer than its share by two.
    taps.push_back(Value(
        isAdaptive ? l.size(self, axis) / l.index(sizes[axis]).atLeast(1) + 2
                   : axes.back().taps));
  }

  // Combines `term` of each element in a window, and of its index in the plane.
  auto foldWindows = [&](Combiner combiner, Type resultType,
                         function_ref<Value(Scalar, Scalar)> term) {
    return buildFold(b, sizes, taps, combiner, resultType, [&] {
      SmallVector<Value> at = l.positions(rank);
      Scalar isInside = l.wrap(buildNumber(b, b.getI1Type(), 1)),
             flat = l.index(0);
      for (int64_t axis : llvm::seq(firstAxis, rank)) {
        const SlidingAxis &rule = axes[axis - firstAxis];
        Scalar window = l.position(axis),
               tap = l.position(rank + axis - firstAxis);
        Scalar length = l.size(self, axis),
               count = l.index(sizes[axis]).atLeast(1);
        Scalar end =
            isAdaptive ? ((window + 1) * length + count - 1) / count : length;
        at[axis] = isAdaptive ? window * length / count + tap
                              : window * rule.stride - rule.padding +
                                    tap * rule.dilation;
        isInside = isInside & l.wrap(isInRange(b, at[axis], end));
        flat = flat * length + l.wrap(at[axis]);
      }
      return buildIf(
          b, isInside,
          [&] { return term(l.convert(l.read(self, at), type), flat); },
          buildIdentity(b, combiner, resultType));
    });
  };
  Value maxima = foldWindows(Combiner::Maximum, type,
                             [](Scalar element, Scalar) { return element; });
  if (l.op.getNumResults() == 1)
    return {l.conform(maxima)};
  Type i64 = b.getI64Type();
  Value indices =
      foldWindows(Combiner::Minimum, i64, [&](Scalar element, Scalar flat) {
        Scalar isMaximum = element.equals(l.read(maxima, l.positions(rank)));
        if (isa<FloatType>(type))
          isMaximum = isMaximum | element.isNaN();
        return isMaximum.select(
            l.convert(flat, i64),
            l.wrap(buildIdentity(b, Combiner::Minimum, i64)));
      });
  return {l.conform(maxima), l.getResult(1).conform(indices)};
}

/// Each pixel sums the taps of the windows that cover it.
static Value lowerCol2Im(Lowering &l) {
  ImplicitLocOpBuilder &b = l.b;
  auto columns = l.op.getTensor("self");
  int64_t rank = l.getRank();
  if (!columns || rank < 3 || columns.getType().getRank() != rank - 1)
    return nullptr;
  SlidingAxis axes[] = {{l, 0, /*stridesByWindow=*/false},
                        {l, 1, /*stridesByWindow=*/false}};
  Type type = l.getComputeType();
  Sizes taps = {Value(axes[0].taps), Value(axes[1].taps)};
  return l.conform(buildFold(b, l.sizes, taps, Combiner::Sum, type, [&] {
    SmallVector<Value> at = l.positions(rank - 2);
    Scalar row = l.wrap(at.pop_back_val()), column = l.index(0);
    Scalar isCovered = l.wrap(buildNumber(b, b.getI1Type(), 1));
    for (int64_t number : {0, 1}) {
      const SlidingAxis &rule = axes[number];
      int64_t axis = rank - 2 + number;
      Scalar tap = l.position(rank + number), stride = rule.stride.atLeast(1);
      Scalar lastStart = l.index(l.sizes[axis]) + 2 * rule.padding -
                         rule.dilation * (rule.taps - 1) - 1;
      Scalar start = l.position(axis) + rule.padding - tap * rule.dilation;
      isCovered = isCovered & (start >= 0) & (start <= lastStart) &
                  (start % stride).equals(0);
      row = row * rule.taps + tap;
      column = column * (lastStart / stride + 1) + start / stride;
    }
    at.append({row, column});
    return buildIf(
        b, isCovered, [&] { return l.readChecked(columns, at); },
        buildNumber(b, type, 0));
  }));
}

void aten::addWindowLowerings(LoweringTable &table) {
  table.add("max_pool1d max_pool2d max_pool3d max_pool1d_with_indices "
            "max_pool2d_with_indices max_pool3d_with_indices "
            "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
            lowerMaxPool);
  table.add("col2im", lowerCol2Im);
}

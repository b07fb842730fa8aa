//===- AxisOrder.cpp - Tensors that order their axes otherwise ------------===//

#include "qdq/Builders/AxisOrder.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;

static SmallVector<int64_t> sortAxes(const AxisOrder &order) {
  auto axes = llvm::to_vector(llvm::seq<int64_t>(order.standardAxes.size()));
  llvm::sort(axes, [&](int64_t lhs, int64_t rhs) {
    return std::pair(order[lhs], lhs) < std::pair(order[rhs], rhs);
  });
  return axes;
}

/// Axis `i` of the result is axis `axes[i]` of `tensor`.
static Value buildPermuted(ImplicitLocOpBuilder &b, Value tensor,
                           ArrayRef<int64_t> axes) {
  if (isIdentityPermutation(axes))
    return tensor;
  AffineMap map = AffineMap::getPermutationMap(invertPermutationVector(axes),
                                               b.getContext());
  return buildIndexed(b, applyPermutation(getSizes(b, tensor), axes),
                      IndexedTensor{tensor, map},
                      [](ValueRange x) { return x[0]; });
}

int64_t AxisOrder::find(int64_t standardAxis) const {
  return standardAxes.empty()
             ? standardAxis
             : llvm::find(standardAxes, standardAxis) - standardAxes.begin();
}

Value AxisOrder::buildStandard(ImplicitLocOpBuilder &b, Value tensor,
                               int64_t rank) const {
  if (standardAxes.empty() || !tensor || getTensorType(tensor).getRank() == 0)
    return tensor;
  SmallVector<Sizes> parts(rank);
  for (auto [axis, size] : llvm::zip_equal(standardAxes, getSizes(b, tensor)))
    parts[axis].push_back(size);
  auto merge = [&](const Sizes &sizes) {
    return sizes.size() == 1 ? sizes[0]
                             : getAsOpFoldResult(buildProduct(b, sizes));
  };
  return buildReshape(b, buildPermuted(b, tensor, sortAxes(*this)),
                      llvm::map_to_vector(parts, merge));
}

Value AxisOrder::buildFromStandard(ImplicitLocOpBuilder &b, Value tensor,
                                   ArrayRef<int64_t> shape) const {
  if (standardAxes.empty())
    return tensor;
  SmallVector<int64_t> axes = sortAxes(*this);
  Sizes sizes = llvm::map_to_vector(axes, [&](int64_t axis) -> OpFoldResult {
    if (ShapedType::isStatic(shape[axis]))
      return b.getIndexAttr(shape[axis]);
    return buildIndex(b, getSize(b, tensor, standardAxes[axis]));
  });
  return buildPermuted(b, buildReshape(b, tensor, sizes),
                       invertPermutationVector(axes));
}

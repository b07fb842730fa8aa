//===- Views.cpp - Reshapes, permutations, slices and joins ---------------===//

#include "Lowering.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// The argument `self`, if it has the result's element type.
static TypedValue<RankedTensorType> getSelf(Lowering &l) {
  auto self = l.op.getTensor("self");
  return self && self.getType().getElementType() == l.type ? self : nullptr;
}

static Value lowerReshape(Lowering &l) {
  Value self = getSelf(l);
  return self ? buildReshape(l.b, self, l.sizes) : nullptr;
}

//===----------------------------------------------------------------------===//
// Permutations
//===----------------------------------------------------------------------===//

/// Axis `i` of the result is axis `order[i]` of the input.
static Value permute(Lowering &l, ArrayRef<int64_t> order) {
  auto self = getSelf(l);
  if (!self || self.getType().getRank() != l.getRank() ||
      order.size() != l.sizes.size() || !isPermutationVector(order))
    return nullptr;
  if (order.empty())
    return self;
  AffineMap map = AffineMap::getPermutationMap(invertPermutationVector(order),
                                               l.b.getContext());
  return buildIndexed(l.b, l.sizes, IndexedTensor{self, map},
                      [](ValueRange x) { return x[0]; });
}

static Value swapAxes(Lowering &l, std::optional<int64_t> first,
                      std::optional<int64_t> second) {
  if (!first || !second || *first < 0)
    return nullptr;
  auto order = llvm::to_vector(llvm::seq(l.getRank()));
  std::swap(order[*first], order[*second]);
  return permute(l, order);
}

static Value lowerPermute(Lowering &l) {
  SmallVector<int64_t> order;
  for (OpFoldResult item : l.op.getList("dims"))
    order.push_back(Lowering::getAxis(item, l.getRank()).value_or(-1));
  return permute(l, order);
}

//===----------------------------------------------------------------------===//
// Slices
//===----------------------------------------------------------------------===//

namespace {
/// A run along one axis of a tensor, and all of its other axes.
struct Slice {
  Slice(Builder &b, Sizes lengths, int64_t axis, OpFoldResult start,
        int64_t step = 1)
      : offsets(lengths.size(), b.getIndexAttr(0)), lengths(std::move(lengths)),
        strides(offsets.size(), b.getIndexAttr(1)) {
    offsets[axis] = start;
    strides[axis] = b.getIndexAttr(step);
  }

  Sizes offsets, lengths, strides;
};
} // namespace

/// The part of `self` that an operator of the `slice` or `select` kind names.
/// The part has `partSizes`, which for `select` lack the axis.
static std::optional<Slice> getSlice(Lowering &l, Sizes partSizes,
                                     bool selects) {
  ImplicitLocOpBuilder &b = l.b;
  auto self = getSelf(l);
  auto rank = static_cast<int64_t>(partSizes.size()) + selects;
  std::optional<int64_t> axis = l.getAxis("dim", rank, 0);
  OpFoldResult stated = l.op.getArgument(selects ? "index" : "start");
  Value start =
      l.buildScalar(stated ? stated : b.getIndexAttr(0), b.getIndexType());
  int64_t step = l.op.getArgument("step") ? l.op.getInt("step").value_or(0) : 1;
  if (!self || self.getType().getRank() != rank || !axis || !start || step < 1)
    return std::nullopt;

  if (selects)
    partSizes.insert(partSizes.begin() + *axis, b.getIndexAttr(1));
  if (!stated || isZeroInteger(stated))
    return Slice(b, partSizes, *axis, b.getIndexAttr(0), step);
  Value size = buildIndex(b, getSize(b, self, *axis));
  start = wrapNegative(b, start, size);
  if (!selects)
    start = minimum(b, maximum(b, start, buildIndex(b, 0)), size);
  return Slice(b, partSizes, *axis, start, step);
}

static Value extract(Lowering &l, const Slice &slice) {
  Value self = getSelf(l);
  RankedTensorType type = getTensorType(l.op.getResult(l.resultIndex));
  if (type == self.getType() &&
      llvm::equal(getSizes(l.b, self), slice.lengths, isSameSize))
    return self;
  return tensor::ExtractSliceOp::create(l.b, type, self, slice.offsets,
                                        slice.lengths, slice.strides);
}

static LoweringFn extraction(bool selects) {
  return [=](Lowering &l) {
    std::optional<Slice> slice = getSlice(l, l.sizes, selects);
    return slice ? extract(l, *slice) : Value();
  };
}

static LoweringFn insertion(bool selects) {
  return [=](Lowering &l) -> Value {
    auto part = l.op.getTensor("src");
    if (!part || part.getType().getElementType() != l.type)
      return nullptr;
    std::optional<Slice> slice = getSlice(l, getSizes(l.b, part), selects);
    if (!slice)
      return nullptr;
    return tensor::InsertSliceOp::create(l.b, part, getSelf(l), slice->offsets,
                                         slice->lengths, slice->strides);
  };
}

/// One of the consecutive pieces that `split` or `unbind` cuts.
static LoweringFn piece(bool dropsAxis) {
  return [=](Lowering &l) -> Value {
    ImplicitLocOpBuilder &b = l.b;
    auto self = getSelf(l);
    int64_t rank = l.getRank() + dropsAxis;
    std::optional<int64_t> axis = l.getAxis("dim", rank, 0);
    if (!self || self.getType().getRank() != rank || !axis)
      return nullptr;
    Sizes lengths = l.sizes;
    Value start = buildIndex(b, dropsAxis ? l.resultIndex : 0);
    if (dropsAxis)
      lengths.insert(lengths.begin() + *axis, b.getIndexAttr(1));
    else
      for (unsigned earlier : llvm::seq(l.resultIndex))
        start = b.createOrFold<arith::AddIOp>(
            start, buildIndex(b, l.op.getResultSizes(earlier)[*axis]));
    return extract(l, Slice(b, lengths, *axis, getAsOpFoldResult(start)));
  };
}

//===----------------------------------------------------------------------===//
// Joins
//===----------------------------------------------------------------------===//

static LoweringFn join(bool addsAxis) {
  return [=](Lowering &l) -> Value {
    ImplicitLocOpBuilder &b = l.b;
    std::optional<int64_t> axis = l.getAxis("dim", l.getRank(), 0);
    if (!axis)
      return nullptr;
    SmallVector<Value> pieces;
    for (OpFoldResult item : l.op.getList("tensors")) {
      auto part = dyn_cast_if_present<Value>(item);
      if (!part || !isa<RankedTensorType>(part.getType()))
        return nullptr;
      // An empty part adds nothing, and one of shape [0] may have another rank.
      ArrayRef<int64_t> shape = getTensorType(part).getShape();
      if (!addsAxis && (llvm::is_contained(shape, 0) ||
                        (shape.size() == 1 && l.getRank() > 1)))
        continue;
      Sizes sizes = getSizes(b, part);
      if (sizes.size() + addsAxis != l.sizes.size())
        return nullptr;
      if (getTensorType(part).getElementType() != l.type)
        part = buildElementwise(b, sizes, part, [&](ValueRange x) {
          return buildCast(b, x[0], l.type);
        });
      if (addsAxis)
        sizes.insert(sizes.begin() + *axis, b.getIndexAttr(1));
      pieces.push_back(buildReshape(b, part, sizes));
    }
    if (pieces.empty())
      return buildFilled(b, l.sizes, buildNumber(b, l.type, 0));
    // The reshape restores the stated sizes, which later ops compare with.
    return buildReshape(b, tensor::ConcatOp::create(b, *axis, pieces), l.sizes);
  };
}

void aten::addViewLowerings(LoweringTable &table) {
  table.add("view _unsafe_view reshape view_as reshape_as flatten.using_ints "
            "unflatten.int squeeze squeeze.dim squeeze.dims unsqueeze",
            lowerReshape);
  table.add("permute", lowerPermute);
  table.add("transpose.int", [](Lowering &l) {
    if (l.getRank() == 0)
      return permute(l, {});
    return swapAxes(l, l.getAxis("dim0", l.getRank()),
                    l.getAxis("dim1", l.getRank()));
  });
  table.add("mT", [](Lowering &l) {
    return swapAxes(l, l.getRank() - 2, l.getRank() - 1);
  });
  table.add("t numpy_T", [](Lowering &l) {
    return permute(l, llvm::to_vector(llvm::reverse(llvm::seq(l.getRank()))));
  });
  table.add("slice.Tensor narrow", extraction(/*selects=*/false));
  table.add("select.int", extraction(/*selects=*/true));
  table.add("slice_scatter", insertion(/*selects=*/false));
  table.add("select_scatter", insertion(/*selects=*/true));
  table.add("split.Tensor split.sizes split_with_sizes chunk",
            piece(/*dropsAxis=*/false));
  table.add("unbind.int", piece(/*dropsAxis=*/true));
  table.add("cat concat", join(/*addsAxis=*/false));
  table.add("stack", join(/*addsAxis=*/true));
}

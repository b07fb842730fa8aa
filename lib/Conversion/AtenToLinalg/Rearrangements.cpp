//===- Rearrangements.cpp - Elements moved by a rule ----------------------===//

#include "Loops.h"
#include "Lowering.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// The argument `self`, if the result has `extraAxes` more axes than it.
static Value getSource(Lowering &l, int64_t extraAxes = 0) {
  auto self = l.op.getTensor("self");
  return self && self.getType().getElementType() == l.type &&
                 self.getType().getRank() + extraAxes == l.getRank()
             ? self
             : nullptr;
}

/// `locate` turns the position of an element into the one that it comes from.
static Value rearrange(Lowering &l, Value source,
                       function_ref<void(SmallVector<Value> &)> locate) {
  return buildIndexed(l.b, l.sizes, {}, [&](ValueRange) {
    SmallVector<Value> at = l.positions(l.getRank());
    locate(at);
    return l.readChecked(source, at);
  });
}

static Value lowerFlip(Lowering &l) {
  Value self = getSource(l);
  auto axes = l.getAxes("dims", l.getRank());
  if (!self || !axes)
    return nullptr;
  if (l.op.getList("dims").empty())
    axes->clear();
  return rearrange(l, self, [&](SmallVector<Value> &at) {
    for (int64_t axis : *axes)
      at[axis] = l.size(self, axis) - 1 - l.wrap(at[axis]);
  });
}

static Value lowerRoll(Lowering &l) {
  Value rolled = getSource(l);
  if (!rolled)
    return nullptr;
  if (l.op.getList("dims").empty())
    rolled = buildReshape(l.b, rolled, {buildProduct(l.b, l.sizes)});
  int64_t rank = getTensorType(rolled).getRank();
  auto axes = l.getAxes("dims", rank);
  SmallVector<Scalar> shifts = l.getIndices("shifts");
  if (!axes || axes->size() != shifts.size())
    return nullptr;
  for (auto [axis, shift] : llvm::zip_equal(*axes, shifts)) {
    Scalar length = l.size(rolled, axis).atLeast(1);
    shift = l.wrap(
        wrapNegative(l.b, arith::RemSIOp::create(l.b, shift, length), length));
  }
  return l.conform(
      buildIndexed(l.b, getSizes(l.b, rolled), {}, [&](ValueRange) {
        SmallVector<Value> at = l.positions(rank);
        for (auto [axis, shift] : llvm::zip_equal(*axes, shifts))
          at[axis] =
              wrapNegative(l.b, l.wrap(at[axis]) - shift, l.size(rolled, axis));
        return l.read(rolled, at);
      }));
}

/// A broadcast along a new axis before each old one.
static Value lowerRepeat(Lowering &l) {
  auto self = l.op.getTensor("self");
  SmallVector<OpFoldResult> repeats = l.op.getList("repeats");
  if (!self || l.getIndices("repeats").size() != l.sizes.size() ||
      self.getType().getRank() > l.getRank())
    return nullptr;
  Sizes lengths = getSizes(l.b, self), sizes;
  size_t numNew = repeats.size() - lengths.size();
  SmallVector<AffineExpr> axes;
  for (auto [axis, count] : llvm::enumerate(repeats)) {
    sizes.push_back(count);
    if (axis < numNew)
      continue;
    axes.push_back(l.b.getAffineDimExpr(sizes.size()));
    sizes.push_back(lengths[axis - numNew]);
  }
  AffineMap map = AffineMap::get(sizes.size(), 0, axes, l.b.getContext());
  return l.conform(buildIndexed(l.b, sizes, IndexedTensor{self, map},
                                [](ValueRange x) { return x[0]; }));
}

//===----------------------------------------------------------------------===//
// Padding
//===----------------------------------------------------------------------===//

/// The position that stands in for `at`, which may lie beyond either end.
static Scalar extendAxis(StringRef mode, Scalar at, Scalar length) {
  Scalar last = length - 1;
  if (mode == "replicate")
    return at.clamp(0, last);
  if (mode == "reflect")
    return (at < 0).select(0 - at, (at > last).select(2 * last - at, at));
  return (at < 0).select(at + length, (at > last).select(at - length, at));
}

static Value buildPadded(Lowering &l, StringRef mode, StringRef argument) {
  Value self = getSource(l);
  // Pairs of amounts, from the last axis on. A negative one crops.
  SmallVector<Scalar> amounts = l.getIndices(argument);
  Value fill = l.buildScalar(l.getOr("value", 0), l.type);
  if (!self || !fill || amounts.size() % 2 != 0 ||
      amounts.size() > 2 * l.sizes.size())
    return nullptr;
  auto padded =
      llvm::seq<int64_t>(l.getRank() - amounts.size() / 2, l.getRank());
  auto unpad = [&](int64_t axis) {
    return l.position(axis) - amounts[2 * (l.getRank() - 1 - axis)];
  };
  if (mode != "constant")
    return rearrange(l, self, [&](SmallVector<Value> &at) {
      for (int64_t axis : padded)
        at[axis] = extendAxis(mode, unpad(axis), l.size(self, axis));
    });

  Sizes sizes = getSizes(l.b, self);
  for (int64_t axis : padded)
    sizes[axis] = l.sizes[axis];
  return l.conform(buildIndexed(l.b, sizes, {}, [&](ValueRange) {
    SmallVector<Value> at = l.positions(l.getRank());
    Scalar isInside = l.wrap(buildNumber(l.b, l.b.getI1Type(), 1));
    for (int64_t axis : padded) {
      at[axis] = unpad(axis);
      isInside =
          isInside & l.wrap(isInRange(l.b, at[axis], l.size(self, axis)));
    }
    return buildIf(l.b, isInside, [&] { return l.read(self, at); }, fill);
  }));
}

//===----------------------------------------------------------------------===//
// Views that no slice describes
//===----------------------------------------------------------------------===//

namespace {
/// Element `i` lies at `firstRow + i` and `firstColumn + i` of two axes.
struct Diagonal {
  int64_t rowAxis, columnAxis;
  Scalar firstRow, firstColumn;
};
} // namespace

static std::optional<Diagonal> getDiagonal(Lowering &l, int64_t rank) {
  std::optional<int64_t> rows = l.getAxis("dim1", rank, 0);
  std::optional<int64_t> columns = l.getAxis("dim2", rank, 1);
  Value offset = l.buildScalar(l.getOr("offset", 0), l.b.getIndexType());
  if (!rows || !columns || rows == columns || !offset)
    return std::nullopt;
  return Diagonal{*rows, *columns, (0 - l.wrap(offset)).atLeast(0),
                  l.wrap(offset).atLeast(0)};
}

static Value lowerDiagonal(Lowering &l) {
  Value self = getSource(l, -1);
  std::optional<Diagonal> line = getDiagonal(l, l.getRank() + 1);
  if (!self || !line)
    return nullptr;
  return rearrange(l, self, [&](SmallVector<Value> &at) {
    Scalar step = l.wrap(at.pop_back_val());
    at.insert(at.begin() + std::min(line->rowAxis, line->columnAxis), step);
    at.insert(at.begin() + std::max(line->rowAxis, line->columnAxis), step);
    at[line->rowAxis] = step + line->firstRow;
    at[line->columnAxis] = step + line->firstColumn;
  });
}

static Value lowerDiagonalScatter(Lowering &l) {
  auto source = l.op.getTensor("src");
  std::optional<Diagonal> line = getDiagonal(l, l.getRank());
  if (!source || !line || source.getType().getRank() != l.getRank() - 1)
    return nullptr;
  return l.buildPointwise({"self"}, l.type, [&](ValueRange x) {
    SmallVector<Value> at;
    for (int64_t axis : llvm::seq(l.getRank()))
      if (axis != line->rowAxis && axis != line->columnAxis)
        at.push_back(l.position(axis));
    Scalar step = l.position(line->rowAxis) - line->firstRow;
    at.push_back(step);
    return buildIf(
        l.b, step.equals(l.position(line->columnAxis) - line->firstColumn),
        [&] { return l.readChecked(source, at); }, x[0]);
  });
}

static Value lowerUnfold(Lowering &l) {
  Value self = getSource(l, 1);
  std::optional<int64_t> axis = l.getAxis("dimension", l.getRank() - 1);
  SmallVector<Scalar> step = l.getIndices("step");
  if (!self || !axis || step.empty())
    return nullptr;
  return rearrange(l, self, [&](SmallVector<Value> &at) {
    Scalar within = l.wrap(at.pop_back_val());
    at[*axis] = l.wrap(at[*axis]) * step[0] + within;
  });
}

/// Finds the element of `self` that PyTorch had at each address. The importer
/// adds that layout as `self_stride` and `self_offset`.
static Value lowerAsStrided(Lowering &l) {
  auto self = l.op.getTensor("self");
  SmallVector<Scalar> strides = l.getIndices("stride");
  SmallVector<Scalar> own = l.getIndices("self_stride");
  SmallVector<Scalar> ownOffset = l.getIndices("self_offset");
  SmallVector<Scalar> offset = l.getIndices("storage_offset");
  if (!self || strides.size() != l.sizes.size() || ownOffset.empty() ||
      own.size() != self.getType().getShape().size())
    return nullptr;
  Scalar start = offset.empty() ? l.index(0) : offset[0] - ownOffset[0];

  // An axis that does not move through memory gets a stride beyond it all.
  constexpr double kBeyond = 0x1p62;
  for (auto [axis, stride] : llvm::enumerate(own))
    stride = ((stride > 0) & (l.size(self, static_cast<int64_t>(axis)) > 1))
                 .select(stride, kBeyond);
  auto periods = llvm::map_to_vector(own, [&](Scalar stride) {
    Scalar least = l.index(static_cast<int64_t>(kBeyond));
    for (Scalar other : own)
      least = (other > stride).select(other.atMost(least), least);
    return least;
  });

  return buildIndexed(l.b, l.sizes, {}, [&](ValueRange) {
    Scalar address = start, found = l.index(0);
    for (int64_t axis : llvm::seq(l.getRank()))
      address = address + l.position(axis) * strides[axis];
    SmallVector<Value> at;
    for (auto [stride, period] : llvm::zip_equal(own, periods)) {
      at.push_back(address % period / stride);
      found = found + l.wrap(at.back()) * stride;
    }
    l.require(found.equals(address),
              "as_strided reads memory that is not part of its input");
    return l.readChecked(self, at);
  });
}

void aten::addRearrangementLowerings(LoweringTable &table) {
  table.add("flip", lowerFlip);
  table.add("roll", lowerRoll);
  table.add("repeat", lowerRepeat);
  table.add("pad constant_pad_nd", [](Lowering &l) {
    return buildPadded(l, l.getString("mode", "constant"), "pad");
  });
  table.add("reflection_pad1d reflection_pad2d reflection_pad3d",
            [](Lowering &l) { return buildPadded(l, "reflect", "padding"); });
  table.add("replication_pad1d replication_pad2d replication_pad3d",
            [](Lowering &l) { return buildPadded(l, "replicate", "padding"); });
  table.add("diagonal", lowerDiagonal);
  table.add("diagonal_scatter", lowerDiagonalScatter);
  table.add("unfold", lowerUnfold);
  table.add("as_strided", lowerAsStrided);
}

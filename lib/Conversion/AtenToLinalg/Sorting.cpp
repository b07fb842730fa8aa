//===- Sorting.cpp - Sorting, and searching what is sorted ----------------===//

#include "Loops.h"
#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// The number of steps is fixed when the model is compiled, so an axis of
/// dynamic length gets enough of them for this many elements.
static constexpr int64_t kLongestDynamicSort = int64_t{1} << 24;

/// PyTorch's order, in which NaN is greatest.
static Scalar isLess(Scalar x, Scalar y) {
  if (!isa<FloatType>(Value(x).getType()))
    return x < y;
  return (x < y) | (y.isNaN() & (x.isNaN() ^ 1));
}

/// One step: positions that differ in the bits of `mask` put their two entries
/// of `order` in order. Equal keys keep theirs, so the sort is stable.
static Value exchangePairs(Lowering &l, Value keys, Value order, int64_t axis,
                           int64_t mask, bool descends) {
  ImplicitLocOpBuilder &b = l.b;
  auto exchange = [&](ValueRange x) {
    auto readAt = [&](Value tensor, Scalar position) {
      SmallVector<Value> at = l.positions(getTensorType(keys).getRank());
      at[axis] = l.convert(position, b.getIndexType());
      return l.read(tensor, at);
    };
    Scalar here = l.position(axis);
    Scalar there = here ^ l.convert(x[0], b.getIndexType());
    // What would lie beyond the end is in its place already.
    there = (there < l.size(keys, axis)).select(there, here);
    Scalar own = readAt(order, here), other = readAt(order, there);
    Scalar first = readAt(keys, own), second = readAt(keys, other);
    if (descends)
      std::swap(first, second);
    Scalar ownLeads =
        isLess(first, second) | ((isLess(second, first) ^ 1) & (own < other));
    return (ownLeads ^ (here < there)).select(other, own);
  };
  return buildElementwise(b, getSizes(b, keys), buildStepParameter(b, mask),
                          exchange);
}

/// The positions of `keys` along `axis` in sorted order, by a bitonic network.
static Value buildOrder(Lowering &l, Value keys, int64_t axis, bool descends) {
  ImplicitLocOpBuilder &b = l.b;
  Sizes sizes = getSizes(b, keys);
  int64_t longest =
      getConstantIntValue(sizes[axis]).value_or(kLongestDynamicSort);
  l.require(l.size(keys, axis) <= l.index(longest),
            "an axis of dynamic length is too long to sort");
  Value order = buildIndexed(b, sizes, {}, [&](ValueRange) {
    return l.convert(l.position(axis), b.getI64Type());
  });
  for (int64_t run = 1; run < longest; run *= 2) {
    // Merges two sorted runs: first against the mirror image, then by halves.
    order = exchangePairs(l, keys, order, axis, 2 * run - 1, descends);
    for (int64_t distance = run / 2; distance > 0; distance /= 2)
      order = exchangePairs(l, keys, order, axis, distance, descends);
  }
  return order;
}

/// As many of the sorted values and their indices as the results hold.
static Results buildSorted(Lowering &l, bool descends) {
  ImplicitLocOpBuilder &b = l.b;
  auto self = l.getWithAxis("self");
  int64_t rank = std::max<int64_t>(l.getRank(), 1);
  std::optional<int64_t> axis = l.getAxis("dim", rank, -1);
  if (!self || !axis || self.getType().getRank() != rank ||
      l.op.getNumResults() != 2)
    return {};
  Value order =
      buildOrder(l, castTensor(b, self, l.getComputeType()), *axis, descends);
  Sizes sizes = getSizes(b, self);
  if (l.getRank() > 0)
    sizes[*axis] = l.sizes[*axis];
  l.require(l.index(sizes[*axis]) <= l.size(self, *axis),
            "topk asks for more elements than there are");
  Value indices = buildIndexed(b, sizes, {}, [&](ValueRange) {
    return l.read(order, l.positions(rank));
  });
  Value values = mapTensors(b, indices, [&](ValueRange x) {
    SmallVector<Value> at = l.positions(rank);
    at[*axis] = l.convert(x[0], b.getIndexType());
    return l.read(self, at);
  });
  return {l.conform(values), l.getResult(1).conform(indices)};
}

/// The type in which PyTorch compares elements of these two.
static Type getComparedType(Builder &b, Type lhs, Type rhs) {
  if (lhs == rhs)
    return lhs;
  if (isa<FloatType>(lhs) != isa<FloatType>(rhs))
    return isa<FloatType>(lhs) ? lhs : rhs;
  if (!isa<FloatType>(lhs))
    return b.getI64Type();
  return lhs.isF64() || rhs.isF64() ? b.getF64Type() : b.getF32Type();
}

/// A binary search in the argument `name`. It takes PyTorch's steps, and so
/// agrees with it on NaN and on a sequence that is not sorted.
static Value search(Lowering &l, StringRef name) {
  ImplicitLocOpBuilder &b = l.b;
  auto sorted = l.op.getTensor(name), values = l.op.getTensor("self");
  auto sorter = l.op.getTensor("sorter");
  int64_t rank = sorted ? sorted.getType().getRank() : 0;
  if (!values || rank == 0 || (rank != 1 && rank != l.getRank()) ||
      values.getType().getRank() != l.getRank() ||
      (sorter && (!holdsIndices(sorter) || sorter.getType().getRank() != rank)))
    return nullptr;
  for (int64_t axis : llvm::seq(rank)) {
    if (axis < rank - 1)
      l.require(l.size(sorted, axis).equals(l.size(values, axis)),
                "the sequences of searchsorted are not as many as its rows");
    if (sorter)
      l.require(l.size(sorter, axis).equals(l.size(sorted, axis)),
                "the sorter of searchsorted has other sizes than its sequence");
  }
  bool isRight =
      l.op.getBool("right") == true || l.getString("side") == "right";
  Type type = getComparedType(b, sorted.getType().getElementType(),
                              values.getType().getElementType());
  auto asCompared = [&](Value x) {
    return l.convert(l.convert(x, type), getWideType(type));
  };
  Scalar length = l.size(sorted, rank - 1), last = length - 1;
  Scalar numSteps = 64 - l.convert(math::CountLeadingZerosOp::create(
                                       b, l.convert(length, b.getI64Type())),
                                   b.getIndexType());

  return l.conform(mapTensors(b, values, [&](ValueRange x) -> Value {
    SmallVector<Value> at = l.positions(rank - 1);
    at.emplace_back();
    Scalar value = asCompared(x[0]);
    auto halve = [&](Value, ValueRange range) -> SmallVector<Value> {
      Scalar begin = l.wrap(range[0]), end = l.wrap(range[1]);
      Scalar middle = (begin + end) >> 1;
      // A range that is empty by now stays as it is.
      at.back() = middle.atMost(last);
      if (sorter)
        at.back() = l.checkIndex(l.read(sorter, at), length,
                                 "an index of the sorter is out of range");
      Scalar element = asCompared(l.read(sorted, at));
      Scalar goesLeft = isRight ? element > value : element >= value;
      return {goesLeft.select(begin, (middle + 1).atMost(end)),
              goesLeft.select(middle, end)};
    };
    Value zero = l.index(0);
    return l.convert(buildLoop(b, zero, numSteps, {zero, length}, halve)[0],
                     l.type);
  }));
}

void aten::addSortingLowerings(LoweringTable &table) {
  table.add("sort sort.stable", [](Lowering &l) {
    return buildSorted(l, l.op.getBool("descending").value_or(false));
  });
  table.add("searchsorted.Tensor",
            [](Lowering &l) { return search(l, "sorted_sequence"); });
  table.add("bucketize.Tensor",
            [](Lowering &l) { return search(l, "boundaries"); });
  table.add("topk", [](Lowering &l) {
    return buildSorted(l, l.op.getBool("largest").value_or(true));
  });
}

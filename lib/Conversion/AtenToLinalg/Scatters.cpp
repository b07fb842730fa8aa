//===- Scatters.cpp - Writes at positions that a tensor holds -------------===//

#include "Loops.h"
#include "Lowering.h"
#include "qdq/Builders/Scatter.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

namespace {
/// One update for each point of some loops.
struct Updates {
  Sizes lengths;
  /// Where the update at a point lands, and its value.
  function_ref<SmallVector<Value>(ValueRange)> locate;
  function_ref<Value(ValueRange)> read;
};
} // namespace

/// Of several updates for one element, the last holds.
static Value overwrite(Lowering &l, Value self, const Updates &updates) {
  return l.conform(buildScatter(l.b, castTensor(l.b, self, l.type),
                                updates.lengths, updates.locate,
                                [&](ValueRange point, Value) -> Value {
                                  return l.convert(updates.read(point), l.type);
                                }));
}

/// `reduction` is one of PyTorch's names for it.
static Value accumulate(Lowering &l, Value self, const Updates &updates,
                        StringRef reduction) {
  ImplicitLocOpBuilder &b = l.b;
  Combiner combiner = llvm::StringSwitch<Combiner>(reduction)
                          .Cases({"prod", "multiply"}, Combiner::Product)
                          .Case("amax", Combiner::Maximum)
                          .Case("amin", Combiner::Minimum)
                          .Default(Combiner::Sum);
  Type type = l.getComputeType();
  auto apply = [&](Value init, function_ref<Value(ValueRange, Value)> update) {
    return buildScatter(b, init, updates.lengths, updates.locate, update);
  };
  Value totals = castTensor(b, self, type);
  bool includesSelf = l.op.getBool("include_self").value_or(true);
  if (!includesSelf)
    totals = apply(totals, [&](ValueRange, Value) {
      return buildIdentity(b, combiner, type);
    });
  totals = apply(totals, [&](ValueRange point, Value total) {
    return buildCombined(b, combiner, total,
                         l.convert(updates.read(point), type));
  });
  if (reduction != "mean")
    return l.conform(totals);

  Value counts = apply(
      buildFilled(b, getSizes(b, self),
                  buildNumber(b, b.getI64Type(), includesSelf)),
      [&](ValueRange, Value count) -> Value { return l.wrap(count) + 1; });
  return l.conform(mapTensors(b, {totals, counts}, [&](ValueRange x) {
    return buildArith<arith::FloorDivSIOp, arith::DivFOp>(
        b, x[0], l.convert(l.wrap(x[1]).atLeast(1), type));
  }));
}

static Value scatter(Lowering &l, Value self, const Updates &updates) {
  bool adds = l.op.getBaseName().ends_with("_add") ||
              l.op.getBool("accumulate") == true;
  StringRef reduction = l.getString("reduce", adds ? "sum" : "");
  return reduction.empty() ? overwrite(l, self, updates)
                           : accumulate(l, self, updates, reduction);
}

static Value lowerScatter(Lowering &l) {
  auto self = l.getWithAxis("self"), index = l.getWithAxis("index");
  auto source = l.getWithAxis("src");
  Value value = l.buildScalar(l.op.getArgument("value"), l.type);
  int64_t rank = self ? self.getType().getRank() : 0;
  std::optional<int64_t> axis = l.getAxis("dim", rank);
  if (!axis || !holdsIndices(index) || index.getType().getRank() != rank ||
      (source ? source.getType().getRank() != rank : !value))
    return nullptr;
  Sizes lengths = getSizes(l.b, index);
  Scalar isEmpty = l.wrap(buildProduct(l.b, lengths)).equals(0);
  for (int64_t each : llvm::seq(rank)) {
    Scalar length = l.index(lengths[each]);
    if (source)
      l.require(isEmpty | (length <= l.size(source, each)),
                "the index of scatter is larger than its source");
    if (each != *axis)
      l.require(isEmpty | (length <= l.size(self, each)),
                "the index of scatter is larger than its result");
  }

  auto locate = [&](ValueRange point) {
    SmallVector<Value> at(point);
    at[*axis] = l.checkIndex(l.read(index, point), l.size(self, *axis),
                             "an index of scatter is out of range");
    return at;
  };
  auto read = [&](ValueRange point) {
    return source ? l.read(source, point) : value;
  };
  return scatter(l, self, {lengths, locate, read});
}

/// `index_add` and its kin, which move whole slices of the source.
static Value lowerIndexedSlices(Lowering &l) {
  auto self = l.getWithAxis("self"), index = l.getWithAxis("index");
  auto source = l.getWithAxis("source");
  int64_t rank = self ? self.getType().getRank() : 0;
  std::optional<int64_t> axis = l.getAxis("dim", rank);
  Value alpha = l.buildScalar(l.op.getArgument("alpha"), l.getComputeType());
  if (!axis || !holdsIndices(index) || index.getType().getRank() != 1 ||
      !source || source.getType().getRank() != rank)
    return nullptr;
  Sizes lengths = getSizes(l.b, self);
  lengths[*axis] = getSize(l.b, index, 0);
  for (int64_t each : llvm::seq(rank))
    l.require(l.size(source, each).equals(l.index(lengths[each])),
              "the source of " + l.op.getBaseName() +
                  " has other sizes than its " +
                  (each == *axis ? "index" : "result"));

  auto locate = [&](ValueRange point) {
    SmallVector<Value> at(point);
    at[*axis] =
        l.checkIndex(l.read(index, point[*axis]), l.size(self, *axis),
                     "an index of " + l.op.getBaseName() + " is out of range");
    return at;
  };
  auto read = [&](ValueRange point) -> Value {
    Scalar element = l.read(source, point);
    return alpha ? l.convert(element, alpha.getType()) * l.wrap(alpha)
                 : element;
  };
  return scatter(l, self, {lengths, locate, read});
}

/// `self[..., mask] = values`, where the values do not vary along the mask.
static Value putWhere(Lowering &l, Value self, Value mask, int64_t firstAxis,
                      Value values) {
  ImplicitLocOpBuilder &b = l.b;
  int64_t maskRank = getTensorType(mask).getRank();
  int64_t numAfter = l.getRank() - firstAxis - maskRank;
  Sizes sizes = getSizes(b, values);
  if (numAfter < 0)
    return nullptr;
  if (static_cast<int64_t>(sizes.size()) > numAfter) {
    auto *alongMask = sizes.end() - numAfter - 1;
    if (!isOneInteger(*alongMask) || alongMask - sizes.begin() > firstAxis)
      return nullptr;
    sizes.insert(sizes.erase(alongMask), maskRank, b.getIndexAttr(1));
  }
  Sizes maskSizes = getSizes(b, mask);
  maskSizes.append(numAfter, b.getIndexAttr(1));
  bool accumulates = l.op.getBool("accumulate").value_or(false);
  if (sizes.size() > l.sizes.size())
    return nullptr;
  return l.buildPointwise(
      {self, buildReshape(b, mask, maskSizes),
       l.broadcast(buildReshape(b, values, sizes), l.sizes)},
      l.getComputeType(), [&](ValueRange x) {
        Scalar old = l.wrap(x[0]), value = l.wrap(x[2]);
        return l.wrap(x[1]).equals(0).select(old,
                                             accumulates ? old + value : value);
      });
}

/// The sizes that `tensors` broadcast to.
static Sizes getCommonSizes(Lowering &l, ValueRange tensors) {
  Sizes common;
  for (Value tensor : tensors) {
    Sizes sizes = getSizes(l.b, tensor);
    if (sizes.size() > common.size())
      std::swap(sizes, common);
    for (auto [known, size] :
         llvm::zip(llvm::reverse(common), llvm::reverse(sizes))) {
      if (isOneInteger(known))
        known = size;
      else if (isa<Value>(known) && !isOneInteger(size) &&
               !isSameSize(known, size))
        known = Value(
            l.index(known).equals(1).select(l.index(size), l.index(known)));
    }
  }
  return common;
}

/// `self[indices] = values`, with `indices[i]` along `axes[i]`.
static Value putAt(Lowering &l, Value self, SmallVector<Value> indices,
                   ArrayRef<int64_t> axes, Value values) {
  // As in NumPy, indices that are not adjacent move to the front.
  bool areAdjacent =
      axes.back() - axes.front() + 1 == static_cast<int64_t>(axes.size());
  int64_t first = areAdjacent ? axes.front() : 0;
  Sizes indexSizes = getCommonSizes(l, indices), lengths;
  for (auto [axis, size] : llvm::enumerate(getSizes(l.b, self)))
    if (!llvm::is_contained(axes, axis))
      lengths.push_back(size);
  lengths.insert(lengths.begin() + first, indexSizes.begin(), indexSizes.end());
  if (getTensorType(values).getShape().size() > lengths.size())
    return nullptr;
  values = l.broadcast(values, lengths);
  for (Value &index : indices)
    index = l.broadcast(index, indexSizes);

  auto locate = [&](ValueRange point) {
    SmallVector<Value> at(point.take_front(first));
    llvm::append_range(at, point.drop_front(first + indexSizes.size()));
    for (auto [index, axis] : llvm::zip_equal(indices, axes))
      at.insert(
          at.begin() + axis,
          l.checkIndex(l.read(index, point.slice(first, indexSizes.size())),
                       l.size(self, axis), "an index is out of range",
                       /*wraps=*/true));
    return at;
  };
  auto read = [&](ValueRange point) -> Value { return l.read(values, point); };
  return scatter(l, self, {lengths, locate, read});
}

static Value lowerIndexPut(Lowering &l) {
  SmallVector<Value> indices;
  SmallVector<int64_t> axes;
  SmallVector<OpFoldResult> items = l.op.getList("indices");
  for (auto [axis, item] : llvm::enumerate(items)) {
    auto index = dyn_cast_if_present<Value>(item);
    if (!index || !isa<RankedTensorType>(index.getType()))
      continue;
    indices.push_back(index);
    axes.push_back(static_cast<int64_t>(axis));
  }
  Value self = l.op.getTensor("self"), values = l.op.getTensor("values");
  if (!self || !values || axes.empty() || axes.back() >= l.getRank() ||
      getTensorType(self).getRank() != l.getRank())
    return nullptr;
  if (llvm::all_of(indices, holdsIndices))
    return putAt(l, self, indices, axes, values);
  return axes.size() == 1 ? putWhere(l, self, indices[0], axes[0], values)
                          : nullptr;
}

void aten::addScatterLowerings(LoweringTable &table) {
  table.add("scatter.src scatter.value scatter.reduce scatter.value_reduce "
            "scatter_add scatter_reduce.two",
            lowerScatter);
  table.add("index_add index_copy index_reduce", lowerIndexedSlices);
  table.add("index_put", lowerIndexPut);
}

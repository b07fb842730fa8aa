//===- Scatters.cpp - Writes at positions that a tensor holds -------------===//

#include "Loops.h"
#include "Lowering.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

namespace {
/// A kernel cannot write where it likes, so each element of the result looks
/// through all the updates that might land on it.
struct Updates {
  /// Those of the result, but 1 along the axes that `lands` does not ask for.
  Sizes sizes;
  OpFoldResult count;
  /// Whether an update lands on the element that is being built, and its value.
  function_ref<Value(Value)> lands, read;
};
} // namespace

/// Of several updates for one element, the last holds.
static Value overwrite(Lowering &l, Value self, const Updates &updates) {
  ImplicitLocOpBuilder &b = l.b;
  Value lasts = buildFold(
      b, updates.sizes, updates.count, Combiner::Maximum, b.getI64Type(), [&] {
        Scalar update = l.position(getTensorType(self).getRank());
        return l.wrap(updates.lands(update)).select(update, -1);
      });
  return l.conform(mapTensors(b, {self, lasts}, [&](ValueRange x) {
    Scalar last = l.convert(x[1], b.getIndexType());
    return buildIf(b, last >= 0, [&] { return updates.read(last); }, x[0]);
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
  int64_t loop = getTensorType(self).getRank();
  Value totals =
      buildFold(b, getSizes(b, self), updates.count, combiner, type, [&] {
        Value update = l.position(loop);
        return buildIf(
            b, updates.lands(update), [&] { return updates.read(update); },
            buildIdentity(b, combiner, type));
      });
  bool includesSelf = l.op.getBool("include_self").value_or(true);
  if (includesSelf)
    totals = mapTensors(b, {totals, self}, [&](ValueRange x) {
      return buildCombined(b, combiner, buildCast(b, x[1], type), x[0]);
    });
  if (includesSelf && reduction != "mean")
    return l.conform(totals);

  Value counts =
      buildFold(b, updates.sizes, updates.count, Combiner::Sum, b.getI64Type(),
                [&] { return updates.lands(l.position(loop)); });
  return l.conform(mapTensors(b, {totals, counts, self}, [&](ValueRange x) {
    Value total = x[0];
    if (reduction == "mean")
      total = buildArith<arith::FloorDivSIOp, arith::DivFOp>(
          b, total, l.convert((l.wrap(x[1]) + includesSelf).atLeast(1), type));
    return (l.wrap(x[1]) > 0).select(l.wrap(total), l.convert(x[2], type));
  }));
}

static Value lowerScatter(Lowering &l) {
  ImplicitLocOpBuilder &b = l.b;
  auto self = l.getWithAxis("self"), index = l.getWithAxis("index");
  auto source = l.getWithAxis("src");
  Value value = l.buildScalar(l.op.getArgument("value"), l.type);
  int64_t rank = self ? self.getType().getRank() : 0;
  std::optional<int64_t> axis = l.getAxis("dim", rank);
  if (!axis || !holdsIndices(index) || index.getType().getRank() != rank ||
      (source ? source.getType().getRank() != rank : !value))
    return nullptr;
  for (int64_t each : llvm::seq(source ? rank : 0))
    l.require(l.size(index, each) <= l.size(source, each),
              "the index of scatter is larger than its source");
  Value targets = mapTensors(b, index, [&](ValueRange x) {
    l.checkIndex(x[0], l.size(self, *axis),
                 "an index of scatter is out of range");
    return x[0];
  });

  auto locate = [&](Value update) {
    SmallVector<Value> at = l.positions(rank);
    at[*axis] = update;
    return at;
  };
  auto lands = [&](Value update) {
    // The index may be smaller than the result along the other axes too.
    Scalar isCovered = l.wrap(buildNumber(b, b.getI1Type(), 1));
    for (int64_t each : llvm::seq(rank))
      if (each != *axis)
        isCovered = isCovered & (l.position(each) < l.size(index, each));
    Value target = buildIf(
        b, isCovered, [&] { return l.read(targets, locate(update)); },
        l.index(-1));
    return Value(l.position(*axis).equals(l.wrap(target)));
  };
  auto read = [&](Value update) {
    return source ? l.read(source, locate(update)) : value;
  };
  Updates updates{getSizes(b, self), getSize(b, index, *axis), lands, read};
  StringRef reduction =
      l.getString("reduce", l.op.getTarget() == "scatter_add" ? "sum" : "");
  return reduction.empty() ? overwrite(l, self, updates)
                           : accumulate(l, self, updates, reduction);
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
  return l.buildPointwise(
      {self, buildReshape(b, mask, maskSizes), buildReshape(b, values, sizes)},
      l.getComputeType(), [&](ValueRange x) {
        Scalar old = l.wrap(x[0]), value = l.wrap(x[2]);
        return l.wrap(x[1]).equals(0).select(old,
                                             accumulates ? old + value : value);
      });
}

/// The sizes that `tensors` broadcast to.
static Sizes getCommonSizes(ImplicitLocOpBuilder &b, ValueRange tensors) {
  Sizes common;
  for (Value tensor : tensors) {
    Sizes sizes = getSizes(b, tensor);
    if (sizes.size() > common.size())
      std::swap(sizes, common);
    for (auto [known, size] :
         llvm::zip(llvm::reverse(common), llvm::reverse(sizes)))
      known = isOneInteger(known) ? size : known;
  }
  return common;
}

/// `self[indices] = values`, with `indices[i]` along `axes[i]`.
static Value putAt(Lowering &l, Value self, ValueRange indices,
                   ArrayRef<int64_t> axes, Value values) {
  ImplicitLocOpBuilder &b = l.b;
  // As in NumPy, indices that are not adjacent move to the front.
  bool areAdjacent =
      axes.back() - axes.front() + 1 == static_cast<int64_t>(axes.size());
  int64_t updateAxis = areAdjacent ? axes.front() : 0;
  Sizes indexSizes = getCommonSizes(b, indices), indexed = getSizes(b, self);
  OpFoldResult count = getAsOpFoldResult(buildProduct(b, indexSizes));
  Sizes others;
  for (auto [axis, size] : llvm::enumerate(indexed))
    if (!llvm::is_contained(axes, axis))
      others.push_back(std::exchange(size, b.getIndexAttr(1)));

  Sizes valueSizes = others;
  valueSizes.insert(valueSizes.begin() + updateAxis, indexSizes.begin(),
                    indexSizes.end());
  if (getTensorType(values).getShape().size() > valueSizes.size())
    return nullptr;
  others.insert(others.begin() + updateAxis, count);
  values = buildReshape(
      b, buildElementwise(b, valueSizes, values, [](auto x) { return x[0]; }),
      others);

  // One number for a position along all of `axes`.
  auto flatten = [&](function_ref<Scalar(size_t)> getIndex) {
    Scalar flat = l.index(0);
    for (auto [number, axis] : llvm::enumerate(axes))
      flat = flat * l.size(self, axis) + getIndex(number);
    return l.convert(flat, b.getI64Type());
  };
  Value targets = buildElementwise(b, indexSizes, indices, [&](ValueRange x) {
    return flatten([&](size_t number) {
      return l.checkIndex(x[number], l.size(self, axes[number]),
                          "an index is out of range", /*wraps=*/true);
    });
  });
  targets = buildReshape(b, targets, count);

  auto lands = [&](Value update) -> Value {
    return flatten([&](size_t number) { return l.position(axes[number]); })
        .equals(l.read(targets, update));
  };
  auto read = [&](Value update) -> Value {
    SmallVector<Value> at;
    for (int64_t axis : llvm::seq(l.getRank()))
      if (!llvm::is_contained(axes, axis))
        at.push_back(l.position(axis));
    at.insert(at.begin() + updateAxis, update);
    return l.read(values, at);
  };
  Updates updates{indexed, count, lands, read};
  return l.op.getBool("accumulate").value_or(false)
             ? accumulate(l, self, updates, "sum")
             : overwrite(l, self, updates);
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
  table.add("index_put", lowerIndexPut);
}

//===- Scans.cpp - Running sums, and what follows from them ---------------===//

#include "Loops.h"
#include "Lowering.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// Each step of a scan combines this many partial results.
static constexpr int64_t kScanRadix = 8;
/// An axis of dynamic length gets enough steps for this many elements.
static constexpr int64_t kLongestScan = int64_t{1} << 33;

/// Combines each element with all before it along `axis`, in one step for each
/// power of the radix. With `starts`, element `i` goes back only to
/// `starts[i]`.
static Value buildScan(Lowering &l, Value tensor, int64_t axis,
                       Combiner combiner, Value starts = nullptr) {
  ImplicitLocOpBuilder &b = l.b;
  RankedTensorType type = getTensorType(tensor);
  Sizes sizes = getSizes(b, tensor);
  int64_t longest = getConstantIntValue(sizes[axis]).value_or(kLongestScan);
  l.require(l.size(tensor, axis) <= l.index(longest),
            "an axis of dynamic length is too long to scan");
  for (int64_t span = 1; span < longest; span *= kScanRadix) {
    Value parameter = buildStepParameter(b, span);
    tensor = buildElementwise(b, sizes, parameter, [&](ValueRange x) {
      SmallVector<Value> at = l.positions(type.getRank());
      Scalar distance = l.convert(x[0], b.getIndexType());
      Scalar start = starts
                         ? l.convert(l.read(starts, at[axis]), b.getIndexType())
                         : l.index(0);
      Scalar position = l.wrap(at[axis]), length = l.size(tensor, axis);
      Value total = l.read(tensor, at);
      for (int64_t term :
           llvm::seq<int64_t>(1, std::min(kScanRadix, longest))) {
        // Even a masked read is slow if it points at unmapped memory.
        Scalar back = distance * static_cast<double>(term),
               isNear = back < length;
        at[axis] = position - isNear.select(back, 0);
        Value earlier = buildIf(
            b, isNear & (l.wrap(at[axis]) >= start),
            [&] { return l.read(tensor, at); },
            buildIdentity(b, combiner, type.getElementType()));
        total = buildCombined(b, combiner, earlier, total);
      }
      return total;
    });
  }
  return tensor;
}

static LoweringFn cumulative(Combiner combiner) {
  return [=](Lowering &l) -> Value {
    auto self = l.getWithAxis("self");
    std::optional<int64_t> axis =
        l.getAxis("dim", self ? self.getType().getRank() : 0);
    if (!axis)
      return nullptr;
    // As in PyTorch; the order of the terms then hardly shows in f32.
    Type type = isa<FloatType>(l.type) ? l.b.getF64Type() : l.getComputeType();
    Value terms = castTensor(l.b, castTensor(l.b, self, l.type), type);
    return l.conform(buildScan(l, terms, *axis, combiner));
  };
}

static Value lowerMaskedScatter(Lowering &l) {
  ImplicitLocOpBuilder &b = l.b;
  auto broadcast = [&](StringRef name, Type type) {
    return l.buildPointwise({name}, type, [](ValueRange x) { return x[0]; });
  };
  auto flatten = [&](Value tensor) {
    return buildReshape(
        b, tensor, getAsOpFoldResult(buildProduct(b, getSizes(b, tensor))));
  };
  Value self = broadcast("self", l.type), source = l.op.getTensor("source");
  auto mask = l.op.getTensor("mask");
  if (!self || !source || !mask || mask.getType().getRank() > l.getRank())
    return nullptr;
  Value marks = flatten(buildElementwise(b, l.sizes, mask, [&](ValueRange x) {
    return buildCast(b, x[0], b.getI64Type());
  }));
  source = flatten(source);
  Value counts = buildScan(l, marks, 0, Combiner::Sum);
  return l.conform(mapTensors(b, {flatten(self), marks, counts}, [&](auto x) {
    auto readNext = [&]() -> Value {
      Value next = l.checkIndex(l.wrap(x[2]) - 1, l.size(source, 0),
                                "the source of masked_scatter is too short");
      return l.read(source, next);
    };
    return buildIf(b, l.wrap(x[1]) > 0, readNext, x[0]);
  }));
}

/// Scans the rows of each bag, and reads the last.
static Results lowerEmbeddingBag(Lowering &l) {
  enum Mode : uint8_t { Sum, Mean, Max };
  ImplicitLocOpBuilder &b = l.b;
  auto table = l.op.getTensor("weight"), ids = l.op.getTensor("indices");
  auto offsets = l.op.getTensor("offsets");
  if (!table || !holdsIndices(ids) || !holdsIndices(offsets) ||
      table.getType().getRank() != 2 || ids.getType().getRank() != 1 ||
      offsets.getType().getRank() != 1 || l.getRank() != 2)
    return {};
  int64_t mode = l.op.getInt("mode").value_or(Sum);
  Combiner combiner = mode == Max ? Combiner::Maximum : Combiner::Sum;
  Type type = l.getComputeType(), i64 = b.getI64Type();
  Scalar numIds = l.size(ids, 0), numOffsets = l.size(offsets, 0);
  auto readOffset = [&](Scalar bag) {
    return l.checkIndex(buildIf(
                            b, bag < numOffsets,
                            [&] { return l.read(offsets, {bag}); }, numIds),
                        numIds + 1,
                        "an offset of embedding_bag is out of range");
  };

  Value starts = buildFold(b, getSizes(b, ids), getSizes(b, offsets),
                           Combiner::Maximum, i64, [&] {
                             Scalar offset = readOffset(l.position(1));
                             return (offset <= l.position(0)).select(offset, 0);
                           });
  starts =
      mapTensors(b, starts, [&](auto x) { return l.wrap(x[0]).atLeast(0); });
  Scalar padding = l.index(l.op.getInt("padding_idx").value_or(-1));
  Value isUsed = mapTensors(b, ids, [&](ValueRange x) {
    return l.convert(l.convert(x[0], b.getIndexType()).equals(padding) ^ 1,
                     i64);
  });
  Sizes sizes = {getSize(b, ids, 0), getSize(b, table, 1)};
  Value rows = buildIndexed(b, sizes, {}, [&](ValueRange) {
    Value sample = l.position(0);
    Value id = l.checkIndex(l.read(ids, sample), l.size(table, 0),
                            "an index of embedding_bag is out of range");
    Scalar element = l.convert(l.read(table, {id, l.position(1)}), type);
    if (Value weights = l.op.getTensor("per_sample_weights"))
      element = element * l.convert(l.readChecked(weights, sample), type);
    return (l.read(isUsed, sample) > 0)
        .select(element, l.wrap(buildIdentity(b, combiner, type)));
  });
  Value totals = buildScan(l, rows, 0, combiner, starts);
  Value counts = buildScan(l, isUsed, 0, Combiner::Sum, starts);

  sizes[0] = l.sizes[0];
  return {l.conform(buildIndexed(b, sizes, {}, [&](ValueRange) {
    Scalar begin = readOffset(l.position(0)),
           end = readOffset(l.position(0) + 1);
    l.require(begin <= end, "the offsets of embedding_bag decrease");
    auto readBag = [&] {
      Value last = end - 1;
      Scalar count = l.convert(l.read(counts, last), type);
      Scalar total = l.read(totals, {last, l.position(1)});
      return (count > 0).select(mode == Mean ? total / count : total, 0);
    };
    return buildIf(b, begin < end, readBag, buildNumber(b, type, 0));
  }))};
}

void aten::addScanLowerings(LoweringTable &table) {
  table.add("cumsum", cumulative(Combiner::Sum));
  table.add("cumprod", cumulative(Combiner::Product));
  table.add("masked_scatter", lowerMaskedScatter);
  table.add("embedding_bag embedding_bag.padding_idx _embedding_bag",
            lowerEmbeddingBag);
}

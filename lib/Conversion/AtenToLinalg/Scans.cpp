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
/// power of the radix.
static Value buildScan(Lowering &l, Value tensor, int64_t axis,
                       Combiner combiner) {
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
      Scalar position = l.wrap(at[axis]), length = l.size(tensor, axis);
      Value total = l.read(tensor, at);
      for (int64_t term :
           llvm::seq<int64_t>(1, std::min(kScanRadix, longest))) {
        // Even a masked read is slow if it points at unmapped memory.
        Scalar back = distance * static_cast<double>(term),
               isNear = back < length;
        at[axis] = position - isNear.select(back, 0);
        Value earlier = buildIf(
            b, isNear & (l.wrap(at[axis]) >= 0),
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
  auto flatten = [&](Value tensor) {
    return buildReshape(
        b, tensor, getAsOpFoldResult(buildProduct(b, getSizes(b, tensor))));
  };
  auto input = l.op.getTensor("self"), mask = l.op.getTensor("mask");
  Value source = l.op.getTensor("source");
  if (!input || !source || !mask || input.getType().getRank() > l.getRank() ||
      mask.getType().getRank() > l.getRank())
    return nullptr;
  Value self = castTensor(b, l.broadcast(input, l.sizes), l.type);
  Value marks =
      flatten(castTensor(b, l.broadcast(mask, l.sizes), b.getI64Type()));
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

/// Each element goes through the rows of its bag.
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
  Type type = l.getComputeType();
  Value weights = l.op.getTensor("per_sample_weights");
  if (weights && getTensorType(weights).getRank() != 1)
    return {};
  Scalar numIds = l.size(ids, 0), numOffsets = l.size(offsets, 0);
  Scalar padding = l.index(l.op.getInt("padding_idx").value_or(-1));
  l.require(l.index(l.sizes[0]) <= numOffsets,
            "embedding_bag has fewer offsets than bags");
  auto readOffset = [&](Scalar bag) {
    Scalar offset = l.convert(l.read(offsets, {bag.atMost(numOffsets - 1)}),
                              b.getIndexType());
    return l.checkIndex((bag < numOffsets).select(offset, numIds), numIds + 1,
                        "an offset of embedding_bag is out of range");
  };

  Sizes sizes = {l.sizes[0], getSize(b, table, 1)};
  return {l.conform(buildIndexed(b, sizes, {}, [&](ValueRange) {
    Scalar bag = l.position(0), column = l.position(1);
    Scalar begin = readOffset(bag), end = readOffset(bag + 1);
    l.require(begin <= end, "the offsets of embedding_bag decrease");
    auto addRow = [&](Value sample, ValueRange soFar) -> SmallVector<Value> {
      Scalar id = l.checkIndex(l.read(ids, sample), l.size(table, 0),
                               "an index of embedding_bag is out of range");
      Scalar element = l.convert(l.read(table, {id, column}), type);
      if (weights)
        element = element * l.convert(l.readChecked(weights, sample), type);
      Scalar total = l.wrap(soFar[0]), count = l.wrap(soFar[1]);
      Scalar isPadding = id.equals(padding);
      return {isPadding.select(
                  total, l.wrap(buildCombined(b, combiner, total, element))),
              isPadding.select(count, count + 1)};
    };
    SmallVector<Value> results = buildLoop(
        b, begin, end,
        {buildIdentity(b, combiner, type), Scalar::integer(b, 0)}, addRow);
    Scalar total = l.wrap(results[0]), count = l.convert(results[1], type);
    return (count > 0).select(mode == Mean ? total / count : total, 0);
  }))};
}

void aten::addScanLowerings(LoweringTable &table) {
  table.add("cumsum", cumulative(Combiner::Sum));
  table.add("cumprod", cumulative(Combiner::Product));
  table.add("masked_scatter", lowerMaskedScatter);
  table.add("embedding_bag embedding_bag.padding_idx _embedding_bag",
            lowerEmbeddingBag);
}

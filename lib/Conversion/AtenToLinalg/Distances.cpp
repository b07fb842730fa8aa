//===- Distances.cpp - Distances between all pairs of rows ----------------===//

#include "Loops.h"
#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// The `p`-norm of `difference`, along a last loop of `width`.
static Value buildNorms(Lowering &l, OpFoldResult width,
                        function_ref<Scalar()> difference) {
  double p = l.op.getFloat("p").value_or(2);
  Type type = l.getComputeType();
  auto raise = [&](Scalar x, double exponent) -> Value {
    if (exponent == 2)
      return x * x;
    if (exponent == 0.5)
      return math::SqrtOp::create(l.b, x);
    return math::PowFOp::create(l.b, x, number(l.b, x, exponent));
  };
  bool hasPowers = p != 0 && p != 1 && !std::isinf(p);
  Value totals = buildFold(l.b, l.sizes, width,
                           std::isinf(p) ? Combiner::Maximum : Combiner::Sum,
                           type, [&]() -> Value {
                             Scalar size = difference().abs();
                             if (p == 0)
                               return size.equals(0) ^ 1;
                             return hasPowers ? raise(size, p) : size;
                           });
  return l.conform(mapTensors(l.b, totals, [&](ValueRange x) -> Value {
    return hasPowers ? raise(l.wrap(x[0]), 1 / p) : l.wrap(x[0]).atLeast(0);
  }));
}

static Value lowerCdist(Lowering &l) {
  auto left = l.op.getTensor("x1"), right = l.op.getTensor("x2");
  int64_t rank = l.getRank();
  for (auto rows : {left, right})
    if (!rows || rows.getType().getRank() < 2 ||
        rows.getType().getRank() > rank || !isa<FloatType>(l.type))
      return nullptr;
  auto broadcastBatches = [&](Value rows) {
    Sizes sizes = l.sizes, own = getSizes(l.b, rows);
    std::copy(own.end() - 2, own.end(), sizes.end() - 2);
    return l.broadcast(rows, sizes);
  };
  Value firsts = broadcastBatches(left), seconds = broadcastBatches(right);
  auto read = [&](Value rows, int64_t rowLoop) {
    SmallVector<Value> at = l.positions(rank - 2);
    at.append({l.position(rowLoop), l.position(rank)});
    return l.convert(l.readChecked(rows, at), l.getComputeType());
  };
  return buildNorms(l, getSizes(l.b, left).back(), [&] {
    Scalar first = read(firsts, rank - 2);
    return first - read(seconds, rank - 1);
  });
}

static Value lowerPdist(Lowering &l) {
  auto rows = l.op.getTensor("self");
  if (!rows || rows.getType().getRank() != 2 || l.getRank() != 1 ||
      !isa<FloatType>(l.type))
    return nullptr;
  auto read = [&](Scalar row) {
    return l.convert(l.readChecked(rows, {row, l.position(1)}),
                     l.getComputeType());
  };
  return buildNorms(l, getSize(l.b, rows, 1), [&] {
    // Counted from the end, the pairs form a triangle with lines of 1, 2, ...
    Scalar fromEnd = l.index(l.sizes[0]) - 1 - l.position(0);
    Scalar root = l.wrap(math::SqrtOp::create(
        l.b, l.convert(8 * fromEnd + 1, l.b.getF64Type())));
    Scalar line = l.convert((root - 1) / 2, l.b.getIndexType());
    Scalar last = l.size(rows, 0) - 1;
    Scalar first = read(last - 1 - line);
    return first - read(last - (fromEnd - line * (line + 1) / 2));
  });
}

void aten::addDistanceLowerings(LoweringTable &table) {
  table.add("cdist _cdist_forward", lowerCdist);
  table.add("pdist _pdist_forward", lowerPdist);
}

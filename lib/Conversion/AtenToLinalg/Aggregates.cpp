//===- Aggregates.cpp - Sums, products, extremes and where they lie -------===//

#include "Loops.h"
#include "Lowering.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// Combines the axes in `dim`, or all if there are none.
static LoweringFn aggregation(Combiner combiner) {
  return [=](Lowering &l) -> Value {
    auto self = l.op.getTensor("self");
    auto axes = l.getAxes("dim", self ? self.getType().getRank() : 0);
    if (!self || !axes)
      return nullptr;
    Value terms = l.type.isInteger(1) ? castTensor(l.b, self, l.type) : self;
    terms = castTensor(l.b, terms, l.getComputeType());
    return l.conform(reduceAxes(l.b, terms, *axes, combiner));
  };
}

static Value lowerMean(Lowering &l) {
  auto self = l.op.getTensor("self");
  auto axes = l.getAxes("dim", self ? self.getType().getRank() : 0);
  if (!self || !axes || !isa<FloatType>(l.type))
    return nullptr;
  return l.conform(
      averageAxes(l.b, castTensor(l.b, self, l.getComputeType()), *axes));
}

/// `any` if some element is to be `true`, and otherwise `all`.
static LoweringFn quantifier(bool wanted) {
  return [=](Lowering &l) -> Value {
    auto self = l.op.getTensor("self");
    auto axes = l.getAxes("dim", self ? self.getType().getRank() : 0);
    if (!self || !axes)
      return nullptr;
    Value truths = castTensor(l.b, self, l.b.getI1Type());
    // Here, an empty list of axes means none.
    if (axes->empty() || llvm::any_of(l.op.getArguments(), [](auto &argument) {
          return argument.name == "dim" && argument.items.empty();
        }))
      return l.conform(truths);
    return l.conform(buildReduction(
        l.b, truths, *axes, buildNumber(l.b, l.b.getI1Type(), !wanted),
        [&](ValueRange x) {
          Scalar soFar = l.wrap(x[1]), next = l.wrap(x[0]);
          return wanted ? soFar | next : soFar & next;
        }));
  };
}

/// The extremes along `dim`, or of all elements, and where each first occurs.
static Results findExtremes(Lowering &l, Combiner combiner) {
  ImplicitLocOpBuilder &b = l.b;
  Value self = l.getWithAxis("self");
  if (!self)
    return {};
  if (!l.op.getArgument("dim"))
    self = buildReshape(b, self,
                        getAsOpFoldResult(buildProduct(b, getSizes(b, self))));
  std::optional<int64_t> axis =
      l.getAxis("dim", getTensorType(self).getRank(), 0);
  if (!axis)
    return {};
  l.require(l.size(self, *axis) > 0,
            l.op.getBaseName() + " needs an axis that is not empty");
  Type type = getWideType(getTensorType(self).getElementType());
  self = castTensor(b, self, type);
  Value extremes = reduceAxes(b, self, *axis, combiner);
  Value candidates = mapTensors(b, {self, extremes}, [&](ValueRange x) {
    Scalar isExtreme = l.wrap(x[0]).equals(l.wrap(x[1]));
    if (isa<FloatType>(type))
      isExtreme = isExtreme | l.wrap(x[0]).isNaN();
    return l.convert(isExtreme.select(l.position(*axis), l.size(self, *axis)),
                     b.getI64Type());
  });
  return {extremes, reduceAxes(b, candidates, *axis, Combiner::Minimum)};
}

static JointLoweringFn extremesWithIndices(Combiner combiner) {
  return [=](Lowering &l) -> Results {
    Results found = findExtremes(l, combiner);
    if (found.size() != l.op.getNumResults())
      return {};
    return {l.conform(found[0]), l.getResult(1).conform(found[1])};
  };
}

static LoweringFn indicesOfExtremes(Combiner combiner) {
  return [=](Lowering &l) {
    Results found = findExtremes(l, combiner);
    return found.empty() ? Value() : l.conform(found[1]);
  };
}

void aten::addAggregateLowerings(LoweringTable &table) {
  table.add("sum sum.dim_IntList", aggregation(Combiner::Sum));
  table.add("prod prod.dim_int", aggregation(Combiner::Product));
  table.add("amax max", aggregation(Combiner::Maximum));
  table.add("amin min", aggregation(Combiner::Minimum));
  table.add("mean mean.dim", lowerMean);
  table.add("any any.dim any.dims", quantifier(true));
  table.add("all all.dim all.dims", quantifier(false));
  table.add("max.dim", extremesWithIndices(Combiner::Maximum));
  table.add("min.dim", extremesWithIndices(Combiner::Minimum));
  table.add("argmax", indicesOfExtremes(Combiner::Maximum));
  table.add("argmin", indicesOfExtremes(Combiner::Minimum));
}

//===- Moments.cpp - Variances, and the norms that divide by them ---------===//

#include "Loops.h"
#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

namespace {
struct Moments {
  /// `axes` keep a size of 1.
  Moments(Lowering &l, Value input, ArrayRef<int64_t> axes)
      : mean(averageAxes(l.b, input, axes)),
        deviations(
            mapTensors(l.b, {input, mean},
                       [&](ValueRange x) { return sub(l.b, x[0], x[1]); })),
        sumOfSquares(reduceAxes(
            l.b,
            mapTensors(l.b, deviations,
                       [&](ValueRange x) { return mul(l.b, x[0], x[0]); }),
            axes, Combiner::Sum)),
        count(l.wrap(countElements(l.b, input, axes))) {}

  Value mean, deviations, sumOfSquares;
  Scalar count;
};
} // namespace

/// The variance or its root, and the mean if the operator has a second result.
static JointLoweringFn dispersion(bool takesRoot) {
  return [=](Lowering &l) -> Results {
    auto self = l.op.getTensor("self");
    auto axes = l.getAxes("dim", self ? self.getType().getRank() : 0);
    Type type = l.getComputeType();
    Value correction = l.buildScalar(
        l.getOr("correction", l.op.getBool("unbiased").value_or(true)), type);
    if (!self || !axes || !correction || !isa<FloatType>(type))
      return {};
    Moments moments(l, castTensor(l.b, self, type), *axes);
    Scalar freedom = (moments.count - l.wrap(correction)).atLeast(0);
    Results results = {l.conform(
        mapTensors(l.b, moments.sumOfSquares, [&](ValueRange x) -> Value {
          Value variance = l.wrap(x[0]) / freedom;
          return takesRoot ? math::SqrtOp::create(l.b, variance) : variance;
        }))};
    if (l.op.getNumResults() == 2)
      results.push_back(l.getResult(1).conform(moments.mean));
    return results;
  };
}

/// Normalizes `axes` of `input`, and applies the weight and the bias, which
/// broadcast once they have `parameterSizes`. Also gives the mean and the
/// reciprocal deviation, if the operator has those results.
static Results standardize(Lowering &l, Value input, ArrayRef<int64_t> axes,
                           ArrayRef<OpFoldResult> parameterSizes) {
  ImplicitLocOpBuilder &b = l.b;
  Type type = l.getComputeType();
  double epsilon = l.op.getFloat("eps").value_or(1e-5);
  Moments moments(l, castTensor(b, input, type), axes);
  Value scale = mapTensors(b, moments.sumOfSquares, [&](ValueRange x) {
    return math::RsqrtOp::create(b, l.wrap(x[0]) / moments.count + epsilon);
  });
  Value result = moments.deviations;
  auto apply = [&](Combiner combiner, Value other) {
    result = mapTensors(b, {result, other}, [&](ValueRange x) {
      return buildCombined(b, combiner, x[0], buildCast(b, x[1], type));
    });
  };
  apply(Combiner::Product, scale);
  if (Value weight = l.op.getTensor("weight"))
    apply(Combiner::Product, buildReshape(b, weight, parameterSizes));
  if (Value bias = l.op.getTensor("bias"))
    apply(Combiner::Sum, buildReshape(b, bias, parameterSizes));
  if (l.op.getNumResults() != 3)
    return {l.conform(result)};
  return {l.conform(result), l.getResult(1).conform(moments.mean),
          l.getResult(2).conform(scale)};
}

static Results lowerNativeLayerNorm(Lowering &l) {
  auto input = l.op.getTensor("input");
  auto numAxes = static_cast<int64_t>(l.op.getList("normalized_shape").size());
  if (!input || !isa<FloatType>(l.type) || numAxes > l.getRank() ||
      input.getType().getRank() != l.getRank())
    return {};
  return standardize(
      l, input, llvm::to_vector(llvm::seq(l.getRank() - numAxes, l.getRank())),
      ArrayRef(l.sizes).take_back(numAxes));
}

/// Without `numGroups`, each channel is a group.
static Results normalizeGroups(Lowering &l, std::optional<int64_t> numGroups) {
  ImplicitLocOpBuilder &b = l.b;
  Value input = l.op.getTensor("input");
  if (!input || !isa<FloatType>(l.type) || l.getRank() < 2 ||
      numGroups.value_or(1) < 1)
    return {};
  OpFoldResult one = b.getIndexAttr(1);
  Sizes channels = {l.sizes[1], one, one};
  if (numGroups)
    channels = {b.getIndexAttr(*numGroups),
                getAsOpFoldResult(b.createOrFold<arith::DivUIOp>(
                    l.index(l.sizes[1]), l.index(*numGroups))),
                one};
  Sizes grouped = {
      l.sizes[0], channels[0], channels[1],
      getAsOpFoldResult(buildProduct(b, ArrayRef(l.sizes).drop_front(2)))};
  return standardize(l, buildReshape(b, input, grouped), {2, 3}, channels);
}

static Results lowerInstanceNorm(Lowering &l) {
  if (l.op.getBool("use_input_stats") == true)
    // It would have to update the running statistics.
    return l.op.getTensor("running_mean") ? Results()
                                          : normalizeGroups(l, std::nullopt);
  SmallVector<NamedArgument> arguments;
  for (StringRef name :
       {"input", "weight", "bias", "running_mean", "running_var", "eps"})
    arguments.emplace_back(name, l.op.getArgument(name));
  return {l.delegate("batch_norm", arguments)};
}

void aten::addMomentLowerings(LoweringTable &table) {
  table.add("var var.dim var.correction var_mean.correction",
            dispersion(/*takesRoot=*/false));
  table.add("std std.dim std.correction std_mean.correction",
            dispersion(/*takesRoot=*/true));
  table.add("native_layer_norm", lowerNativeLayerNorm);
  table.add("group_norm", [](Lowering &l) {
    return normalizeGroups(l, l.op.getInt("num_groups").value_or(0));
  });
  table.add("native_group_norm", [](Lowering &l) {
    return normalizeGroups(l, l.op.getInt("group").value_or(0));
  });
  table.add("instance_norm", lowerInstanceNorm);
}

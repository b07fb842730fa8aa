//===- Reductions.cpp - Softmax and normalization -------------------------===//

#include "Loops.h"
#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

using CombineFn = Value (*)(ImplicitLocOpBuilder &, Value, Value);
static constexpr double kInfinity = std::numeric_limits<double>::infinity();

static Value reduce(ImplicitLocOpBuilder &b, Value tensor,
                    ArrayRef<int64_t> axes, double neutral, CombineFn combine) {
  Type type = getTensorType(tensor).getElementType();
  return buildReduction(b, tensor, axes, buildNumber(b, type, neutral),
                        [&](ValueRange x) { return combine(b, x[1], x[0]); });
}

namespace {
enum class Softmax : uint8_t {
  Plain,
  Log,
  /// A row that is masked out whole gives zeros, not NaN.
  Safe,
};
} // namespace

static LoweringFn softmax(Softmax kind) {
  return [=](Lowering &l) -> Value {
    ImplicitLocOpBuilder &b = l.b;
    Value self = l.op.getTensor("self");
    std::optional<int64_t> axis = l.getAxis("dim", l.getRank());
    if (!self || !axis || !isa<FloatType>(l.type) ||
        getTensorType(self).getRank() != l.getRank())
      return nullptr;
    auto replaceIfSafe = [&](Value x, double unsafe, double safe) -> Value {
      if (kind != Softmax::Safe)
        return x;
      Value isUnsafe = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x,
                                             number(b, x, unsafe));
      return arith::SelectOp::create(b, isUnsafe, number(b, x, safe), x);
    };

    self = castTensor(b, self, l.getComputeType());
    // This maximum skips NaN, which is cheaper; the exponential passes it on.
    Value max = reduce(b, self, *axis, -kInfinity,
                       buildArith<arith::MaxSIOp, arith::MaxNumFOp>);
    Value powers = mapTensors(b, {self, max}, [&](ValueRange x) {
      return math::ExpOp::create(
          b, sub(b, x[0], replaceIfSafe(x[1], -kInfinity, 0)));
    });
    Value sum = reduce(b, powers, *axis, 0, add);
    if (kind == Softmax::Log)
      return l.buildPointwise({self, max, sum}, Type(), [&](ValueRange x) {
        return sub(b, sub(b, x[0], x[1]), math::LogOp::create(b, x[2]));
      });
    return l.buildPointwise({powers, sum}, Type(), [&](ValueRange x) {
      Value divisor = replaceIfSafe(x[1], 0, 1);
      return mul(b, x[0],
                 arith::DivFOp::create(b, number(b, x[0], 1), divisor));
    });
  };
}

/// Layer norm if it `centers`, else RMS norm.
static LoweringFn normalization(bool centers) {
  return [=](Lowering &l) -> Value {
    ImplicitLocOpBuilder &b = l.b;
    Value input = l.op.getTensor("input");
    auto numAxes =
        static_cast<int64_t>(l.op.getList("normalized_shape").size());
    if (!input || !isa<FloatType>(l.type) || numAxes == 0 ||
        numAxes > l.getRank() || getTensorType(input).getRank() != l.getRank())
      return nullptr;
    Type type = l.getComputeType();
    double machineEpsilon = type.isF32() ? 0x1p-23 : 0x1p-52;
    double epsilon =
        l.op.getFloat("eps").value_or(centers ? 1e-5 : machineEpsilon);
    auto axes = llvm::to_vector(llvm::seq(l.getRank() - numAxes, l.getRank()));

    input = castTensor(b, input, type);
    Value count = countElements(b, input, axes);
    if (centers)
      input = mapTensors(
          b, {input, reduce(b, input, axes, 0, add)}, [&](ValueRange x) {
            return sub(b, x[0], arith::DivFOp::create(b, x[1], count));
          });
    Value squares =
        mapTensors(b, input, [&](ValueRange x) { return mul(b, x[0], x[0]); });

    Value weight = l.op.getTensor("weight"), bias = l.op.getTensor("bias");
    SmallVector<OpFoldResult> arguments = {input,
                                           reduce(b, squares, axes, 0, add)};
    for (Value parameter : {weight, bias})
      if (parameter)
        arguments.push_back(parameter);
    return l.buildPointwise(arguments, type, [&](ValueRange x) {
      Value variance = arith::DivFOp::create(b, x[1], count);
      Value result = mul(
          b, x[0],
          math::RsqrtOp::create(b, add(b, variance, number(b, x[0], epsilon))));
      result = weight ? mul(b, result, x[2]) : result;
      return bias ? add(b, result, x.back()) : result;
    });
  };
}

/// The mean and the variance of each channel of `input`, over the whole batch.
static SmallVector<Value> buildBatchStatistics(Lowering &l, Value input) {
  ImplicitLocOpBuilder &b = l.b;
  auto axes = llvm::to_vector(llvm::seq(l.getRank()));
  axes.erase(axes.begin() + 1);
  input = castTensor(b, input, l.getComputeType());
  Value count = countElements(b, input, axes);
  auto average = [&](Value tensor) {
    return mapTensors(b, reduce(b, tensor, axes, 0, add), [&](ValueRange x) {
      return arith::DivFOp::create(b, x[0], count);
    });
  };
  Value mean = average(input);
  Value variance = average(mapTensors(b, {input, mean}, [&](ValueRange x) {
    Value distance = sub(b, x[0], x[1]);
    return mul(b, distance, distance);
  }));
  return {buildReshape(b, mean, l.sizes[1]),
          buildReshape(b, variance, l.sizes[1])};
}

static Value lowerBatchNorm(Lowering &l) {
  ImplicitLocOpBuilder &b = l.b;
  // The other results serve the backward pass.
  if (l.resultIndex > 0)
    return l.op.getResult(l.resultIndex).use_empty()
               ? buildEmpty(b, l.sizes, l.type)
               : nullptr;
  Value input = l.op.getTensor("input");
  std::optional<double> epsilon = l.op.getFloat("eps");
  // In training it would have to update the running statistics.
  bool usesBatch = l.op.getBool("training").value_or(false);
  if (!input || !epsilon || !isa<FloatType>(l.type) || l.getRank() < 2 ||
      getTensorType(input).getRank() != l.getRank() ||
      usesBatch == (l.op.getTensor("running_mean") != nullptr) ||
      usesBatch == (l.op.getTensor("running_var") != nullptr))
    return nullptr;

  Type type = l.getComputeType();
  SmallVector<Value> parts;
  if (usesBatch)
    parts = buildBatchStatistics(l, input);
  for (StringRef name : {"running_mean", "running_var", "weight", "bias"})
    if (auto perChannel = l.op.getTensor(name)) {
      if (perChannel.getType().getRank() != 1)
        return nullptr;
      parts.push_back(castTensor(b, perChannel, type));
    }

  // Folded to one multiply-add, whose operands are made when the model loads.
  Value scale = mapTensors(b, parts, [&](ValueRange x) {
    Value factor =
        math::RsqrtOp::create(b, add(b, x[1], number(b, x[1], *epsilon)));
    return l.op.getTensor("weight") ? mul(b, factor, x[2]) : factor;
  });
  Value shift =
      mapTensors(b, {parts.front(), scale, parts.back()}, [&](ValueRange x) {
        return sub(b, l.op.getTensor("bias") ? x[2] : number(b, x[0], 0),
                   mul(b, x[0], x[1]));
      });
  AffineMap all = b.getMultiDimIdentityMap(l.getRank()),
            channel = all.getSubMap(1);
  return buildIndexed(
      b, l.sizes, {{input, all}, {scale, channel}, {shift, channel}},
      [&](ValueRange x) {
        return buildCast(
            b, math::FmaOp::create(b, buildCast(b, x[0], type), x[1], x[2]),
            l.type);
      });
}

void aten::addReductionLowerings(LoweringTable &table) {
  table.add("softmax.int _softmax", softmax(Softmax::Plain));
  table.add("log_softmax.int _log_softmax", softmax(Softmax::Log));
  table.add("_safe_softmax", softmax(Softmax::Safe));
  table.add("layer_norm", normalization(/*centers=*/true));
  table.add("rms_norm", normalization(/*centers=*/false));
  table.add("batch_norm native_batch_norm _native_batch_norm_legit.no_stats "
            "_native_batch_norm_legit_no_training",
            lowerBatchNorm);
}

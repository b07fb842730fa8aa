//===- Pointwise.cpp - Arithmetic, activations, comparisons, casts --------===//

#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

using UnaryFn = std::function<Value(ImplicitLocOpBuilder &, Value)>;
using BinaryFn = std::function<Value(ImplicitLocOpBuilder &, Value, Value)>;

/// An argument, or `byDefault` if it is absent.
static OpFoldResult getOr(Lowering &l, StringRef name, double byDefault) {
  OpFoldResult argument = l.op.getArgument(name);
  return argument ? argument : l.b.getF64FloatAttr(byDefault);
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

static LoweringFn binary(const BinaryFn &build) {
  return [=](Lowering &l) -> Value {
    if (l.type.isInteger(1))
      return nullptr;
    return l.buildPointwise(
        {"self", "other"}, l.getComputeType(),
        [&](ValueRange x) { return build(l.b, x[0], x[1]); });
  };
}

/// `first + alpha * second`, or the same with a minus.
static LoweringFn scaledSum(const BinaryFn &build, StringRef first,
                            StringRef second) {
  return [=](Lowering &l) -> Value {
    if (l.type.isInteger(1))
      return nullptr;
    OpFoldResult arguments[] = {l.op.getArgument(first),
                                l.op.getArgument(second), getOr(l, "alpha", 1)};
    return l.buildPointwise(arguments, l.getComputeType(), [&](ValueRange x) {
      return build(l.b, x[0], mul(l.b, x[1], x[2]));
    });
  };
}

static LoweringFn unary(const UnaryFn &build, bool needsFloat) {
  return [=](Lowering &l) -> Value {
    if (needsFloat ? !isa<FloatType>(l.type) : l.type.isInteger(1))
      return nullptr;
    return l.buildPointwise({"self"}, l.getComputeType(),
                            [&](ValueRange x) { return build(l.b, x[0]); });
  };
}

template <typename Op>
static LoweringFn floatFunction() {
  return unary([](auto &b, Value x) -> Value { return Op::create(b, x); },
               /*needsFloat=*/true);
}

static Value reciprocal(ImplicitLocOpBuilder &b, Value x) {
  return arith::DivFOp::create(b, number(b, x, 1), x);
}

static Value negate(ImplicitLocOpBuilder &b, Value x) {
  if (isa<FloatType>(x.getType()))
    return arith::NegFOp::create(b, x);
  return sub(b, number(b, x, 0), x);
}

static Value absolute(ImplicitLocOpBuilder &b, Value x) {
  if (isa<FloatType>(x.getType()))
    return math::AbsFOp::create(b, x);
  return math::AbsIOp::create(b, x);
}

static Value lowerDiv(Lowering &l) {
  if (!isa<FloatType>(l.type) || l.op.getArgument("rounding_mode"))
    return nullptr;
  return l.buildPointwise({"self", "other"}, l.getComputeType(), [&](auto x) {
    return arith::DivFOp::create(l.b, x[0], x[1]);
  });
}

static Value lowerPow(Lowering &l) {
  if (!isa<FloatType>(l.type))
    return nullptr;
  ImplicitLocOpBuilder &b = l.b;
  std::optional<double> exponent = l.op.getFloat("exponent");
  return l.buildPointwise({"self", "exponent"}, l.getComputeType(),
                          [&](ValueRange x) -> Value {
                            if (exponent == 2.0)
                              return mul(b, x[0], x[0]);
                            if (exponent == 3.0)
                              return mul(b, mul(b, x[0], x[0]), x[0]);
                            if (exponent == 0.5)
                              return math::SqrtOp::create(b, x[0]);
                            return math::PowFOp::create(b, x[0], x[1]);
                          });
}

/// Clamps to the bounds that are not null.
static Value lowerClamp(Lowering &l, OpFoldResult min, OpFoldResult max) {
  if (l.type.isInteger(1))
    return nullptr;
  SmallVector<OpFoldResult> arguments = {l.op.getArgument("self"), min, max};
  arguments.erase(std::remove(&arguments[1], arguments.end(), OpFoldResult()),
                  arguments.end());
  return l.buildPointwise(arguments, l.getComputeType(), [&](ValueRange x) {
    Value result = min ? maximum(l.b, x[0], x[1]) : x[0];
    return max ? minimum(l.b, result, x.back()) : result;
  });
}

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

static Value sigmoid(ImplicitLocOpBuilder &b, Value x) {
  Value decay = math::ExpOp::create(b, negate(b, x));
  return reciprocal(b, add(b, number(b, x, 1), decay));
}

static Value lowerGelu(Lowering &l) {
  if (!l.getComputeType().isF32())
    return nullptr;
  ImplicitLocOpBuilder &b = l.b;
  bool usesTanh =
      l.op.getArgument("approximate") == OpFoldResult(b.getStringAttr("tanh"));
  return l.buildPointwise({"self"}, b.getF32Type(), [&](ValueRange elements) {
    Value x = elements[0];
    auto times = [&](Value y, double c) { return mul(b, y, number(b, x, c)); };
    Value gate;
    if (usesTanh) {
      Value cubic = add(b, x, times(mul(b, mul(b, x, x), x), 0.044715));
      gate = math::TanhOp::create(
          b, times(cubic, llvm::numbers::sqrt2 * llvm::numbers::inv_sqrtpi));
    } else {
      gate = math::ErfOp::create(b, times(x, llvm::numbers::inv_sqrt2));
    }
    return mul(b, times(x, 0.5), add(b, number(b, x, 1), gate));
  });
}

static Value lowerLeakyRelu(Lowering &l) {
  if (!isa<FloatType>(l.type))
    return nullptr;
  ImplicitLocOpBuilder &b = l.b;
  OpFoldResult arguments[] = {l.op.getArgument("self"),
                              getOr(l, "negative_slope", 0.01)};
  return l.buildPointwise(arguments, l.getComputeType(), [&](ValueRange x) {
    Value isPositive = arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, x[0],
                                             number(b, x[0], 0));
    return arith::SelectOp::create(b, isPositive, x[0], mul(b, x[0], x[1]));
  });
}

//===----------------------------------------------------------------------===//
// Comparison and choice
//===----------------------------------------------------------------------===//

/// PyTorch's promotion: the highest kind of number wins; within it, tensors
/// with axes outrank those without, which outrank scalars; then the widest
/// wins.
static Type getPromotedType(Builder &b, ArrayRef<OpFoldResult> arguments) {
  std::tuple<int, int, unsigned> best{-1, 0, 0};
  Type promoted;
  for (OpFoldResult argument : arguments) {
    auto value = dyn_cast_if_present<Value>(argument);
    auto literal = dyn_cast_if_present<TypedAttr>(
        dyn_cast_if_present<Attribute>(argument));
    if (!value && !literal)
      return nullptr;
    Type whole = value ? value.getType() : literal.getType();
    Type type = getElementTypeOrSelf(whole);
    auto tensor = dyn_cast<RankedTensorType>(whole);
    if (!tensor && !type.isInteger(1))
      type = isa<FloatType>(type) ? Type(b.getF32Type()) : b.getI64Type();
    std::tuple rank(isa<FloatType>(type) + !type.isInteger(1),
                    tensor ? 1 + (tensor.getRank() > 0) : 0,
                    type.getIntOrFloatBitWidth());
    if (rank > best)
      std::tie(best, promoted) = std::pair(rank, type);
  }
  return promoted;
}

static LoweringFn comparison(arith::CmpIPredicate onInts,
                             arith::CmpFPredicate onFloats) {
  return [=](Lowering &l) -> Value {
    OpFoldResult arguments[] = {l.op.getArgument("self"),
                                l.op.getArgument("other")};
    Type type = getPromotedType(l.b, arguments);
    if (!type)
      return nullptr;
    // As a signed number, true would be -1.
    type = type.isInteger(1) ? l.b.getI8Type() : type;
    return l.buildPointwise(arguments, type, [&](ValueRange x) -> Value {
      if (isa<FloatType>(type))
        return arith::CmpFOp::create(l.b, onFloats, x[0], x[1]);
      return arith::CmpIOp::create(l.b, onInts, x[0], x[1]);
    });
  };
}

/// A bitwise op in the result's type, which for a logical op is i1.
template <typename Op>
static Value lowerBitwise(Lowering &l) {
  if (!isa<IntegerType>(l.type))
    return nullptr;
  return l.buildPointwise({"self", "other"}, l.type, [&](ValueRange x) {
    return Op::create(l.b, x[0], x[1]);
  });
}

static Value lowerNot(Lowering &l) {
  if (!isa<IntegerType>(l.type))
    return nullptr;
  return l.buildPointwise({"self"}, l.type, [&](ValueRange x) {
    return arith::XOrIOp::create(l.b, x[0], number(l.b, x[0], -1));
  });
}

static LoweringFn choice(StringRef condition, StringRef ifTrue,
                         StringRef ifFalse) {
  return [=](Lowering &l) {
    return l.buildPointwise(
        {condition, ifTrue, ifFalse}, Type(), [&](ValueRange x) {
          return arith::SelectOp::create(
              l.b, buildCast(l.b, x[0], l.b.getI1Type()),
              buildCast(l.b, x[1], l.type), buildCast(l.b, x[2], l.type));
        });
  };
}

/// The argument `name`, broadcast and cast to the result.
static LoweringFn copyOf(StringRef name) {
  return [=](Lowering &l) -> Value {
    Value source = l.op.getTensor(name);
    if (source && source.getType() == l.op.getResult(0).getType())
      return source;
    return l.buildPointwise({name}, l.type, [](ValueRange x) { return x[0]; });
  };
}

void aten::addPointwiseLowerings(LoweringTable &table) {
  table.add("add.Tensor add.Scalar", scaledSum(add, "self", "other"));
  table.add("sub.Tensor sub.Scalar", scaledSum(sub, "self", "other"));
  table.add("rsub.Tensor rsub.Scalar", scaledSum(sub, "other", "self"));
  table.add("mul.Tensor mul.Scalar", binary(mul));
  table.add("maximum max.other", binary(maximum));
  table.add("minimum min.other", binary(minimum));
  table.add("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", lowerDiv);
  table.add("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", lowerPow);
  table.add("neg", unary(negate, /*needsFloat=*/false));
  table.add("abs", unary(absolute, /*needsFloat=*/false));
  table.add("square", unary([](auto &b, Value x) { return mul(b, x, x); },
                            /*needsFloat=*/false));
  table.add("reciprocal", unary(reciprocal, /*needsFloat=*/true));
  table.add("ceil", floatFunction<math::CeilOp>());
  table.add("cos", floatFunction<math::CosOp>());
  table.add("exp", floatFunction<math::ExpOp>());
  table.add("floor", floatFunction<math::FloorOp>());
  table.add("log", floatFunction<math::LogOp>());
  table.add("round", floatFunction<math::RoundEvenOp>());
  table.add("rsqrt", floatFunction<math::RsqrtOp>());
  table.add("sin", floatFunction<math::SinOp>());
  table.add("sqrt", floatFunction<math::SqrtOp>());
  table.add("tanh", floatFunction<math::TanhOp>());
  table.add("erf", [](Lowering &l) {
    return l.type.isF64() ? Value() : floatFunction<math::ErfOp>()(l);
  });

  table.add("clamp clamp.Tensor clamp_min clamp_max clip", [](Lowering &l) {
    return lowerClamp(l, l.op.getArgument("min"), l.op.getArgument("max"));
  });
  table.add("hardtanh", [](Lowering &l) {
    return lowerClamp(l, getOr(l, "min_val", -1), getOr(l, "max_val", 1));
  });
  table.add("relu", [](Lowering &l) {
    return lowerClamp(l, l.b.getF64FloatAttr(0), nullptr);
  });
  table.add("relu6", [](Lowering &l) {
    return lowerClamp(l, l.b.getF64FloatAttr(0), l.b.getF64FloatAttr(6));
  });
  table.add("sigmoid", unary(sigmoid, /*needsFloat=*/true));
  table.add("silu",
            unary([](auto &b, Value x) { return mul(b, x, sigmoid(b, x)); },
                  /*needsFloat=*/true));
  table.add("gelu", lowerGelu);
  table.add("leaky_relu", lowerLeakyRelu);

  using IntIs = arith::CmpIPredicate;
  using FloatIs = arith::CmpFPredicate;
  table.add("eq.Tensor eq.Scalar", comparison(IntIs::eq, FloatIs::OEQ));
  table.add("ne.Tensor ne.Scalar", comparison(IntIs::ne, FloatIs::UNE));
  table.add("lt.Tensor lt.Scalar", comparison(IntIs::slt, FloatIs::OLT));
  table.add("le.Tensor le.Scalar", comparison(IntIs::sle, FloatIs::OLE));
  table.add("gt.Tensor gt.Scalar", comparison(IntIs::sgt, FloatIs::OGT));
  table.add("ge.Tensor ge.Scalar", comparison(IntIs::sge, FloatIs::OGE));
  table.add("__and__.Tensor __and__.Scalar bitwise_and.Tensor logical_and",
            lowerBitwise<arith::AndIOp>);
  table.add("__or__.Tensor __or__.Scalar bitwise_or.Tensor logical_or",
            lowerBitwise<arith::OrIOp>);
  table.add("__xor__.Tensor __xor__.Scalar bitwise_xor.Tensor logical_xor",
            lowerBitwise<arith::XOrIOp>);
  table.add("bitwise_not logical_not", lowerNot);
  table.add("where.self where.ScalarOther where.ScalarSelf where.Scalar",
            choice("condition", "self", "other"));
  table.add("masked_fill.Scalar masked_fill.Tensor",
            choice("mask", "value", "self"));

  table.add("to.dtype to.device to.dtype_layout to.other _to_copy type_as "
            "alias clone contiguous detach lift_fresh_copy",
            copyOf("self"));
  table.add("expand expand_as broadcast_to", copyOf("self"));
  table.add("copy", copyOf("src"));
  table.add("dropout", [](Lowering &l) {
    bool dropsNothing =
        l.op.getBool("train") == false || l.op.getFloat("p") == 0;
    return dropsNothing ? copyOf("input")(l) : Value();
  });
}

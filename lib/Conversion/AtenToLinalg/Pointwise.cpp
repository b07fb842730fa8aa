//===- Pointwise.cpp - Arithmetic, activations, comparisons, casts --------===//

#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

using UnaryFn = std::function<Value(ImplicitLocOpBuilder &, Value)>;
using BinaryFn = std::function<Value(ImplicitLocOpBuilder &, Value, Value)>;

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

static LoweringFn binary(const BinaryFn &build) {
  return [=](Lowering &l) -> Value {
    return l.buildPointwise(
        {"self", "other"}, l.getComputeType(),
        [&](ValueRange x) { return build(l.b, x[0], x[1]); });
  };
}

/// `first + alpha * second`, or the same with a minus.
static LoweringFn scaledSum(const BinaryFn &build, StringRef first,
                            StringRef second) {
  return [=](Lowering &l) -> Value {
    OpFoldResult arguments[] = {l.op.getArgument(first),
                                l.op.getArgument(second), l.getOr("alpha", 1)};
    return l.buildPointwise(arguments, l.getComputeType(), [&](ValueRange x) {
      return build(l.b, x[0], mul(l.b, x[1], x[2]));
    });
  };
}

static LoweringFn unary(const UnaryFn &build, bool needsFloat) {
  return [=](Lowering &l) -> Value {
    if (needsFloat && !isa<FloatType>(l.type))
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

/// Integers are whole already.
template <typename Op>
static LoweringFn rounding() {
  return unary(
      [](auto &b, Value x) -> Value {
        return isa<FloatType>(x.getType()) ? Op::create(b, x) : x;
      },
      /*needsFloat=*/false);
}

static Value sign(ImplicitLocOpBuilder &b, Value value) {
  Scalar x(b, value), zero(b, number(b, value, 0));
  return (x > 0).select(1, (x < 0).select(-1, zero));
}

/// By squaring. A negative exponent truncates to 0, unless the base is 1 or -1.
static Value lowerIntegerPow(Lowering &l) {
  Type type = l.getComputeType();
  std::optional<int64_t> known = l.op.getInt("exponent");
  int numBits = known >= 0 ? llvm::bit_width(static_cast<uint64_t>(*known))
                           : static_cast<int>(type.getIntOrFloatBitWidth());
  return l.buildPointwise({"self", "exponent"}, type, [&](ValueRange x) {
    Scalar base = l.wrap(x[0]), exponent = l.wrap(x[1]);
    Scalar power = l.wrap(number(l.b, base, 1)), square = base;
    for (int bit : llvm::seq(numBits)) {
      power = ((exponent >> bit) & 1).equals(0).select(power, power * square);
      square = square * square;
    }
    return ((exponent >= 0) | base.equals(1) | base.equals(-1))
        .select(power, 0);
  });
}

static Value lowerPow(Lowering &l) {
  if (!isa<FloatType>(l.type))
    return lowerIntegerPow(l);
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

/// `numerator * sigmoid(x)`.
static Value gateBySigmoid(ImplicitLocOpBuilder &b, Value numerator, Value x) {
  Value decay = math::ExpOp::create(b, negate(b, x));
  return arith::DivFOp::create(b, numerator, add(b, number(b, x, 1), decay));
}

static Value sigmoid(ImplicitLocOpBuilder &b, Value x) {
  return gateBySigmoid(b, number(b, x, 1), x);
}

/// The back ends approximate it only up to f32. In f64 it is a series of
/// positive terms, which is long enough for wherever the result is not 1.
static Value buildErf(ImplicitLocOpBuilder &b, Value value) {
  constexpr int kNumTerms = 100;
  constexpr double kEnd = 6;
  if (!value.getType().isF64())
    return math::ErfOp::create(b, value);
  Scalar x = Scalar(b, value).clamp(-kEnd, kEnd), square = x * x;
  Scalar sum(b, number(b, x, 1));
  for (int term : llvm::reverse(llvm::seq(1, kNumTerms)))
    sum = 1 + sum * (square * (2.0 / (2 * term + 1)));
  return (x * sum * (-square).exp() * (2 * llvm::numbers::inv_sqrtpi))
      .clamp(-1, 1);
}

static Value lowerGelu(Lowering &l) {
  if (!isa<FloatType>(l.type))
    return nullptr;
  ImplicitLocOpBuilder &b = l.b;
  bool usesTanh = l.getString("approximate") == "tanh";
  return l.buildPointwise(
      {"self"}, l.getComputeType(), [&](ValueRange elements) {
        Value x = elements[0];
        auto times = [&](Value y, double c) {
          return mul(b, y, number(b, x, c));
        };
        Value gate;
        if (usesTanh) {
          Value cubic = add(b, x, times(mul(b, mul(b, x, x), x), 0.044715));
          gate = math::TanhOp::create(
              b,
              times(cubic, llvm::numbers::sqrt2 * llvm::numbers::inv_sqrtpi));
        } else {
          gate = buildErf(b, times(x, llvm::numbers::inv_sqrt2));
        }
        return mul(b, times(x, 0.5), add(b, number(b, x, 1), gate));
      });
}

static Value lowerLeakyRelu(Lowering &l) {
  if (!isa<FloatType>(l.type))
    return nullptr;
  ImplicitLocOpBuilder &b = l.b;
  OpFoldResult arguments[] = {l.op.getArgument("self"),
                              l.getOr("negative_slope", 0.01)};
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

/// Shifting by the width or more leaves only zeros, or the sign.
static LoweringFn shift(bool isLeft) {
  return [=](Lowering &l) -> Value {
    if (!isa<IntegerType>(l.type))
      return nullptr;
    double last = l.type.getIntOrFloatBitWidth() - 1;
    return l.buildPointwise({"self", "other"}, l.type, [&](ValueRange x) {
      Scalar bits = l.wrap(x[0]), count = l.wrap(x[1]);
      Scalar fits = (count >= 0) & (count <= last);
      count = fits.select(count, last);
      return isLeft ? fits.select(bits << count, 0) : bits >> count;
    });
  };
}

/// A test of a float, which an integer never passes.
static LoweringFn classification(Scalar (*test)(Scalar)) {
  return [=](Lowering &l) {
    return l.buildPointwise({"self"}, Type(), [&](ValueRange x) -> Value {
      if (!isa<FloatType>(x[0].getType()))
        return buildNumber(l.b, l.type, 0);
      return test(l.convert(x[0], getWideType(x[0].getType())));
    });
  };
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
  table.add("fmax", binary(buildArith<arith::MaxSIOp, arith::MaxNumFOp>));
  table.add("fmin", binary(buildArith<arith::MinSIOp, arith::MinNumFOp>));
  table.add("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", lowerPow);
  table.add("neg", unary(negate, /*needsFloat=*/false));
  table.add("abs", unary(absolute, /*needsFloat=*/false));
  table.add("square", unary([](auto &b, Value x) { return mul(b, x, x); },
                            /*needsFloat=*/false));
  table.add("reciprocal", unary(reciprocal, /*needsFloat=*/true));
  table.add("ceil", rounding<math::CeilOp>());
  table.add("cos", floatFunction<math::CosOp>());
  table.add("exp", floatFunction<math::ExpOp>());
  table.add("floor", rounding<math::FloorOp>());
  table.add("log", floatFunction<math::LogOp>());
  table.add("round", rounding<math::RoundEvenOp>());
  table.add("trunc", rounding<math::TruncOp>());
  table.add("sign", unary(sign, /*needsFloat=*/false));
  table.add("log2", floatFunction<math::Log2Op>());
  table.add("log10", floatFunction<math::Log10Op>());
  table.add("rsqrt", floatFunction<math::RsqrtOp>());
  table.add("sin", floatFunction<math::SinOp>());
  table.add("sqrt", floatFunction<math::SqrtOp>());
  table.add("tanh", floatFunction<math::TanhOp>());
  table.add("erf", unary(buildErf, /*needsFloat=*/true));

  table.add("clamp clamp.Tensor clamp_min clamp_min.Tensor clamp_max "
            "clamp_max.Tensor clip",
            [](Lowering &l) {
              return lowerClamp(l, l.op.getArgument("min"),
                                l.op.getArgument("max"));
            });
  table.add("hardtanh", [](Lowering &l) {
    return lowerClamp(l, l.getOr("min_val", -1), l.getOr("max_val", 1));
  });
  table.add("relu", [](Lowering &l) {
    return lowerClamp(l, l.b.getF64FloatAttr(0), nullptr);
  });
  table.add("relu6", [](Lowering &l) {
    return lowerClamp(l, l.b.getF64FloatAttr(0), l.b.getF64FloatAttr(6));
  });
  table.add("sigmoid", unary(sigmoid, /*needsFloat=*/true));
  table.add("silu",
            unary([](auto &b, Value x) { return gateBySigmoid(b, x, x); },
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
  table.add("__and__.Tensor __and__.Scalar bitwise_and.Tensor "
            "bitwise_and.Scalar logical_and",
            lowerBitwise<arith::AndIOp>);
  table.add("__or__.Tensor __or__.Scalar bitwise_or.Tensor bitwise_or.Scalar "
            "logical_or",
            lowerBitwise<arith::OrIOp>);
  table.add("__xor__.Tensor __xor__.Scalar bitwise_xor.Tensor "
            "bitwise_xor.Scalar logical_xor",
            lowerBitwise<arith::XOrIOp>);
  table.add("bitwise_not logical_not", lowerNot);
  table.add("__lshift__.Tensor __lshift__.Scalar bitwise_left_shift.Tensor "
            "bitwise_left_shift.Tensor_Scalar",
            shift(/*isLeft=*/true));
  table.add("__rshift__.Tensor __rshift__.Scalar bitwise_right_shift.Tensor "
            "bitwise_right_shift.Tensor_Scalar",
            shift(/*isLeft=*/false));
  table.add("signbit", [](Lowering &l) {
    return l.buildPointwise({"self"}, l.b.getF64Type(), [&](ValueRange x) {
      return l.wrap(number(l.b, x[0], 1)).withSignOf(l.wrap(x[0])) < 0;
    });
  });
  table.add("isnan", classification([](Scalar x) { return x.isNaN(); }));
  table.add("isinf", classification([](Scalar x) {
              return x.abs().equals(std::numeric_limits<double>::infinity());
            }));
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
  table.add("native_dropout", [](Lowering &l) {
    if (l.op.getBool("train") != false && l.op.getFloat("p") != 0)
      return Value();
    return l.resultIndex == 0
               ? copyOf("input")(l)
               : buildFilled(l.b, l.sizes, buildNumber(l.b, l.type, 1));
  });
}

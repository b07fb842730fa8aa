//===- Functions.cpp - Transcendental functions, from a few others --------===//

#include "Loops.h"
#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

namespace {
/// Formulas that keep their digits near 0, and overflow no sooner than their
/// results. Every back end has the functions that they are made of.
class Formulas {
public:
  explicit Formulas(ImplicitLocOpBuilder &b) : b(b) {}

  /// The quotient cancels the error of rounding `1 + x`.
  Scalar log1p(Scalar x) {
    Scalar sum = 1 + x;
    return sum.equals(1).select(x, sum.log() *
                                       (x > kHuge).select(1, x / (sum - 1)));
  }
  /// Likewise for that of `exp`.
  Scalar expm1(Scalar x) {
    Scalar power = x.exp();
    return power.equals(1).select(
        x, (power - 1) * (x.abs() < 0.5).select(x / power.log(), 1));
  }

  Scalar tan(Scalar x) { return apply<math::SinOp>(x) / apply<math::CosOp>(x); }
  Scalar atan2(Scalar y, Scalar x) { return apply<math::Atan2Op>(y, x); }
  Scalar atan(Scalar x) { return atan2(x, {b, number(b, x, 1)}); }
  Scalar asin(Scalar x) { return atan2(x, sqrt((1 - x) * (1 + x))); }
  Scalar acos(Scalar x) { return atan2(sqrt((1 - x) * (1 + x)), x); }

  Scalar sinh(Scalar x) {
    Scalar grown = expm1(x.abs());
    return (x.abs() > 20)
        .select(halfExp(x.abs()), (grown + grown / (grown + 1)) * 0.5)
        .withSignOf(x);
  }
  Scalar cosh(Scalar x) {
    Scalar half = halfExp(x.abs());
    return half + 0.25 / half;
  }
  Scalar asinh(Scalar x) {
    Scalar size = x.abs(), square = x * x;
    return (size > kHuge)
        .select(size.log() + llvm::numbers::ln2,
                log1p(size + square / (1 + sqrt(1 + square))))
        .withSignOf(x);
  }
  Scalar acosh(Scalar x) {
    Scalar excess = x - 1;
    return (x > kHuge).select(x.log() + llvm::numbers::ln2,
                              log1p(excess + sqrt(excess) * sqrt(x + 1)));
  }
  Scalar atanh(Scalar x) {
    return (log1p(2 * x.abs() / (1 - x.abs())) * 0.5).withSignOf(x);
  }

  Scalar hypot(Scalar x, Scalar y) {
    Scalar isSteep = y.abs() > x.abs();
    Scalar longer = isSteep.select(y, x).abs(),
           shorter = isSteep.select(x, y).abs();
    Scalar ratio = longer.equals(shorter).select(1, shorter / longer);
    return longer * sqrt(1 + ratio * ratio);
  }

private:
  /// Beyond this, adding 1 changes not even an f64.
  static constexpr double kHuge = 0x1p54;

  template <typename Op, typename... Operands>
  Scalar apply(Operands... operands) {
    return {b, Op::create(b, Value(operands)...)};
  }
  Scalar sqrt(Scalar x) { return apply<math::SqrtOp>(x); }
  Scalar halfExp(Scalar x) {
    Scalar root = (x * 0.5).exp();
    return root * 0.5 * root;
  }

  ImplicitLocOpBuilder &b;
};
} // namespace

/// Of `self` and further arguments, all as floats.
static Value buildFormula(Lowering &l, SmallVector<OpFoldResult> arguments,
                          function_ref<Scalar(ArrayRef<Scalar>)> formula) {
  if (!isa<FloatType>(l.type))
    return nullptr;
  arguments.insert(arguments.begin(), l.op.getArgument("self"));
  return l.buildPointwise(arguments, l.getComputeType(), [&](ValueRange x) {
    return formula(
        llvm::map_to_vector(x, [&](Value each) { return l.wrap(each); }));
  });
}

static LoweringFn formulaOf(Scalar (Formulas::*formula)(Scalar)) {
  return [=](Lowering &l) {
    return buildFormula(l, {}, [&](ArrayRef<Scalar> x) {
      return (Formulas(l.b).*formula)(x[0]);
    });
  };
}

/// An operator without these arguments has the given `alpha` and `scale`.
static LoweringFn exponentialUnit(double alpha, double scale) {
  return [=](Lowering &l) {
    return buildFormula(
        l,
        {l.getOr("alpha", alpha), l.getOr("scale", scale),
         l.getOr("input_scale", 1)},
        [&](ArrayRef<Scalar> x) {
          return x[2] * (x[0] > 0).select(
                            x[0], x[1] * Formulas(l.b).expm1(x[0] * x[3]));
        });
  };
}

static Value lowerSoftplus(Lowering &l) {
  return buildFormula(l, {l.getOr("beta", 1), l.getOr("threshold", 20)},
                      [&](ArrayRef<Scalar> x) {
                        Scalar scaled = x[0] * x[1];
                        return (scaled > x[2])
                            .select(x[0],
                                    Formulas(l.b).log1p(scaled.exp()) / x[1]);
                      });
}

void aten::addFunctionLowerings(LoweringTable &table) {
  table.add("acos", formulaOf(&Formulas::acos));
  table.add("acosh", formulaOf(&Formulas::acosh));
  table.add("asin", formulaOf(&Formulas::asin));
  table.add("asinh", formulaOf(&Formulas::asinh));
  table.add("atan", formulaOf(&Formulas::atan));
  table.add("atanh", formulaOf(&Formulas::atanh));
  table.add("cosh", formulaOf(&Formulas::cosh));
  table.add("expm1", formulaOf(&Formulas::expm1));
  table.add("log1p", formulaOf(&Formulas::log1p));
  table.add("sinh", formulaOf(&Formulas::sinh));
  table.add("tan", formulaOf(&Formulas::tan));
  table.add("atan2", [](Lowering &l) {
    return buildFormula(l, {l.op.getArgument("other")}, [&](auto x) {
      return Formulas(l.b).atan2(x[0], x[1]);
    });
  });
  table.add("hypot", [](Lowering &l) {
    return buildFormula(l, {l.op.getArgument("other")}, [&](auto x) {
      return Formulas(l.b).hypot(x[0], x[1]);
    });
  });
  table.add("copysign.Tensor copysign.Scalar", [](Lowering &l) {
    return buildFormula(l, {l.op.getArgument("other")},
                        [](auto x) { return x[0].withSignOf(x[1]); });
  });
  table.add("exp2", [](Lowering &l) {
    return buildFormula(l, {l.b.getF64FloatAttr(2)}, [&](auto x) {
      return l.wrap(math::PowFOp::create(l.b, x[1], x[0]));
    });
  });
  table.add("elu", exponentialUnit(1, 1));
  table.add("selu", exponentialUnit(1.6732632423543772, 1.0507009873554805));
  table.add("softplus", lowerSoftplus);
}

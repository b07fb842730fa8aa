//===- Division.cpp - Quotients and remainders ----------------------------===//

#include "Loops.h"
#include "Lowering.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

namespace {
enum class QuotientRounding : uint8_t { TowardZero, Down };

struct Division {
  Scalar quotient, remainder;
};
} // namespace

static Division divideIntegers(Lowering &l, Scalar x, Scalar y) {
  l.require(y.equals(0) ^ 1, "an integer is divided by zero");
  // The least integer over -1 would trap.
  Scalar negates = y.equals(-1);
  Scalar quotient =
      l.wrap(arith::DivSIOp::create(l.b, x, negates.select(1, y)));
  quotient = negates.select(0 - quotient, quotient);
  return {quotient, x - quotient * y};
}

static Division divide(Lowering &l, Scalar x, Scalar y,
                       QuotientRounding rounding) {
  bool isFloat = isa<FloatType>(l.type);
  Division division =
      isFloat
          ? Division{(x / y).trunc(), l.wrap(arith::RemFOp::create(l.b, x, y))}
          : divideIntegers(l, x, y);
  if (rounding == QuotientRounding::TowardZero)
    return division;

  auto [quotient, remainder] = division;
  // As in Python, the quotient fits the exact remainder: 1 // 0.1 is 9.
  if (isFloat)
    quotient = y.equals(0).select(x / y, ((x - remainder) / y).roundEven());
  Scalar overshot = ((remainder < 0) & (y > 0)) | ((remainder > 0) & (y < 0));
  return {overshot.select(quotient - 1, quotient),
          overshot.select(remainder + y, remainder)};
}

static LoweringFn division(Scalar Division::*part, QuotientRounding rounding) {
  return [=](Lowering &l) {
    // For a remainder, PyTorch first rounds a scalar to the result's type.
    Type wide = l.getComputeType();
    return l.buildPointwise({"self", "other"},
                            part == &Division::remainder ? l.type : wide,
                            [&](ValueRange x) {
                              return divide(l, l.convert(x[0], wide),
                                            l.convert(x[1], wide), rounding).*
                                     part;
                            });
  };
}

static Value lowerDiv(Lowering &l) {
  if (StringRef mode = l.getString("rounding_mode"); !mode.empty())
    return division(&Division::quotient, mode == "floor"
                                             ? QuotientRounding::Down
                                             : QuotientRounding::TowardZero)(l);
  if (!isa<FloatType>(l.type))
    return nullptr;
  return l.buildPointwise({"self", "other"}, l.getComputeType(), [&](auto x) {
    return arith::DivFOp::create(l.b, x[0], x[1]);
  });
}

void aten::addDivisionLowerings(LoweringTable &table) {
  table.add("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", lowerDiv);
  table.add("floor_divide floor_divide.Scalar",
            division(&Division::quotient, QuotientRounding::Down));
  table.add("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor",
            division(&Division::remainder, QuotientRounding::Down));
  table.add("fmod.Tensor fmod.Scalar",
            division(&Division::remainder, QuotientRounding::TowardZero));
}

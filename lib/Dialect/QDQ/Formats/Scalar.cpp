//===- Scalar.cpp - Arithmetic that reads as a formula --------------------===//

#include "qdq/Dialect/QDQ/Formats/Scalar.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

static Value materialize(ImplicitLocOpBuilder &b, Scalar::Operand operand,
                         Type type) {
  if (operand.value)
    return operand.value;
  if (isa<FloatType>(type))
    return arith::ConstantOp::create(b, b.getFloatAttr(type, operand.number));
  return arith::ConstantOp::create(
      b, b.getIntegerAttr(type, static_cast<int64_t>(operand.number)));
}

Scalar Scalar::real(ImplicitLocOpBuilder &b, double number) {
  return {b, materialize(b, number, b.getF32Type())};
}

Scalar Scalar::integer(ImplicitLocOpBuilder &b, int64_t number) {
  return {b, arith::ConstantIntOp::create(b, number, 32)};
}

Scalar Scalar::apply(Op op, Operand lhs, Operand rhs) {
  using namespace arith;
  Scalar known = lhs.b ? Scalar(*lhs.b, lhs.value) : Scalar(*rhs.b, rhs.value);
  Type type = known.value.getType();
  Value x = materialize(*known.b, lhs, type);
  Value y = materialize(*known.b, rhs, type);
  bool isReal = isa<FloatType>(type);
  auto compare = [&](CmpFPredicate ofReals, CmpIPredicate ofIntegers) {
    return isReal ? known.build<CmpFOp>(ofReals, x, y)
                  : known.build<CmpIOp>(ofIntegers, x, y);
  };
  switch (op) {
  case Op::Add:
    return isReal ? known.build<AddFOp>(x, y) : known.build<AddIOp>(x, y);
  case Op::Sub:
    return isReal ? known.build<SubFOp>(x, y) : known.build<SubIOp>(x, y);
  case Op::Mul:
    return isReal ? known.build<MulFOp>(x, y) : known.build<MulIOp>(x, y);
  case Op::Div:
    return isReal ? known.build<DivFOp>(x, y) : known.build<DivUIOp>(x, y);
  case Op::Rem:
    return known.build<RemUIOp>(x, y);
  case Op::And:
    return known.build<AndIOp>(x, y);
  case Op::Or:
    return known.build<OrIOp>(x, y);
  case Op::Xor:
    return known.build<XOrIOp>(x, y);
  case Op::Shl:
    return known.build<ShLIOp>(x, y);
  case Op::Shr:
    return known.build<ShRSIOp>(x, y);
  case Op::Lt:
    return compare(CmpFPredicate::OLT, CmpIPredicate::slt);
  case Op::Le:
    return compare(CmpFPredicate::OLE, CmpIPredicate::sle);
  case Op::Eq:
    return compare(CmpFPredicate::OEQ, CmpIPredicate::eq);
  }
  llvm_unreachable("unknown operator");
}

Scalar Scalar::select(Operand ifTrue, Operand ifFalse) const {
  Value typed = ifTrue.value ? ifTrue.value : ifFalse.value;
  Type type = typed ? typed.getType() : b->getF32Type();
  Value first = materialize(*b, ifTrue, type);
  return build<arith::SelectOp>(value, first, materialize(*b, ifFalse, type));
}

Scalar Scalar::operator-() const { return build<arith::NegFOp>(value); }
Scalar Scalar::abs() const { return build<math::AbsFOp>(value); }
Scalar Scalar::floor() const { return build<math::FloorOp>(value); }
Scalar Scalar::ceil() const { return build<math::CeilOp>(value); }
Scalar Scalar::trunc() const { return build<math::TruncOp>(value); }
Scalar Scalar::roundEven() const { return build<math::RoundEvenOp>(value); }
Scalar Scalar::exp() const { return build<math::ExpOp>(value); }
Scalar Scalar::log() const { return build<math::LogOp>(value); }

Scalar Scalar::withSignOf(Scalar other) const {
  return build<math::CopySignOp>(value, other.value);
}

Scalar Scalar::isNaN() const {
  return build<arith::CmpFOp>(arith::CmpFPredicate::UNO, value, value);
}

Scalar Scalar::exp2() const {
  // The sum has the biased exponent in its lowest bits.
  return ((*this + (0x1p23 + 127)).toBits() << 23).fromBits();
}

Scalar Scalar::log2NearWhole() const {
  constexpr double kBitsOfRootOfHalf = 0x3F3504F3;
  Scalar exponent = (toBits() - kBitsOfRootOfHalf) >> 23;
  Scalar rest = (toBits() - (exponent << 23)).fromBits() - 1;
  // Just beside a power of two, this sum rounds to the whole number.
  return exponent.toReal() + rest * (2 - rest) * (llvm::numbers::log2e / 2);
}

Scalar Scalar::toReal() const {
  return {*b, convertScalarToDtype(*b, b->getLoc(), value, b->getF32Type(),
                                   value.getType().isInteger(1))};
}

Scalar Scalar::toInteger(unsigned width, bool isSigned) const {
  Type type = b->getIntegerType(width);
  if (value.getType().isIndex())
    return build<arith::IndexCastOp>(type, value);
  if (isa<FloatType>(value.getType()))
    return build<arith::FPToSIOp>(b->getI32Type(), value).toInteger(width);
  return {*b, convertScalarToDtype(*b, b->getLoc(), value, type,
                                   !isSigned || value.getType().isInteger(1))};
}

Scalar Scalar::toIndex() const {
  if (value.getType().isIndex())
    return *this;
  return build<arith::IndexCastOp>(b->getIndexType(), value);
}

Scalar Scalar::toBits() const {
  return build<arith::BitcastOp>(b->getI32Type(), value);
}

Scalar Scalar::fromBits() const {
  return build<arith::BitcastOp>(b->getF32Type(), value);
}

Scalar Scalar::lookUp(ArrayRef<float> table) const {
  if (llvm::all_equal(table))
    return real(*b, table.front());
  auto type = RankedTensorType::get({static_cast<int64_t>(table.size())},
                                    b->getF32Type());
  Value entries =
      arith::ConstantOp::create(*b, DenseElementsAttr::get(type, table));
  return build<tensor::ExtractOp>(entries, Value(toIndex()));
}

//===- Scalar.h - Arithmetic that reads as a formula ------------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_FORMATS_SCALAR_H
#define QDQ_DIALECT_QDQ_FORMATS_SCALAR_H

#include "mlir/IR/Builders.h"

namespace mlir::qdq {

/// An f32, a signed integer or a truth value. Each operator builds one `arith`
/// or `math` op at the builder's position, so a formula rounds as it is
/// written.
class Scalar {
public:
  /// One side of an operator. A number takes the type of the other side.
  struct Operand {
    Operand(const Scalar &scalar) : b(scalar.b), value(scalar.value) {}
    Operand(double number) : number(number) {}

    ImplicitLocOpBuilder *b = nullptr;
    Value value;
    double number = 0;
  };

  Scalar(ImplicitLocOpBuilder &b, Value value) : b(&b), value(value) {}
  static Scalar real(ImplicitLocOpBuilder &b, double number);
  /// An i32.
  static Scalar integer(ImplicitLocOpBuilder &b, int64_t number);

  operator Value() const { return value; }

  friend Scalar operator+(Operand x, Operand y) { return apply(Op::Add, x, y); }
  friend Scalar operator-(Operand x, Operand y) { return apply(Op::Sub, x, y); }
  friend Scalar operator*(Operand x, Operand y) { return apply(Op::Mul, x, y); }
  /// Integers have to be 0 or more.
  friend Scalar operator/(Operand x, Operand y) { return apply(Op::Div, x, y); }
  friend Scalar operator%(Operand x, Operand y) { return apply(Op::Rem, x, y); }
  friend Scalar operator&(Operand x, Operand y) { return apply(Op::And, x, y); }
  friend Scalar operator|(Operand x, Operand y) { return apply(Op::Or, x, y); }
  friend Scalar operator^(Operand x, Operand y) { return apply(Op::Xor, x, y); }
  friend Scalar operator<<(Operand x, Operand y) {
    return apply(Op::Shl, x, y);
  }
  /// Keeps the sign.
  friend Scalar operator>>(Operand x, Operand y) {
    return apply(Op::Shr, x, y);
  }
  /// A comparison with NaN is false.
  friend Scalar operator<(Operand x, Operand y) { return apply(Op::Lt, x, y); }
  friend Scalar operator<=(Operand x, Operand y) { return apply(Op::Le, x, y); }
  friend Scalar operator>(Operand x, Operand y) { return apply(Op::Lt, y, x); }
  friend Scalar operator>=(Operand x, Operand y) { return apply(Op::Le, y, x); }
  Scalar equals(Operand other) const { return apply(Op::Eq, *this, other); }
  Scalar operator-() const;

  /// Of a truth value. Two numbers are f32.
  Scalar select(Operand ifTrue, Operand ifFalse) const;
  /// These keep NaN.
  Scalar atLeast(Operand lo) const { return (*this < lo).select(lo, *this); }
  Scalar atMost(Operand hi) const { return (*this > hi).select(hi, *this); }
  Scalar clamp(Operand lo, Operand hi) const { return atLeast(lo).atMost(hi); }

  Scalar abs() const;
  Scalar withSignOf(Scalar other) const;
  Scalar floor() const;
  Scalar ceil() const;
  Scalar trunc() const;
  Scalar roundEven() const;
  Scalar exp() const;
  Scalar log() const;
  Scalar isNaN() const;
  /// Two to the power of a whole f32 from -126 to 127.
  Scalar exp2() const;
  /// Has the floor and the ceiling of the f32 nearest to the logarithm of a
  /// normal number, but is accurate only near powers of two.
  Scalar log2NearWhole() const;

  /// Widens a 16-bit float, or converts a signed integer or a truth value.
  Scalar toReal() const;
  /// Converts a whole f32 that fits, or changes the width of a number.
  Scalar toInteger(unsigned width = 32, bool isSigned = true) const;
  Scalar toIndex() const;
  /// Between an f32 and its bits.
  Scalar toBits() const;
  Scalar fromBits() const;

  /// The entry of `table` at this integer, which has to be in range.
  Scalar lookUp(ArrayRef<float> table) const;

private:
  enum class Op : uint8_t {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Lt,
    Le,
    Eq
  };
  static Scalar apply(Op op, Operand lhs, Operand rhs);
  template <typename OpTy, typename... Args>
  Scalar build(Args... args) const {
    return {*b, OpTy::create(*b, args...)};
  }

  ImplicitLocOpBuilder *b;
  Value value;
};

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_FORMATS_SCALAR_H

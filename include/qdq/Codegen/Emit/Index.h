//===- Index.h - Index arithmetic that reads as arithmetic ------*- C++ -*-===//

#ifndef QDQ_CODEGEN_EMIT_INDEX_H
#define QDQ_CODEGEN_EMIT_INDEX_H

#include "qdq/Builders/Sizes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::qdq {

/// An index that is not negative. Each operator builds and folds an `arith` op
/// at the builder's current position.
class Index {
public:
  /// The other side of an operator: an index or a number.
  struct Operand {
    Operand(const Index &index) : value(index.value) {}
    Operand(int64_t number) : number(number) {}

    Value value;
    int64_t number = 0;
  };

  Index(ImplicitLocOpBuilder &b, Value value) : b(&b), value(value) {}
  Index(ImplicitLocOpBuilder &b, int64_t number)
      : Index(b, buildIndex(b, number)) {}

  operator Value() const { return value; }
  std::optional<int64_t> getConstant() const {
    return getConstantIntValue(value);
  }

  Index operator+(Operand other) const { return apply<arith::AddIOp>(other); }
  Index operator-(Operand other) const { return apply<arith::SubIOp>(other); }
  Index operator*(Operand other) const { return apply<arith::MulIOp>(other); }
  Index operator/(Operand other) const { return apply<arith::DivUIOp>(other); }
  Index operator%(Operand other) const { return apply<arith::RemUIOp>(other); }
  Index operator^(Operand other) const { return apply<arith::XOrIOp>(other); }
  Index min(Operand other) const { return apply<arith::MinUIOp>(other); }
  Index max(Operand other) const { return apply<arith::MaxUIOp>(other); }
  Index ceilDiv(Operand other) const { return (*this + other - 1) / other; }
  Index roundUp(Operand other) const { return ceilDiv(other) * other; }

  Value operator<(Operand other) const {
    return b->createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, value,
                                          get(other));
  }
  Value differsFrom(Operand other) const {
    return b->createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ne, value,
                                          get(other));
  }

private:
  Value get(Operand operand) const {
    return operand.value ? operand.value : buildIndex(*b, operand.number);
  }
  template <typename Op>
  Index apply(Operand other) const {
    return {*b, b->createOrFold<Op>(value, get(other))};
  }

  ImplicitLocOpBuilder *b;
  Value value;
};

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_EMIT_INDEX_H

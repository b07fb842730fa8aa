//===- ZeroPoints.cpp - Zero points, outside the loop over K --------------===//

#include "qdq/Codegen/Emit/ZeroPoints.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

Value qdq::correctForZeroPoints(ImplicitLocOpBuilder &b, Value accumulator,
                                ZeroPointTerm lhs, ZeroPointTerm rhs,
                                Value sizeK) {
  auto subtractProduct = [&](Value from, Value x, Value y) -> Value {
    return arith::SubIOp::create(b, from, arith::MulIOp::create(b, x, y));
  };
  if (lhs.zeroPoint)
    accumulator = subtractProduct(accumulator, lhs.zeroPoint, lhs.otherSum);
  if (!rhs.zeroPoint)
    return accumulator;
  Value rowSum = lhs.zeroPoint
                     ? subtractProduct(rhs.otherSum, sizeK, lhs.zeroPoint)
                     : rhs.otherSum;
  return subtractProduct(accumulator, rhs.zeroPoint, rowSum);
}

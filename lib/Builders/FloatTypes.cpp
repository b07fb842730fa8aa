//===- FloatTypes.cpp - Promoting and casting float tensors ---------------===//

#include "qdq/Builders/FloatTypes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qdq;

Type qdq::promote(Type lhs, Type rhs) {
  if (!lhs || !rhs || lhs == rhs)
    return lhs ? lhs : rhs;
  unsigned left = lhs.getIntOrFloatBitWidth();
  unsigned right = rhs.getIntOrFloatBitWidth();
  if (left == right)
    return Float32Type::get(lhs.getContext());
  return left > right ? lhs : rhs;
}

Type qdq::withElementType(Value tensor, Type elementType) {
  auto shaped = dyn_cast<ShapedType>(tensor.getType());
  return shaped ? shaped.cloneWith(std::nullopt, elementType) : elementType;
}

Value qdq::buildFloatCast(ImplicitLocOpBuilder &b, Value value,
                          Type elementType) {
  Type source = getElementTypeOrSelf(value);
  Type wide = promote(source, elementType);
  if (wide != source)
    value = arith::ExtFOp::create(b, withElementType(value, wide), value);
  if (wide != elementType)
    value =
        arith::TruncFOp::create(b, withElementType(value, elementType), value);
  return value;
}

Value qdq::markImplicitCasts(Value source, Value result) {
  // A cast of a constant may have been folded, and then has no operand.
  for (Operation *op = result.getDefiningOp();
       op && op != source.getDefiningOp() && op->getNumOperands() == 1;
       op = op->getOperand(0).getDefiningOp())
    op->setDiscardableAttr(kImplicitCastAttrName,
                           UnitAttr::get(op->getContext()));
  return result;
}

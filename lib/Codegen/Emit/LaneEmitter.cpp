//===- LaneEmitter.cpp - Generic ops, a vector at a time ------------------===//

#include "qdq/Codegen/Emit/LaneEmitter.h"
#include "qdq/Codegen/Emit/RowPlan.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

LaneEmitter::LaneEmitter(KernelBuilder &k, const VectorStep &step)
    : k(k), b(k.b), start(step.start), mask(step.mask), outside(step.outside) {}

LaneEmitter::LaneEmitter(KernelBuilder &k) : k(k), b(k.b) {}

void LaneEmitter::setPoint(ArrayRef<Value> position,
                           std::optional<unsigned> laneLoop) {
  point.clear();
  for (Value index : position)
    point.push_back(index ? index : constant(b.getIndexType(), 0));
  if (laneLoop)
    point[*laneLoop] = {start, constant(b.getIndexType(), 1).value};
}

LaneEmitter::Point LaneEmitter::getPoint(GenericOp member) {
  Point own;
  for (int64_t loop : getStageLoops(member))
    own.push_back(loop == kUnitLoop ? constant(b.getIndexType(), 0)
                                    : point[loop]);
  return own;
}

/// Rounds down, as an affine map does.
Lanes LaneEmitter::divide(Lanes dividend, Lanes divisor, bool wantsRemainder) {
  if (std::optional<Lanes> result =
          divideLaneLoop(dividend, divisor, wantsRemainder))
    return *result;
  int64_t number = getConstantIntValue(divisor.value).value_or(0);
  Lanes quotient =
      number > 0 && llvm::isPowerOf2_64(number)
          ? binary<arith::ShRSIOp>(
                dividend, constant(b.getIndexType(), llvm::Log2_64(number)))
          : binary<arith::FloorDivSIOp>(dividend, divisor);
  if (!wantsRemainder)
    return quotient;
  return binary<arith::SubIOp>(dividend,
                               binary<arith::MulIOp>(quotient, divisor));
}

Lanes LaneEmitter::evaluate(AffineExpr expr, const Point &loops) {
  if (auto loop = dyn_cast<AffineDimExpr>(expr))
    return loops[loop.getPosition()];
  if (auto number = dyn_cast<AffineConstantExpr>(expr))
    return constant(b.getIndexType(), number.getValue());
  auto operation = cast<AffineBinaryOpExpr>(expr);
  Lanes lhs = evaluate(operation.getLHS(), loops);
  Lanes rhs = evaluate(operation.getRHS(), loops);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return binary<arith::AddIOp>(lhs, rhs);
  case AffineExprKind::Mul:
    return binary<arith::MulIOp>(lhs, rhs);
  case AffineExprKind::CeilDiv:
    return binary<arith::CeilDivSIOp>(lhs, rhs);
  default:
    return divide(lhs, rhs, expr.getKind() == AffineExprKind::Mod);
  }
}

LaneEmitter::Point LaneEmitter::getIndices(AffineMap map, const Point &loops) {
  Point indices;
  for (AffineExpr expr : map.getResults())
    indices.push_back(evaluate(expr, loops));
  return indices;
}

Lanes LaneEmitter::read(GenericOp member, OpOperand &operand) {
  return evaluate(
      operand.get(),
      getIndices(member.getMatchingIndexingMap(&operand), getPoint(member)));
}

Lanes LaneEmitter::read(IndexedTensor operand) {
  return evaluate(operand.tensor, getIndices(operand.map, point));
}

Lanes LaneEmitter::compute(GenericOp member, Value inBody) {
  return emitBody(member, getPoint(member), inBody);
}

void LaneEmitter::define(Value tensor, Lanes value,
                         function_ref<Point()> getPosition) {
  bind(tensor, value);
  if (!k.getBuffer(tensor))
    return;
  auto write = [&] { store(tensor, getPosition(), value); };
  if (storeGuard)
    k.when(storeGuard, write);
  else
    write();
}

void LaneEmitter::define(GenericOp member, Lanes value) {
  define(member.getResult(0), value, [&] {
    return getIndices(member.getIndexingMapsArray().back(), getPoint(member));
  });
}

void LaneEmitter::define(IndexedTensor result, Lanes value) {
  define(result.tensor, value, [&] { return getIndices(result.map, point); });
}

void LaneEmitter::storeFirstTerm(GenericOp member) {
  Value isFirst = storeGuard ? storeGuard : constant(b.getI1Type(), 1).value;
  for (auto [position, isReduced] :
       llvm::zip_equal(getPoint(member), member.getIteratorTypesArray()))
    if (isReduced == utils::IteratorType::reduction)
      isFirst = arith::AndIOp::create(b, isFirst, k.index(position.value) < 1);
  llvm::SaveAndRestore guard(storeGuard, isFirst);
  define(member, compute(member, getReducedElement(member)));
}

void LaneEmitter::run(GenericOp member) {
  if (member->hasAttr(kFlagsAttrName))
    raiseFlags(member);
  else if (member->hasAttr(kUniformAttrName))
    storeFirstTerm(member);
  else
    define(member, compute(member));
}

void LaneEmitter::update(const ScatterNest &nest) {
  Frame frame{nullptr, point, DenseMap<Value, Lanes>()};
  for (auto [loop, position] : llvm::zip_equal(nest.loops, point))
    frame.values[scf::ForOp(loop).getInductionVar()] = position;
  emitBlock(frame, *nest.write->getBlock(), nullptr);
}

Lanes LaneEmitter::locate(IndexedTensor operand) {
  return getOffset(operand.tensor, getIndices(operand.map, point));
}

std::pair<Lanes, Lanes> LaneEmitter::locate(IndexedTensor operand,
                                            tensor::ExtractOp read,
                                            Value condition) {
  auto op = read->getParentOfType<GenericOp>();
  Frame frame{op, getIndices(operand.map, point), DenseMap<Value, Lanes>()};
  emitBlock(frame, *op.getBody(), op.getBody()->findAncestorOpInBlock(*read));
  Point indices;
  for (Value index : read.getIndices())
    indices.push_back(evaluate(frame, index));
  return {getOffset(read.getTensor(), indices),
          condition ? evaluate(frame, condition) : Lanes()};
}

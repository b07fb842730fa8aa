//===- LaneArithmetic.cpp - Ops on scalars, progressions and vectors ------===//

#include "qdq/Codegen/Emit/LaneEmitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;

/// Builds an op by name, and folds it if it can.
static Value create(ImplicitLocOpBuilder &b, OperationName name,
                    ValueRange operands, Type type, DictionaryAttr attributes) {
  OperationState state(b.getLoc(), name);
  state.addOperands(operands);
  state.addTypes(type);
  if (attributes)
    state.addAttributes(attributes.getValue());
  Operation *op = b.create(state);
  SmallVector<Value> folded;
  if (failed(b.tryFold(op, folded)) || folded.empty())
    return op->getResult(0);
  op->erase();
  return folded[0];
}

SmallVector<int64_t>
LaneEmitter::mapLanes(function_ref<int64_t(int64_t)> function) const {
  return llvm::map_to_vector(llvm::seq(numLanes), function);
}

Value LaneEmitter::buildPerLane(Type type,
                                function_ref<int64_t(int64_t)> function) {
  SmallVector<Attribute> numbers;
  for (int64_t number : mapLanes(function))
    numbers.push_back(b.getIntegerAttr(type, number));
  return arith::ConstantOp::create(
      b, DenseElementsAttr::get(getVectorType(type), numbers));
}

Value LaneEmitter::buildUniform(function_ref<Value()> build) {
  OpBuilder::InsertionGuard guard(b);
  if (outside.isSet())
    b.restoreInsertionPoint(outside);
  return build();
}

Lanes LaneEmitter::constant(Type type, int64_t value) {
  return buildUniform([&] {
    return arith::ConstantOp::create(b, b.getIntegerAttr(type, value));
  });
}

Value LaneEmitter::toVector(Lanes lanes) {
  if (lanes.isVector())
    return lanes.value;
  VectorType type = getVectorType(lanes.value.getType());
  Value first = vector::BroadcastOp::create(b, type, lanes.value);
  if (isSameInStep(lanes))
    return first;
  Value numbers = buildPerLane(type.getElementType(),
                               [&](int64_t lane) { return lane / lanes.run; });
  return arith::AddIOp::create(
      b, first, arith::MulIOp::create(b, numbers, toVector(lanes.step)));
}

/// Keeps a linear integer linear where it can, so that a read stays a plain
/// vector load.
std::optional<Lanes> LaneEmitter::applyLinear(OperationName name,
                                              ArrayRef<Lanes> operands,
                                              Type type) {
  auto is = [&](StringRef other) { return name.getStringRef() == other; };
  if (llvm::any_of(operands, [](Lanes x) { return x.isVector(); }) ||
      !(type.isIndex() || type.isInteger(64)))
    return std::nullopt;
  auto firstOf = [](Lanes x) { return x.value; };
  int64_t run = numLanes;
  for (Lanes operand : operands)
    run = operand.step ? std::min(run, operand.run) : run;
  SmallVector<Lanes> steps;
  for (Lanes operand : operands) {
    if (operand.step && operand.run != run && operand.run != numLanes)
      return std::nullopt;
    if (operand.step && operand.run == run)
      steps.emplace_back(operand.step);
    else if (is(arith::MulIOp::getOperationName()))
      steps.push_back(operand);
    else if (operand.value.getType() == type)
      steps.push_back(constant(type, 0));
  }
  bool isScaled = is(arith::MulIOp::getOperationName()) &&
                  (operands[0].isUniform() || operands[1].isUniform());
  if (!isScaled && !is(arith::AddIOp::getOperationName()) &&
      !is(arith::SubIOp::getOperationName()) &&
      !is(arith::IndexCastOp::getOperationName()))
    return std::nullopt;
  Value step = apply(name, steps, type, nullptr).value;
  return Lanes(
      create(b, name, llvm::map_to_vector(operands, firstOf), type, nullptr),
      step, run);
}

/// Divides the lane loop itself by a constant, without a vector of divisions. A
/// step starts at a multiple of the number of lanes.
std::optional<Lanes> LaneEmitter::divideLaneLoop(Lanes dividend, Lanes divisor,
                                                 bool wantsRemainder) {
  int64_t number = getConstantIntValue(divisor.value).value_or(0);
  if (dividend.value != start || !dividend.isAdjacent() ||
      !divisor.isUniform() || number < 1 || !llvm::isInt<30>(number))
    return std::nullopt;
  Index first = k.index(start);
  if (!wantsRemainder) {
    if (number % numLanes != 0 && numLanes % number != 0)
      return std::nullopt;
    // Where nothing is hoisted, what is the same in a step is uniform.
    if (number % numLanes == 0 && !outside.isSet())
      return Lanes(first / number);
    return Lanes(first / number, dividend.step, std::min(number, numLanes));
  }
  if (number % numLanes == 0)
    return Lanes(first % number, dividend.step);
  Type i32 = b.getI32Type();
  Value sum = buildPerLane(i32, [&](int64_t lane) { return lane % number; });
  if (numLanes % number != 0) {
    sum = arith::AddIOp::create(
        b, sum,
        toVector(Value(arith::IndexCastOp::create(b, i32, first % number))));
    sum = arith::MinUIOp::create(
        b, sum, arith::SubIOp::create(b, sum, toVector(constant(i32, number))));
  }
  return Lanes(
      arith::IndexCastOp::create(b, getVectorType(b.getIndexType()), sum));
}

Lanes LaneEmitter::apply(OperationName name, ArrayRef<Lanes> operands,
                         Type type, DictionaryAttr attributes) {
  // A divisor of 0 traps, even in a lane that is not active.
  bool mayTrap = name.getDialectNamespace() == "arith" && type.isIntOrIndex() &&
                 (name.getStringRef().contains("div") ||
                  name.getStringRef().contains("rem")) &&
                 getConstantIntValue(operands[1].value).value_or(0) == 0;
  if (llvm::all_of(operands, [](Lanes x) { return x.isUniform(); }) &&
      !(mayTrap && isConditional))
    return buildUniform([&] {
      return create(
          b, name,
          llvm::map_to_vector(operands, [](Lanes x) { return x.value; }), type,
          attributes);
    });
  if (std::optional<Lanes> linear = applyLinear(name, operands, type))
    return *linear;
  if (name.getStringRef() == arith::RemUIOp::getOperationName())
    if (std::optional<Lanes> remainder =
            divideLaneLoop(operands[0], operands[1], /*wantsRemainder=*/true))
      return *remainder;

  SmallVector<Value> vectors =
      llvm::map_to_vector(operands, [&](Lanes x) { return toVector(x); });
  if (mayTrap && mask)
    vectors[1] = arith::SelectOp::create(b, mask, vectors[1],
                                         toVector(constant(type, 1)));
  return create(b, name, vectors, getVectorType(type), attributes);
}

/// Whether `index` is a multiple of the number of lanes.
bool LaneEmitter::isAligned(Value index) const {
  if (std::optional<int64_t> number = getConstantIntValue(index))
    return *number % numLanes == 0;
  Operation *op = index.getDefiningOp();
  return index == start ||
         (isa_and_present<arith::AddIOp, arith::SubIOp, arith::XOrIOp>(op) &&
          isAligned(op->getOperand(1)) && isAligned(op->getOperand(0)));
}

/// Whether a truth value changes from step to step, but not within one, as at
/// the seam of two joined tensors.
bool LaneEmitter::decidesWholeStep(Operation *op,
                                   ArrayRef<Lanes> operands) const {
  if (!op->getResult(0).getType().isInteger(1) ||
      llvm::all_of(operands, [](Lanes x) { return x.isUniform(); }))
    return false;
  if (isa<arith::AndIOp>(op))
    return isSameInStep(operands[0]) && isSameInStep(operands[1]);
  auto comparison = dyn_cast<arith::CmpIOp>(op);
  return comparison && comparison.getPredicate() == arith::CmpIPredicate::ult &&
         operands[0].isAdjacent() && operands[1].isUniform() &&
         isAligned(operands[0].value) && isAligned(operands[1].value);
}

Lanes LaneEmitter::apply(Operation *op, ArrayRef<Lanes> operands) {
  if (decidesWholeStep(op, operands))
    return {create(b, op->getName(), {operands[0].value, operands[1].value},
                   b.getI1Type(), op->getAttrDictionary()),
            constant(b.getI1Type(), 0).value, numLanes};
  return apply(op->getName(), operands, op->getResult(0).getType(),
               op->getAttrDictionary());
}

Lanes LaneEmitter::add(Lanes lhs, Lanes rhs) {
  return isa<FloatType>(getElementTypeOrSelf(lhs.value))
             ? binary<arith::AddFOp>(lhs, rhs)
             : binary<arith::AddIOp>(lhs, rhs);
}

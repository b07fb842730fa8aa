//===- LaneEmitter.cpp - Generic ops, a vector at a time ------------------===//

#include "qdq/Codegen/Common/LaneEmitter.h"
#include "qdq/Codegen/Common/Reads.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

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

LaneEmitter::LaneEmitter(KernelBuilder &kernel, const VectorStep &step)
    : kernel(kernel), b(kernel.b), start(step.start), mask(step.mask),
      outside(step.outside) {}

LaneEmitter::LaneEmitter(KernelBuilder &kernel) : kernel(kernel), b(kernel.b) {}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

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
  Index first = kernel.index(start);
  if (!wantsRemainder) {
    if (number % numLanes != 0 && numLanes % number != 0)
      return std::nullopt;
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

template <typename Op>
Lanes LaneEmitter::binary(Lanes lhs, Lanes rhs) {
  return apply(OperationName(Op::getOperationName(), b.getContext()),
               {lhs, rhs}, b.getIndexType(), nullptr);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Value LaneEmitter::getMask() {
  return mask ? mask : toVector(constant(b.getI1Type(), 1));
}

Lanes LaneEmitter::getOffset(Value tensor, const Point &indices) {
  if (const RowWindow *window = kernel.getWindow(tensor)) {
    Lanes row =
        binary<arith::SubIOp>(indices[indices.size() - 2], window->firstRow);
    return binary<arith::AddIOp>(binary<arith::MulIOp>(row, window->rowStride),
                                 indices.back());
  }
  Lanes offset = constant(b.getIndexType(), 0);
  for (auto [axis, index] : llvm::enumerate(indices)) {
    auto position = static_cast<int64_t>(axis);
    Value size = buildUniform([&] { return kernel.getSize(tensor, position); });
    offset = binary<arith::AddIOp>(binary<arith::MulIOp>(offset, size), index);
  }
  return offset;
}

/// Reads the few adjacent elements that runs of lanes share.
Value LaneEmitter::loadRuns(Value buffer, VectorType type, Lanes offset) {
  if (offset.run == numLanes)
    return toVector(Value(memref::LoadOp::create(b, buffer, offset.value)));
  Value few = kernel.loadVector(type.getElementType(), numLanes / offset.run,
                                buffer, offset.value);
  return vector::ShuffleOp::create(
      b, few, few, mapLanes([&](int64_t lane) { return lane / offset.run; }));
}

Lanes LaneEmitter::load(Value tensor, const Point &indices) {
  Value buffer = kernel.getBuffer(tensor);
  Lanes offset = getOffset(tensor, indices);
  Type element = getTensorType(tensor).getElementType();
  VectorType type = getVectorType(getStorageType(element));
  auto loadScalar = [&](Value at) -> Value {
    return memref::LoadOp::create(b, buffer, at);
  };

  RankedTensorType whole = getTensorType(tensor);
  int64_t size = whole.hasStaticShape() ? whole.getNumElements() : 0;

  if (offset.isVector() && element.isF32() && size > 0 &&
      size <= kMostTableEntries)
    if (Value entries = kernel.lookUp(buffer, size, offset.value, outside))
      return entries;

  auto place =
      static_cast<uint64_t>(getConstantIntValue(offset.value).value_or(-1));
  Value loaded;
  if (offset.isUniform() &&
      (!isConditional || place < static_cast<uint64_t>(size))) {
    loaded = buildUniform([&] { return loadScalar(offset.value); });
  } else if ((offset.step && offset.run == numLanes && !isConditional) ||
             (offset.run > 1 && isOneInteger(offset.step) && !mask)) {
    loaded = loadRuns(buffer, type, offset);
  } else if (offset.isAdjacent()) {
    loaded = mask ? Value(vector::MaskedLoadOp::create(
                        b, type, buffer, offset.value, mask, kernel.zero(type)))
                  : vector::LoadOp::create(b, type, buffer, offset.value);
  } else if (offset.step && !mask) {
    // Faster than a gather, which moves each address out of a vector.
    SmallVector<Value> elements;
    for (int64_t lane : llvm::seq(numLanes))
      elements.push_back(
          loadScalar(kernel.index(offset.value) +
                     kernel.index(offset.step) * (lane / offset.run)));
    loaded = vector::FromElementsOp::create(b, type, elements);
  } else {
    loaded = vector::GatherOp::create(b, type, buffer, {kernel.index(0)},
                                      toVector(offset), getMask(),
                                      kernel.zero(type));
  }
  if (!element.isInteger(1))
    return loaded;
  auto predicate =
      arith::CmpIPredicateAttr::get(b.getContext(), arith::CmpIPredicate::ne);
  return apply(OperationName(arith::CmpIOp::getOperationName(), b.getContext()),
               {loaded, constant(b.getI8Type(), 0)}, element,
               b.getDictionaryAttr({{"predicate", predicate}}));
}

void LaneEmitter::store(Value tensor, const Point &indices, Lanes value) {
  Value buffer = kernel.getBuffer(tensor);
  Lanes offset = getOffset(tensor, indices);
  if (getTensorType(tensor).getElementType().isInteger(1))
    value =
        apply(OperationName(arith::ExtUIOp::getOperationName(), b.getContext()),
              value, b.getI8Type(), nullptr);
  if (offset.isUniform()) {
    // The loop across the lanes has length 1, or there is none.
    Value scalar = value.isVector()
                       ? Value(vector::ExtractOp::create(b, value.value, 0))
                       : value.value;
    memref::StoreOp::create(b, scalar, buffer, offset.value);
  } else if (!offset.isAdjacent()) {
    vector::ScatterOp::create(b, Type(), buffer, {kernel.index(0)},
                              toVector(offset), getMask(), toVector(value));
  } else if (mask) {
    vector::MaskedStoreOp::create(b, buffer, offset.value, mask,
                                  toVector(value));
  } else {
    vector::StoreOp::create(b, toVector(value), buffer, offset.value);
  }
}

//===----------------------------------------------------------------------===//
// Points
//===----------------------------------------------------------------------===//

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

//===----------------------------------------------------------------------===//
// Bodies
//===----------------------------------------------------------------------===//

Lanes LaneEmitter::evaluate(Value tensor, const Point &indices) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type)
    return kernel.getScalar(tensor);
  if (auto member = known.find(tensor); member != known.end())
    return member->second;
  if (tensor.getDefiningOp<tensor::EmptyOp>())
    return buildUniform([&] { return kernel.zero(type.getElementType()); });
  auto op = tensor.getDefiningOp<GenericOp>();
  if (!op || kernel.getWindow(tensor))
    return load(tensor, indices);

  Point loops(op.getNumLoops());
  for (auto [expr, index] :
       llvm::zip_equal(op.getIndexingMapsArray().back().getResults(), indices))
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      loops[loop.getPosition()] = index;
  return emitBody(op, std::move(loops), nullptr);
}

/// Operands are read on first use, since some only give an op its sizes.
Lanes LaneEmitter::evaluate(Frame &frame, Value scalar) {
  if (Value outer = kernel.getScalar(scalar))
    return outer;
  if (auto found = frame.values.find(scalar); found != frame.values.end())
    return found->second;
  OpOperand *operand =
      frame.op.getMatchingOpOperand(cast<BlockArgument>(scalar));
  Lanes element = evaluate(
      operand->get(),
      getIndices(frame.op.getMatchingIndexingMap(operand), frame.point));
  // Under a condition, it holds only some lanes.
  if (!isConditional)
    frame.values[scalar] = element;
  return element;
}

/// All lanes go the same way, and so need no masks.
void LaneEmitter::emitBranch(Frame &frame, Operation *op, Value condition) {
  SmallVector<Type> types =
      llvm::map_to_vector(op->getResultTypes(), [&](Type type) -> Type {
        return getVectorType(type);
      });
  auto branch = scf::IfOp::create(b, types, condition, /*addThenBlock=*/true,
                                  /*addElseBlock=*/!op->getRegion(1).empty());
  for (auto [from, to] :
       llvm::zip_equal(op->getRegions(), branch->getRegions())) {
    if (from.empty())
      continue;
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(&to.front());
    llvm::SaveAndRestore inPlace(outside, OpBuilder::InsertPoint());
    Frame inner = frame;
    emitBlock(inner, from.front(), nullptr);
    scf::YieldOp::create(
        b, llvm::map_to_vector(from.front().getTerminator()->getOperands(),
                               [&](Value yielded) {
                                 return toVector(evaluate(inner, yielded));
                               }));
  }
  for (auto [result, lanes] :
       llvm::zip_equal(op->getResults(), branch.getResults()))
    frame.values[result] = Value(lanes);
}

void LaneEmitter::emitIf(Frame &frame, Operation *op) {
  auto branch = cast<scf::IfOp>(op);
  Lanes decision = evaluate(frame, branch.getCondition());
  if (isSameInStep(decision) && !isConditional)
    return emitBranch(frame, op, decision.value);
  Value condition = toVector(decision);
  SmallVector<SmallVector<Value>, 2> yields;
  for (Region &region : branch->getRegions()) {
    if (region.empty())
      continue;
    Value taken = condition;
    if (!yields.empty())
      taken =
          arith::XOrIOp::create(b, taken, toVector(constant(b.getI1Type(), 1)));
    {
      llvm::SaveAndRestore conditional(isConditional, true);
      llvm::SaveAndRestore<Value> narrowed(
          mask, mask ? arith::AndIOp::create(b, mask, taken) : taken);
      emitBlock(frame, region.front(), nullptr);
    }
    yields.push_back(llvm::map_to_vector(
        region.front().getTerminator()->getOperands(),
        [&](Value yielded) { return toVector(evaluate(frame, yielded)); }));
  }
  for (auto [index, result] : llvm::enumerate(branch.getResults()))
    frame.values[result] = Value(arith::SelectOp::create(
        b, condition, yields[0][index], yields[1][index]));
}

/// If the lanes have bounds of their own, the loop runs as long as the longest
/// needs, with the others masked.
void LaneEmitter::emitLoop(Frame &frame, scf::ForOp loop) {
  Lanes begin = evaluate(frame, loop.getLowerBound());
  Lanes length =
      binary<arith::SubIOp>(evaluate(frame, loop.getUpperBound()), begin);
  bool isShared = length.isUniform() && !isConditional;
  Value numSteps = length.value;
  if (!isShared) {
    Value lengths = toVector(length);
    numSteps = vector::ReductionOp::create(
        b, vector::CombiningKind::MAXSI,
        arith::SelectOp::create(b, getMask(), lengths,
                                kernel.zero(lengths.getType())));
  }
  auto evaluateAll = [&](Frame &scope, ValueRange values) {
    return llvm::map_to_vector(
        values, [&](Value value) { return toVector(evaluate(scope, value)); });
  };
  SmallVector<Value> results = kernel.forRange(
      kernel.index(0), kernel.index(numSteps), 1,
      evaluateAll(frame, loop.getInitArgs()),
      [&](Index step, ValueRange soFar) {
        llvm::SaveAndRestore inPlace(outside, OpBuilder::InsertPoint());
        Value active = mask;
        if (!isShared)
          active = arith::AndIOp::create(
              b, getMask(),
              arith::CmpIOp::create(b, arith::CmpIPredicate::slt,
                                    toVector(step), toVector(length)));
        llvm::SaveAndRestore conditional(isConditional, !isShared);
        llvm::SaveAndRestore narrowed(mask, active);
        Frame inner = frame;
        inner.values[loop.getInductionVar()] =
            binary<arith::AddIOp>(begin, step);
        for (auto [argument, value] :
             llvm::zip_equal(loop.getRegionIterArgs(), soFar))
          inner.values[argument] = value;
        emitBlock(inner, *loop.getBody(), nullptr);
        SmallVector<Value> next = evaluateAll(inner, loop.getYieldedValues());
        if (!isShared)
          for (auto [value, former] : llvm::zip_equal(next, soFar))
            value = arith::SelectOp::create(b, active, value, former);
        return next;
      });
  for (auto [result, lanes] : llvm::zip_equal(loop.getResults(), results))
    frame.values[result] = lanes;
}

void LaneEmitter::emitAssert(Frame &frame, Operation *op) {
  auto check = cast<cf::AssertOp>(op);
  Lanes holds = evaluate(frame, check.getArg());
  if (holds.isUniform() && !isConditional) {
    buildUniform([&] {
      cf::AssertOp::create(b, holds.value, check.getMsg());
      return Value();
    });
    return;
  }

  Value fails = arith::SelectOp::create(
      b, toVector(holds), toVector(constant(b.getI1Type(), 0)), getMask());
  // Repeat the comparison for a lane that failed, whose numbers the error
  // shows.
  SmallVector<Value> compared;
  auto comparison = check.getArg().getDefiningOp<arith::CmpIOp>();
  if (comparison)
    for (Value operand : comparison.getOperands())
      compared.push_back(toVector(evaluate(frame, operand)));
  using Kind = vector::CombiningKind;
  kernel.when(vector::ReductionOp::create(b, Kind::OR, fails), [&] {
    Value numbers = toVector({kernel.index(0), kernel.index(1)});
    Value lane = vector::ReductionOp::create(
        b, Kind::MAXUI,
        arith::SelectOp::create(b, fails, numbers,
                                kernel.zero(numbers.getType())));
    for (Value &operand : compared)
      operand = vector::ExtractOp::create(b, operand, OpFoldResult(lane));
    Value failed = comparison
                       ? arith::CmpIOp::create(b, comparison.getPredicate(),
                                               compared[0], compared[1])
                       : kernel.zero(b.getI1Type());
    cf::AssertOp::create(b, failed, check.getMsg());
  });
}

/// An exchange along the lanes is a shuffle of one whole vector, which is
/// computed once for all the reads that it serves.
Lanes LaneEmitter::emitRead(Frame &frame, tensor::ExtractOp read,
                            Point indices) {
  Value tensor = read.getTensor();
  Exchange exchange = matchExchange(read);
  Lanes place = exchange.place ? evaluate(frame, exchange.place) : Lanes();
  if (!place.value || !place.isAdjacent() || !isAligned(place.value) ||
      isConditional || getTensorType(tensor).getShape().back() <= 0 ||
      getTensorType(tensor).getShape().back() % numLanes != 0 ||
      !llvm::all_of(ArrayRef(indices).drop_back(),
                    [](Lanes index) { return index.isUniform(); }))
    return evaluate(tensor, indices);

  int64_t within = exchange.distance % numLanes,
          across = exchange.distance - within;
  auto *found = llvm::find_if(frame.exchanged, [&](auto &entry) {
    Exchange other = matchExchange(entry.first);
    return entry.first.getTensor() == tensor && other.place == exchange.place &&
           other.distance / numLanes == across / numLanes &&
           llvm::equal(entry.first.getIndices().drop_back(),
                       read.getIndices().drop_back());
  });
  if (found == frame.exchanged.end()) {
    if (across > 0)
      place.value = arith::XOrIOp::create(
          b, place.value, constant(b.getIndexType(), across).value);
    indices.back() = place;
    found = &frame.exchanged.emplace_back(read, evaluate(tensor, indices));
  }
  if (within == 0)
    return found->second;
  Value whole = toVector(found->second);
  return Value(vector::ShuffleOp::create(
      b, whole, whole, mapLanes([&](int64_t lane) { return lane ^ within; })));
}

void LaneEmitter::emitBlock(Frame &frame, Block &block, Operation *skipped) {
  for (Operation &op : block.without_terminator()) {
    if (&op == skipped)
      continue;
    auto evaluateAll = [&](ValueRange values) {
      return Point(llvm::map_range(
          values, [&](Value value) { return evaluate(frame, value); }));
    };
    Lanes result;
    if (isa<scf::IfOp>(op))
      emitIf(frame, &op);
    else if (auto loop = dyn_cast<scf::ForOp>(op))
      emitLoop(frame, loop);
    else if (auto write = dyn_cast<tensor::InsertOp>(op))
      store(write.getDest(), evaluateAll(write.getIndices()),
            evaluate(frame, write.getScalar()));
    else if (isa<cf::AssertOp>(op))
      emitAssert(frame, &op);
    else if (isa<UnrealizedConversionCastOp>(op))
      result = evaluate(frame, op.getOperand(0));
    else if (auto index = dyn_cast<linalg::IndexOp>(op))
      result = frame.point[index.getDim()];
    else if (auto read = dyn_cast<tensor::ExtractOp>(op))
      result = emitRead(frame, read, evaluateAll(read.getIndices()));
    else
      result = apply(&op, evaluateAll(op.getOperands()));
    if (result.value)
      frame.values[op.getResult(0)] = result;
  }
}

/// Leaves out the combiner of a reduction if another value is `wanted`.
Lanes LaneEmitter::emitBody(GenericOp op, Point loops, Value wanted) {
  Frame frame{op, std::move(loops), DenseMap<Value, Lanes>()};
  Value yielded = op.getBody()->getTerminator()->getOperand(0);
  emitBlock(frame, *op.getBody(), wanted ? yielded.getDefiningOp() : nullptr);
  return evaluate(frame, wanted ? wanted : yielded);
}

Lanes LaneEmitter::read(GenericOp member, OpOperand &operand) {
  return evaluate(
      operand.get(),
      getIndices(member.getMatchingIndexingMap(&operand), getPoint(member)));
}

Lanes LaneEmitter::compute(GenericOp member, Value inBody) {
  return emitBody(member, getPoint(member), inBody);
}

void LaneEmitter::define(GenericOp member, Lanes value) {
  Value result = member.getResult(0);
  bind(result, value);
  if (!kernel.getBuffer(result))
    return;
  auto write = [&] {
    store(result,
          getIndices(member.getIndexingMapsArray().back(), getPoint(member)),
          value);
  };
  if (storeGuard)
    kernel.when(storeGuard, write);
  else
    write();
}

void LaneEmitter::update(const ScatterNest &nest) {
  Frame frame{nullptr, point, DenseMap<Value, Lanes>()};
  for (auto [loop, position] : llvm::zip_equal(nest.loops, point))
    frame.values[scf::ForOp(loop).getInductionVar()] = position;
  emitBlock(frame, *nest.write->getBlock(), nullptr);
}

Lanes LaneEmitter::locate(GenericOp member, OpOperand &operand) {
  return getOffset(
      operand.get(),
      getIndices(member.getMatchingIndexingMap(&operand), getPoint(member)));
}

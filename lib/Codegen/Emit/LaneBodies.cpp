//===- LaneBodies.cpp - The body of a generic op, for all lanes -----------===//

#include "qdq/Codegen/Emit/LaneEmitter.h"
#include "qdq/Codegen/IR/Reads.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

Lanes LaneEmitter::evaluate(Value tensor, const Point &indices) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type)
    return k.getScalar(tensor);
  tensor = lookThroughStages(tensor);
  if (auto member = known.find(tensor); member != known.end())
    return member->second;
  if (tensor.getDefiningOp<tensor::EmptyOp>())
    return buildUniform([&] { return k.zero(type.getElementType()); });
  auto op = tensor.getDefiningOp<GenericOp>();
  if (!op || k.isStored(tensor))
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
  if (Value outer = k.getScalar(scalar))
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
                                k.zero(lengths.getType())));
  }
  auto evaluateAll = [&](Frame &scope, ValueRange values) {
    return llvm::map_to_vector(
        values, [&](Value value) { return toVector(evaluate(scope, value)); });
  };
  SmallVector<Value> results = k.forRange(
      k.index(0), k.index(numSteps), 1, evaluateAll(frame, loop.getInitArgs()),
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
  k.when(vector::ReductionOp::create(b, Kind::OR, fails), [&] {
    Value numbers = toVector({k.index(0), k.index(1)});
    Value lane = vector::ReductionOp::create(
        b, Kind::MAXUI,
        arith::SelectOp::create(b, fails, numbers, k.zero(numbers.getType())));
    for (Value &operand : compared)
      operand = vector::ExtractOp::create(b, operand, OpFoldResult(lane));
    Value failed = comparison
                       ? arith::CmpIOp::create(b, comparison.getPredicate(),
                                               compared[0], compared[1])
                       : k.zero(b.getI1Type());
    cf::AssertOp::create(b, failed, check.getMsg());
  });
}

/// An exchange along the lanes is a shuffle of one whole vector, which is
/// computed once for all the reads that it serves.
Lanes LaneEmitter::emitRead(Frame &frame, tensor::ExtractOp read,
                            Point indices) {
  Value tensor = read.getTensor();
  Exchange exchange = matchExchange(read);
  Lanes position =
      exchange.position ? evaluate(frame, exchange.position) : Lanes();
  if (!position.value || !position.isAdjacent() || !isAligned(position.value) ||
      isConditional || getTensorType(tensor).getShape().back() <= 0 ||
      getTensorType(tensor).getShape().back() % numLanes != 0 ||
      !llvm::all_of(ArrayRef(indices).drop_back(),
                    [](Lanes index) { return index.isUniform(); }))
    return evaluate(tensor, indices);

  int64_t within = exchange.distance % numLanes,
          across = exchange.distance - within;
  auto *found = llvm::find_if(frame.exchanged, [&](auto &entry) {
    Exchange other = matchExchange(entry.first);
    return entry.first.getTensor() == tensor &&
           other.position == exchange.position &&
           other.distance / numLanes == across / numLanes &&
           llvm::equal(entry.first.getIndices().drop_back(),
                       read.getIndices().drop_back());
  });
  if (found == frame.exchanged.end()) {
    if (across > 0)
      position.value = arith::XOrIOp::create(
          b, position.value, constant(b.getIndexType(), across).value);
    indices.back() = position;
    found = &frame.exchanged.emplace_back(read, evaluate(tensor, indices));
  }
  return emitExchange(found->second, within);
}

Lanes LaneEmitter::emitExchange(Lanes value, int64_t distance) {
  if (distance >= numLanes)
    value = k.exchange(toVector(value), distance / numLanes);
  int64_t within = distance % numLanes;
  if (within == 0)
    return value;
  Value whole = toVector(value);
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
    else if (auto exchange = dyn_cast<kernel::ExchangeOp>(op))
      result = emitExchange(evaluate(frame, exchange.getValue()),
                            static_cast<int64_t>(exchange.getDistance()));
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

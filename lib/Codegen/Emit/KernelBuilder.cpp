//===- KernelBuilder.cpp - The buffers and loops of one kernel ------------===//

#include "qdq/Codegen/Emit/KernelBuilder.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;

Value LoopBuilder::zero(Type type) {
  return arith::ConstantOp::create(b, b.getZeroAttr(type));
}

Value LoopBuilder::splat(Type type, int64_t number) {
  return createScalarOrSplatConstant(b, b.getLoc(), type, number);
}

Value LoopBuilder::view(Value bytes, Index offset, Type type, Index count) {
  auto viewType =
      MemRefType::get({ShapedType::kDynamic}, type, AffineMap(),
                      cast<MemRefType>(bytes.getType()).getMemorySpace());
  return memref::ViewOp::create(b, viewType, bytes, offset, {count});
}

Value LoopBuilder::loadVector(Type elementType, int64_t length, Value memory,
                              Value offset) {
  return vector::LoadOp::create(b, VectorType::get({length}, elementType),
                                memory, offset);
}

void LoopBuilder::when(Value condition, function_ref<void()> body) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(scf::IfOp::create(b, condition).thenBlock());
  body();
}

void LoopBuilder::unless(Value condition, function_ref<void()> body) {
  when(arith::XOrIOp::create(b, condition, splat(b.getI1Type(), 1)), body);
}

SmallVector<Value>
LoopBuilder::ifElse(Value condition, function_ref<SmallVector<Value>()> then,
                    function_ref<SmallVector<Value>()> otherwise) {
  auto fill = [&](function_ref<SmallVector<Value>()> body) {
    return [this, body](OpBuilder &inner, Location) {
      OpBuilder::InsertionGuard guard(b);
      b.restoreInsertionPoint(inner.saveInsertionPoint());
      scf::YieldOp::create(b, body());
    };
  };
  return scf::IfOp::create(b, condition, fill(then), fill(otherwise))
      .getResults();
}

SmallVector<Value> LoopBuilder::forRange(
    Index begin, Index end, int64_t step, ValueRange carried,
    function_ref<SmallVector<Value>(Index, ValueRange)> body) {
  auto loop =
      scf::ForOp::create(b, begin, end, index(step), carried,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(
      b, body(index(loop.getInductionVar()), loop.getRegionIterArgs()));
  return loop.getResults();
}

void LoopBuilder::forRange(Index end, int64_t step,
                           function_ref<void(Index)> body) {
  forRange(index(0), end, step, {}, [&](Index position, ValueRange) {
    body(position);
    return SmallVector<Value>();
  });
}

SmallVector<Value>
LoopBuilder::repeatWhile(ValueRange start,
                         function_ref<Value(ValueRange)> holds,
                         function_ref<SmallVector<Value>(ValueRange)> step) {
  auto loop = scf::WhileOp::create(b, start.getTypes(), start);
  OpBuilder::InsertionGuard guard(b);
  SmallVector<Location> locations(start.size(), b.getLoc());
  Block *before =
      b.createBlock(&loop.getBefore(), {}, start.getTypes(), locations);
  scf::ConditionOp::create(b, holds(before->getArguments()),
                           before->getArguments());
  Block *after =
      b.createBlock(&loop.getAfter(), {}, start.getTypes(), locations);
  scf::YieldOp::create(b, step(after->getArguments()));
  return loop.getResults();
}

KernelBuilder::KernelBuilder(kernel::FuncOp source, Block *entry,
                             MemRefType bytesType, int64_t numLanes)
    : LoopBuilder(source.getLoc(), entry), numLanes(numLanes) {
  auto addArgument = [&](Type type) {
    return entry->addArgument(type, b.getLoc());
  };
  for (BlockArgument argument : source.getArguments()) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!type) {
      scalars[argument] = addArgument(argument.getType());
      continue;
    }
    Value bytes = addArgument(bytesType);
    Index count = index(1);
    for (int64_t size : type.getShape())
      count = count * index(argumentSizes[argument].emplace_back(
                          ShapedType::isDynamic(size)
                              ? Value(addArgument(b.getIndexType()))
                              : Value(index(size))));
    buffers[argument] =
        type.getEncoding() ? bytes
                           : view(bytes, index(0),
                                  getStorageType(type.getElementType()), count);
  }

  ValueRange results = source.front().getTerminator()->getOperands();
  for (auto [result, destination] : llvm::zip_equal(
           results, source.getArguments().take_back(results.size()))) {
    Value buffer = buffers.lookup(destination);
    setBuffer(result, buffer);
    if (Operation *member = lookThroughStages(result).getDefiningOp();
        member && member->hasAttr(kAppendsAttrName))
      destinations[member->getResult(0)] = destination;
  }
  source.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<arith::ConstantOp>(op))
      scalars[op->getResult(0)] = b.clone(*op)->getResult(0);
    return isa<kernel::KernelDialect>(op->getDialect()) ? WalkResult::advance()
                                                        : WalkResult::skip();
  });

  for (auto scatter : source.getOps<kernel::ScatterOp>()) {
    Value carried = scatter.getNest().getCarried();
    Value destination = source.getArguments().back();
    buffers.try_emplace(carried, buffers.lookup(destination));
    argumentSizes.try_emplace(carried, argumentSizes.lookup(destination));
  }
}

const RowWindow *KernelBuilder::getWindow(Value tensor) const {
  auto found = windows.find(lookThroughStages(tensor));
  return found == windows.end() ? nullptr : &found->second;
}

void KernelBuilder::setWindow(Value tensor, Value buffer, RowWindow window) {
  setBuffer(tensor, buffer);
  markStored(tensor);
  windows[lookThroughStages(tensor)] = window;
}

Index KernelBuilder::getSize(Value tensor, int64_t axis) {
  tensor = findShapeSource(tensor);
  auto empty = tensor.getDefiningOp<tensor::EmptyOp>();
  if (!empty)
    return index(argumentSizes[tensor][axis]);
  if (empty.getType().isDynamicDim(axis))
    return index(getScalar(empty.getDynamicSize(axis)));
  return index(empty.getType().getDimSize(axis));
}

Index KernelBuilder::getExtent(Value tensor, int64_t axis) {
  return getSize(destinations.lookup_or(tensor, tensor), axis);
}

Index KernelBuilder::getLoopSize(const LoopNest &nest, unsigned loop) {
  auto [tensor, axis] = nest.findAxis(loop);
  return getSize(tensor, axis);
}

Index KernelBuilder::countPoints(const LoopNest &nest,
                                 ArrayRef<unsigned> loops) {
  Index count = index(1);
  for (unsigned loop : loops)
    count = count * getLoopSize(nest, loop);
  return count;
}

void KernelBuilder::locate(const LoopNest &nest, ArrayRef<unsigned> loops,
                           Index flat, MutableArrayRef<Value> point) {
  for (unsigned loop : llvm::reverse(loops)) {
    // An empty loop has no points, but constants fold before that shows.
    Index size = getLoopSize(nest, loop);
    size = size.getConstant() == 0 ? index(1) : size;
    point[loop] = loop == loops.front() ? flat : flat % size;
    flat = flat / size;
  }
}

LogicalResult qdq::replaceKernel(
    SymbolTable &symbols, kernel::FuncOp source,
    function_ref<LogicalResult(kernel::FuncOp, func::FuncOp)> emit) {
  OwningOpRef<func::FuncOp> function =
      func::FuncOp::create(source.getLoc(), source.getName(),
                           FunctionType::get(source.getContext(), {}, {}));
  function->setPrivate();
  function->addEntryBlock();
  if (failed(emit(source, *function)))
    return failure();
  Block::iterator position = std::next(source->getIterator());
  symbols.erase(source);
  symbols.insert(function.release(), position);
  return success();
}

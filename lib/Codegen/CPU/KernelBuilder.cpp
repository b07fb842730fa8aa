//===- KernelBuilder.cpp - The buffers and loops of one kernel ------------===//

#include "KernelBuilder.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

Value LoopBuilder::zero(Type type) {
  return arith::ConstantOp::create(b, b.getZeroAttr(type));
}

Value LoopBuilder::view(Value bytes, Index offset, Type type, Index count) {
  return memref::ViewOp::create(
      b, MemRefType::get({ShapedType::kDynamic}, type), bytes, offset, {count});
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

KernelBuilder::KernelBuilder(func::FuncOp source, func::FuncOp target)
    : LoopBuilder(source.getLoc(), &target.front()) {
  auto addArgument = [&](Type type) {
    return target.front().addArgument(type, b.getLoc());
  };
  for (BlockArgument argument : source.getArguments()) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!type) {
      scalars[argument] = addArgument(argument.getType());
      continue;
    }
    Value bytes = addArgument(getBytesType(b.getContext()));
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
  target.setType(b.getFunctionType(target.front().getArgumentTypes(), {}));

  ValueRange results = source.front().getTerminator()->getOperands();
  for (auto [result, destination] : llvm::zip_equal(
           results, source.getArguments().take_back(results.size()))) {
    Value buffer = buffers.lookup(destination);
    buffers[result] = buffer;
  }
  for (auto constant : source.getOps<arith::ConstantOp>())
    scalars[constant] = b.clone(*constant)->getResult(0);
  for (GenericOp op : source.getOps<GenericOp>())
    if (op->hasAttr(kLoopsAttrName))
      members.push_back(op);
}

Index KernelBuilder::getSize(Value tensor, int64_t axis) {
  while (auto op = tensor.getDefiningOp<GenericOp>())
    tensor = op.getOutputs()[0];
  auto empty = tensor.getDefiningOp<tensor::EmptyOp>();
  if (!empty)
    return index(argumentSizes[tensor][axis]);
  if (empty.getType().isDynamicDim(axis))
    return index(getScalar(empty.getDynamicSize(axis)));
  return index(empty.getType().getDimSize(axis));
}

Index KernelBuilder::getLoopSize(GenericOp op, unsigned loop) {
  auto [tensor, axis] = findLoopAxis(op, loop);
  return getSize(tensor, axis);
}

Index KernelBuilder::countPoints(GenericOp op, ArrayRef<unsigned> loops) {
  Index count = index(1);
  for (unsigned loop : loops)
    count = count * getLoopSize(op, loop);
  return count;
}

void KernelBuilder::locate(GenericOp op, ArrayRef<unsigned> loops, Index flat,
                           MutableArrayRef<Value> point) {
  for (unsigned loop : llvm::reverse(loops)) {
    // An empty loop has no points, but constants fold before that shows.
    Index size = getLoopSize(op, loop);
    size = size.getConstant() == 0 ? index(1) : size;
    point[loop] = loop == loops.front() ? flat : flat % size;
    flat = flat / size;
  }
}

SmallVector<Value> KernelBuilder::getScratch(ArrayRef<Index> sizes) {
  SmallVector<Index> offsets = {index(0)};
  for (Index size : sizes)
    offsets.push_back(offsets.back() + size.roundUp(kCacheLine));
  if (sizes.empty())
    return {};
  Value scratch = callService(b, Service::Scratch, getBytesType(b.getContext()),
                              {offsets.back()});
  SmallVector<Value> pieces;
  for (auto [offset, size] : llvm::zip(offsets, sizes))
    pieces.push_back(view(scratch, offset, b.getI8Type(), size));
  return pieces;
}

void KernelBuilder::forEachTask(Index count,
                                function_ref<Index(Index, Index)> body) {
  Type type = b.getIndexType();
  auto loop = scf::WhileOp::create(b, TypeRange{type, type}, ValueRange{count});
  OpBuilder::InsertionGuard guard(b);
  Block *before = b.createBlock(&loop.getBefore(), {}, type, b.getLoc());
  Value task = callService(b, Service::NextTask, type, {count});
  scf::ConditionOp::create(b, index(task) < count,
                           ValueRange{task, before->getArgument(0)});
  Block *after = b.createBlock(&loop.getAfter(), {}, {type, type},
                               {b.getLoc(), b.getLoc()});
  Value kept = body(index(after->getArgument(0)), index(after->getArgument(1)));
  scf::YieldOp::create(b, kept);
}

SmallVector<Value> KernelBuilder::forEachVector(
    Index begin, Index end, Index whole, ValueRange carried,
    function_ref<SmallVector<Value>(const VectorStep &, ValueRange)> body) {
  std::optional<int64_t> length = whole.getConstant();
  bool hasFullSteps = !length || *length >= kLanes;
  bool hasTail = !length || *length % kLanes != 0;
  Index tail = hasTail ? end - end % kLanes : end;
  // The builder stands in the loop's body when it calls `body`.
  auto getOutside = [&] {
    Operation *loop = b.getBlock()->getParentOp();
    return OpBuilder::InsertPoint(loop->getBlock(), loop->getIterator());
  };

  SmallVector<Value> values(carried);
  if (hasFullSteps)
    values =
        forRange(begin, tail, kLanes, values, [&](Index start, ValueRange in) {
          return body({start, nullptr, getOutside()}, in);
        });
  if (!hasTail)
    return values;
  auto branch = scf::IfOp::create(b, carried.getTypes(), tail < end,
                                  /*addThenBlock=*/true, /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, values);
  b.setInsertionPointToStart(branch.thenBlock());
  Value mask = vector::CreateMaskOp::create(b, getVectorType(b.getI1Type()),
                                            ValueRange{end - tail});
  scf::YieldOp::create(b, body({tail, mask, getOutside()}, values));
  return branch.getResults();
}

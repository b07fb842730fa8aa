//===- CpuKernel.cpp - The tasks and vectors of a CPU kernel --------------===//

#include "CpuKernel.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using namespace mlir::qdq::host;

CpuKernel::CpuKernel(kernel::FuncOp source, func::FuncOp function,
                     const qdqrt::CpuTarget &target, Routines &routines)
    : KernelBuilder(source, &function.front(),
                    getBytesType(source.getContext()), kLanes),
      target(target), routines(routines) {
  branchesAroundLoads = true;
  function.setType(b.getFunctionType(function.front().getArgumentTypes(), {}));
}

Value CpuKernel::lookUp(Value table, int64_t size, Value indices,
                        OpBuilder::InsertPoint outside) {
  if (numLanes != kLanes)
    return nullptr;
  {
    OpBuilder::InsertionGuard guard(b);
    if (outside.isSet())
      b.restoreInsertionPoint(outside);
    Value entries = loadVector(b.getF32Type(), size, table, index(0));
    table = vector::ShuffleOp::create(
        b, entries, entries,
        llvm::map_to_vector(llvm::seq(kLanes),
                            [&](int64_t lane) { return lane % size; }));
  }
  return PermuteOp::create(
      b, table,
      arith::IndexCastOp::create(b, getVectorType(b.getI32Type()), indices));
}

Value CpuKernel::take(Pool &pool, Type type, Index count) {
  if (!pool.request)
    pool.request = callService(b, pool.service, getBytesType(b.getContext()),
                               {pool.numBytes})
                       .getDefiningOp();
  Value piece = view(pool.request->getResult(0), pool.numBytes, type, count);
  pool.numBytes =
      pool.numBytes + (count * getByteWidth(type)).roundUp(kCacheLine);
  return piece;
}

Value CpuKernel::reserve(Type elementType, Index count) {
  return take(own, getStorageType(elementType), count);
}

Value CpuKernel::reserveShared(Index numBytes) {
  return take(shared, b.getI8Type(), numBytes);
}

void CpuKernel::requestPools() {
  for (Pool *pool : {&own, &shared}) {
    if (!pool->request)
      continue;
    pool->request->setOperand(0, pool->numBytes);
    SmallVector<Operation *> moved(pool->request->getUsers());
    moved.insert(moved.begin(), pool->request);
    for (Operation *op : moved)
      op->moveBefore(b.getBlock(), b.getInsertionPoint());
  }
}

static Type withElement(Type type, Type element) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(element) : element;
}

void CpuKernel::keep(Value value, Value scratch, Index offset) {
  if (getElementTypeOrSelf(value).isInteger(1))
    value = arith::ExtUIOp::create(
        b, withElement(value.getType(), b.getI8Type()), value);
  if (isa<VectorType>(value.getType()))
    vector::StoreOp::create(b, value, scratch, ValueRange{offset});
  else
    memref::StoreOp::create(b, value, scratch, ValueRange{offset});
}

Value CpuKernel::recall(Type type, Value scratch, Index offset) {
  auto vector = dyn_cast<VectorType>(type);
  Value value = vector ? loadVector(getElementTypeOrSelf(scratch),
                                    vector.getNumElements(), scratch, offset)
                       : memref::LoadOp::create(b, scratch, ValueRange{offset});
  return value.getType() == type ? value
                                 : arith::TruncIOp::create(b, type, value);
}

Index CpuKernel::countThreads() {
  return index(callService(b, Service::NumThreads, b.getIndexType(), {}));
}

Index CpuKernel::countWantedTasks() { return countThreads() * 2 - 1; }

void CpuKernel::forEachTask(Index count,
                            function_ref<Index(Index, Index)> body) {
  requestPools();
  emitTaskLoop(count, body);
}

void CpuKernel::forEachTask(Value isSplit, Index firstCount, Index count,
                            function_ref<Index(Value, Index, Index)> body) {
  requestPools();
  // One copy of the body serves both, which saves time in compiling.
  forRange(select(isSplit, index(0), index(1)), index(2), 1, {},
           [&](Index phase, ValueRange) {
             Value isFirst = phase < 1;
             Index own = select(isFirst, firstCount, count);
             emitTaskLoop(own, [&](Index task, Index kept) {
               return body(isFirst, task, kept);
             });
             when(isFirst, [&] {
               callService(b, Service::FinishPhase, nullptr, {own});
             });
             return SmallVector<Value>();
           });
}

void CpuKernel::emitTaskLoop(Index count,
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

SmallVector<Value> CpuKernel::forEachVector(
    Index begin, Index end, Index whole, ValueRange carried,
    function_ref<SmallVector<Value>(const VectorStep &, ValueRange)> body) {
  std::optional<int64_t> length = whole.getConstant();
  bool hasFullSteps = !length || *length >= numLanes;
  bool hasTail = !length || *length % numLanes != 0;
  Index tail = hasTail ? end - end % numLanes : end;
  // The builder stands in the loop's body when it calls `body`.
  auto getOutside = [&] {
    Operation *loop = b.getBlock()->getParentOp();
    return OpBuilder::InsertPoint(loop->getBlock(), loop->getIterator());
  };

  SmallVector<Value> values(carried);
  if (hasFullSteps)
    values = forRange(begin, tail, numLanes, values,
                      [&](Index start, ValueRange in) {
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
  Value mask = vector::CreateMaskOp::create(
      b, VectorType::get({numLanes}, b.getI1Type()), ValueRange{end - tail});
  scf::YieldOp::create(b, body({tail, mask, getOutside()}, values));
  return branch.getResults();
}

void CpuKernel::forEachVector(Index begin, Index end, Index whole,
                              function_ref<void(const VectorStep &)> body) {
  forEachVector(begin, end, whole, {}, [&](const VectorStep &step, ValueRange) {
    body(step);
    return SmallVector<Value>();
  });
}

void CpuKernel::forEachRun(const Rows &rows,
                           function_ref<void(const Rows &)> body) {
  Rows run = rows;
  run.numJoined = 1;
  llvm::erase_if(run.loops, [&](unsigned loop) {
    return getLoopSize(rows.nest, loop).getConstant() == 1;
  });
  if (run.loops.size() <= 1)
    return body(run);
  SmallVector<unsigned> outer = std::exchange(run.loops, {run.loops.back()});
  Index length =
      countPoints(rows.nest, ArrayRef(outer).take_back(rows.numJoined)).max(1);
  outer.pop_back_n(rows.numJoined);
  if (outer.empty())
    return body(run);
  Index end = rows.first + rows.count;
  forRange(rows.first / length, end.ceilDiv(length), 1, {},
           [&](Index number, ValueRange) {
             locate(rows.nest, outer, number, run.point);
             Index start = number * length, begin = rows.first.max(start);
             run.first = begin - start;
             run.count = end.min(start + length) - begin;
             run.slot = rows.slot + (begin - rows.first);
             body(run);
             return SmallVector<Value>();
           });
}

void cpu::hoistInvariants(Operation *op) {
  auto loop = cast<scf::ForOp>(op);
  // A check may be all that keeps an access in range.
  if (loop.walk([](cf::AssertOp) { return WalkResult::interrupt(); })
          .wasInterrupted())
    return;
  moveLoopInvariantCode(
      &loop.getRegion(),
      [&](Value value, Region *) { return loop.isDefinedOutsideOfLoop(value); },
      [](Operation *op, Region *) {
        return op->getNumRegions() == 0 &&
               (isMemoryEffectFree(op) ||
                hasSingleEffect<MemoryEffects::Read>(op));
      },
      [&](Operation *op, Region *) { loop.moveOutOfLoop(op); });
}

void CpuKernel::prefetchAhead(Operation *loop, Value lookahead) {
  OpBuilder::InsertionGuard guard(b);
  auto prefetch = [&](auto access) {
    auto memory = access.getBase().template getDefiningOp<memref::ViewOp>();
    if (!memory || !isa<BlockArgument>(memory.getSource()))
      return;
    b.setInsertionPoint(access);
    memref::PrefetchOp::create(
        b, memory, ValueRange{index(access.getIndices()[0]) + index(lookahead)},
        /*isWrite=*/false, /*localityHint=*/2, /*isDataCache=*/true);
  };
  for (Operation &op : loop->getRegion(0).front())
    TypeSwitch<Operation *>(&op).Case<vector::LoadOp, vector::StoreOp>(
        prefetch);
}

void CpuKernel::forEachRow(const Rows &rows,
                           function_ref<void(SmallVector<Value>, Index)> body,
                           Value lookahead) {
  forEachRun(rows, [&](const Rows &run) {
    if (run.loops.empty())
      return body(run.point, run.slot);
    scf::ForOp loop;
    forRange(run.count, 1, [&](Index row) {
      loop = cast<scf::ForOp>(b.getBlock()->getParentOp());
      SmallVector<Value> point = run.point;
      point[run.loops[0]] = run.first + row;
      body(point, run.slot + row);
    });
    hoistInvariants(loop);
    if (lookahead)
      prefetchAhead(loop, lookahead);
  });
}

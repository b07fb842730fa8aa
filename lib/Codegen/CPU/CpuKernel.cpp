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

Value CpuKernel::reserve(Type elementType, Index count) {
  if (!scratchRequest)
    scratchRequest = callService(b, Service::Scratch,
                                 getBytesType(b.getContext()), {scratchBytes})
                         .getDefiningOp();
  Value piece = view(scratchRequest->getResult(0), scratchBytes,
                     getStorageType(elementType), count);
  scratchBytes =
      scratchBytes + (count * getByteWidth(elementType)).roundUp(kCacheLine);
  return piece;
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

Index CpuKernel::countWantedTasks() {
  return index(callService(b, Service::NumThreads, b.getIndexType(), {})) * 2 -
         1;
}

void CpuKernel::forEachTask(Index count,
                            function_ref<Index(Index, Index)> body) {
  if (scratchRequest) {
    scratchRequest->setOperand(0, scratchBytes);
    SmallVector<Operation *> moved(scratchRequest->getUsers());
    moved.insert(moved.begin(), scratchRequest);
    for (Operation *op : moved)
      op->moveBefore(b.getBlock(), b.getInsertionPoint());
  }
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
  llvm::erase_if(run.loops, [&](unsigned loop) {
    return getLoopSize(rows.nest, loop).getConstant() == 1;
  });
  if (run.loops.size() <= 1)
    return body(run);
  SmallVector<unsigned> outer = std::exchange(run.loops, {run.loops.back()});
  Index length = getLoopSize(rows.nest, outer.pop_back_val()).max(1);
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

/// LLVM cannot tell that no store changes what the loop reads, nor that it
/// runs.
static void hoistInvariants(scf::ForOp loop) {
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

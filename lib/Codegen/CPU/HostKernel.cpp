//===- HostKernel.cpp - The tasks and vectors of a CPU kernel -------------===//

#include "HostKernel.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

HostKernel::HostKernel(func::FuncOp source, func::FuncOp target)
    : KernelBuilder(source, &target.front(), getBytesType(source.getContext()),
                    kLanes) {
  target.setType(b.getFunctionType(target.front().getArgumentTypes(), {}));
}

Value HostKernel::lookUp(Value table, int64_t size, Value indices,
                         OpBuilder::InsertPoint outside) {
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

SmallVector<Value> HostKernel::getScratch(ArrayRef<Index> sizes) {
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

void HostKernel::forEachTask(Index count,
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

SmallVector<Value> HostKernel::forEachVector(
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

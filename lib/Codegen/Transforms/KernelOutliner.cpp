//===- KernelOutliner.cpp - From a group of ops to a kernel ---------------===//

#include "KernelOutliner.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

namespace {
class KernelOutliner {
public:
  KernelOutliner(const Grouping &grouping, Location loc);

  OutlinedKernel run(const Step &step, ValueRange results,
                     ValueRange destinations);

private:
  /// The kernel's counterpart of a value from outside its stages.
  Value provide(Value value);
  void provideInputs(Operation *op);
  Operation *clone(Operation *op);

  SmallVector<Value> findEscapingResults(ArrayRef<Operation *> ops);
  void finishRegion(Operation *stage, ValueRange originals);
  void addMatmul(const Stage &stage, ValueRange results);
  void addStage(const Stage &stage);
  void addAttention(const Step &step);
  void sinkProducers();

  const Grouping &grouping;
  ImplicitLocOpBuilder b;
  kernel::FuncOp function;
  IRMapping clones;
  SmallVector<Value> inputs;
  /// And the empty tensors, in order.
  SmallVector<Operation *> producers;
};
} // namespace

KernelOutliner::KernelOutliner(const Grouping &grouping, Location loc)
    : grouping(grouping), b(loc, loc.getContext()),
      function(kernel::FuncOp::create(b, "kernel", b.getFunctionType({}, {}),
                                      b.getStringAttr("private"), nullptr,
                                      nullptr, nullptr)) {
  b.setInsertionPointToEnd(function.addEntryBlock());
}

Value KernelOutliner::provide(Value value) {
  if (Value known = clones.lookupOrNull(value))
    return known;
  Operation *op = value.getDefiningOp();
  bool isScalarConstant = isa_and_present<arith::ConstantOp>(op) &&
                          !isa<TensorType>(value.getType());
  if (isScalarConstant || isa_and_present<tensor::EmptyOp>(op) ||
      grouping.inlined.contains(op)) {
    provideInputs(op);
    Operation *copy = clone(op);
    if (!isScalarConstant)
      producers.push_back(copy);
    return copy->getResult(0);
  }
  inputs.push_back(value);
  clones.map(value, function.front().addArgument(value.getType(), b.getLoc()));
  return clones.lookup(value);
}

void KernelOutliner::provideInputs(Operation *op) {
  for (Value operand : op->getOperands().drop_back(isScatter(op)))
    provide(operand);
  visitUsedValuesDefinedAbove(op->getRegions(),
                              [&](OpOperand *use) { provide(use->get()); });
}

Operation *KernelOutliner::clone(Operation *op) {
  Operation *copy = b.clone(*op, clones);
  // A module's name would keep equal kernels apart.
  copy->removeDiscardableAttr(kModuleAttrName);
  copy->removeDiscardableAttr(kGPUAttrName);
  copy->removeDiscardableAttr(kStoredAttrName);
  return copy;
}

/// The results of `ops` that other ops read.
SmallVector<Value>
KernelOutliner::findEscapingResults(ArrayRef<Operation *> ops) {
  SmallVector<Value> results;
  for (Operation *op : ops)
    if (llvm::any_of(op->getUsers(), [&](Operation *user) {
          return !llvm::is_contained(ops, user);
        }))
      results.push_back(op->getResult(0));
  return results;
}

/// Yields the copies of `originals`, for which the results of `stage` stand
/// from then on.
void KernelOutliner::finishRegion(Operation *stage, ValueRange originals) {
  kernel::YieldOp::create(b, llvm::map_to_vector(originals, [&](Value each) {
                            return clones.lookup(each);
                          }));
  clones.map(originals, stage->getResults());
  b.setInsertionPointAfter(stage);
}

void KernelOutliner::addMatmul(const Stage &stage, ValueRange results) {
  auto root = cast<GenericOp>(stage.ops.front());
  const MatchedMatmul &matched = *stage.matmul;
  auto getValue = [&](OpOperand *operand) {
    return operand ? clones.lookup(operand->get()) : Value();
  };
  auto getMap = [&](OpOperand *operand) {
    return operand ? AffineMapAttr::get(root.getMatchingIndexingMap(operand))
                   : AffineMapAttr();
  };
  auto getType = [&](const MatchedMatmul::Side &side) {
    Type type = getElementTypeOrSelf(side.values->get());
    if (matched.isInteger)
      return TypeAttr::get(b.getIntegerType(8, !side.isUnsigned));
    return TypeAttr::get(type.isInteger() ? b.getType<Float8E4M3FNType>()
                                          : type);
  };
  auto getLoops = [&](ArrayRef<unsigned> loops) {
    return b.getDenseI32ArrayAttr(llvm::to_vector_of<int32_t>(loops));
  };
  SmallVector<unsigned> kLoops = matched.outerKLoops;
  kLoops.push_back(matched.kLoop);
  OpOperand *init = root.getDpsInitOperand(0);
  const auto &lhs = matched.lhs, &rhs = matched.rhs;
  auto op = kernel::MatmulOp::create(
      b, results.getTypes(), getType(lhs), getType(rhs),
      getLoops(matched.batchLoops), getLoops(matched.mLoops),
      b.getI32IntegerAttr(matched.nLoop), getLoops(kLoops), getMap(lhs.values),
      getMap(rhs.values), getValue(init), getMap(init), getValue(lhs.zeroPoint),
      getMap(lhs.zeroPoint), getValue(rhs.zeroPoint), getMap(rhs.zeroPoint),
      getValue(matched.groupScales), getMap(matched.groupScales));
  if (root->hasAttr(kRaggedAttrName))
    op->setDiscardableAttr(kRaggedAttrName, b.getUnitAttr());
  b.createBlock(&op.getLhsRegion());
  kernel::YieldOp::create(b, getValue(lhs.values));
  b.createBlock(&op.getRhsRegion());
  kernel::YieldOp::create(b, getValue(rhs.values));
  Block *epilogue =
      b.createBlock(&op.getEpilogue(), {}, root.getType(0), b.getLoc());
  clones.map(root.getResult(0), epilogue->getArgument(0));
  for (Operation *member : llvm::drop_begin(stage.ops))
    clone(member);
  finishRegion(op, results);
}

void KernelOutliner::addStage(const Stage &stage) {
  SmallVector<Value> results = findEscapingResults(stage.ops);
  TypeRange types = ValueRange(results).getTypes();
  b.setLoc(stage.ops.front()->getLoc());
  Operation *op = nullptr;
  switch (stage.kind) {
  case Stage::Kind::Matmul:
    return addMatmul(stage, results);
  case Stage::Kind::Rows:
    op = kernel::RowsOp::create(b, types);
    break;
  case Stage::Kind::Pack:
    op = kernel::PackOp::create(b, types);
    break;
  case Stage::Kind::Scatter:
    op = kernel::ScatterOp::create(b, types);
    break;
  }
  b.createBlock(&op->getRegion(0));
  for (Operation *member : stage.ops)
    clone(member);
  finishRegion(op, results);
}

void KernelOutliner::addAttention(const Step &step) {
  SmallVector<Value> results = findEscapingResults(step.stages.back().ops);
  auto op = kernel::AttentionOp::create(b, ValueRange(results).getTypes(),
                                        /*kv_group=*/1);
  b.createBlock(&op.getRegion());
  for (const Stage &stage : step.stages)
    addStage(stage);
  finishRegion(op, results);
  op.setKvGroup(op.inferKvGroup());
}

/// The innermost region of a stage or of the kernel that holds `op`.
static Region *getStageRegion(Operation *op) {
  while (!isa<kernel::KernelDialect>(op->getParentOp()->getDialect()))
    op = op->getParentOp();
  return op->getParentRegion();
}

/// Moves each into the innermost region that holds all its readers.
void KernelOutliner::sinkProducers() {
  for (Operation *producer : llvm::reverse(producers)) {
    if (producer->use_empty()) {
      producer->erase();
      continue;
    }
    Region *home = getStageRegion(*producer->user_begin());
    for (Operation *user : producer->getUsers())
      while (!home->isAncestor(user->getParentRegion()))
        home = home->getParentRegion();
    if (home != &function.getBody())
      producer->moveBefore(&home->front(), home->front().begin());
  }
}

OutlinedKernel KernelOutliner::run(const Step &step, ValueRange results,
                                   ValueRange destinations) {
  SmallVector<Operation *> ops = step.getOps();
  // Until they are cloned, so that they are taken for no inputs.
  for (Operation *op : ops)
    clones.map(op->getResult(0), op->getResult(0));
  // Producers of the other stages may read what the prologue gives.
  for (const Stage &stage : step.prologue) {
    for (Operation *op : stage.ops)
      provideInputs(op);
    addStage(stage);
  }
  for (const Stage &stage : step.stages)
    for (Operation *op : stage.ops)
      provideInputs(op);
  for (Value destination : destinations)
    function.front().addArgument(destination.getType(), b.getLoc());
  if (isScatter(ops.front()))
    clones.map(destinations.front(), function.getArguments().back());

  if (step.isAttention)
    addAttention(step);
  else
    for (const Stage &stage : step.stages)
      addStage(stage);
  kernel::YieldOp::create(b, llvm::map_to_vector(results, [&](Value each) {
                            return clones.lookup(each);
                          }));
  sinkProducers();
  function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                     results.getTypes()));
  setGPU(function, getGPU(ops.front()));
  return {function, inputs};
}

OutlinedKernel qdq::outlineKernel(const Step &step, const Grouping &grouping,
                                  ValueRange results, ValueRange destinations) {
  return KernelOutliner(grouping, step.getOps().front()->getLoc())
      .run(step, results, destinations);
}

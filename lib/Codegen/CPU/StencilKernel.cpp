//===- StencilKernel.cpp - Elementwise ops that read windows --------------===//
//
// In a depthwise convolution, one vector of channels goes along a line of
// pixels, so that its filter and its windows stay in the first cache.
//
//===----------------------------------------------------------------------===//

#include "RowKernel.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

static constexpr int64_t kMostImagePixels = 256;

/// Gives the body of `loop` a second copy without its branches, which runs
/// where all of those would be taken: away from the borders.
static void addInteriorPath(scf::ForOp loop) {
  Block *body = loop.getBody();
  BackwardSliceOptions options(
      [&](Operation *op) { return op->getBlock() == body; });
  options.inclusive = options.omitBlockArguments = true;
  llvm::SetVector<Operation *> conditions, branches;
  for (scf::IfOp branch : body->getOps<scf::IfOp>()) {
    llvm::SetVector<Operation *> slice;
    (void)getBackwardSlice(branch.getCondition(), &slice, options);
    if (!llvm::all_of(slice, [](Operation *op) {
          return isPure(op) && op->getNumRegions() == 0;
        }))
      continue;
    conditions.insert_range(slice);
    branches.insert(branch);
  }
  if (branches.empty())
    return;

  auto rest = llvm::filter_to_vector(
      llvm::make_pointer_range(body->without_terminator()),
      [&](Operation *op) { return !conditions.contains(op); });
  auto b = ImplicitLocOpBuilder::atBlockTerminator(loop.getLoc(), body);
  Value isInterior = buildNumber(b, b.getI1Type(), 1);
  for (Operation *branch : branches)
    isInterior = arith::AndIOp::create(b, isInterior, branch->getOperand(0));
  auto choice = scf::IfOp::create(b, isInterior, /*withElseRegion=*/true);
  b.setInsertionPoint(choice.thenYield());
  IRMapping copies;
  for (Operation *op : rest) {
    op->moveBefore(choice.elseYield());
    if (!branches.contains(op)) {
      b.clone(*op, copies);
      continue;
    }
    auto branch = cast<scf::IfOp>(op);
    for (Operation &inner : branch.thenBlock()->without_terminator())
      b.clone(inner, copies);
    for (auto [result, value] :
         llvm::zip_equal(op->getResults(), branch.thenYield().getOperands()))
      copies.map(result, copies.lookupOrDefault(value));
  }
}

static void emitRun(CpuKernel &k, kernel::RowsOp op, const Rows &run,
                    const VectorStep &step) {
  scf::ForOp loop;
  k.forEachRow(run, [&](ArrayRef<Value> point, Index) {
    if (!run.loops.empty())
      loop = cast<scf::ForOp>(k.b.getBlock()->getParentOp());
    LaneEmitter lanes(k, {step.start, step.mask, {}});
    lanes.setPoint(point, op.getLoops().laneLoop);
    for (linalg::GenericOp member : getMembers(op.getRegion()))
      lanes.run(member);
  });
  if (loop)
    addInteriorPath(loop);
}

void cpu::emitStencilKernel(CpuKernel &k, kernel::RowsOp op) {
  RowPlan plan(op);
  // Two registers share each tap's address and branch.
  k.numLanes = std::max(kLanes, 2 * k.target.vectorLanes);
  Index length = plan.getLaneLoopSize(k);
  Index lineRows = k.getLoopSize(plan.nest, plan.rowLoops.back());
  ArrayRef<unsigned> lineLoops = ArrayRef(plan.rowLoops).drop_back();
  Index numLines = k.countPoints(plan.nest, lineLoops);
  // A task is a line, or some of its channels where lines are few.
  Index partLength =
      length.ceilDiv(k.countWantedTasks().ceilDiv(numLines.max(1)))
          .max(1)
          .roundUp(k.numLanes);
  // Or it is one vector of a whole small image, which then stays in the first
  // cache from line to line.
  Index imageLines = k.countPoints(plan.nest, lineLoops.take_back()).max(1);
  Value takesImages = arith::AndIOp::create(
      k.b, imageLines * lineRows < kMostImagePixels + 1,
      k.countWantedTasks() <
          numLines / imageLines * length.ceilDiv(k.numLanes));
  Index taskLines = k.select(takesImages, imageLines, k.index(1));
  partLength = k.select(takesImages, k.index(k.numLanes), partLength);
  Index numParts = length.ceilDiv(partLength);
  k.forEachTask(numLines / taskLines * numParts, [&](Index task, Index) {
    Rows lines{plan.nest,
               SmallVector<Value>(plan.nest.getNumLoops()),
               plan.rowLoops,
               task / numParts.max(1) * taskLines * lineRows,
               taskLines * lineRows,
               k.index(0)};
    Index begin = task % numParts.max(1) * partLength;
    k.forEachRun(lines, [&](const Rows &run) {
      k.forEachVector(
          begin, length.min(begin + partLength), length,
          [&](const VectorStep &step) { emitRun(k, op, run, step); });
    });
    return task;
  });
}

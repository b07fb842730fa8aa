//===- Stages.cpp - Rows, attention, packing and scatters -----------------===//

#include "StageChecks.h"
#include "qdq/Codegen/IR/LoopNest.h"
#include "qdq/Codegen/IR/Reads.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::kernel;
using linalg::GenericOp;

SmallVector<GenericOp> qdq::getMembers(Region &region) {
  return llvm::filter_to_vector(region.getOps<GenericOp>(), [](GenericOp op) {
    return op->hasAttr(kLoopsAttrName);
  });
}

ArrayRef<int64_t> qdq::getStageLoops(GenericOp member) {
  return member->getAttrOfType<DenseI64ArrayAttr>(kLoopsAttrName).asArrayRef();
}

Value qdq::lookThroughStages(Value tensor) {
  while (
      isa_and_present<MatmulOp, AttentionOp, RowsOp, kernel::PackOp, ScatterOp>(
          tensor.getDefiningOp()))
    tensor =
        tensor.getDefiningOp()->getRegions().back().front().back().getOperand(
            cast<OpResult>(tensor).getResultNumber());
  return tensor;
}

/// Null after an error.
static kernel::YieldOp getResultYield(Operation *stage, Region &region) {
  auto end = dyn_cast<kernel::YieldOp>(region.front().back());
  if (end && llvm::equal(end.getOperandTypes(), stage->getResultTypes()))
    return end;
  stage->emitOpError("has to yield the types of its results");
  return nullptr;
}

LogicalResult kernel::verifyResults(Operation *stage, Region &region) {
  kernel::YieldOp end = getResultYield(stage, region);
  if (!end)
    return failure();
  for (Value result : end.getValues())
    if (result.getParentRegion() != &region ||
        (isa<OpResult>(result) &&
         !result.getDefiningOp()->hasAttr(kLoopsAttrName)))
      return stage->emitOpError("has to yield results of its members");
  return success();
}

LogicalResult kernel::verifyMembers(Operation *stage, Region &region,
                                    unsigned numLoops) {
  for (GenericOp member : getMembers(region)) {
    for (int64_t loop : getStageLoops(member))
      if (loop < kUnitLoop || loop >= numLoops)
        return member.emitOpError()
               << "names loop " << loop << ", but its stage has " << numLoops;
    if (isReduction(member) && (!isa<RowsOp>(stage) || !matchCombiner(member)))
      return member.emitOpError("is a reduction that its stage cannot hold");
  }
  return success();
}

//===----------------------------------------------------------------------===//
// RowsOp
//===----------------------------------------------------------------------===//

static GenericOp findReduction(RowsOp rows) {
  for (GenericOp member : getMembers(rows.getRegion()))
    if (isReduction(member))
      return member;
  return nullptr;
}

bool RowsOp::hasReductions() { return findReduction(*this) != nullptr; }

std::optional<int64_t> RowsOp::getStaticLength() {
  std::optional<unsigned> loop = getLoops().laneLoop;
  return loop ? LoopNest(getMembers(getRegion()).front()).getStaticSize(*loop)
              : 1;
}

RowLoops RowsOp::getLoops() {
  GenericOp root = getMembers(getRegion()).front();
  RowLoops loops;
  if (GenericOp reduction = findReduction(*this)) {
    LoopNest nest(root);
    for (auto [loop, iterator] : llvm::zip_equal(
             getStageLoops(reduction), reduction.getIteratorTypesArray()))
      if (loop != kUnitLoop && iterator == utils::IteratorType::reduction &&
          nest.getStaticSize(loop) != 1)
        loops.middleLoops.push_back(loop);
    llvm::sort(loops.middleLoops);
    if (!loops.middleLoops.empty())
      loops.laneLoop = loops.middleLoops.pop_back_val();
  } else {
    loops.laneLoop = getInnermostLoop(root);
  }
  for (unsigned loop : llvm::seq(root.getNumLoops()))
    if (loop != loops.laneLoop && !llvm::is_contained(loops.middleLoops, loop))
      loops.rowLoops.push_back(loop);
  return loops;
}

LogicalResult RowsOp::verifyRegions() {
  // (C1)
  SmallVector<GenericOp> members = getMembers(getRegion());
  if (members.empty())
    return emitOpError("needs a member");
  if (failed(verifyResults(*this, getRegion())))
    return failure();
  // (C2)
  return verifyMembers(*this, getRegion(), members.front().getNumLoops());
}

LogicalResult ExchangeOp::verify() {
  // (C1)
  auto parent = dyn_cast<GenericOp>((*this)->getParentOp());
  if (!parent || !parent.isAllParallelLoops() || parent.getNumLoops() == 0)
    return emitOpError("has to be directly in an elementwise linalg.generic");
  // (C2)
  int64_t length = parent.getStaticLoopRanges().back();
  int64_t span = getExchangeSpan(*this);
  if (length <= 0 || span <= 0 || length % span != 0)
    return emitOpError() << "needs a last loop whose static length is a "
                            "multiple of "
                         << span;
  return success();
}

//===----------------------------------------------------------------------===//
// AttentionOp
//===----------------------------------------------------------------------===//

MatmulOp AttentionOp::getScores() { return *getOps<MatmulOp>().begin(); }
RowsOp AttentionOp::getSoftmax() { return *getOps<RowsOp>().begin(); }
MatmulOp AttentionOp::getOutput() {
  return *std::next(getOps<MatmulOp>().begin());
}

unsigned AttentionOp::getQueryLoop() {
  return LoopNest(getScores()).getNumLoops() - 3;
}

int64_t AttentionOp::inferKvGroup() {
  if (getQueryLoop() == 0)
    return 1;
  unsigned headLoop = getQueryLoop() - 1;
  auto countSharers = [&](MatmulOp op) {
    IndexedTensor shared = op.getRhs().values;
    return std::max(countRepetitions(shared, headLoop),
                    getGroupLength(shared.map, headLoop));
  };
  int64_t group =
      std::gcd(countSharers(getScores()), countSharers(getOutput()));
  int64_t numHeads = LoopNest(getScores()).getStaticSize(headLoop).value_or(1);
  return numHeads % group == 0 ? group : 1;
}

int64_t AttentionOp::getKeyWidth() {
  return LoopNest(getScores()).getStaticSize(getScores().getK()[0]).value_or(0);
}

int64_t AttentionOp::getValueWidth() {
  return LoopNest(getOutput()).getStaticSize(getOutput().getN()).value_or(0);
}

LogicalResult AttentionOp::verifyRegions() {
  // (C1)
  SmallVector<Operation *> stages;
  for (Operation &op : *getBody())
    if (isa<MatmulOp, RowsOp>(op))
      stages.push_back(&op);
  if (stages.size() != 3 || !isa<MatmulOp>(stages[0]) ||
      !isa<RowsOp>(stages[1]) || !isa<MatmulOp>(stages[2]))
    return emitOpError("has to hold a matmul, rows and a matmul");
  kernel::YieldOp end = getResultYield(*this, getRegion());
  if (!end)
    return failure();
  for (Value result : end.getValues())
    if (result.getDefiningOp() != stages[2])
      return emitOpError("has to yield results of its last matmul");
  // (C2)
  if (getOutput().getLhs().values.tensor.getDefiningOp() != stages[1])
    return emitOpError("has to multiply a result of its rows by the values");
  // (C3)
  unsigned numLoops = LoopNest(getScores()).getNumLoops();
  auto leadsWithQueries = [&](MatmulOp op) {
    return LoopNest(op).getNumLoops() == numLoops && op.getK().size() == 1 &&
           std::min<unsigned>(op.getN(), op.getK()[0]) + 2 == numLoops &&
           llvm::is_contained(op.getLoops().mLoops, numLoops - 3);
  };
  if (!leadsWithQueries(getScores()) || !leadsWithQueries(getOutput()) ||
      getMembers(getSoftmax().getRegion()).front().getNumLoops() + 1 !=
          numLoops)
    return emitOpError("needs the same heads and queries as the first loops "
                       "of all its stages");
  // (C4)
  if (inferKvGroup() % getKvGroup() != 0)
    return emitOpError() << "has groups of " << getKvGroup()
                         << " heads, but its keys and values repeat for "
                         << inferKvGroup();
  return success();
}

//===----------------------------------------------------------------------===//
// PackOp and ScatterOp
//===----------------------------------------------------------------------===//

LogicalResult kernel::PackOp::verifyRegions() {
  // (C1)
  SmallVector<GenericOp> members = getMembers(getRegion());
  if (members.size() != 1 || getNumResults() != 1 ||
      members[0].getNumLoops() < 2 ||
      !llvm::hasSingleElement(*members[0].getBody()) ||
      !isa_and_present<LayoutAttrInterface>(
          getTensorType(getResult(0)).getEncoding()))
    return emitOpError("needs one member, which copies a matrix to a layout");
  return verifyResults(*this, getRegion());
}

ScatterNest ScatterOp::getNest() {
  return *ScatterNest::match(lookThroughStages(getResult(0)).getDefiningOp());
}

LogicalResult ScatterOp::verifyRegions() {
  // (C1)
  kernel::YieldOp end = getResultYield(*this, getRegion());
  if (!end)
    return failure();
  auto loop = getNumResults() == 1
                  ? end.getOperand(0).getDefiningOp<scf::ForOp>()
                  : nullptr;
  if (!isScatter(loop) ||
      !llvm::is_contained(getParentOp().getArguments().take_back(),
                          loop.getInitArgs()[0]))
    return emitOpError("has to yield a nest of loops that updates the "
                       "kernel's destination");
  return success();
}

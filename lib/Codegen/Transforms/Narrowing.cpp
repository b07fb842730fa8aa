//===- Narrowing.cpp - Stores tensors in their narrow type ----------------===//

#include "Narrowing.h"
#include "qdq/Codegen/IR/Reads.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

static int64_t getWidth(Value tensor) {
  return getByteWidth(getElementTypeOrSelf(tensor));
}

static bool isCheapToRepeat(GenericOp op) {
  return op.isAllParallelLoops() && !op->hasAttr(kStoredAttrName) &&
         op.getIndexingMapsArray().back().isIdentity() &&
         op.getBody()->getOperations().size() <= 3 &&
         llvm::all_of(op.getBody()->without_terminator(),
                      llvm::IsaPred<arith::ExtFOp, arith::MulFOp>);
}

namespace {
class StageNarrower {
public:
  StageNarrower(const Step &step, Stage &stage) : step(step), stage(stage) {}

  /// Moves the members that it takes from the stage to `inlined`.
  void run(llvm::SetVector<Operation *> &inlined);

private:
  bool isReadOutside(OpOperand &use) const {
    return !llvm::is_contained(step.getOps(), getReader(use));
  }
  /// The further bytes for each element that the kernel would have to store.
  int64_t countBytesWithout(GenericOp member) const;

  const Step &step;
  Stage &stage;
};
} // namespace

int64_t StageNarrower::countBytesWithout(GenericOp member) const {
  int64_t bytes = 0;
  for (const Read &read : getReads(member)) {
    auto source = read.tensor.getDefiningOp<GenericOp>();
    if (!llvm::is_contained(step.getOps(), source))
      continue;
    // Reading across the rows would cost more than it saves.
    if (!llvm::is_contained(stage.ops, source) ||
        (isFullRead(member, read) &&
         read.getInnermostLoop() != getInnermostLoop(member)))
      return INT32_MAX;
    if (llvm::any_of(read.tensor.getUses(),
                     [&](OpOperand &use) { return isReadOutside(use); }))
      continue;
    bool followsIt = source != stage.ops.front() && source->hasOneUse() &&
                     isCheapToRepeat(source);
    bytes += followsIt
                 ? std::min(getWidth(read.tensor), countBytesWithout(source))
                 : getWidth(read.tensor);
  }
  return bytes;
}

void StageNarrower::run(llvm::SetVector<Operation *> &inlined) {
  auto canCompute = [&](OpOperand &use) {
    GenericOp reader = getReader(use);
    return reader && isReadOutside(use);
  };
  for (size_t number = stage.ops.size() - 1; number > 0; --number) {
    auto member = cast<GenericOp>(stage.ops[number]);
    if (!isCheapToRepeat(member) ||
        !llvm::all_of(member->getUses(), canCompute) ||
        countBytesWithout(member) >= getWidth(member.getResult(0)))
      continue;
    member->removeDiscardableAttr(kLoopsAttrName);
    inlined.insert(member);
    stage.ops.erase(&stage.ops[number]);
  }
}

void qdq::narrowStoredResults(Grouping &grouping) {
  for (Step &step : grouping.steps)
    for (Stage &stage : step.stages)
      StageNarrower(step, stage).run(grouping.inlined);
}

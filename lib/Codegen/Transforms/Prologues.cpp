//===- Prologues.cpp - Small kernels that join the next one ---------------===//

#include "Prologues.h"
#include "qdq/Codegen/IR/Reads.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

namespace {
class PrologueFuser {
public:
  explicit PrologueFuser(Grouping &grouping);
  void run();

private:
  /// Whether `op` is read, also through producers, only by these two steps or
  /// as what it appends.
  bool isOnlyReadBy(Operation *op, const Step &rows, const Step &main) const;
  void addSources(GenericOp op, DenseSet<Step *> &sources) const;
  DenseSet<Step *> findSources(const Step &step) const;
  bool tryToFuse(Step &rows, Step &main);
  void fuseIntoLayer(Step &layer);
  void fuseIntoAttention(Step &attention);

  Grouping &grouping;
  DenseMap<Operation *, Step *> stepOf;
  /// Those with appends that have joined no attention yet.
  SmallVector<Step *> appenders;
};
} // namespace

static bool appends(Operation *op) { return op->hasAttr(kAppendsAttrName); }

PrologueFuser::PrologueFuser(Grouping &grouping) : grouping(grouping) {
  for (Step &step : grouping.steps)
    for (Operation *op : step.getOps())
      stepOf[op] = &step;
}

bool PrologueFuser::isOnlyReadBy(Operation *op, const Step &rows,
                                 const Step &main) const {
  return llvm::all_of(op->getUses(), [&](OpOperand &use) {
    GenericOp reader = getReader(use);
    if (!reader)
      return appends(op);
    if (grouping.inlined.contains(reader))
      return isOnlyReadBy(reader, rows, main);
    return stepOf.lookup(reader) == &rows || stepOf.lookup(reader) == &main;
  });
}

void PrologueFuser::addSources(GenericOp op, DenseSet<Step *> &sources) const {
  for (const Read &read : getReads(op)) {
    Operation *source = read.tensor.getDefiningOp();
    if (grouping.inlined.contains(source))
      addSources(cast<GenericOp>(source), sources);
    else if (Step *step = stepOf.lookup(source))
      sources.insert(step);
  }
}

DenseSet<Step *> PrologueFuser::findSources(const Step &step) const {
  DenseSet<Step *> sources;
  for (Operation *op : step.getOps())
    addSources(cast<GenericOp>(op), sources);
  return sources;
}

bool PrologueFuser::tryToFuse(Step &rows, Step &main) {
  if (rows.stages.size() != 1 || rows.stages[0].kind != Stage::Kind::Rows ||
      getGPU(rows.stages[0].ops[0]) != getGPU(main.stages[0].ops[0]) ||
      !llvm::all_of(rows.getOps(), [&](Operation *op) {
        return !reducesByStoring(op) && isOnlyReadBy(op, rows, main);
      }))
    return false;
  for (Operation *op : rows.getOps())
    stepOf[op] = &main;
  main.prologue.push_back(rows.stages.pop_back_val());
  return true;
}

void PrologueFuser::fuseIntoLayer(Step &layer) {
  Value input = layer.stages[0].matmul->lhs.values->get();
  auto takesTokens = [&](const Stage &stage) {
    auto root = cast<GenericOp>(stage.ops.front());
    const MatchedMatmul &matmul = *stage.matmul;
    // A convolution has more loops over its rows.
    return matmul.batchLoops.empty() && matmul.mLoops.size() <= 2 &&
           matmul.lhs.values->get() == input &&
           (matmul.isInteger || matmul.hasPreparedWeight() ||
            !getElementTypeOrSelf(input).isF32()) &&
           llvm::all_of(matmul.mLoops, [&](unsigned loop) {
             return root.getStaticLoopRanges()[loop] <= 1;
           });
  };
  Step *rows = stepOf.lookup(input.getDefiningOp());
  if (rows && llvm::all_of(layer.stages, takesTokens) &&
      llvm::none_of(rows->getOps(), appends))
    tryToFuse(*rows, layer);
}

void PrologueFuser::fuseIntoAttention(Step &attention) {
  DenseSet<Step *> sources = findSources(attention);
  auto isSource = [&](Step *step) { return sources.contains(step); };
  llvm::erase_if(appenders, [&](Step *rows) {
    return (isSource(rows) || llvm::any_of(findSources(*rows), isSource)) &&
           llvm::none_of(rows->getOps(), isReduction) &&
           tryToFuse(*rows, attention);
  });
}

void PrologueFuser::run() {
  for (Step &step : grouping.steps) {
    if (step.stages.empty() || !getGPU(step.stages[0].ops[0]))
      continue;
    if (step.isAttention)
      fuseIntoAttention(step);
    else if (step.stages[0].matmul)
      fuseIntoLayer(step);
    else if (llvm::any_of(step.getOps(), appends))
      appenders.push_back(&step);
  }
  llvm::erase_if(grouping.steps, [](const Step &step) {
    return !step.other && step.stages.empty();
  });
}

void qdq::fusePrologues(Grouping &grouping) { PrologueFuser(grouping).run(); }

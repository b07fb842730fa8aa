//===- Stages.cpp - Kernels of several groups -----------------------------===//

#include "Stages.h"
#include "qdq/Codegen/Common/Reads.h"

#include "mlir/Interfaces/CallInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

/// Each has an epilogue of its own to compile.
static constexpr size_t kMaxSiblings = 4;

namespace {
class StageMerger {
public:
  explicit StageMerger(Grouping &grouping);
  void run();

private:
  GenericOp getRoot(size_t step) const {
    return cast<GenericOp>(steps[step].ops.front());
  }
  std::optional<TiledContraction> getContraction(size_t step) const;
  /// The steps whose results are read, also through inlined ops.
  void findSources(Value tensor, llvm::SetVector<size_t> &sources) const;
  void findSources(Operation *op, llvm::SetVector<size_t> &sources) const;
  llvm::SetVector<size_t> findSources(size_t step) const;
  void append(size_t step, size_t stage);
  void prepend(size_t step, size_t earlier);

  bool staysWithin(size_t step, ArrayRef<size_t> stages, unsigned numLeading,
                   unsigned numAxes) const;
  void mergeAttention(size_t last);
  bool mergePartner(size_t step);
  void mergeWithSibling(size_t step);

  std::vector<Step> &steps;
  const llvm::SetVector<Operation *> &inlined;
  DenseMap<Operation *, size_t> stepOf;
  /// By left side, the latest kernel that multiplies it by weights, and by how
  /// many.
  DenseMap<Value, std::pair<size_t, size_t>> readers;
};
} // namespace

StageMerger::StageMerger(Grouping &grouping)
    : steps(grouping.steps), inlined(grouping.inlined) {
  for (auto [number, step] : llvm::enumerate(steps))
    for (Operation *op : step.ops)
      stepOf[op] = number;
}

std::optional<TiledContraction> StageMerger::getContraction(size_t step) const {
  if (steps[step].kind != Step::Kind::Contraction || steps[step].ops.empty() ||
      getGPU(getRoot(step)))
    return std::nullopt;
  return matchContraction(getRoot(step));
}

void StageMerger::findSources(Value tensor,
                              llvm::SetVector<size_t> &sources) const {
  Operation *source = tensor.getDefiningOp();
  if (inlined.contains(source))
    findSources(source, sources);
  else if (auto found = stepOf.find(source); found != stepOf.end())
    sources.insert(found->second);
}

void StageMerger::findSources(Operation *op,
                              llvm::SetVector<size_t> &sources) const {
  llvm::SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  for (Value input : inputs)
    findSources(input, sources);
}

llvm::SetVector<size_t> StageMerger::findSources(size_t step) const {
  llvm::SetVector<size_t> sources;
  for (Operation *op : steps[step].ops)
    findSources(op, sources);
  sources.remove(step);
  return sources;
}

void StageMerger::append(size_t step, size_t stage) {
  for (Operation *op : std::exchange(steps[stage].ops, {})) {
    steps[step].ops.push_back(op);
    stepOf[op] = step;
  }
}

/// Only at the later step are all inputs ready.
void StageMerger::prepend(size_t step, size_t earlier) {
  for (Operation *op : steps[earlier].ops)
    stepOf[op] = step;
  steps[step].ops.insert(steps[step].ops.begin(), steps[earlier].ops.begin(),
                         steps[earlier].ops.end());
  steps[earlier].ops.clear();
}

static void startStage(Operation *root) {
  root->setDiscardableAttr(kStageAttrName, UnitAttr::get(root->getContext()));
}

/// Whether `operand` has `numAxes` axes, and each of the `count` first follows
/// that loop of the stage.
static bool followsLeadingLoops(GenericOp member, OpOperand &operand,
                                GenericOp root, unsigned count,
                                unsigned numAxes) {
  Read read = getRead(member, operand);
  SmallVector<int64_t> lengths = root.getStaticLoopRanges();
  return read.loops.size() == numAxes && lengths.size() >= count &&
         llvm::all_of(llvm::seq(count), [&](unsigned axis) {
           std::optional<unsigned> loop = read.loops[axis];
           if (getTensorType(read.tensor).getDimSize(axis) == 1)
             return lengths[axis] == 1;
           return loop && getStageLoops(member)[*loop] == axis &&
                  isa<AffineDimExpr>(
                      member.getMatchingIndexingMap(&operand).getResult(axis));
         });
}

/// Whether only `stages` read what `step` makes, each row where it is made.
bool StageMerger::staysWithin(size_t step, ArrayRef<size_t> stages,
                              unsigned numLeading, unsigned numAxes) const {
  for (Operation *op : steps[step].ops) {
    auto writer = cast<GenericOp>(op);
    for (OpOperand &use : op->getUses()) {
      auto found = stepOf.find(use.getOwner());
      if (found == stepOf.end() || !llvm::is_contained(stages, found->second))
        return false;
      if (found->second != step &&
          !(followsLeadingLoops(writer, *writer.getDpsInitOperand(0),
                                getRoot(step), numLeading, numAxes) &&
            followsLeadingLoops(cast<GenericOp>(use.getOwner()), use,
                                getRoot(found->second), numLeading, numAxes)))
        return false;
    }
  }
  return true;
}

void StageMerger::mergeAttention(size_t last) {
  // Its rows are the last of the leading loops.
  auto countLeadingLoops = [&](size_t step) -> unsigned {
    std::optional<TiledContraction> loops = getContraction(step);
    unsigned count = loops ? getRoot(step).getNumLoops() - 2 : 0;
    return count > 0 && !loops->hasPreparedWeight() &&
                   loops->columnLoop >= count && loops->depthLoop >= count &&
                   llvm::is_contained(loops->rowLoops, count - 1)
               ? count
               : 0;
  };
  unsigned numLeading = countLeadingLoops(last);
  if (numLeading == 0)
    return;
  auto found =
      stepOf.find(getContraction(last)->lhs.values->get().getDefiningOp());
  if (found == stepOf.end() || steps[found->second].kind != Step::Kind::Rows)
    return;
  size_t rows = found->second;
  auto reducesLastLoop = [&](Operation *op) {
    auto member = cast<GenericOp>(op);
    SmallVector<unsigned> reduced;
    member.getReductionDims(reduced);
    return llvm::all_of(reduced, [&](unsigned loop) {
      return getStageLoops(member)[loop] == numLeading;
    });
  };
  if (getRoot(rows).getNumLoops() != numLeading + 1 ||
      !llvm::all_of(steps[rows].ops, reducesLastLoop))
    return;

  // The right side is packed for all rows, before any is made.
  llvm::SetVector<size_t> ofValues;
  findSources(getContraction(last)->rhs.values->get(), ofValues);
  for (size_t first : findSources(rows)) {
    size_t stages[] = {first, rows, last};
    if (ofValues.contains(first) || ofValues.contains(rows) ||
        countLeadingLoops(first) != numLeading ||
        !staysWithin(first, stages, numLeading, numLeading + 1) ||
        !staysWithin(rows, stages, numLeading, numLeading + 1))
      continue;
    startStage(getRoot(rows));
    startStage(getRoot(last));
    prepend(last, rows);
    prepend(last, first);
    steps[last].kind = Step::Kind::Attention;
    return;
  }
}

/// Makes one stage of two layers whose results only meet, element by element.
bool StageMerger::mergePartner(size_t step) {
  auto countResultAxes = [&](size_t each) -> unsigned {
    std::optional<TiledContraction> loops = getContraction(each);
    auto isProduct = [](Operation *op) {
      return matchContraction(cast<GenericOp>(op)).has_value();
    };
    if (!loops || !loops->hasPreparedWeight() || !loops->batchLoops.empty() ||
        llvm::count_if(steps[each].ops, isProduct) > 1)
      return 0;
    unsigned count = getRoot(each).getNumParallelLoops();
    return loops->columnLoop + 1 == count &&
                   llvm::all_of(loops->rowLoops,
                                [&](unsigned loop) { return loop < count; })
               ? count
               : 0;
  };
  unsigned numAxes = countResultAxes(step);
  if (numAxes == 0)
    return false;
  llvm::SetVector<size_t> ofProduct;
  findSources(getRoot(step), ofProduct);
  for (size_t partner : findSources(step)) {
    if (!ofProduct.contains(partner) && countResultAxes(partner) == numAxes &&
        staysWithin(partner, {partner, step}, numAxes, numAxes)) {
      prepend(step, partner);
      return true;
    }
  }
  return false;
}

static bool haveSameRows(GenericOp lhs, const TiledContraction &lhsLoops,
                         GenericOp rhs, const TiledContraction &rhsLoops) {
  return lhs.getMatchingIndexingMap(lhsLoops.lhs.values) ==
             rhs.getMatchingIndexingMap(rhsLoops.lhs.values) &&
         lhsLoops.rowLoops == rhsLoops.rowLoops &&
         lhsLoops.depthLoop == rhsLoops.depthLoop &&
         lhsLoops.lhs.isUnsigned == rhsLoops.lhs.isUnsigned &&
         llvm::all_of(lhsLoops.rowLoops, [&](unsigned loop) {
           return lhs.getMatchingIndexingMap(lhsLoops.lhs.values)
                      .getResultPosition(
                          getAffineDimExpr(loop, lhs.getContext())) ||
                  (lhs.getStaticLoopRanges()[loop] == 1 &&
                   rhs.getStaticLoopRanges()[loop] == 1);
         });
}

void StageMerger::mergeWithSibling(size_t step) {
  std::optional<TiledContraction> loops = getContraction(step);
  if (!loops || !loops->hasPreparedWeight() || !loops->batchLoops.empty())
    return;
  auto &[first, count] = readers[loops->lhs.values->get()];
  if (count > 0 && count < kMaxSiblings && !steps[first].ops.empty() &&
      haveSameRows(getRoot(first), *getContraction(first), getRoot(step),
                   *loops) &&
      llvm::all_of(
          findSources(step),
          [first = first](size_t source) { return source < first; })) {
    startStage(getRoot(step));
    append(first, step);
    ++count;
  } else {
    first = step;
    count = 1;
  }
}

void StageMerger::run() {
  for (size_t step : llvm::seq(steps.size())) {
    // A call between two layers may be there to time them.
    if (llvm::any_of(steps[step].ops, llvm::IsaPred<CallOpInterface>))
      readers.clear();
    mergeAttention(step);
    if (!mergePartner(step))
      mergeWithSibling(step);
  }
  llvm::erase_if(steps, [](const Step &step) { return step.ops.empty(); });
}

void qdq::mergeStages(Grouping &grouping) { StageMerger(grouping).run(); }

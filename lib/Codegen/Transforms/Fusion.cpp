//===- Fusion.cpp - Kernels of several stages -----------------------------===//

#include "Fusion.h"
#include "qdq/Codegen/IR/Reads.h"
#include "qdq/Codegen/IR/Softmax.h"

#include "mlir/IR/Remarks.h"
#include "mlir/Interfaces/CallInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

/// In one horizontal fusion, since each has an epilogue of its own to compile.
static constexpr size_t kMostFusedMatmuls = 4;

void qdq::remarkMissedFusion(Operation *op, StringRef fusion,
                             StringRef reason) {
  remark::missed(op->getLoc(),
                 remark::RemarkOpts::name(fusion).category("qdq-fusion"))
      << remark::reason("{0}", reason);
}

namespace {
/// Steps go by their numbers. One that was fused into another has no stages.
class StageFuser {
public:
  explicit StageFuser(Grouping &grouping);
  void run();

private:
  GenericOp getRoot(size_t step) const {
    return cast<GenericOp>(steps[step].stages.front().ops.front());
  }
  /// The first of a step that has only matmuls, or null.
  const MatchedMatmul *getMatmul(size_t step) const;
  /// The steps whose results are read, also through producers.
  void findSources(Value tensor, llvm::SetVector<size_t> &sources) const;
  void findSources(Operation *op, llvm::SetVector<size_t> &sources) const;
  llvm::SetVector<size_t> findSources(size_t step) const;
  /// Moves the stages of `from` before or behind those of `to`.
  void moveStages(size_t from, size_t to);
  bool staysWithin(size_t step, ArrayRef<size_t> readers, unsigned numLeading,
                   unsigned numAxes) const;

  unsigned countHeadAndQueryLoops(size_t step) const;
  StringRef findObstacleToAttention(size_t first, size_t rows, size_t last);
  StringRef findObstacleToFlashAttention(size_t first, size_t rows,
                                         size_t last);
  void fuseAttention(size_t last);
  bool isLayer(size_t step) const;
  unsigned countLayerAxes(size_t step) const;
  bool canShareConfigs(size_t one, size_t other) const;
  bool fuseGatedMlp(size_t step);
  StringRef findObstacleToSharingRows(size_t first, size_t step) const;
  void fuseHorizontally(size_t step);

  std::vector<Step> &steps;
  const llvm::SetVector<Operation *> &inlined;
  DenseMap<Operation *, size_t> stepOf;
  /// By left side, the latest step that multiplies it by weights.
  DenseMap<Value, size_t> latestReaders;
};
} // namespace

StageFuser::StageFuser(Grouping &grouping)
    : steps(grouping.steps), inlined(grouping.inlined) {
  for (auto [number, step] : llvm::enumerate(steps))
    for (Operation *op : step.getOps())
      stepOf[op] = number;
}

const MatchedMatmul *StageFuser::getMatmul(size_t step) const {
  ArrayRef<Stage> stages = steps[step].stages;
  if (stages.empty() || steps[step].isAttention || !stages.front().matmul)
    return nullptr;
  return &*stages.front().matmul;
}

void StageFuser::findSources(Value tensor,
                             llvm::SetVector<size_t> &sources) const {
  Operation *source = tensor.getDefiningOp();
  if (inlined.contains(source))
    findSources(source, sources);
  else if (auto found = stepOf.find(source); found != stepOf.end())
    sources.insert(found->second);
}

void StageFuser::findSources(Operation *op,
                             llvm::SetVector<size_t> &sources) const {
  llvm::SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  for (Value input : inputs)
    findSources(input, sources);
}

llvm::SetVector<size_t> StageFuser::findSources(size_t step) const {
  llvm::SetVector<size_t> sources;
  for (Operation *op : steps[step].getOps())
    findSources(op, sources);
  sources.remove(step);
  return sources;
}

void StageFuser::moveStages(size_t from, size_t to) {
  for (Operation *op : steps[from].getOps())
    stepOf[op] = to;
  SmallVector<Stage, 1> moved = std::exchange(steps[from].stages, {});
  SmallVector<Stage, 1> &stages = steps[to].stages;
  stages.insert(from < to ? stages.begin() : stages.end(), moved.begin(),
                moved.end());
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

/// Whether only `readers` read what `step` makes, each row where it is made.
bool StageFuser::staysWithin(size_t step, ArrayRef<size_t> readers,
                             unsigned numLeading, unsigned numAxes) const {
  for (Operation *op : steps[step].getOps()) {
    auto writer = cast<GenericOp>(op);
    for (OpOperand &use : op->getUses()) {
      auto found = stepOf.find(use.getOwner());
      if (found == stepOf.end() || !llvm::is_contained(readers, found->second))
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

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

/// For a matmul of two activations whose last loops are N and K, with an M loop
/// before them: all loops but those two. Else 0.
unsigned StageFuser::countHeadAndQueryLoops(size_t step) const {
  const MatchedMatmul *matmul = getMatmul(step);
  unsigned count = matmul ? getRoot(step).getNumLoops() - 2 : 0;
  return count > 0 && !matmul->hasPreparedWeight() && matmul->nLoop >= count &&
                 matmul->kLoop >= count &&
                 llvm::is_contained(matmul->mLoops, count - 1)
             ? count
             : 0;
}

StringRef StageFuser::findObstacleToFlashAttention(size_t first, size_t rows,
                                                   size_t last) {
  const MatchedMatmul &scores = *getMatmul(first), &output = *getMatmul(last);
  auto hasCodes = [](const MatchedMatmul &matmul) {
    return getElementTypeOrSelf(matmul.lhs.values->get()).isInteger();
  };
  if (hasCodes(scores) || hasCodes(output))
    return "a GPU needs its products as floats";
  std::optional<Softmax> softmax = Softmax::match(output.lhs.values->get());
  if (!softmax || !softmax->isAllOf(llvm::map_to_vector(
                      steps[rows].getOps(), llvm::CastTo<GenericOp>)))
    return "a GPU needs a plain softmax between the matmuls";
  for (int64_t width : {getRoot(first).getStaticLoopRanges()[scores.kLoop],
                        getRoot(last).getStaticLoopRanges()[output.nLoop]})
    if (width < 1 || width > cuda::kMostHeadWidth)
      return "a GPU needs heads of a static width up to 256";
  return {};
}

StringRef StageFuser::findObstacleToAttention(size_t first, size_t rows,
                                              size_t last) {
  unsigned numLeading = countHeadAndQueryLoops(last);
  auto reducesKeys = [&](Operation *op) {
    auto member = cast<GenericOp>(op);
    SmallVector<unsigned> reduced;
    member.getReductionDims(reduced);
    return llvm::all_of(reduced, [&](unsigned loop) {
      return getStageLoops(member)[loop] == numLeading;
    });
  };
  if (countHeadAndQueryLoops(first) != numLeading ||
      getRoot(rows).getNumLoops() != numLeading + 1)
    return "the stages differ in their heads";
  if (!llvm::all_of(steps[rows].getOps(), reducesKeys))
    return "the softmax is not over the keys";
  // The values are packed for all queries, before any score is made.
  llvm::SetVector<size_t> ofValues;
  findSources(getMatmul(last)->rhs.values->get(), ofValues);
  if (ofValues.contains(first) || ofValues.contains(rows))
    return "the values depend on the scores";
  size_t all[] = {first, rows, last};
  if (!staysWithin(first, all, numLeading, numLeading + 1) ||
      !staysWithin(rows, all, numLeading, numLeading + 1))
    return "the scores or their softmax are read elsewhere too";
  return getGPU(getRoot(last)) ? findObstacleToFlashAttention(first, rows, last)
                               : StringRef();
}

void StageFuser::fuseAttention(size_t last) {
  if (countHeadAndQueryLoops(last) == 0)
    return;
  auto found = stepOf.find(getMatmul(last)->lhs.values->get().getDefiningOp());
  if (found == stepOf.end())
    return;
  size_t rows = found->second;
  auto reduces = [](Operation *op) {
    return !cast<GenericOp>(op).isAllParallelLoops();
  };
  if (steps[rows].stages.size() != 1 ||
      steps[rows].stages.front().kind != Stage::Kind::Rows ||
      llvm::none_of(steps[rows].getOps(), reduces))
    return;
  StringRef obstacle;
  for (size_t first : findSources(rows)) {
    if (countHeadAndQueryLoops(first) == 0)
      continue;
    obstacle = findObstacleToAttention(first, rows, last);
    if (!obstacle.empty())
      continue;
    // Only at the last step are all inputs ready.
    moveStages(rows, last);
    moveStages(first, last);
    steps[last].isAttention = true;
    return;
  }
  if (!obstacle.empty())
    remarkMissedFusion(getRoot(last), "attention", obstacle);
}

//===----------------------------------------------------------------------===//
// Gated MLPs
//===----------------------------------------------------------------------===//

/// Whether the step multiplies by a weight. A GPU reads one as it is stored.
bool StageFuser::isLayer(size_t step) const {
  const MatchedMatmul *matmul = getMatmul(step);
  return matmul && matmul->batchLoops.empty() &&
         (matmul->hasPreparedWeight() || getGPU(getRoot(step)));
}

/// For a step of one matmul by a weight, whose loops start with its result's
/// axes: their number. Else 0.
unsigned StageFuser::countLayerAxes(size_t step) const {
  const MatchedMatmul *matmul = getMatmul(step);
  if (!isLayer(step) || steps[step].stages.size() > 1)
    return 0;
  unsigned count = getRoot(step).getNumParallelLoops();
  return matmul->nLoop + 1 == count &&
                 llvm::all_of(matmul->mLoops,
                              [&](unsigned loop) { return loop < count; })
             ? count
             : 0;
}

/// On a GPU, one variant has to suit all matmuls of a kernel.
bool StageFuser::canShareConfigs(size_t one, size_t other) const {
  auto describe = [&](size_t step) {
    const MatchedMatmul &matmul = *getMatmul(step);
    Operation *weight = matmul.rhs.values->get().getDefiningOp();
    return std::tuple(matmul.isInteger,
                      getElementTypeOrSelf(matmul.lhs.values->get()),
                      getElementTypeOrSelf(matmul.rhs.values->get()),
                      matmul.hasPreparedWeight(),
                      weight && weight->hasAttr(kFragmentsAttrName));
  };
  DeviceAttr gpu = getGPU(getRoot(one));
  return gpu == getGPU(getRoot(other)) &&
         (!gpu || describe(one) == describe(other));
}

/// Fuses two layers whose results only meet, element by element.
bool StageFuser::fuseGatedMlp(size_t step) {
  unsigned numAxes = countLayerAxes(step);
  if (numAxes == 0)
    return false;
  llvm::SetVector<size_t> ofOperands;
  findSources(getRoot(step), ofOperands);
  for (size_t gate : findSources(step)) {
    if (ofOperands.contains(gate) || countLayerAxes(gate) != numAxes)
      continue;
    if (!canShareConfigs(gate, step)) {
      remarkMissedFusion(getRoot(step), "gated-mlp",
                         "the layers differ in their types or devices");
    } else if (!staysWithin(gate, {gate, step}, numAxes, numAxes)) {
      remarkMissedFusion(getRoot(step), "gated-mlp",
                         "the other layer's result is read elsewhere too");
    } else {
      moveStages(gate, step);
      return true;
    }
  }
  return false;
}

//===----------------------------------------------------------------------===//
// Horizontal fusion
//===----------------------------------------------------------------------===//

static bool haveSameRows(GenericOp one, const MatchedMatmul &oneMatmul,
                         GenericOp other, const MatchedMatmul &otherMatmul) {
  AffineMap map = one.getMatchingIndexingMap(oneMatmul.lhs.values);
  return map == other.getMatchingIndexingMap(otherMatmul.lhs.values) &&
         oneMatmul.mLoops == otherMatmul.mLoops &&
         oneMatmul.kLoop == otherMatmul.kLoop &&
         oneMatmul.lhs.isUnsigned == otherMatmul.lhs.isUnsigned &&
         llvm::all_of(oneMatmul.mLoops, [&](unsigned loop) {
           return map.getResultPosition(
                      getAffineDimExpr(loop, one.getContext())) ||
                  (one.getStaticLoopRanges()[loop] == 1 &&
                   other.getStaticLoopRanges()[loop] == 1);
         });
}

StringRef StageFuser::findObstacleToSharingRows(size_t first,
                                                size_t step) const {
  if (!canShareConfigs(first, step))
    return "the layers differ in their types or devices";
  if (steps[first].stages.size() >= kMostFusedMatmuls)
    return "the kernel has too many matmuls";
  if (!haveSameRows(getRoot(first), *getMatmul(first), getRoot(step),
                    *getMatmul(step)))
    return "the matmuls read their input in different ways";
  if (llvm::any_of(findSources(step),
                   [&](size_t source) { return source >= first; }))
    return "it needs a result that is not ready when the first matmul runs";
  return {};
}

void StageFuser::fuseHorizontally(size_t step) {
  const MatchedMatmul *matmul = getMatmul(step);
  if (!isLayer(step))
    return;
  auto [first, isNew] =
      latestReaders.try_emplace(matmul->lhs.values->get(), step);
  if (!isNew && getMatmul(first->second)) {
    StringRef obstacle = findObstacleToSharingRows(first->second, step);
    if (obstacle.empty())
      return moveStages(step, first->second);
    remarkMissedFusion(getRoot(step), "horizontal", obstacle);
  }
  first->second = step;
}

void StageFuser::run() {
  for (size_t step : llvm::seq(steps.size())) {
    // A call between two layers may be there to time them.
    if (isa_and_present<CallOpInterface>(steps[step].other))
      latestReaders.clear();
    fuseAttention(step);
    if (!fuseGatedMlp(step))
      fuseHorizontally(step);
  }
  llvm::erase_if(steps, [](const Step &step) {
    return !step.other && step.stages.empty();
  });
}

void qdq::fuseStages(Grouping &grouping) { StageFuser(grouping).run(); }

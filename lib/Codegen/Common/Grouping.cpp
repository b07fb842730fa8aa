//===- Grouping.cpp - Which ops run together ------------------------------===//
//
// Ops are visited in order. One may join only the latest step that it depends
// on, so that all its other operands are ready by then, and no cycle can form.
//
//===----------------------------------------------------------------------===//

#include "Grouping.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;
using Kind = Step::Kind;

/// These bound the compiler's stack and its time per kernel.
static constexpr unsigned kMaxInlineDepth = 32;
static constexpr size_t kMaxMembers = 128;

namespace {
/// When a value can be read: at step `first`, by the step's own members if
/// `second` is false, or else only after it. Steps count from 1.
using Time = std::pair<size_t, bool>;

struct Group : Step {
  /// Of the first member's loops; 1 for the sum of a contraction.
  Sizes sizes;
  llvm::SmallBitVector reduced;
  std::optional<unsigned> innermost;
};

class Grouper {
public:
  explicit Grouper(Block &block) : block(block) {}
  Grouping run();

private:
  void findSingleReads();
  Time getLatestInput(Operation *op) const;
  std::optional<SmallVector<int64_t>> alignLoops(GenericOp op, size_t step,
                                                 const Sizes &sizes) const;
  bool join(GenericOp op, size_t step, const Sizes &sizes);
  bool inlineIntoReaders(GenericOp op, Time latest);
  void startGroup(GenericOp op, Sizes sizes);
  void addMember(GenericOp op, size_t step, ArrayRef<int64_t> loops);
  void place(GenericOp op);

  Block &block;
  /// The first holds what is ready before any kernel.
  std::vector<Group> groups = std::vector<Group>(1);
  /// Reshapes, by the step after which they follow.
  DenseMap<size_t, SmallVector<Operation *>> reshapes;
  DenseMap<Value, Time> times;
  DenseMap<Operation *, unsigned> inlineDepths;
  /// Ops whose every element would be computed once if they were inlined.
  DenseSet<Operation *> readOnce;
  Grouping result;
};
} // namespace

/// Whether something other than a generic op's operand list reads the result.
static bool needsBuffer(GenericOp op) {
  return hasEncodedResult(op) || op->hasAttr(kStoredAttrName) ||
         !llvm::all_of(op->getUsers(), llvm::IsaPred<GenericOp>);
}

void Grouper::findSingleReads() {
  for (Operation &each : llvm::reverse(block)) {
    auto op = dyn_cast<GenericOp>(each);
    if (!op || !op->hasOneUse() || needsBuffer(op))
      continue;
    OpOperand &use = *op->use_begin();
    auto reader = cast<GenericOp>(use.getOwner());
    // A view is inlined however often it is read.
    if (isView(reader) && !needsBuffer(reader) && !readOnce.contains(reader))
      continue;
    AffineMap map = reader.getMatchingIndexingMap(&use);
    SmallVector<int64_t> lengths = reader.getStaticLoopRanges();
    bool repeats =
        llvm::any_of(llvm::seq(map.getNumDims()), [&](unsigned loop) {
          return lengths[loop] != 1 && !map.isFunctionOfDim(loop);
        });
    // A contraction packs each factor before it reuses it.
    if (!repeats || matchContraction(reader) || op->hasAttr(kDecodesAttrName))
      readOnce.insert(op);
  }
}

Time Grouper::getLatestInput(Operation *op) const {
  Time latest{0, true};
  for (Value operand : op->getOperands())
    latest = std::max(latest, times.lookup(operand));
  visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) {
    latest = std::max(latest, Time{times.lookup(use->get()).first, true});
  });
  return latest;
}

/// Maps the loops of `op` to those of a group, such that `op` reads each of the
/// group's values at the point where it is computed.
std::optional<SmallVector<int64_t>>
Grouper::alignLoops(GenericOp op, size_t step, const Sizes &sizes) const {
  const Group &group = groups[step];
  SmallVector<int64_t> loops(sizes.size(), kUnitLoop);
  for (OpOperand &operand : op->getOpOperands()) {
    if (times.lookup(operand.get()).first != step)
      continue;
    auto producer = operand.get().getDefiningOp<GenericOp>();
    auto producerLoops =
        producer->getAttrOfType<DenseI64ArrayAttr>(kLoopsAttrName);
    for (auto [read, written, size] :
         llvm::zip_equal(op.getMatchingIndexingMap(&operand).getResults(),
                         producer.getIndexingMapsArray().back().getResults(),
                         getTensorType(operand.get()).getShape())) {
      if (size == 1)
        continue;
      auto loop = dyn_cast<AffineDimExpr>(read);
      int64_t target =
          producerLoops[cast<AffineDimExpr>(written).getPosition()];
      if (!loop || (loops[loop.getPosition()] != target &&
                    (loops[loop.getPosition()] != kUnitLoop ||
                     llvm::is_contained(loops, target))))
        return std::nullopt;
      loops[loop.getPosition()] = target;
    }
  }

  // A loop along which only other tensors vary takes a free one of its length.
  for (auto [loop, size] : llvm::zip_equal(loops, sizes)) {
    for (auto [candidate, length] : llvm::enumerate(group.sizes))
      if (loop == kUnitLoop && !isOneInteger(size) &&
          isSameSize(size, length) && !llvm::is_contained(loops, candidate))
        loop = static_cast<int64_t>(candidate);
    if (loop == kUnitLoop && !isOneInteger(size))
      return std::nullopt;
  }
  return loops;
}

static bool isReduction(Operation *op) {
  auto generic = dyn_cast<GenericOp>(op);
  return generic && !generic.isAllParallelLoops();
}

bool Grouper::join(GenericOp op, size_t step, const Sizes &sizes) {
  Group &group = groups[step];
  if (group.kind == Kind::Other || group.kind == Kind::Single ||
      group.ops.size() >= kMaxMembers)
    return false;
  // What only reductions read is better computed with them than stored.
  if (group.kind == Kind::Contraction &&
      (isReduction(op) || llvm::all_of(op->getUsers(), [](Operation *user) {
         return isReduction(user) && !matchContraction(cast<GenericOp>(user));
       })))
    return false;
  std::optional<SmallVector<int64_t>> loops = alignLoops(op, step, sizes);
  if (!loops)
    return false;

  llvm::SmallBitVector all(group.sizes.size()), covered = all, reduced = all;
  for (auto [loop, size] : llvm::enumerate(group.sizes))
    all[loop] = !isOneInteger(size);
  for (auto [loop, iterator] :
       llvm::zip_equal(*loops, op.getIteratorTypesArray())) {
    if (loop == kUnitLoop || !all[loop])
      continue;
    covered.set(loop);
    reduced[loop] = iterator == utils::IteratorType::reduction;
  }

  if (isReduction(op)) {
    // Reducing everything would leave the group to one thread.
    bool fits =
        group.kind == Kind::Rows ? reduced == group.reduced : reduced != all;
    if (covered != all || reduced.none() || !fits)
      return false;
    group.kind = Kind::Rows;
    group.reduced = reduced;
  } else if (covered != all) {
    if (group.kind != Kind::Rows || covered != (all ^ group.reduced))
      return false;
  } else if (std::optional<unsigned> innermost = getInnermostLoop(op);
             isView(op) && !needsBuffer(op) && innermost &&
             (*loops)[*innermost] != group.innermost) {
    return false; // Strided reads cost less than strided writes.
  }
  addMember(op, step, *loops);
  return true;
}

bool Grouper::inlineIntoReaders(GenericOp op, Time latest) {
  unsigned depth = 1;
  for (Value operand : op->getOperands())
    depth = std::max(depth, 1 + inlineDepths.lookup(operand.getDefiningOp()));
  if (isReduction(op) || needsBuffer(op) || depth > kMaxInlineDepth ||
      !(isView(op) || readOnce.contains(op)))
    return false;
  inlineDepths[op] = depth;
  result.inlined.insert(op);
  times[op.getResult(0)] = {latest.first, true};
  return true;
}

void Grouper::addMember(GenericOp op, size_t step, ArrayRef<int64_t> loops) {
  groups[step].ops.push_back(op);
  op->setDiscardableAttr(kLoopsAttrName,
                         DenseI64ArrayAttr::get(op.getContext(), loops));
  times[op.getResult(0)] = {step, false};
}

void Grouper::startGroup(GenericOp op, Sizes sizes) {
  Group &group = groups.emplace_back();
  group.kind = hasEncodedResult(op) ? Kind::Single : Kind::Elementwise;
  group.reduced.resize(sizes.size());
  group.innermost = getInnermostLoop(op);
  if (std::optional<TiledContraction> contraction = matchContraction(op)) {
    group.kind = Kind::Contraction;
    sizes[contraction->depthLoop] = Builder(op).getIndexAttr(1);
  } else if (isReduction(op)) {
    for (auto [loop, iterator] : llvm::enumerate(op.getIteratorTypesArray()))
      group.reduced[loop] = iterator == utils::IteratorType::reduction &&
                            !isOneInteger(sizes[loop]);
    // With nothing to reduce, rows and elements cannot be told apart.
    group.kind = group.reduced.any() ? Kind::Rows : Kind::Single;
  }
  group.sizes = std::move(sizes);
  addMember(op, groups.size() - 1,
            llvm::to_vector(llvm::seq<int64_t>(op.getNumLoops())));
}

void Grouper::place(GenericOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Sizes sizes = getLoopSizes(b, op);
  Time latest = getLatestInput(op);
  bool startsKernel = hasEncodedResult(op) || matchContraction(op);
  if (!startsKernel && !latest.second && join(op, latest.first, sizes))
    return;
  if (!inlineIntoReaders(op, latest))
    startGroup(op, std::move(sizes));
}

Grouping Grouper::run() {
  findSingleReads();
  // A load has to keep its place only if this function changes the global.
  DenseSet<Attribute> stored;
  for (auto store : block.getOps<ml_program::GlobalStoreOp>())
    stored.insert(store.getGlobal());

  for (Operation &op : block) {
    auto load = dyn_cast<ml_program::GlobalLoadOp>(op);
    if (auto generic = dyn_cast<GenericOp>(op)) {
      place(generic);
    } else if (auto reshape = dyn_cast<tensor::ReshapeOp>(op)) {
      size_t step = getLatestInput(&op).first;
      reshapes[step].push_back(&op);
      times[reshape] = {step, true};
    } else if (isa<func::CallOp, func::ReturnOp, ml_program::GlobalStoreOp,
                   TransferOp>(op) ||
               (load && stored.contains(load.getGlobal()))) {
      groups.emplace_back().ops.push_back(&op);
      for (Value value : op.getResults())
        times[value] = {groups.size() - 1, true};
    }
  }

  for (auto [index, group] : llvm::enumerate(groups)) {
    if (!group.ops.empty())
      result.steps.push_back({group.kind, group.ops});
    for (Operation *reshape : reshapes.lookup(index))
      result.steps.push_back({Kind::Other, {reshape}});
  }
  return std::move(result);
}

Grouping qdq::groupOps(Block &block) { return Grouper(block).run(); }

//===- Grouping.cpp - Which ops run together ------------------------------===//
//
// Ops are visited in order. One may join only the latest step that it depends
// on, so that all its other operands are ready by then, and no cycle can form.
//
//===----------------------------------------------------------------------===//

#include "Grouping.h"
#include "Fusion.h"
#include "Narrowing.h"
#include "Prologues.h"
#include "qdq/Builders/Scatter.h"
#include "qdq/Codegen/IR/Reads.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

/// These bound the compiler's stack and its time per kernel.
static constexpr unsigned kMaxInlineDepth = 32;
static constexpr unsigned kMaxInlinedOps = 256, kMaxMaskOps = 24;
static constexpr size_t kMaxMembers = 128;

namespace {
/// When a value can be read: at step `first`, by the step's own members if
/// `second` is false, or else only after it. Steps count from 1.
using Time = std::pair<size_t, bool>;

enum class Kind : uint8_t {
  /// An op that is no kernel.
  Other,
  Elementwise,
  Rows,
  Matmul,
  /// Rows that nothing can join.
  Single,
  Pack,
  Scatter,
};

struct Group {
  Kind kind = Kind::Other;
  SmallVector<Operation *> ops;
  /// Of the first member's loops; 1 for the K loops of a matmul.
  Sizes sizes;
  llvm::SmallBitVector reduced;
  std::optional<unsigned> innermost;
  /// The loop along which members exchange values.
  std::optional<unsigned> exchanged;

  /// That which the lanes of its kernel would run along.
  std::optional<unsigned> getLaneLoop() const {
    return reduced.any() ? reduced.find_last() : innermost;
  }
};

/// What a reader takes on if it computes an op itself.
struct Inlining {
  unsigned depth = 0, numOps = 0;
  int64_t numStoredAxes = 0;
};

class Grouper {
public:
  explicit Grouper(Block &block) : block(block) {}
  Grouping run();

private:
  void findSingleReads();
  int64_t countStoredAxes(Value tensor) const;
  Inlining measureInlining(GenericOp op) const;
  bool isMask(GenericOp op) const;
  bool dequantizesSharedCodes(GenericOp op) const;
  bool onlyTranslatesFlags(GenericOp op) const;
  Time getLatestInput(Operation *op) const;
  std::optional<SmallVector<int64_t>> alignLoops(GenericOp op, size_t step,
                                                 const Sizes &sizes) const;
  bool readsWindow(Operation *op);
  bool join(GenericOp op, size_t step, const Sizes &sizes);
  bool joinSibling(GenericOp op, Time latest, const Sizes &sizes);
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
  DenseMap<Operation *, Inlining> inlinings;
  /// Ops whose every element would be computed once if they were inlined.
  DenseSet<Operation *> readOnce;
  /// Flags, and what is computed from them wherever it is read.
  DenseSet<Value> flags;
  Grouping result;
};
} // namespace

static bool isCopy(GenericOp op) { return isView(op) || isSlice(op); }

GenericOp qdq::getReader(OpOperand &use) {
  Operation *user = use.getOwner();
  return isa<tensor::ExtractOp>(user) ? user->getParentOfType<GenericOp>()
                                      : dyn_cast<GenericOp>(user);
}

/// The greatest distance at which `op` exchanges elements; 0 if it is no
/// butterfly.
static int64_t getExchangeReach(GenericOp op) {
  int64_t reach = 0;
  for (auto read : op.getBody()->getOps<tensor::ExtractOp>())
    reach = std::max(reach, matchExchange(read).distance);
  return reach;
}

/// Whether `op` is a butterfly that the next one reads within a vector.
static bool staysInRegisters(GenericOp op) {
  GenericOp next = op->use_empty() ? nullptr : getReader(*op->use_begin());
  int64_t reach = next ? getExchangeReach(next) : 0;
  return reach > 0 && reach < kPartialSums &&
         llvm::all_of(
             op->getUses(),
             [&](OpOperand &use) { return getReader(use) == next; });
}

/// Whether something reads the result that cannot compute it, or not as well.
static bool needsBuffer(GenericOp op) {
  if (getExchangeReach(op) > 0)
    return !staysInRegisters(op);
  auto canCompute = [&](OpOperand &use) {
    GenericOp reader = getReader(use);
    if (reader == use.getOwner())
      return true;
    if (isCopy(op) && isa<tensor::ExtractOp>(use.getOwner()))
      return !transposes(op);
    // A scatter has few threads, and so computes nothing but copies.
    if (!reader)
      return false;
    // Of the experts' weights, it is to compute only the chosen ones.
    if (reader->hasAttr(kDequantizesAttrName) &&
        op->hasAttr(kDequantizesAttrName))
      return true;
    Read read = getRead(reader, use);
    return op->hasOneUse() && isFullRead(reader, read) &&
           read.getInnermostLoop() == getInnermostLoop(reader);
  };
  return hasEncodedResult(op) || op->hasAttr(kStoredAttrName) ||
         getExchangeSpan(op) > 1 || !llvm::all_of(op->getUses(), canCompute);
}

void Grouper::findSingleReads() {
  for (Operation &each : llvm::reverse(block)) {
    auto op = dyn_cast<GenericOp>(each);
    if (!op || needsBuffer(op))
      continue;
    if (getExchangeReach(op) > 0)
      readOnce.insert(op);
    if (!op->hasOneUse())
      continue;
    OpOperand &use = *op->use_begin();
    GenericOp reader = getReader(use);
    // A copy is inlined however often it is read.
    if (!reader ||
        (isCopy(reader) && !needsBuffer(reader) && !readOnce.contains(reader)))
      continue;
    SmallVector<int64_t> lengths = reader.getStaticLoopRanges();
    bool repeats =
        reader != use.getOwner()
            ? !isFullRead(reader, getRead(reader, use))
            : llvm::any_of(llvm::seq(reader.getNumLoops()), [&](unsigned loop) {
                return lengths[loop] != 1 &&
                       !reader.getMatchingIndexingMap(&use).isFunctionOfDim(
                           loop);
              });
    // A matmul packs each operand before it reuses it.
    if (!repeats || matchMatmul(reader) || op->hasAttr(kDequantizesAttrName))
      readOnce.insert(op);
  }
}

/// The most dynamic axes of any tensor in memory that `tensor` comes from.
int64_t Grouper::countStoredAxes(Value tensor) const {
  auto found = inlinings.find(tensor.getDefiningOp());
  return found == inlinings.end() ? getTensorType(tensor).getNumDynamicDims()
                                  : found->second.numStoredAxes;
}

Inlining Grouper::measureInlining(GenericOp op) const {
  Inlining inlining;
  for (const Read &read : getReads(op)) {
    Inlining inner = inlinings.lookup(read.tensor.getDefiningOp());
    inlining.depth = std::max(inlining.depth, inner.depth);
    inlining.numOps += inner.numOps;
    inlining.numStoredAxes =
        std::max(inlining.numStoredAxes, countStoredAxes(read.tensor));
  }
  ++inlining.depth;
  ++inlining.numOps;
  return inlining;
}

static bool isCheap(Operation &inner) {
  return isa<linalg::LinalgDialect, arith::ArithDialect>(inner.getDialect()) &&
         !isa<arith::DivFOp, arith::RemFOp>(inner);
}

/// Whether `op` cheaply spreads its inputs over more dynamic axes, as a causal
/// mask does. Stored, it would take memory that grows with their product.
bool Grouper::isMask(GenericOp op) const {
  int64_t numAxes = getTensorType(op.getResult(0)).getNumDynamicDims();
  Inlining inlining = measureInlining(op);
  return numAxes > 1 && inlining.numStoredAxes < numAxes &&
         inlining.numOps <= kMaxMaskOps && llvm::all_of(*op.getBody(), isCheap);
}

/// Whether `op` widens codes that are stored anyway, so that its one reader
/// does better to read those.
bool Grouper::dequantizesSharedCodes(GenericOp op) const {
  if (!readOnce.contains(op) || op.getNumDpsInputs() == 0)
    return false;
  Value codes = op.getInputs()[0];
  return getElementTypeOrSelf(codes).isInteger(8) && !codes.hasOneUse() &&
         isa<FloatType>(getElementTypeOrSelf(op.getResult(0)));
}

/// Whether `op` is as small as the flags that it reads, and not worth a launch.
bool Grouper::onlyTranslatesFlags(GenericOp op) const {
  return llvm::any_of(getReads(op),
                      [&](const Read &read) {
                        return flags.contains(read.tensor) &&
                               isFullRead(op, read);
                      }) &&
         measureInlining(op).numOps <= kMaxMaskOps &&
         (isSlice(op) || llvm::all_of(*op.getBody(), isCheap));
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
    ArrayRef<int64_t> producerLoops = getStageLoops(producer);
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

bool Grouper::readsWindow(Operation *op) {
  constexpr int64_t kLeastWindow = 9;
  auto inlinesWindow = [&](Value operand) {
    Operation *producer = operand.getDefiningOp();
    return result.inlined.contains(producer) && readsWindow(producer);
  };
  return llvm::range_size(op->getRegion(0).getOps<tensor::ExtractOp>()) >=
             kLeastWindow ||
         llvm::any_of(op->getOperands(), inlinesWindow);
}

bool Grouper::join(GenericOp op, size_t step, const Sizes &sizes) {
  Group &group = groups[step];
  auto refuse = [&](StringRef reason) {
    if (group.kind == Kind::Matmul && !isView(op))
      remarkMissedFusion(op, "epilogue", reason);
    return false;
  };
  if (!llvm::is_contained({Kind::Elementwise, Kind::Rows, Kind::Matmul},
                          group.kind))
    return false;
  if (group.ops.size() >= kMaxMembers)
    return refuse("the kernel has too many ops");
  // What only reductions read is better computed with them than stored.
  if (group.kind == Kind::Matmul &&
      (isReduction(op) || llvm::all_of(op->getUsers(), [](Operation *user) {
         return isReduction(user) && !matchMatmul(cast<GenericOp>(user));
       })))
    return refuse("it is a reduction, or only reductions read it");
  std::optional<SmallVector<int64_t>> loops = alignLoops(op, step, sizes);
  if (!loops)
    return refuse("it reads results of the matmul at other positions than its "
                  "own, or broadcasts them");
  bool exchanges = getExchangeSpan(op) > 1;
  if (exchanges &&
      (group.kind == Kind::Matmul || loops->back() != group.getLaneLoop()))
    return refuse("it exchanges values along a row, which a tile cuts");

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
    if (covered != all || reduced.none() || !fits ||
        (group.exchanged &&
         *group.exchanged != static_cast<unsigned>(reduced.find_last())))
      return false;
    // Pooling after a depthwise convolution would leave all of that to as many
    // threads as it has vectors of channels.
    if (!getGPU(op) && group.kind == Kind::Elementwise && group.innermost &&
        !reduced[*group.innermost] &&
        llvm::any_of(group.ops,
                     [&](Operation *member) { return readsWindow(member); }))
      return false;
    group.kind = Kind::Rows;
    group.reduced = reduced;
  } else if (covered != all) {
    if (group.kind != Kind::Rows || covered != (all ^ group.reduced) ||
        !(op.isAllParallelLoops() || op->hasAttr(kUniformAttrName)))
      return refuse("it lacks some of the matmul's loops");
  } else if (std::optional<unsigned> innermost = getInnermostLoop(op);
             isView(op) && !needsBuffer(op) && innermost &&
             (*loops)[*innermost] != group.innermost) {
    return false; // Strided reads cost less than strided writes.
  }
  addMember(op, step, *loops);
  return true;
}

/// Two reductions of like tensors, as for the ends of a range, share a launch.
bool Grouper::joinSibling(GenericOp op, Time latest, const Sizes &sizes) {
  size_t step = groups.size() - 1;
  const Group &group = groups[step];
  if (!getGPU(op) || !isReduction(op) || group.kind != Kind::Rows ||
      latest.first >= step || group.ops.size() >= kMaxMembers)
    return false;
  auto first = cast<GenericOp>(group.ops.front());
  if (getGPU(first) != getGPU(op) ||
      first.getIndexingMaps() != op.getIndexingMaps() ||
      first.getIteratorTypes() != op.getIteratorTypes() ||
      !llvm::equal(group.sizes, sizes, isSameSize))
    return false;
  addMember(op, step, getStageLoops(first));
  return true;
}

bool Grouper::inlineIntoReaders(GenericOp op, Time latest) {
  Inlining inlining = measureInlining(op);
  bool translatesFlags = onlyTranslatesFlags(op);
  // Also where the last layer reads only one of a mask's rows.
  bool isTrifle = (isMask(op) || translatesFlags) &&
                  !op->hasAttr(kStoredAttrName) &&
                  llvm::all_of(op->getUses(), getReader);
  if (!op.isAllParallelLoops() || (needsBuffer(op) && !isTrifle) ||
      inlining.depth > kMaxInlineDepth || inlining.numOps > kMaxInlinedOps ||
      !(isCopy(op) || readOnce.contains(op) || isTrifle))
    return false;
  if (translatesFlags)
    flags.insert(op.getResult(0));
  inlinings[op] = inlining;
  result.inlined.insert(op);
  times[op.getResult(0)] = {latest.first, true};
  return true;
}

void Grouper::addMember(GenericOp op, size_t step, ArrayRef<int64_t> loops) {
  groups[step].ops.push_back(op);
  op->setDiscardableAttr(kLoopsAttrName,
                         DenseI64ArrayAttr::get(op.getContext(), loops));
  if (getExchangeSpan(op) > 1)
    groups[step].exchanged = loops.back();
  // Flags are complete only when all threads have ended.
  bool raisesFlags = reducesByStoring(op);
  if (raisesFlags)
    flags.insert(op.getResult(0));
  times[op.getResult(0)] = {step, raisesFlags};
}

void Grouper::startGroup(GenericOp op, Sizes sizes) {
  Group &group = groups.emplace_back();
  group.kind = hasEncodedResult(op) ? Kind::Pack : Kind::Elementwise;
  group.reduced.resize(sizes.size());
  group.innermost = getInnermostLoop(op);
  if (std::optional<MatchedMatmul> matmul = matchMatmul(op)) {
    group.kind = Kind::Matmul;
    sizes[matmul->kLoop] = Builder(op).getIndexAttr(1);
    for (unsigned loop : matmul->outerKLoops)
      sizes[loop] = sizes[matmul->kLoop];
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
  bool startsKernel = hasEncodedResult(op) || matchMatmul(op);
  if (dequantizesSharedCodes(op) && inlineIntoReaders(op, latest))
    return;
  if (!startsKernel && !latest.second && join(op, latest.first, sizes))
    return;
  if (!inlineIntoReaders(op, latest) &&
      (startsKernel || !joinSibling(op, latest, sizes)))
    startGroup(op, std::move(sizes));
}

/// Has `use` read a copy, which is made on `gpu`.
static void readCopy(OpOperand &use, DeviceAttr gpu) {
  ImplicitLocOpBuilder b(use.getOwner()->getLoc(), use.getOwner());
  use.set(buildElementwise(b, getSizes(b, use.get()), use.get(),
                           [](ValueRange x) { return x[0]; }));
  setGPU(use.get().getDefiningOp(), gpu);
}

/// Copies what would be overwritten before it is read: the tensor that a
/// scatter starts from, and one that a loop passes on in the place of another.
static void copyBeforeUpdates(Block &block) {
  for (scf::ForOp scatter : block.getOps<scf::ForOp>())
    if (isScatter(scatter) &&
        !mayUpdateInPlace(scatter.getInitArgsMutable()[0]))
      readCopy(scatter.getInitArgsMutable()[0], getGPU(scatter));
  if (!block.getParentOp()->hasAttr(kBodyAttrName))
    return;
  for (OpOperand &result : block.getTerminator()->getOpOperands()) {
    Value source = result.get();
    while (auto reshape = source.getDefiningOp<tensor::ReshapeOp>())
      source = reshape.getSource();
    if (isa<BlockArgument>(source) &&
        source !=
            getBodyDestination(block.getParentOp(), result.getOperandNumber()))
      readCopy(result, getGPU(source));
  }
}

/// The globals that may change while the function of `block` runs.
static DenseSet<Attribute> findStoredGlobals(Block &block) {
  DenseSet<Attribute> stored;
  Operation *own = block.getParentOp();
  for (auto function : own->getBlock()->getOps<func::FuncOp>())
    if (function == own || function->hasAttr(kBodyAttrName))
      for (auto store : function.getOps<ml_program::GlobalStoreOp>())
        stored.insert(store.getGlobal());
  return stored;
}

static Step toStep(const Group &group) {
  switch (group.kind) {
  case Kind::Other:
    return {{}, false, group.ops.front()};
  case Kind::Matmul:
    return {{{Stage::Kind::Matmul, group.ops,
              matchMatmul(cast<GenericOp>(group.ops.front()))}}};
  case Kind::Pack:
    return {{{Stage::Kind::Pack, group.ops}}};
  case Kind::Scatter:
    return {{{Stage::Kind::Scatter, group.ops}}};
  default:
    return {{{Stage::Kind::Rows, group.ops}}};
  }
}

SmallVector<Operation *> Step::getOps() const {
  if (other)
    return {other};
  SmallVector<Operation *> ops;
  for (const Stage &stage : llvm::concat<const Stage>(prologue, stages))
    llvm::append_range(ops, stage.ops);
  return ops;
}

Grouping Grouper::run() {
  copyBeforeUpdates(block);
  findSingleReads();
  // Only a load of these has to keep its place.
  DenseSet<Attribute> stored = findStoredGlobals(block);

  for (Operation &op : block) {
    auto load = dyn_cast<ml_program::GlobalLoadOp>(op);
    if (auto generic = dyn_cast<GenericOp>(op)) {
      place(generic);
    } else if (auto reshape = dyn_cast<tensor::ReshapeOp>(op)) {
      size_t step = getLatestInput(&op).first;
      reshapes[step].push_back(&op);
      times[reshape] = {step, true};
    } else if (isScatter(&op)) {
      groups.emplace_back().kind = Kind::Scatter;
      groups.back().ops.push_back(&op);
      times[op.getResult(0)] = {groups.size() - 1, true};
    } else if (isa<func::CallOp, func::ReturnOp, ml_program::GlobalStoreOp,
                   kernel::RepeatOp, kernel::BranchOp, TransferOp>(op) ||
               (load && stored.contains(load.getGlobal()))) {
      groups.emplace_back().ops.push_back(&op);
      for (Value value : op.getResults())
        times[value] = {groups.size() - 1, true};
    }
  }

  for (auto [index, group] : llvm::enumerate(groups)) {
    if (!group.ops.empty())
      result.steps.push_back(toStep(group));
    for (Operation *reshape : reshapes.lookup(index))
      result.steps.push_back({{}, false, reshape});
  }
  fuseStages(result);
  narrowStoredResults(result);
  fusePrologues(result);
  return std::move(result);
}

Grouping qdq::groupOps(Block &block) { return Grouper(block).run(); }

//===- SinkViews.cpp - Keeps tensors in the order they were made ----------===//
//
// Ops are visited in order. Each reads through the views before it, and leaves
// one behind it, until a matmul or a reshape takes the view in.
//
//===----------------------------------------------------------------------===//

#include "Normalize.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Codegen/IR/Reads.h"
#include "qdq/Codegen/Transforms/MatchMatmul.h"
#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_SINKVIEWSPASS
#include "qdq/Codegen/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;
using Constants = DenseSet<Value>;

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

static Value buildView(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                       Value source, AffineMap map) {
  return buildIndexed(b, sizes, IndexedTensor{source, map},
                      [](ValueRange x) { return x[0]; });
}

/// Whether only reshapes and the like read the result, which fixes its layout.
static bool hasFixedLayout(GenericOp op) {
  return llvm::none_of(op->getUsers(),
                       llvm::IsaPred<GenericOp, tensor::ExtractOp>);
}

static void foldViewsIntoInputs(GenericOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (OpOperand *input : op.getDpsInputOperands()) {
    std::optional<IndexedTensor> view = matchView(input->get());
    if (!view || !view->map.isProjectedPermutation(/*allowZeroInResults=*/true))
      continue;
    AffineMap &map = maps[input->getOperandNumber()];
    AffineMap former = std::exchange(map, view->map.compose(map));
    // A broadcast may be all that gives a loop its length.
    if (inversePermutation(concatAffineMaps(maps, op.getContext())))
      input->set(view->tensor);
    else
      map = former;
  }
  op.setIndexingMapsAttr(Builder(op).getAffineMapArrayAttr(maps));
}

static void foldViewsIntoExtracts(GenericOp op) {
  op.getRegion().walk([&](tensor::ExtractOp extract) {
    std::optional<IndexedTensor> view = matchView(extract.getTensor());
    if (!view || (hasFixedLayout(op) &&
                  transposes(extract.getTensor().getDefiningOp<GenericOp>())))
      return;
    OpBuilder b(extract);
    extract.getIndicesMutable().assign(*affine::expandAffineMap(
        b, extract.getLoc(), view->map, extract.getIndices()));
    extract.getTensorMutable().assign(view->tensor);
  });
}

/// A copy of `op` with other loops, operands and result.
static GenericOp rebuild(ImplicitLocOpBuilder &b, GenericOp op,
                         ArrayRef<IndexedTensor> operands) {
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  for (const IndexedTensor &operand : operands) {
    tensors.push_back(operand.tensor);
    maps.push_back(operand.map);
  }
  SmallVector<utils::IteratorType> iterators;
  for (unsigned loop : llvm::seq(maps.back().getNumDims()))
    iterators.push_back(maps.back().isFunctionOfDim(loop)
                            ? utils::IteratorType::parallel
                            : utils::IteratorType::reduction);
  auto copy = GenericOp::create(b, tensors.back().getType(),
                                ArrayRef(tensors).drop_back(), tensors.back(),
                                maps, iterators);
  b.cloneRegionBefore(op.getRegion(), copy.getRegion(), copy.getRegion().end());
  return copy;
}

static bool isElementwise(GenericOp op) {
  return op.isAllParallelLoops() &&
         op.getIndexingMapsArray().back().isIdentity() &&
         !op.payloadUsesValueFromOperand(op.getDpsInitOperand(0));
}

/// Gives the result of an elementwise op the order of axes that `read` has, and
/// its readers a view of that.
static GenericOp followLayout(GenericOp op, const Read &read) {
  // Loops of length 1 keep their places.
  auto order = llvm::to_vector(llvm::seq<int64_t>(op.getNumLoops()));
  llvm::SetVector<int64_t> moved;
  for (std::optional<unsigned> loop : read.loops)
    if (loop)
      moved.insert(*loop);
  const auto *next = moved.begin();
  for (int64_t &loop : order)
    if (moved.contains(loop))
      loop = *next++;
  if (isIdentityPermutation(order))
    return op;

  ImplicitLocOpBuilder b(op.getLoc(), op);
  AffineMap toNew = AffineMap::getPermutationMap(order, b.getContext());
  Value result = op.getResult(0);
  Sizes sizes = getSizes(b, result);
  SmallVector<IndexedTensor> operands;
  for (OpOperand *input : op.getDpsInputOperands())
    operands.push_back({input->get(), op.getMatchingIndexingMap(input).compose(
                                          inversePermutation(toNew))});
  operands.push_back({buildEmpty(b, applyPermutation(sizes, order),
                                 getElementTypeOrSelf(result)),
                      b.getMultiDimIdentityMap(order.size())});
  GenericOp copy = rebuild(b, op, operands);
  SmallVector<int64_t> places = invertPermutationVector(order);
  copy.walk(
      [&](linalg::IndexOp index) { index.setDim(places[index.getDim()]); });
  result.replaceAllUsesWith(buildView(b, sizes, copy.getResult(0), toNew));
  op.erase();
  return copy;
}

/// A start for the results of `op` with other sizes; null if it has its own.
static Value buildStart(ImplicitLocOpBuilder &b, GenericOp op,
                        ArrayRef<OpFoldResult> sizes) {
  if (Value filling = getFilling(op.getOutputs()[0]))
    return buildIndexed(b, sizes, {}, [&](ValueRange) { return filling; });
  return buildEmpty(b, sizes, getElementTypeOrSelf(op.getResult(0)));
}

static bool canRestart(GenericOp op) {
  return getFilling(op.getOutputs()[0]) ||
         !op.payloadUsesValueFromOperand(op.getDpsInitOperand(0));
}

/// If all that `op` reads repeats along `loop`, as the keys of grouped
/// attention do, computes each result once and repeats that.
static GenericOp sinkRepetition(GenericOp op, unsigned loop) {
  AffineExpr place = getAffineDimExpr(loop, op.getContext());
  AffineMap resultMap = op.getIndexingMapsArray().back();
  std::optional<unsigned> resultAxis = resultMap.getResultPosition(place);
  int64_t count = 0;
  for (OpOperand *input : op.getDpsInputOperands()) {
    if (!op.getMatchingIndexingMap(input).isFunctionOfDim(loop))
      continue;
    int64_t own = countRepetitions(
        {input->get(), op.getMatchingIndexingMap(input)}, loop);
    if (own == 1 || (count != 0 && own != count))
      return nullptr;
    count = own;
  }
  int64_t length = op.getStaticLoopRanges()[loop];
  if (count == 0 || !resultAxis || length <= 0 || length % count != 0 ||
      !canRestart(op))
    return nullptr;

  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto shrink = [&](Value tensor, unsigned axis) {
    Sizes sizes = getSizes(b, tensor);
    sizes[axis] = b.getIndexAttr(length / count);
    return sizes;
  };
  SmallVector<IndexedTensor> operands;
  for (OpOperand *input : op.getDpsInputOperands()) {
    IndexedTensor &operand = operands.emplace_back(
        IndexedTensor{input->get(), op.getMatchingIndexingMap(input)});
    std::optional<unsigned> axis = operand.map.getResultPosition(place);
    if (!axis)
      continue;
    IndexedTensor view = *matchView(operand.tensor);
    AffineExpr own = b.getAffineDimExpr(*axis);
    operand.tensor = buildView(
        b, shrink(operand.tensor, *axis), view.tensor,
        view.map.replace(own.floorDiv(count), own, view.map.getNumDims(), 0));
  }
  Value result = op.getResult(0);
  operands.push_back(
      {buildStart(b, op, shrink(result, *resultAxis)), resultMap});
  GenericOp copy = rebuild(b, op, operands);
  AffineExpr own = b.getAffineDimExpr(*resultAxis);
  unsigned rank = resultMap.getNumResults();
  result.replaceAllUsesWith(buildView(b, getSizes(b, result), copy.getResult(0),
                                      b.getMultiDimIdentityMap(rank).replace(
                                          own, own.floorDiv(count), rank, 0)));
  op.erase();
  return copy;
}

//===----------------------------------------------------------------------===//
// Reshapes
//===----------------------------------------------------------------------===//

template <typename List, typename Range>
static void replaceRange(List &list, size_t first, size_t count,
                         const Range &with) {
  auto *begin = list.begin() + first;
  list.insert(list.erase(begin, begin + count), with.begin(), with.end());
}

static Value skipReshapes(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<tensor::ReshapeOp>())
    tensor = reshape.getSource();
  return tensor;
}

namespace {
/// A reshape, as the axes that it changes: those from `first`, up to the ones
/// at the end that it keeps as well.
struct Regrouping {
  Regrouping(ImplicitLocOpBuilder &b, tensor::ReshapeOp op)
      : from(getSizes(b, op.getSource())), to(getSizes(b, op)) {
    auto [fromKept, toKept] = std::mismatch(from.begin(), from.end(),
                                            to.begin(), to.end(), isSameSize);
    first = fromKept - from.begin();
    from.erase(from.begin(), fromKept);
    to.erase(to.begin(), toKept);
    while (!from.empty() && !to.empty() && isSameSize(from.back(), to.back())) {
      from.pop_back();
      to.pop_back();
    }
  }

  Sizes from, to;
  unsigned first;
};
} // namespace

/// Makes a reshape of a slice or a broadcast a view, so that nothing is copied.
static void reshapeInPlace(tensor::ReshapeOp op) {
  auto source = op.getSource().getDefiningOp<GenericOp>();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  if (op.getType() == op.getSource().getType() &&
      llvm::equal(getSizes(b, op), getSizes(b, op.getSource()), isSameSize))
    return op.replaceAllUsesWith(op.getSource());
  bool isBroadcast = source && isView(source) && !findFullRead(source);
  if (!source || (!isSlice(source) && !isBroadcast))
    return;
  Regrouping axes(b, op);
  std::optional<SmallVector<int64_t>> from = getConstantIntValues(axes.from),
                                      to = getConstantIntValues(axes.to);
  if (!from || !to || from->empty() || to->empty() ||
      llvm::product_of(*to) == 0 ||
      llvm::product_of(*to) != llvm::product_of(*from))
    return;
  Sizes sizes = getSizes(b, op);
  // The lanes of a vector have to stay neighbors.
  if (axes.first + to->size() == sizes.size() && from->size() > 1)
    return;

  SmallVector<AffineExpr> loops(
      b.getMultiDimIdentityMap(sizes.size()).getResults());
  AffineExpr flat =
      linearize(b.getContext(), ArrayRef(loops).slice(axes.first, to->size()),
                computeStrides(*to));
  replaceRange(loops, axes.first, to->size(),
               delinearize(flat, computeStrides(*from)));
  Value view =
      buildView(b, sizes, source.getResult(0),
                AffineMap::get(sizes.size(), 0, loops, b.getContext()));
  foldViewsIntoInputs(view.getDefiningOp<GenericOp>());
  op.replaceAllUsesWith(view);
}

namespace {
/// Moves an op to before the reshape that it reads, and so to the kernel that
/// made the tensor.
class ReshapeSinker {
public:
  ReshapeSinker(GenericOp op, OpOperand &input, const Constants &constants)
      : op(op), b(op.getLoc(), op), input(input), constants(constants),
        axes(b, input.get().getDefiningOp<tensor::ReshapeOp>()) {}

  /// The moved op, or null.
  GenericOp run();

private:
  /// Where an operand has the changed loops: nowhere, or side by side from an
  /// axis. Fails if it has only some.
  FailureOr<std::optional<unsigned>> findGroup(OpOperand &operand) const;
  AffineMap regroup(AffineMap map, std::optional<unsigned> group);
  Sizes regroup(Value tensor, unsigned group);
  bool isReadyInTime(OpOperand &operand, std::optional<unsigned> group);
  bool isOnlyReducedAcrossGroup();

  GenericOp op;
  ImplicitLocOpBuilder b;
  OpOperand &input;
  const Constants &constants;
  Regrouping axes;
};
} // namespace

FailureOr<std::optional<unsigned>>
ReshapeSinker::findGroup(OpOperand &operand) const {
  AffineMap map = GenericOp(op).getMatchingIndexingMap(&operand);
  if (!map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return failure();
  std::optional<int64_t> group;
  SmallVector<std::optional<unsigned>> found;
  for (auto [offset, size] : llvm::enumerate(axes.to)) {
    found.push_back(map.getResultPosition(
        getAffineDimExpr(axes.first + offset, map.getContext())));
    if (found.back())
      group = int64_t{*found.back()} - static_cast<int64_t>(offset);
  }
  if (!group)
    return std::optional<unsigned>();
  if (*group < 0 || *group + axes.to.size() > map.getNumResults())
    return failure();
  for (auto [offset, size] : llvm::enumerate(axes.to))
    if (found[offset] != *group + offset &&
        !(isOneInteger(size) &&
          isa<AffineConstantExpr>(map.getResult(*group + offset))))
      return failure();
  return std::optional<unsigned>(*group);
}

AffineMap ReshapeSinker::regroup(AffineMap map, std::optional<unsigned> group) {
  size_t numLoops = map.getNumDims() + axes.from.size() - axes.to.size();
  AffineMap loops = b.getMultiDimIdentityMap(numLoops);
  SmallVector<AffineExpr> moved(loops.getResults());
  replaceRange(
      moved, axes.first, axes.from.size(),
      SmallVector<AffineExpr>(axes.to.size(), b.getAffineConstantExpr(0)));
  SmallVector<AffineExpr> results(
      map.replaceDimsAndSymbols(moved, {}, numLoops, 0).getResults());
  if (group)
    replaceRange(results, *group, axes.to.size(),
                 loops.getResults().slice(axes.first, axes.from.size()));
  return AffineMap::get(numLoops, 0, results, b.getContext());
}

Sizes ReshapeSinker::regroup(Value tensor, unsigned group) {
  Sizes sizes = getSizes(b, tensor);
  replaceRange(sizes, group, axes.to.size(), axes.from);
  return sizes;
}

/// Whether waiting for `operand` would not keep the op from that kernel.
bool ReshapeSinker::isReadyInTime(OpOperand &operand,
                                  std::optional<unsigned> group) {
  Value root = skipReshapes(operand.get());
  Operation *source = root.getDefiningOp();
  if (!isa_and_present<GenericOp>(source) || constants.contains(root) ||
      source->isBeforeInBlock(skipReshapes(input.get()).getDefiningOp()))
    return true;
  if (!group)
    return getTensorType(root).getRank() == 0;
  Sizes wanted = regroup(operand.get(), *group), sizes = getSizes(b, root);
  return llvm::equal(wanted, sizes, isSameSize);
}

/// Such reductions cannot follow, so the op would only add a tensor to store.
bool ReshapeSinker::isOnlyReducedAcrossGroup() {
  return llvm::all_of(op->getUses(), [&](OpOperand &use) {
    auto reader = dyn_cast<GenericOp>(use.getOwner());
    return reader && !matchMatmul(reader) && !axes.to.empty() &&
           reader.getMatchingIndexingMap(&use).isIdentity() &&
           axes.first < reader.getNumLoops() &&
           linalg::isReductionIterator(
               reader.getIteratorTypesArray()[axes.first]);
  });
}

GenericOp ReshapeSinker::run() {
  if (isOnlyReducedAcrossGroup())
    return nullptr;
  SmallVector<std::optional<unsigned>> groups;
  for (OpOperand &operand : op->getOpOperands()) {
    FailureOr<std::optional<unsigned>> group = findGroup(operand);
    if (failed(group) ||
        (op.isDpsInput(&operand) && !isReadyInTime(operand, *group)))
      return nullptr;
    groups.push_back(*group);
  }
  // Nothing says that the changed axes agree if a reduced one may be empty.
  for (auto [length, iterator] :
       llvm::zip_equal(op.getStaticLoopRanges(), op.getIteratorTypesArray()))
    if (linalg::isReductionIterator(iterator) && length <= 0)
      return nullptr;
  Value result = op.getResult(0);
  if (!groups.back() || axes.from.empty() || !canRestart(op))
    return nullptr;

  SmallVector<IndexedTensor> operands;
  for (auto [operand, group] : llvm::zip_equal(op->getOpOperands(), groups)) {
    Value tensor = operand.get();
    if (op.isDpsInit(&operand))
      tensor = buildStart(b, op, regroup(tensor, *group));
    else if (group)
      tensor = buildReshape(b, skipReshapes(tensor), regroup(tensor, *group));
    operands.push_back(
        {tensor, regroup(op.getMatchingIndexingMap(&operand), group)});
  }
  GenericOp copy = rebuild(b, op, operands);
  result.replaceAllUsesWith(
      buildReshape(b, copy.getResult(0), getSizes(b, result)));
  op.erase();
  return copy;
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// The input that is a reshape of the latest tensor, if `op` reads all of it.
static OpOperand *findReshapedInput(GenericOp op, const Constants &constants) {
  OpOperand *latest = nullptr;
  Operation *latestSource = nullptr;
  for (OpOperand *input : op.getDpsInputOperands()) {
    Value root = skipReshapes(input->get());
    auto source = root.getDefiningOp<GenericOp>();
    if (source && !constants.contains(root) &&
        isFullRead(op, getRead(op, *input)) &&
        (!latest || latestSource->isBeforeInBlock(source))) {
      latest = input;
      latestSource = source;
    }
  }
  return latest && latest->get().getDefiningOp<tensor::ReshapeOp>() ? latest
                                                                    : nullptr;
}

/// Whether `input` has an axis for each loop, in their order.
static bool isReadInOrder(GenericOp op, OpOperand &input) {
  AffineMap map = op.getMatchingIndexingMap(&input);
  ArrayRef<int64_t> shape = getTensorType(input.get()).getShape();
  return map.getNumResults() == op.getNumLoops() &&
         llvm::all_of(llvm::seq(op.getNumLoops()), [&](unsigned loop) {
           return shape[loop] == 1 ||
                  map.getResult(loop) ==
                      getAffineDimExpr(loop, op.getContext());
         });
}

static void sinkViews(GenericOp op, const Constants &constants) {
  foldViewsIntoInputs(op);
  foldViewsIntoExtracts(op);
  if (isView(op) || matchMatmul(op))
    return;
  if (!op.hasIndexSemantics())
    for (unsigned loop : llvm::seq(op.getNumLoops()))
      if (GenericOp smaller = sinkRepetition(op, loop))
        return sinkViews(smaller, constants);
  if (OpOperand *input = findReshapedInput(op, constants);
      input && !op.hasIndexSemantics() && isReadInOrder(op, *input))
    if (GenericOp moved = ReshapeSinker(op, *input, constants).run())
      return sinkViews(moved, constants);
  if (!isElementwise(op) || hasFixedLayout(op) ||
      op->hasAttr(kStoredAttrName) || op->hasAttr(kDequantizesAttrName))
    return;
  for (const Read &read : getReads(op)) {
    if (constants.contains(read.tensor) || !isFullRead(op, read))
      continue;
    // A reshape is worth a change of order, even if the last axis stays.
    if (read.getInnermostLoop() != getInnermostLoop(op) ||
        findReshapedInput(op, constants))
      if (GenericOp reordered = followLayout(op, read); reordered != op)
        sinkViews(reordered, constants);
    return;
  }
}

namespace {
struct SinkViewsPass : qdq::impl::SinkViewsPassBase<SinkViewsPass> {
  void runOnOperation() override {
    // As a set, since the analysis would mistake new ops for erased ones.
    Constants constants;
    OriginAnalysis origins(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (Operation &op : function.getOps())
        for (Value result : op.getResults())
          if (origins.lookup(result).isConstant)
            constants.insert(result);

    for (auto function : getOperation().getOps<func::FuncOp>()) {
      for (Operation &op : llvm::make_early_inc_range(function.getOps())) {
        if (op.getNumResults() != 1 || constants.contains(op.getResult(0)))
          continue;
        if (auto generic = dyn_cast<GenericOp>(op)) {
          sinkViews(generic, constants);
        } else if (auto reshape = dyn_cast<tensor::ReshapeOp>(op)) {
          reshape.getSourceMutable().assign(skipReshapes(reshape.getSource()));
          reshapeInPlace(reshape);
        }
      }
    }
    // Only now, since it erases values that `constants` holds.
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal())
        simplifyTensorCode(function);
  }
};
} // namespace

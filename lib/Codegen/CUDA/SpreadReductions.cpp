//===- SpreadReductions.cpp - Long reductions for many blocks -------------===//

#include "Rewriting.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/IR/Reads.h"
#include "qdq/Codegen/IR/Softmax.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::qdq::cuda {
#define GEN_PASS_DEF_SPREADREDUCTIONSPASS
#include "qdq/Codegen/CUDA/Passes.h.inc"
#include "qdq/Codegen/IR/Softmax.h"
} // namespace mlir::qdq::cuda

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

namespace {
/// A reduction of one tensor, in any order, with the tensor's axes as loops.
struct Reduction {
  static std::optional<Reduction> match(GenericOp op);

  /// What an element adds to the result.
  Value buildTerm(ImplicitLocOpBuilder &b, Value element);
  Value combine(ImplicitLocOpBuilder &b, Value soFar, Value term);

  GenericOp op;
  Value input, start;
  /// From the input's axes to the result's.
  AffineMap toResult;
  /// Those that are not statically of length 1.
  SmallVector<unsigned> reducedAxes;
};
} // namespace

std::optional<Reduction> Reduction::match(GenericOp op) {
  if (!op || !getGPU(op) || !isReduction(op) || op.getNumDpsInputs() != 1 ||
      !matchCombiner(op) || isOrdered(op) || op.hasIndexSemantics())
    return std::nullopt;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  Reduction found{
      op, op.getInputs()[0], getFilling(op.getOutputs()[0]), {}, {}};
  if (!found.start ||
      !maps[0].isProjectedPermutation(/*allowZeroInResults=*/true))
    return std::nullopt;
  for (auto [loop, length] : llvm::enumerate(op.getStaticLoopRanges()))
    if (length != 1 && !maps[0].isFunctionOfDim(loop))
      return std::nullopt;
  found.toResult =
      maps[1].compose(inverseAndBroadcastProjectedPermutation(maps[0]));
  for (auto [axis, size] :
       llvm::enumerate(getTensorType(found.input).getShape())) {
    if (size != 1 && isa<AffineConstantExpr>(maps[0].getResult(axis)))
      return std::nullopt;
    if (size != 1 && !found.toResult.isFunctionOfDim(axis))
      found.reducedAxes.push_back(axis);
  }
  return found;
}

Value Reduction::buildTerm(ImplicitLocOpBuilder &b, Value element) {
  Operation *combiner = matchCombiner(op);
  IRMapping clones;
  clones.map(op.getRegionInputArgs()[0], element);
  for (Operation &inner : op.getBody()->without_terminator())
    if (&inner != combiner)
      b.clone(inner, clones);
  return clones.lookupOrDefault(combiner->getOperand(
      combiner->getOperand(0) == op.getRegionOutputArgs()[0]));
}

Value Reduction::combine(ImplicitLocOpBuilder &b, Value soFar, Value term) {
  Operation *copy = b.clone(*matchCombiner(op));
  copy->setOperands({soFar, term});
  return copy->getResult(0);
}

//===----------------------------------------------------------------------===//
// Flags
//===----------------------------------------------------------------------===//

/// If the reshape that `reduction` reads regroups only reduced axes at the end,
/// makes it read the source, whose kernel it can then join.
static void skipReshape(ImplicitLocOpBuilder &b, Reduction &reduction) {
  auto reshape = reduction.input.getDefiningOp<tensor::ReshapeOp>();
  if (!reshape)
    return;
  Sizes from = getSizes(b, reshape.getSource()), to = getSizes(b, reshape);
  size_t numKept =
      std::mismatch(from.begin(), from.end(), to.begin(), to.end(), isSameSize)
          .first -
      from.begin();
  SmallVector<AffineExpr> axes(
      b.getMultiDimIdentityMap(from.size()).getResults().take_front(numKept));
  for (size_t axis : llvm::seq(numKept, to.size())) {
    if (!isOneInteger(to[axis]) && reduction.toResult.isFunctionOfDim(axis))
      return;
    axes.push_back(b.getAffineConstantExpr(0));
  }
  reduction.input = reshape.getSource();
  reduction.toResult =
      reduction.toResult.replaceDimsAndSymbols(axes, {}, from.size(), 0);
}

/// Turns `max(terms) < limit` into `!any(terms >= limit)`. That is how rows
/// with NaN or infinity are found, so few threads ever have to set a flag.
static void raiseFlags(GenericOp reader) {
  auto matchMaximum = [](Value tensor) {
    std::optional<Reduction> found =
        Reduction::match(tensor.getDefiningOp<GenericOp>());
    return found && isa<arith::MaxSIOp>(matchCombiner(found->op)) &&
                   isZeroInteger(found->start) && tensor.hasOneUse()
               ? found
               : std::nullopt;
  };
  if (reader.getNumDpsInputs() != 1 || !reader.isAllParallelLoops() ||
      !reader.getRegionInputArgs()[0].hasOneUse())
    return;
  BlockArgument greatest = reader.getRegionInputArgs()[0];
  auto comparison = dyn_cast<arith::CmpIOp>(*greatest.user_begin());
  std::optional<Reduction> reduction = matchMaximum(reader.getInputs()[0]);
  // The bits of f32's infinity.
  constexpr int64_t kLeastLimit = 0x7F800000;
  int64_t limit =
      comparison ? getConstantIntValue(comparison.getRhs()).value_or(0) : 0;
  if (!reduction || limit < kLeastLimit ||
      comparison.getPredicate() != arith::CmpIPredicate::slt)
    return;
  // Flash attention knows such rows by their sums.
  if (Softmax::match(reduction->input))
    return;
  if (std::optional<Reduction> inner = matchMaximum(reduction->input);
      inner &&
      llvm::hasSingleElement(reduction->op.getBody()->without_terminator())) {
    inner->toResult = reduction->toResult.compose(inner->toResult);
    reduction = inner;
  }

  // Where the first reduction was, so that it can join the input's kernel.
  cuda::GpuBuilder b(reduction->op);
  skipReshape(b, *reduction);
  Value cleared = cuda::buildUniformTensor(
      b, getSizes(b, reader.getInputs()[0]), buildNumber(b, b.getI1Type(), 0));
  Value flags = buildAccumulation(
      b,
      IndexedTensor{reduction->input,
                    b.getMultiDimIdentityMap(reduction->toResult.getNumDims())},
      {cleared, reduction->toResult}, [&](ValueRange x) {
        Value term = reduction->buildTerm(b, x[0]);
        return arith::OrIOp::create(
            b, x[1],
            arith::CmpIOp::create(b, arith::CmpIPredicate::sge, term,
                                  buildNumber(b, term.getType(), limit)));
      });
  flags.getDefiningOp()->setDiscardableAttr(kFlagsAttrName, b.getUnitAttr());
  reader->setOperand(0, flags);
  greatest.setType(b.getI1Type());
  b.setInsertionPoint(comparison);
  comparison.replaceAllUsesWith(
      arith::XOrIOp::create(b, greatest, buildNumber(b, b.getI1Type(), 1))
          .getResult());
  comparison.erase();
}

//===----------------------------------------------------------------------===//
// Two levels
//===----------------------------------------------------------------------===//

/// A divisor of a long static axis that makes rows for a warp; or 0.
static int64_t chooseChunk(int64_t length) {
  constexpr int64_t kLeastLength = 16384, kLeastChunk = 128, kMostChunk = 1024;
  for (int64_t chunk = kMostChunk;
       length >= kLeastLength && chunk >= kLeastChunk; chunk -= 4)
    if (length % chunk == 0)
      return chunk;
  return 0;
}

/// Reduces the last axis first, in as many rows as the other axes make, and
/// then all those results, as one axis.
static void reduceInTwoLevels(GenericOp op) {
  constexpr int64_t kMostElementsOfOneLevel = 4096;
  std::optional<Reduction> reduction = Reduction::match(op);
  if (!reduction || reduction->reducedAxes.empty())
    return;
  std::optional<TypedAttr> neutral =
      arith::getNeutralElement(matchCombiner(op));
  ArrayRef<unsigned> reduced = reduction->reducedAxes;
  ArrayRef<int64_t> shape = getTensorType(reduction->input).getShape();
  SmallVector<int64_t> lengths =
      llvm::map_to_vector(reduced, [&](unsigned axis) { return shape[axis]; });
  int64_t chunk = reduced.size() == 1 ? chooseChunk(lengths[0]) : 0;
  bool isShort = ShapedType::isStaticShape(lengths) &&
                 llvm::product_of(lengths) <= kMostElementsOfOneLevel;
  if (!neutral || isShort || (reduced.size() == 1 && chunk == 0))
    return;

  cuda::GpuBuilder b(op);
  Value input = reduction->input;
  Sizes sizes = getSizes(b, input);
  // The first level's result has the kept axes, and then those left to reduce.
  SmallVector<unsigned> order, left(reduced.drop_back());
  for (unsigned axis : llvm::seq<unsigned>(sizes.size()))
    if (!llvm::is_contained(reduced, axis))
      order.push_back(axis);
  size_t numKept = order.size();
  SmallVector<AffineExpr> toKept(sizes.size(), b.getAffineConstantExpr(0));
  for (auto [place, axis] : llvm::enumerate(order))
    toKept[axis] = b.getAffineDimExpr(place);
  if (chunk > 0) {
    unsigned axis = reduced[0];
    sizes[axis] = b.getIndexAttr(chunk);
    sizes.insert(&sizes[axis], b.getIndexAttr(lengths[0] / chunk));
    input = buildReshape(b, input, sizes);
    for (unsigned &kept : order)
      kept += kept > axis;
    left = {axis};
  }
  llvm::append_range(order, left);
  Sizes partSizes =
      llvm::map_to_vector(order, [&](unsigned axis) { return sizes[axis]; });
  AffineMap identity = b.getMultiDimIdentityMap(sizes.size());
  Value start = cuda::buildUniformTensor(
      b, partSizes, arith::ConstantOp::create(b, *neutral));
  Value parts = buildAccumulation(
      b, IndexedTensor{input, identity}, {start, identity.getSubMap(order)},
      [&](ValueRange x) {
        return reduction->combine(b, x[1], reduction->buildTerm(b, x[0]));
      });

  Sizes flat(ArrayRef(partSizes).take_front(numKept));
  flat.push_back(getAsOpFoldResult(
      buildProduct(b, ArrayRef(partSizes).drop_front(numKept))));
  op.getResult(0).replaceAllUsesWith(buildAccumulation(
      b,
      IndexedTensor{buildReshape(b, parts, flat),
                    b.getMultiDimIdentityMap(flat.size())},
      {op.getOutputs()[0],
       reduction->toResult.replaceDimsAndSymbols(toKept, {}, flat.size(), 0)},
      [&](ValueRange x) { return reduction->combine(b, x[1], x[0]); }));
}

namespace {
struct SpreadReductionsPass
    : cuda::impl::SpreadReductionsPassBase<SpreadReductionsPass> {
  void runOnOperation() override {
    OriginAnalysis origins(getOperation());
    // Only a call of an entry clears flags, and not its loops or the loading.
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (GenericOp op : function.getOps<GenericOp>())
        if (function.isPublic() && !origins.lookup(op.getResult(0)).isConstant)
          raiseFlags(op);
    eraseDeadOps(getOperation());
    getOperation().walk(reduceInTwoLevels);
    eraseDeadOps(getOperation());
    // So that the two ends of a range read tensors of the very same sizes.
    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, getOperation());
  }
};
} // namespace

//===- SplitReductions.cpp - Long reductions for many threads -------------===//

#include "qdq/Builders/Slices.h"
#include "qdq/Codegen/Transforms/FreeReduction.h"
#include "qdq/Codegen/Transforms/GpuBuilder.h"
#include "qdq/Codegen/Transforms/Passes.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_SPLITREDUCTIONSPASS
#include "qdq/Codegen/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

/// A divisor of a long static axis that makes rows for a warp; or 0.
static int64_t chooseChunk(int64_t length) {
  constexpr int64_t kLeastLength = 16384, kLeastChunk = 128, kMostChunk = 1024;
  for (int64_t chunk = kMostChunk;
       length >= kLeastLength && chunk >= kLeastChunk; chunk -= 4)
    if (length % chunk == 0)
      return chunk;
  return 0;
}

/// Whether a result takes a whole sample, so that a batch of one would have a
/// single task.
static bool reducesSamples(const FreeReduction &reduction) {
  return reduction.reducedAxes.size() > 1 &&
         llvm::none_of(
             llvm::seq(1U, reduction.toResult.getNumDims()),
             [&](unsigned axis) {
               return getTensorType(reduction.input).getDimSize(axis) != 1 &&
                      reduction.toResult.isFunctionOfDim(axis);
             });
}

/// The first level leaves some axes, whose results the second reduces as one
/// axis. A warp does well on a short row, but a CPU's task needs a long one.
static void reduceInTwoLevels(GenericOp op) {
  constexpr int64_t kMostElementsOfOneLevel = 4096, kLeastTasks = 16;
  std::optional<FreeReduction> reduction = FreeReduction::match(op);
  if (!reduction || reduction->reducedAxes.empty() ||
      (!getGPU(op) && !reducesSamples(*reduction)))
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
  SmallVector<unsigned> order,
      left(getGPU(op) ? reduced.drop_back() : reduced.take_front());
  // Such as the three colors of an image, which are too few tasks.
  if (!getGPU(op) && reduced.size() > 2 && ShapedType::isStatic(lengths[0]) &&
      lengths[0] < kLeastTasks)
    left.push_back(reduced[1]);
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

/// Reductions along different axes run in different kernels. Each then computes
/// its own copy of an elementwise op that only they read, which is not stored.
static void copyForEachKernel(GenericOp op) {
  if (!op.isAllParallelLoops() || op.getNumDpsInputs() != 1 ||
      !llvm::all_of(op->getUsers(), [](Operation *user) {
        return FreeReduction::match(dyn_cast<GenericOp>(user)).has_value();
      }))
    return;
  DenseMap<Attribute, Operation *> copies;
  for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
    Operation *&copy =
        copies[cast<GenericOp>(use.getOwner()).getIteratorTypes()];
    if (!copy)
      copy = copies.size() == 1 ? op : OpBuilder(op).clone(*op);
    if (copy != op)
      use.set(copy->getResult(0));
  }
}

namespace {
struct SplitReductionsPass
    : qdq::impl::SplitReductionsPassBase<SplitReductionsPass> {
  void runOnOperation() override {
    getOperation().walk(reduceInTwoLevels);
    eraseDeadOps(getOperation());
    // So that the two ends of a range read tensors of the very same sizes.
    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, getOperation());
    getOperation().walk(copyForEachKernel);
  }
};
} // namespace

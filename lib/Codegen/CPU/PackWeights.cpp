//===- PackWeights.cpp - Marks the weights that are packed at load --------===//

#include "WeightLayouts.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/Common/Decoders.h"
#include "qdq/Codegen/Common/Kernels.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Utils/LinalgBuilders.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_PACKWEIGHTSPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;

/// If the left side merges the last axes of an op, as a convolution's windows
/// do, sums over those axes instead. The kernel then computes the op as it
/// packs.
static void unmergeDepth(linalg::GenericOp op, const TiledContraction &loops) {
  OpOperand *lhs = loops.lhs.values;
  auto reshape = lhs->get().getDefiningOp<tensor::ReshapeOp>();
  auto source = reshape ? reshape.getSource().getDefiningOp<linalg::GenericOp>()
                        : nullptr;
  if (!source || !reshape->hasOneUse() || !source->hasOneUse() ||
      !source.hasIndexSemantics() || !source.isAllParallelLoops() ||
      loops.depthLoop != op.getNumLoops() - 1)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  AffineExpr depth = b.getAffineDimExpr(loops.depthLoop);
  AffineMap lhsMap = op.getMatchingIndexingMap(lhs);
  Sizes from = getSizes(b, source.getResult(0)), to = getSizes(b, reshape);
  size_t numKept = to.size() - 1;
  if (from.size() <= to.size() || lhsMap.getResults().back() != depth ||
      lhsMap.dropResult(numKept).isFunctionOfDim(loops.depthLoop) ||
      !llvm::equal(ArrayRef(from).take_front(numKept), ArrayRef(to).drop_back(),
                   isSameSize))
    return;
  ArrayRef<int64_t> merged =
      getTensorType(source.getResult(0)).getShape().drop_front(numKept);
  if (ShapedType::isDynamicShape(merged) ||
      llvm::product_of(merged) != getTensorType(reshape).getShape().back())
    return;

  unsigned numLoops = loops.depthLoop + merged.size();
  ArrayRef<AffineExpr> parts =
      b.getMultiDimIdentityMap(numLoops).getResults().take_back(merged.size());
  AffineExpr flat = linearize(b.getContext(), parts, computeStrides(merged));
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (AffineMap &map : maps)
    map = map.replace(depth, flat, numLoops, 0);
  SmallVector<AffineExpr> axes(lhsMap.getResults().drop_back());
  llvm::append_range(axes, parts);
  maps[lhs->getOperandNumber()] =
      AffineMap::get(numLoops, 0, axes, b.getContext());
  SmallVector<Attribute> iterators(op.getIteratorTypes().getValue());
  iterators.resize(numLoops, iterators.back());
  op.setIndexingMapsAttr(b.getAffineMapArrayAttr(maps));
  op.setIteratorTypesAttr(b.getArrayAttr(iterators));
  lhs->set(source.getResult(0));
  reshape.erase();
}

static void packWeight(linalg::GenericOp op, const OriginAnalysis &origins) {
  std::optional<TiledContraction> contraction = matchContraction(op);
  if (!contraction || getGPU(op))
    return;
  OpOperand *weight = contraction->rhs.values;
  auto type = dyn_cast<RankedTensorType>(weight->get().getType());
  if (!type || !type.hasStaticShape() || type.getEncoding() ||
      weight == contraction->lhs.values ||
      !origins.lookup(weight->get()).isConstant)
    return;

  // Matrices, in either orientation and with any axes of size 1.
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<AffineExpr> loops;
  for (unsigned loop : contraction->batchLoops)
    loops.push_back(b.getAffineDimExpr(loop));
  loops.append({b.getAffineDimExpr(contraction->columnLoop),
                b.getAffineDimExpr(contraction->depthLoop)});
  AffineMap map = op.getMatchingIndexingMap(weight);
  SmallVector<AffineExpr> axes(type.getRank(), b.getAffineConstantExpr(0));
  Sizes sizes;
  for (auto [index, loop] : llvm::enumerate(loops)) {
    std::optional<unsigned> axis = map.getResultPosition(loop);
    if (!axis)
      return;
    axes[*axis] = b.getAffineDimExpr(index);
    sizes.push_back(b.getIndexAttr(type.getDimSize(*axis)));
  }
  for (auto [axis, size] : llvm::zip_equal(axes, type.getShape()))
    if (size != 1 && !isa<AffineDimExpr>(axis))
      return;

  if (Value decoded =
          contraction->isInteger
              ? nullptr
              : cloneDecoder(b, weight->get(),
                             *map.getResultPosition(loops[loops.size() - 2]),
                             cpu::buildStrips))
    return weight->set(decoded);

  Value packed = cpu::buildPackedCopy(
      b, sizes,
      {weight->get(), AffineMap::get(sizes.size(), 0, axes, b.getContext())},
      cpu::PackedAttr::get(b.getContext(), contraction->rhs.isUnsigned,
                           contraction->hasBFloats()));
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps[weight->getOperandNumber()] =
      AffineMap::get(op.getNumLoops(), 0, loops, b.getContext());
  op.setIndexingMapsAttr(b.getAffineMapArrayAttr(maps));
  weight->set(packed);
  // A pair of terms must not span two runs.
  if (!contraction->hasBFloats())
    unmergeDepth(op, *contraction);
}

namespace {
struct PackWeightsPass : cpu::impl::PackWeightsPassBase<PackWeightsPass> {
  void runOnOperation() override {
    OriginAnalysis origins(getOperation());
    getOperation().walk([&](linalg::GenericOp op) { packWeight(op, origins); });
  }
};
} // namespace

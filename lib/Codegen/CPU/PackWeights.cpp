//===- PackWeights.cpp - Marks the weights that are packed at load --------===//

#include "WeightLayouts.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Codegen/IR/Reads.h"
#include "qdq/Codegen/Transforms/Dequantizers.h"
#include "qdq/Codegen/Transforms/MatchMatmul.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_PACKWEIGHTSPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;

/// If the left side merges the last axes of an op, as im2col does, makes a K
/// loop of each. The kernel then computes the op as it packs.
static void unmergeK(linalg::GenericOp op, const MatchedMatmul &loops) {
  OpOperand *lhs = loops.lhs.values;
  auto reshape = lhs->get().getDefiningOp<tensor::ReshapeOp>();
  auto source = reshape ? reshape.getSource().getDefiningOp<linalg::GenericOp>()
                        : nullptr;
  if (!source || !reshape->hasOneUse() || !source->hasOneUse() ||
      !source.hasIndexSemantics() || !source.isAllParallelLoops() ||
      loops.kLoop != op.getNumLoops() - 1)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  AffineExpr loopK = b.getAffineDimExpr(loops.kLoop);
  AffineMap lhsMap = op.getMatchingIndexingMap(lhs);
  Sizes from = getSizes(b, source.getResult(0)), to = getSizes(b, reshape);
  size_t numKept = to.size() - 1;
  if (from.size() <= to.size() || lhsMap.getResults().back() != loopK ||
      lhsMap.dropResult(numKept).isFunctionOfDim(loops.kLoop) ||
      !llvm::equal(ArrayRef(from).take_front(numKept), ArrayRef(to).drop_back(),
                   isSameSize))
    return;
  ArrayRef<int64_t> merged =
      getTensorType(source.getResult(0)).getShape().drop_front(numKept);
  if (ShapedType::isDynamicShape(merged) ||
      llvm::product_of(merged) != getTensorType(reshape).getShape().back())
    return;

  unsigned numLoops = loops.kLoop + merged.size();
  ArrayRef<AffineExpr> parts =
      b.getMultiDimIdentityMap(numLoops).getResults().take_back(merged.size());
  AffineExpr flat = linearize(b.getContext(), parts, computeStrides(merged));
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (AffineMap &map : maps)
    map = map.replace(loopK, flat, numLoops, 0);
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

/// For a right side that picks each matrix from a quantized weight, as from
/// experts: has the kernel dequantize the one that was picked.
static void dequantizePicked(linalg::GenericOp op, const MatchedMatmul &matmul,
                             const OriginAnalysis &origins) {
  OpOperand *rhs = matmul.rhs.values;
  auto pick = rhs->get().getDefiningOp<linalg::GenericOp>();
  auto read = pick ? pick.getBody()
                         ->getTerminator()
                         ->getOperand(0)
                         .getDefiningOp<tensor::ExtractOp>()
                   : nullptr;
  if (!read || matmul.isInteger || matmul.batchLoops.empty() ||
      !pick->hasOneUse() || !pick.getIndexingMapsArray().back().isIdentity() ||
      !origins.lookup(read.getTensor()).isConstant)
    return;
  Read picked = getRead(pick, read.getTensorMutable());
  SmallVector<std::optional<unsigned>> loops = getRead(op, *rhs).loops;
  auto findAxis = [&](unsigned wanted) {
    return llvm::find_if(picked.loops, [&](std::optional<unsigned> axis) {
      return axis && loops[*axis] == wanted;
    });
  };
  const auto *columns = findAxis(matmul.nLoop);
  if (columns == picked.loops.end() ||
      findAxis(matmul.kLoop) == picked.loops.end())
    return;
  auto axis = static_cast<unsigned>(columns - picked.loops.begin());
  ImplicitLocOpBuilder b(op.getLoc(), pick);
  // A GEMV reads whole panels, and only a plain position stays within them.
  Value dequantized =
      read.getIndices()[axis].getDefiningOp<linalg::IndexOp>()
          ? cloneDequantizer(b, read.getTensor(), axis, cpu::buildPanels)
          : nullptr;
  if (!dequantized)
    return;
  read.getTensorMutable().assign(dequantized);
  pick->setDiscardableAttr(kDequantizesAttrName, b.getUnitAttr());
}

static void packWeight(linalg::GenericOp op, const OriginAnalysis &origins) {
  std::optional<MatchedMatmul> matmul = matchMatmul(op);
  if (!matmul || getGPU(op))
    return;
  OpOperand *weight = matmul->rhs.values;
  if (!origins.lookup(weight->get()).isConstant)
    return dequantizePicked(op, *matmul, origins);
  auto type = dyn_cast<RankedTensorType>(weight->get().getType());
  if (!type || !type.hasStaticShape() || type.getEncoding() ||
      weight == matmul->lhs.values)
    return;

  // Matrices, in either orientation and with any axes of size 1.
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<AffineExpr> loops;
  for (unsigned loop : matmul->batchLoops)
    loops.push_back(b.getAffineDimExpr(loop));
  loops.append(
      {b.getAffineDimExpr(matmul->nLoop), b.getAffineDimExpr(matmul->kLoop)});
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

  if (Value dequantized = matmul->isInteger
                              ? nullptr
                              : cloneDequantizer(b, weight->get(),
                                                 *map.getResultPosition(
                                                     loops[loops.size() - 2]),
                                                 cpu::buildPanels))
    return weight->set(dequantized);

  Value packed = cpu::buildPackedCopy(
      b, sizes,
      {weight->get(), AffineMap::get(sizes.size(), 0, axes, b.getContext())},
      cpu::PackedAttr::get(b.getContext(), matmul->rhs.isUnsigned,
                           matmul->hasBFloats()));
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps[weight->getOperandNumber()] =
      AffineMap::get(op.getNumLoops(), 0, loops, b.getContext());
  op.setIndexingMapsAttr(b.getAffineMapArrayAttr(maps));
  weight->set(packed);
  // A pair of bf16 must not span two runs.
  if (!matmul->hasBFloats())
    unmergeK(op, *matmul);
}

namespace {
struct PackWeightsPass : cpu::impl::PackWeightsPassBase<PackWeightsPass> {
  void runOnOperation() override {
    OriginAnalysis origins(getOperation());
    getOperation().walk([&](linalg::GenericOp op) { packWeight(op, origins); });
  }
};
} // namespace

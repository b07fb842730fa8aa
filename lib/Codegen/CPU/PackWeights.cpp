//===- PackWeights.cpp - Marks the weights that are packed at load --------===//

#include "DecodedWeights.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/Common/Kernels.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Utils/LinalgBuilders.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_PACKWEIGHTSPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;

static void packWeight(linalg::GenericOp op, const OriginAnalysis &origins) {
  std::optional<TiledContraction> contraction = matchContraction(op);
  if (!contraction)
    return;
  OpOperand *weight = contraction->rhs.values;
  auto type = dyn_cast<RankedTensorType>(weight->get().getType());
  if (!type || !type.hasStaticShape() || type.getEncoding() ||
      weight == contraction->lhs.values ||
      !origins.lookup(weight->get()).isConstant)
    return;

  // A matrix, in either orientation and with any axes of size 1.
  ImplicitLocOpBuilder b(op.getLoc(), op);
  AffineExpr loops[] = {b.getAffineDimExpr(contraction->columnLoop),
                        b.getAffineDimExpr(contraction->depthLoop)};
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
              : cpu::decodeFromStrips(b, weight->get(),
                                      *map.getResultPosition(loops[0])))
    return weight->set(decoded);

  Value packed = buildIndexed(
      b, sizes,
      IndexedTensor{weight->get(), AffineMap::get(2, 0, axes, b.getContext())},
      [](ValueRange x) { return x[0]; });
  Type packedType = getTensorType(packed).cloneWithEncoding(
      cpu::PackedAttr::get(b.getContext(), contraction->rhs.isUnsigned));
  packed.setType(packedType);
  packed.getDefiningOp<linalg::GenericOp>().getOutputs()[0].setType(packedType);

  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps[weight->getOperandNumber()] =
      AffineMap::get(op.getNumLoops(), 0, loops, b.getContext());
  op.setIndexingMapsAttr(b.getAffineMapArrayAttr(maps));
  weight->set(packed);
}

namespace {
struct PackWeightsPass : cpu::impl::PackWeightsPassBase<PackWeightsPass> {
  void runOnOperation() override {
    OriginAnalysis origins(getOperation());
    getOperation().walk([&](linalg::GenericOp op) { packWeight(op, origins); });
  }
};
} // namespace

//===- PackWeights.cpp - Marks the weights that are packed at load --------===//

#include "Layout.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/Common/Decoders.h"
#include "qdq/Codegen/Common/Kernels.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Utils/LinalgBuilders.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_PACKWEIGHTSPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;
using cpu::kStripColumns;

/// Copies a tensor to `strips x other axes x kStripColumns`. The last strip
/// repeats the last column.
static IndexedTensor buildStrips(ImplicitLocOpBuilder &b, IndexedTensor source,
                                 unsigned axis) {
  Value tensor = source.tensor;
  Sizes sizes = getSizes(b, tensor);
  int64_t numColumns = getTensorType(tensor).getDimSize(axis);
  auto rank = static_cast<int64_t>(sizes.size());
  sizes.erase(sizes.begin() + axis);
  sizes.insert(sizes.begin(), b.getIndexAttr(llvm::divideCeilSigned(
                                  numColumns, kStripColumns)));
  sizes.push_back(b.getIndexAttr(kStripColumns));
  Value strips = buildIndexed(b, sizes, {}, [&](ValueRange) {
    SmallVector<Value> at;
    for (int64_t each : llvm::seq<int64_t>(1, rank))
      at.push_back(buildPosition(b, each));
    Scalar column = Scalar(b, buildPosition(b, 0)) * kStripColumns +
                    Scalar(b, buildPosition(b, rank));
    at.insert(at.begin() + axis, numColumns % kStripColumns == 0
                                     ? column
                                     : column.atMost(numColumns - 1));
    return tensor::ExtractOp::create(b, tensor, at);
  });
  AffineExpr column = source.map.getResult(axis);
  AffineMap map = source.map.dropResult(axis).insertResult(
      column.floorDiv(kStripColumns), 0);
  return {strips, map.insertResult(column % kStripColumns, rank)};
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
              : cloneDecoder(b, weight->get(), *map.getResultPosition(loops[0]),
                             buildStrips))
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

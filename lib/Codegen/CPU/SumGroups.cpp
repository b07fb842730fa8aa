//===- SumGroups.cpp - Integer sums within groups of weights --------------===//

#include "WeightLayouts.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Codegen/IR/Reads.h"
#include "qdq/Codegen/Transforms/Dequantizers.h"
#include "qdq/Codegen/Transforms/MatchMatmul.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"

#include "mlir/IR/Matchers.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_SUMGROUPSPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

/// Two steps of the longest dot product.
static constexpr int64_t kElementsOfByteStep = 8;
/// The microkernel takes a nibble as the upper half of a byte, and sums that in
/// i32.
static constexpr int64_t kLongestGroup = (1LL << 31) / (256 * 128);

/// The sum of each column of the dequantized weight.
static Value buildColumnSums(ImplicitLocOpBuilder &b, IndexedTensor weight,
                             int64_t numColumns) {
  Value zero = buildNumber(b, b.getF32Type(), 0);
  Value zeros = buildIndexed(b, {b.getIndexAttr(numColumns)}, {},
                             [&](ValueRange) { return zero; });
  return buildAccumulation(
      b, weight, {zeros, b.getMultiDimIdentityMap(2).getMajorSubMap(1)},
      [&](ValueRange x) { return arith::AddFOp::create(b, x[1], x[0]); });
}

static void sumGroups(GenericOp op, const MatchedMatmul &loops,
                      const Dequantized &input, const Dequantized &weight) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  AffineMap all = b.getMultiDimIdentityMap(op.getNumLoops());
  AffineMap matrix = all.getSubMap({loops.nLoop, loops.kLoop});
  AffineMap fromMatrix = inverseAndBroadcastProjectedPermutation(matrix);
  SmallVector<int64_t> shape = matrix.compose(op.getStaticLoopRanges());
  Value packed = cpu::buildPackedCopy(
      b, getAsIndexOpFoldResult(b.getContext(), shape),
      {weight.codes.tensor, weight.codes.map.compose(fromMatrix)},
      cpu::PackedAttr::get(b.getContext(), /*isUnsigned=*/false,
                           /*isNarrow=*/true));
  IndexedTensor scales = cpu::buildPanels(
      b, {skipWidening(weight.scale.tensor), weight.scale.map},
      *weight.scale.map.getResultPosition(matrix.getResult(0)));
  scales.tensor.getDefiningOp()->setDiscardableAttr(kRepacksAttrName,
                                                    b.getUnitAttr());
  Value columnSums = buildColumnSums(
      b,
      {loops.rhs.values->get(),
       op.getMatchingIndexingMap(loops.rhs.values).compose(fromMatrix)},
      shape[0]);

  AffineMap resultMap = op.getIndexingMapsArray().back();
  Value sums = buildAccumulation(
      b, {input.codes, {packed, matrix}, scales},
      {op.getOutputs()[0], resultMap}, [&](ValueRange x) -> Value {
        Scalar left(b, buildSteps(b, x[0], nullptr, /*isUnsigned=*/true));
        Scalar right(b, buildSteps(b, x[1], nullptr, /*isUnsigned=*/false));
        return Scalar(b, x[3]) +
               (left * right).toReal() *
                   Scalar(b, buildCast(b, x[2], b.getF32Type()));
      });
  SmallVector<IndexedTensor> inputs = {{sums, resultMap}, input.scale};
  if (input.zeroPoint.tensor)
    inputs.append({input.zeroPoint, {columnSums, matrix.getMajorSubMap(1)}});
  for (IndexedTensor &each : inputs)
    each.map =
        each.map.compose(inverseAndBroadcastProjectedPermutation(resultMap));
  op.getResult(0).replaceAllUsesWith(
      buildIndexed(b, getSizes(b, sums), inputs, [&](ValueRange x) -> Value {
        Scalar sum(b, x[0]);
        if (x.size() > 2)
          sum = sum - Scalar(b, x[2]).toReal() * Scalar(b, x[3]);
        return sum * Scalar(b, x[1]);
      }));
}

static void tryToSumGroups(GenericOp op, const OriginAnalysis &origins) {
  std::optional<MatchedMatmul> loops = matchMatmul(op);
  Value start = getFilling(op.getOutputs()[0]);
  if (!loops || loops->isInteger || !loops->batchLoops.empty() || !start ||
      !matchPattern(start, m_AnyZeroFloat()) ||
      !origins.lookup(loops->rhs.values->get()).isConstant)
    return;
  auto match = [&](OpOperand *factor) {
    return getElementTypeOrSelf(factor->get()).isF32()
               ? matchDequantized(
                     {factor->get(), op.getMatchingIndexingMap(factor)})
               : std::nullopt;
  };
  std::optional<Dequantized> input = match(loops->lhs.values);
  std::optional<Dequantized> weight = match(loops->rhs.values);
  if (!input || !weight || !input->isUnsigned || weight->isUnsigned ||
      weight->zeroPoint.tensor || !hasSignedNibbles(weight->codes.tensor) ||
      !getTensorType(weight->codes.tensor).hasStaticShape())
    return;
  auto follows = [&](AffineMap map, unsigned loop) {
    return map.getResultPosition(getAffineDimExpr(loop, op.getContext()))
        .has_value();
  };
  int64_t length = getGroupLength(weight->scale.map, loops->kLoop);
  if (length == 0 || length > kLongestGroup ||
      length % kElementsOfByteStep != 0 ||
      op.getStaticLoopRanges()[loops->kLoop] % kElementsOfByteStep != 0 ||
      !follows(weight->scale.map, loops->nLoop) ||
      !follows(weight->codes.map, loops->nLoop) ||
      !follows(weight->codes.map, loops->kLoop) ||
      input->scale.map.isFunctionOfDim(loops->kLoop) ||
      (input->zeroPoint.tensor &&
       input->zeroPoint.map.isFunctionOfDim(loops->kLoop)))
    return;
  sumGroups(op, *loops, *input, *weight);
}

namespace {
struct SumGroupsPass : cpu::impl::SumGroupsPassBase<SumGroupsPass> {
  void runOnOperation() override {
    OriginAnalysis origins(getOperation());
    getOperation().walk([&](GenericOp op) { tryToSumGroups(op, origins); });
    eraseDeadOps(getOperation());
  }
};
} // namespace

//===- QDQCanonicalize.cpp - Rewrites that keep every value exact ---------===//

#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::qdq;

template <typename T>
static bool isConstantWhere(Value value, function_ref<bool(T)> predicate) {
  DenseElementsAttr elements;
  return matchPattern(value, m_Constant(&elements)) &&
         llvm::all_of(elements.getValues<T>(), predicate);
}

/// Whether `second` encodes what `first` decoded as the codes it started from.
/// That takes f32 in between, and parameters with which nothing overflows.
template <typename FirstOp, typename SecondOp>
static bool recoversCodes(FirstOp first, SecondOp second) {
  if (!first || !isa<IntFormatAttr>(first.getFormat()) ||
      first.getScale() != second.getScale() ||
      first.getZeroPoint() != second.getZeroPoint() ||
      first.getFormat() != second.getFormat() ||
      first.getBlockAttr() != second.getBlockAttr() ||
      !first.getType().getElementType().isF32())
    return false;

  std::optional<CodeRange> range = first.getFormat().getAffineRange();
  auto isModerate = [](float s) { return s >= 0x1p-100F && s <= 0x1p100F; };
  auto isCode = [&](int32_t z) { return z >= range->lo && z <= range->hi; };
  return range && isConstantWhere<float>(first.getScale(), isModerate) &&
         (!first.getZeroPoint() ||
          isConstantWhere<int32_t>(first.getZeroPoint(), isCode));
}

OpFoldResult QuantizeOp::fold(FoldAdaptor) {
  auto decoded = getInput().getDefiningOp<DequantizeOp>();
  if (!recoversCodes(decoded, *this))
    return {};
  // Storage that is wider than the format may hold codes that would be clamped.
  std::optional<CodeRange> range = getFormat().getAffineRange();
  int64_t storable = int64_t{1} << getType().getElementTypeBitWidth();
  if (!range || range->hi - range->lo + 1 != storable)
    return {};
  return decoded.getInput();
}

OpFoldResult FakeQuantOp::fold(FoldAdaptor) {
  if (recoversCodes(getInput().getDefiningOp<FakeQuantOp>(), *this))
    return getInput();
  return {};
}

OpFoldResult TransferOp::fold(FoldAdaptor) {
  if (getDeclaredDevice(getInput()) == getTarget())
    return getInput();
  // A stop on the way changes nothing, unless it is `meta`, which drops data.
  auto stop = getInput().getDefiningOp<TransferOp>();
  if (!stop || stop.getTarget().getKind() == DeviceKind::Meta)
    return {};
  getInputMutable().assign(stop.getInput());
  return getResult();
}

template <typename OpTy>
static LogicalResult dropZeroZeroPoint(OpTy op, PatternRewriter &rewriter) {
  if (!op.getZeroPoint() || !matchPattern(op.getZeroPoint(), m_Zero()))
    return rewriter.notifyMatchFailure(op, "has no zero point that is 0");
  rewriter.modifyOpInPlace(op, [&] { op.getZeroPointMutable().clear(); });
  return success();
}

void QuantizeOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                             MLIRContext *) {
  patterns.add(dropZeroZeroPoint<QuantizeOp>);
}

void DequantizeOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                               MLIRContext *) {
  patterns.add(dropZeroZeroPoint<DequantizeOp>);
}

void FakeQuantOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                              MLIRContext *) {
  patterns.add(dropZeroZeroPoint<FakeQuantOp>);
}

void FakeQuantGradOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                                  MLIRContext *) {
  patterns.add(dropZeroZeroPoint<FakeQuantGradOp>);
}

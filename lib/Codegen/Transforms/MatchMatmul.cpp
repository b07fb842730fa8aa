//===- MatchMatmul.cpp - Finds the matmul in a generic op -----------------===//

#include "qdq/Codegen/Transforms/MatchMatmul.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

static OpOperand *getInputOf(GenericOp op, Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || argument.getOwner() != op.getBody())
    return nullptr;
  OpOperand *operand = op.getMatchingOpOperand(argument);
  return op.isDpsInput(operand) ? operand : nullptr;
}

/// Matches `extend(values) - zeroPoint`, or a float that may be widened. On a
/// GPU, a byte may stand for FP8.
static MatchedMatmul::Side matchSide(GenericOp op, Value factor) {
  MatchedMatmul::Side side;
  if (auto difference = factor.getDefiningOp<arith::SubIOp>()) {
    side.zeroPoint = getInputOf(op, difference.getRhs());
    if (!side.zeroPoint)
      return {};
    factor = difference.getLhs();
  }
  Operation *extension = factor.getDefiningOp();
  side.isUnsigned = isa_and_present<arith::ExtUIOp>(extension);
  if (isa_and_present<arith::ExtUIOp, arith::ExtSIOp, arith::ExtFOp>(extension))
    factor = extension->getOperand(0);
  if (auto code = factor.getDefiningOp<arith::BitcastOp>();
      code && isa<Float8E4M3FNType>(code.getType()) && getGPU(op))
    factor = code.getIn();
  if (factor.getType().isInteger(8) ||
      isa<Float32Type, Float16Type, BFloat16Type>(factor.getType()))
    side.values = getInputOf(op, factor);
  return side;
}

std::optional<MatchedMatmul> qdq::matchMatmul(GenericOp op) {
  Operation *sum = op.getNumReductionLoops() > 0 ? matchCombiner(op) : nullptr;
  if (!isa_and_present<arith::AddIOp, arith::AddFOp>(sum))
    return std::nullopt;
  Value term =
      sum->getOperand(sum->getOperand(0) == op.getRegionOutputArgs()[0]);
  MatchedMatmul found;
  if (auto scaled = term.getDefiningOp<arith::MulFOp>()) {
    auto real = scaled.getLhs().getDefiningOp<arith::SIToFPOp>();
    Value scale = scaled.getRhs();
    if (auto widened = scale.getDefiningOp<arith::ExtFOp>())
      scale = widened.getIn();
    found.groupScales = real ? getInputOf(op, scale) : nullptr;
    term = found.groupScales ? real.getIn() : term;
  }
  Operation *product = term.getDefiningOp();
  if (!isa_and_present<arith::MulIOp, arith::MulFOp>(product) ||
      product->getParentOp() != op ||
      !(term.getType().isInteger(32) || term.getType().isF32()))
    return std::nullopt;

  found.isInteger = term.getType().isInteger();
  found.lhs = matchSide(op, product->getOperand(0));
  found.rhs = matchSide(op, product->getOperand(1));
  ArrayRef<AffineExpr> resultAxes =
      op.getIndexingMapsArray().back().getResults();
  if (!found.lhs.values || !found.rhs.values || resultAxes.empty() ||
      !isa<AffineDimExpr>(resultAxes.back()))
    return std::nullopt;

  auto varies = [&](OpOperand *operand, unsigned loop) {
    return operand && op.getMatchingIndexingMap(operand).isFunctionOfDim(loop);
  };
  auto sideVaries = [&](const MatchedMatmul::Side &side, unsigned loop) {
    return varies(side.values, loop) || varies(side.zeroPoint, loop);
  };
  found.nLoop = cast<AffineDimExpr>(resultAxes.back()).getPosition();
  if (varies(found.lhs.values, found.nLoop))
    std::swap(found.lhs, found.rhs);
  for (auto [loop, iterator] : llvm::enumerate(op.getIteratorTypesArray())) {
    if (iterator == utils::IteratorType::reduction)
      found.outerKLoops.push_back(loop);
    else if (loop != found.nLoop)
      (sideVaries(found.rhs, loop) ? found.batchLoops : found.mLoops)
          .push_back(loop);
  }
  found.kLoop = found.outerKLoops.pop_back_val();
  // Another operand may be all that gives a loop its length.
  auto hasLength = [&](unsigned loop) {
    return llvm::any_of(
        ArrayRef{found.lhs.values, found.rhs.values}, [&](OpOperand *operand) {
          return op.getMatchingIndexingMap(operand)
              .getResultPosition(getAffineDimExpr(loop, op.getContext()))
              .has_value();
        });
  };
  if (sideVaries(found.lhs, found.nLoop) || !hasLength(found.kLoop) ||
      (found.groupScales && !isEncoded(found.rhs.values->get())) ||
      (!found.outerKLoops.empty() && !found.hasPreparedWeight()) ||
      varies(found.lhs.zeroPoint, found.kLoop) ||
      varies(found.rhs.zeroPoint, found.kLoop))
    return std::nullopt;
  return found;
}

bool MatchedMatmul::hasPreparedWeight() const {
  Value weight = rhs.values->get();
  return isEncoded(weight) ||
         (weight.getDefiningOp() &&
          weight.getDefiningOp()->hasAttr(kDequantizesAttrName));
}

//===- IntegerContraction.cpp - Contractions on codes ---------------------===//

#include "IntegerContraction.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// Codes, and how the loops of a contraction read them.
struct AffineFactor : AffineCodes {
  AffineMap codeMap;
  /// From the loops to the axes of the scale and the zero point.
  AffineMap paramMap;
};
} // namespace

std::optional<AffineCodes> AffineCodes::match(OpOperand *factor) {
  auto op = factor->get().getDefiningOp<DequantizeOp>();
  std::optional<CodeRange> range =
      op ? op.getFormat().getAffineRange() : std::nullopt;
  if (!range)
    return std::nullopt;
  return AffineCodes{op, *range};
}

int64_t AffineCodes::getReach() {
  return op.getZeroPoint() ? range.hi - range.lo
                           : std::max(-range.lo, range.hi);
}

Value qdq::buildScaledSum(ImplicitLocOpBuilder &b, ValueRange sumAndScales,
                          const AffineCodes &lhs, const AffineCodes &rhs) {
  Value scale = arith::MulFOp::create(b, sumAndScales[1], sumAndScales[2]);
  if (double unit = lhs.range.unit * rhs.range.unit; unit != 1)
    scale =
        arith::MulFOp::create(b, scale, buildNumber(b, b.getF32Type(), unit));
  return arith::MulFOp::create(b, buildCast(b, sumAndScales[0], b.getF32Type()),
                               scale);
}

/// Matches a factor whose parameters are constant along the sum.
static std::optional<AffineFactor> matchFactor(const Contraction &contraction,
                                               Factor factor) {
  std::optional<AffineCodes> codes = AffineCodes::match(factor.operand);
  if (!codes)
    return std::nullopt;

  DequantizeOp op = codes->op;
  MLIRContext *context = op.getContext();
  SmallVector<AffineExpr> paramAxes;
  if (DenseI64ArrayAttr block = op.getBlockAttr()) {
    for (auto [axis, length, numBlocks] :
         llvm::zip_equal(factor.map.getResults(), block.asArrayRef(),
                         op.getScale().getType().getShape())) {
      if (numBlocks == 1)
        paramAxes.push_back(getAffineConstantExpr(0, context));
      else if (length == 1 && !contraction.isSummed(axis))
        paramAxes.push_back(axis);
      else
        return std::nullopt;
    }
  }
  return AffineFactor{
      *codes, factor.map,
      AffineMap::get(factor.map.getNumDims(), 0, paramAxes, context)};
}

/// Makes sure that the sum fits i32: now if its length is static, else when it
/// runs.
static LogicalResult guardAgainstOverflow(ImplicitLocOpBuilder &b,
                                          Operation *op,
                                          const Contraction &contraction,
                                          int64_t greatestTerm) {
  int64_t limit = std::numeric_limits<int32_t>::max() / greatestTerm;
  // Each summed loop, with one axis that has its length.
  llvm::SmallMapVector<AffineExpr, std::pair<Value, int64_t>, 2> summed;
  for (Factor factor : {contraction.lhs, contraction.rhs})
    for (auto [axis, loop] : llvm::enumerate(factor.map.getResults()))
      if (contraction.isSummed(loop))
        summed.insert({loop, {factor.operand->get(), axis}});

  int64_t staticLength = 1;
  bool isDynamic = false;
  for (auto [tensor, axis] : summed.values()) {
    int64_t size = getTensorType(tensor).getDimSize(axis);
    isDynamic |= ShapedType::isDynamic(size);
    staticLength *= ShapedType::isDynamic(size) ? 1 : size;
  }
  if (staticLength > limit)
    return failure();
  if (!isDynamic)
    return success();

  Sizes lengths;
  for (auto [tensor, axis] : summed.values())
    lengths.push_back(getSize(b, tensor, axis));
  Value length = buildProduct(b, lengths);
  Value fits = arith::CmpIOp::create(b, arith::CmpIPredicate::sle, length,
                                     buildIndex(b, limit));
  cf::AssertOp::create(b, fits,
                       "the sum" + describeModule(op) +
                           " has too many terms to be exact in 32 bits");
  return success();
}

static Value buildExactSum(ImplicitLocOpBuilder &b,
                           MutableArrayRef<AffineFactor> factors,
                           const Sizes &sizes, AffineMap resultMap) {
  SmallVector<IndexedTensor> inputs;
  for (AffineFactor &factor : factors) {
    inputs.push_back({factor.op.getInput(), factor.codeMap});
    if (Value zeroPoint = factor.op.getZeroPoint())
      inputs.push_back({zeroPoint, factor.paramMap});
  }
  Type i32 = b.getI32Type();
  Value zeros = buildFilled(b, sizes, buildNumber(b, i32, 0));
  return buildAccumulation(b, inputs, {zeros, resultMap}, [&](ValueRange x) {
    auto next = x.begin();
    auto readTerm = [&](AffineFactor &factor) {
      Value code = *next++;
      return buildSteps(b, code, factor.op.getZeroPoint() ? *next++ : Value(),
                        factor.isUnsigned());
    };
    Value lhs = readTerm(factors[0]);
    Value rhs = readTerm(factors[1]);
    return arith::AddIOp::create(b, x.back(),
                                 arith::MulIOp::create(b, lhs, rhs));
  });
}

Value qdq::buildIntegerContraction(ImplicitLocOpBuilder &b,
                                   ContractionRole op) {
  std::optional<Contraction> contraction = op.getContraction();
  if (!contraction)
    return nullptr;
  std::optional<AffineFactor> lhs = matchFactor(*contraction, contraction->lhs);
  std::optional<AffineFactor> rhs = matchFactor(*contraction, contraction->rhs);
  if (!lhs || !rhs ||
      failed(guardAgainstOverflow(b, op, *contraction,
                                  lhs->getReach() * rhs->getReach())))
    return nullptr;

  Value result = op->getResult(0);
  Sizes sizes = getResultSizes(b, op, *contraction);
  AffineFactor factors[] = {*lhs, *rhs};
  Value sums = buildExactSum(b, factors, sizes, contraction->resultMap);

  AffineMap toLoops =
      inverseAndBroadcastProjectedPermutation(contraction->resultMap);
  SmallVector<IndexedTensor> inputs = {
      {sums, b.getMultiDimIdentityMap(sizes.size())}};
  for (AffineFactor &factor : factors)
    inputs.push_back({factor.op.getScale(), factor.paramMap.compose(toLoops)});
  Type type = getTensorType(result).getElementType();
  Value product = buildIndexed(b, sizes, inputs, [&](ValueRange x) {
    Value real = buildScaledSum(b, x, *lhs, *rhs);
    return isHalf(type) ? real : buildCast(b, real, type);
  });
  return isHalf(type) ? op.buildFromWideProduct(b, product)
                      : op.buildFromProduct(b, product);
}

//===- IntegerWindows.cpp - Convolution and pooling on codes --------------===//

#include "IntegerWindows.h"
#include "IntegerContraction.h"
#include "qdq/Utils/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

/// Matches a factor whose parameters vary along `axis` at most.
static std::optional<AffineCodes> matchFactor(OpOperand *operand,
                                              int64_t axis) {
  std::optional<AffineCodes> codes = AffineCodes::match(operand);
  if (!codes)
    return std::nullopt;
  DequantizeOp op = codes->op;
  for (auto [each, numBlocks] :
       llvm::enumerate(op.getScale().getType().getShape()))
    if (numBlocks != 1 &&
        (static_cast<int64_t>(each) != axis || op.getBlockAttr()[each] != 1))
      return std::nullopt;
  return codes;
}

/// Scales or zero points as a vector of `length`. They repeat with `period`,
/// if that is not 0.
static Value buildVector(ImplicitLocOpBuilder &b, Value params, int64_t axis,
                         OpFoldResult length, int64_t period) {
  if (!params)
    return nullptr;
  return buildIndexed(b, length, {}, [&](ValueRange) {
    RankedTensorType type = getTensorType(params);
    SmallVector<Value> at(type.getRank(), buildIndex(b, 0));
    if (axis >= 0 && !at.empty() && type.getDimSize(axis) != 1) {
      at[axis] = buildPosition(b, 0);
      if (period != 0)
        at[axis] = arith::RemUIOp::create(b, at[axis], buildIndex(b, period));
    }
    return tensor::ExtractOp::create(b, params, at);
  });
}

Value qdq::buildIntegerConvolution(ImplicitLocOpBuilder &b,
                                   ConvolutionRole op) {
  std::optional<Convolution> conv = op.getConvolution();
  if (!conv)
    return nullptr;
  const ConvolutionShape &shape = conv->shape;
  bool hasBatch = shape.hasBatch();
  int64_t sampleAxis = hasBatch ? 0 : -1, outputAxis = shape.isTransposed;
  std::optional<AffineCodes> input = matchFactor(conv->input, sampleAxis);
  std::optional<AffineCodes> weight = matchFactor(conv->weight, outputAxis);
  if (!input || !weight)
    return nullptr;
  int64_t numOutputs = shape.groups * shape.outputChannels;
  int64_t numTerms = weight->op.getType().getNumElements() / numOutputs;
  if (numTerms * input->getReach() * weight->getReach() >
      std::numeric_limits<int32_t>::max())
    return nullptr;

  auto bySample = [&](Value params) {
    return buildVector(b, params, sampleAxis,
                       hasBatch ? shape.resultSizes[0] : b.getIndexAttr(1), 0);
  };
  // The groups of a transposed convolution share their scales.
  auto byOutput = [&](Value params) {
    return buildVector(b, params, outputAxis, b.getIndexAttr(numOutputs),
                       shape.isTransposed ? shape.outputChannels : 0);
  };
  Value inputScales = bySample(input->op.getScale());
  Value sums = buildConvolution(
      b, shape,
      {input->op.getInput(), bySample(input->op.getZeroPoint()),
       input->isUnsigned()},
      {weight->op.getInput(), byOutput(weight->op.getZeroPoint()),
       weight->isUnsigned()},
      b.getI32Type());

  size_t rank = shape.resultSizes.size();
  AffineExpr sample =
      hasBatch ? b.getAffineDimExpr(0) : b.getAffineConstantExpr(0);
  IndexedTensor inputs[] = {
      {sums, b.getMultiDimIdentityMap(rank)},
      {inputScales, AffineMap::get(rank, 0, sample)},
      {byOutput(weight->op.getScale()),
       AffineMap::get(rank, 0, b.getAffineDimExpr(hasBatch))}};
  return op.buildFromSums(
      b, buildIndexed(b, shape.resultSizes, inputs, [&](ValueRange x) {
        return buildScaledSum(b, x, *input, *weight);
      }));
}

void qdq::poolCodes(QuantizeOp op) {
  auto role = op.getInput().getDefiningOp<PoolingRole>();
  std::optional<Pooling> pooling = role ? role.getPooling() : std::nullopt;
  // One affine rule for the whole tensor keeps the order of its values.
  std::optional<CodeRange> range = op.getFormat().getAffineRange();
  if (!pooling || !pooling->shape.isMaximum || !range || op.getBlockAttr() ||
      !role->hasOneUse())
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value input = pooling->input->get();
  Operation *codes = b.clone(*op);
  codes->setOperand(0, input);
  codes->getResult(0).setType(
      withElementType(input, op.getType().getElementType()));
  op.replaceAllUsesWith(
      buildPooling(b, pooling->shape, codes->getResult(0), range->lo >= 0));
  op.erase();
  role->erase();
}

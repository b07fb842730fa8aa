//===- IntegerWindows.cpp - Convolution and pooling on codes --------------===//

#include "IntegerWindows.h"
#include "IntegerContraction.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

/// Matches a factor whose parameters are the same throughout, or else are one
/// for each place along the standard `axis`. With a `groupLength`, they may
/// also differ from one such group of the first axis to the next.
static std::optional<AffineCodes> matchFactor(OpOperand *operand,
                                              const AxisOrder &order,
                                              int64_t axis,
                                              int64_t groupLength = 0) {
  std::optional<AffineCodes> codes = AffineCodes::match(operand);
  if (!codes)
    return std::nullopt;
  DequantizeOp op = codes->op;
  ArrayRef<int64_t> counts = op.getScale().getType().getShape();
  if (llvm::all_of(counts, [](int64_t count) { return count == 1; }))
    return codes;
  for (auto [each, count] : llvm::enumerate(counts)) {
    if (order[each] == 0 && op.getBlockAttr()[each] == groupLength)
      continue;
    bool isAlong = order[each] == axis && op.getType().getDimSize(each) != 1;
    if (isAlong ? op.getBlockAttr()[each] != 1 : count != 1)
      return std::nullopt;
  }
  return codes;
}

/// Matches an input that has parameters for each pixel of each sample.
static std::optional<AffineCodes> matchPixels(const Convolution &conv) {
  std::optional<AffineCodes> codes = AffineCodes::match(conv.input);
  if (!codes || !conv.shape.isPointwise() || !codes->op.getBlockAttr())
    return std::nullopt;
  for (auto [axis, length] : llvm::enumerate(*codes->op.getBlock())) {
    bool isChannel = conv.inputOrder[axis] == conv.shape.hasBatch();
    if (length != (isChannel ? kWholeAxis : 1))
      return std::nullopt;
  }
  return codes;
}

/// Such parameters, in the standard order, as a batch without the channels.
static Value buildPixels(ImplicitLocOpBuilder &b, Value params, bool hasBatch) {
  Sizes sizes = getSizes(b, params);
  if (hasBatch)
    sizes.erase(sizes.begin() + 1);
  return buildReshape(b, params, sizes);
}

/// Scales or zero points as a vector of `length`. They repeat with `period`,
/// if that is not 0, and then the first axis may count the periods.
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
    if (period != 0 && !at.empty() && type.getDimSize(0) != 1)
      at[0] =
          arith::DivUIOp::create(b, buildPosition(b, 0), buildIndex(b, period));
    return tensor::ExtractOp::create(b, params, at);
  });
}

Value qdq::buildIntegerConvolution(ImplicitLocOpBuilder &b,
                                   ConvolutionRole op) {
  std::optional<Convolution> conv = op.getConvolution();
  if (!conv)
    return nullptr;
  bool hasBatch = conv->shape.hasBatch();
  int64_t sampleAxis = hasBatch ? 0 : -1, outputAxis = conv->shape.isTransposed;
  std::optional<AffineCodes> input =
      matchFactor(conv->input, conv->inputOrder, sampleAxis);
  bool isByPixel = !input;
  if (isByPixel)
    input = matchPixels(*conv);
  std::optional<AffineCodes> weight =
      matchFactor(conv->weight, conv->weightOrder, outputAxis,
                  conv->shape.isTransposed ? conv->shape.inputChannels : 0);
  if (!input || !weight)
    return nullptr;
  int64_t numOutputs = conv->shape.groups * conv->shape.outputChannels;
  int64_t numTerms = weight->op.getType().getNumElements() / numOutputs;
  if (numTerms * input->getReach() * weight->getReach() >
      std::numeric_limits<int32_t>::max())
    return nullptr;

  ConvolutionShape shape = completeShape(b, op, *conv);
  auto rank = static_cast<int64_t>(shape.resultSizes.size());
  auto orderInput = [&](Value tensor) {
    return conv->inputOrder.buildStandard(b, tensor, rank);
  };
  auto orderWeight = [&](Value tensor) {
    return conv->weightOrder.buildStandard(b, tensor, rank + !hasBatch);
  };
  auto byRow = [&](Value params) {
    if (params && isByPixel)
      return buildPixels(b, orderInput(params), hasBatch);
    return buildVector(b, orderInput(params), sampleAxis,
                       hasBatch ? shape.resultSizes[0] : b.getIndexAttr(1), 0);
  };
  auto byOutput = [&](Value params) {
    return buildVector(b, orderWeight(params), outputAxis,
                       b.getIndexAttr(numOutputs),
                       shape.isTransposed ? shape.outputChannels : 0);
  };
  Value inputScales = byRow(input->op.getScale());
  Value sums = buildConvolution(
      b, shape,
      {orderInput(input->op.getInput()), byRow(input->op.getZeroPoint()),
       input->isUnsigned()},
      {orderWeight(weight->op.getInput()), byOutput(weight->op.getZeroPoint()),
       weight->isUnsigned()},
      b.getI32Type());

  SmallVector<AffineExpr> row = {hasBatch ? b.getAffineDimExpr(0)
                                          : b.getAffineConstantExpr(0)};
  for (int64_t axis = hasBatch + 1; isByPixel && axis < rank; ++axis)
    row.push_back(b.getAffineDimExpr(axis));
  IndexedTensor inputs[] = {
      {sums, b.getMultiDimIdentityMap(rank)},
      {inputScales, AffineMap::get(rank, 0, row, b.getContext())},
      {byOutput(weight->op.getScale()),
       AffineMap::get(rank, 0, b.getAffineDimExpr(hasBatch))}};
  return buildFromOrderedSums(
      b, op, *conv,
      buildIndexed(b, shape.resultSizes, inputs, [&](ValueRange x) {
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

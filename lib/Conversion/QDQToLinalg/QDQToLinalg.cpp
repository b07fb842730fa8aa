//===- QDQToLinalg.cpp - Lowers the qdq ops -------------------------------===//

#include "qdq/Conversion/Passes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Utils/LinalgBuilders.h"
#include "qdq/Utils/Ranges.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::qdq;

static ArrayRef<int64_t> getLengths(DenseI64ArrayAttr block) {
  return block ? block.asArrayRef() : ArrayRef<int64_t>();
}

//===----------------------------------------------------------------------===//
// Ops that apply a format
//===----------------------------------------------------------------------===//

/// From the axes of the real tensor to those of its scale.
static AffineMap getBlockMap(Builder &b, int64_t rank,
                             DenseI64ArrayAttr block) {
  SmallVector<AffineExpr> axes;
  for (auto [axis, length] : llvm::enumerate(getLengths(block)))
    axes.push_back(length == kWholeAxis
                       ? b.getAffineConstantExpr(0)
                       : b.getAffineDimExpr(axis).floorDiv(length));
  return AffineMap::get(rank, 0, axes, b.getContext());
}

/// Each gets the elements of the op's tensors, with floats widened to f32.
static Value emitElement(ImplicitLocOpBuilder &b, QuantizeOp op, ValueRange x,
                         QuantParams params) {
  return op.getFormat().emitEncode(b, x[0], params);
}

static Value emitElement(ImplicitLocOpBuilder &b, DequantizeOp op, ValueRange x,
                         QuantParams params) {
  return op.getFormat().emitDecode(b, x[0], params);
}

static Value emitElement(ImplicitLocOpBuilder &b, FakeQuantOp op, ValueRange x,
                         QuantParams params) {
  FormatAttr format = op.getFormat();
  if (Value rounded = format.emitRounding(b, x[0], params))
    return rounded;
  Value rounded =
      format.emitDecode(b, format.emitEncode(b, x[0], params), params);
  Value isNaN = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, x[0], x[0]);
  return arith::SelectOp::create(b, isNaN, x[0], rounded);
}

static Value emitElement(ImplicitLocOpBuilder &b, FakeQuantGradOp op,
                         ValueRange x, QuantParams params) {
  return op.getFormat().emitGradient(b, x[0], x[1], params);
}

template <typename OpTy>
static LogicalResult lowerFormatOp(OpTy op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Sizes sizes = getSizes(b, op.getInput());
  int64_t rank = op.getType().getRank();
  // The parameters are the last operands.
  unsigned numTensors = op.getScaleMutable().getOperandNumber();
  SmallVector<IndexedTensor> inputs;
  for (auto [index, operand] : llvm::enumerate(op->getOperands()))
    inputs.push_back({operand, index < numTensors
                                   ? b.getMultiDimIdentityMap(rank)
                                   : getBlockMap(b, rank, op.getBlockAttr())});

  rewriter.replaceOp(op, buildIndexed(b, sizes, inputs, [&](ValueRange x) {
                       SmallVector<Value> elements(x.take_front(numTensors));
                       for (Value &element : elements)
                         if (isa<FloatType>(element.getType()))
                           element = buildCast(b, element, b.getF32Type());
                       QuantParams params{x[numTensors], op.getZeroPoint()
                                                             ? x.back()
                                                             : Value()};
                       return buildCast(b, emitElement(b, op, elements, params),
                                        op.getType().getElementType());
                     }));
  return success();
}

//===----------------------------------------------------------------------===//
// Ranges
//===----------------------------------------------------------------------===//

/// Gives each axis that has groups a second axis, for the place in the group. A
/// short last group repeats its last element, which changes no extreme.
static Value splitGroups(ImplicitLocOpBuilder &b, Value tensor,
                         ArrayRef<int64_t> lengths) {
  Sizes sizes = getSizes(b, tensor), split = sizes;
  for (auto [axis, length] : llvm::enumerate(lengths)) {
    if (length <= 1)
      continue;
    Value numGroups = b.createOrFold<arith::CeilDivUIOp>(
        buildIndex(b, sizes[axis]), buildIndex(b, length));
    split[axis] =
        isa<Value>(sizes[axis]) ? numGroups : getAsOpFoldResult(numGroups);
    split.push_back(b.getIndexAttr(length));
  }
  if (split.size() == sizes.size())
    return tensor;
  return buildIndexed(b, split, {}, [&](ValueRange) {
    auto placeAxis = static_cast<int64_t>(sizes.size());
    SmallVector<Value> position;
    for (auto [axis, length] : llvm::enumerate(lengths)) {
      Value &index = position.emplace_back(buildPosition(b, axis));
      if (length <= 1)
        continue;
      Value start = arith::MulIOp::create(b, index, buildIndex(b, length));
      Value last = arith::SubIOp::create(b, buildIndex(b, sizes[axis]),
                                         buildIndex(b, 1));
      index = arith::MinUIOp::create(
          b, arith::AddIOp::create(b, start, buildPosition(b, placeAxis++)),
          last);
    }
    return tensor::ExtractOp::create(b, tensor, position);
  });
}

static LogicalResult lowerChooseParams(ChooseParamsOp op,
                                       PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  ArrayRef<int64_t> lengths = getLengths(op.getBlockAttr());
  Value values = splitGroups(b, op.getInput(), lengths);
  SmallVector<int64_t> axes;
  for (int64_t axis : llvm::seq(getTensorType(values).getRank()))
    if (axis >= static_cast<int64_t>(lengths.size()) ||
        lengths[axis] == kWholeAxis)
      axes.push_back(axis);

  auto [min, max] = buildFiniteRange(b, values, axes, /*holdsZero=*/true);
  Sizes sizes = getSizes(b, min);
  SmallVector<Value> results;
  for (OpResult result : op->getResults()) {
    Value blocks = buildElementwise(b, sizes, {min, max}, [&](ValueRange x) {
      QuantParams params =
          op.getFormat().emitParams(b, x[0], x[1], op.getSymmetric());
      return result == op.getScale() ? params.scale : params.zeroPoint;
    });
    results.push_back(
        buildReshape(b, blocks, ArrayRef(sizes).take_front(lengths.size())));
  }
  rewriter.replaceOp(op, results);
  return success();
}

static LogicalResult lowerObserve(ObserveOp op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto [min, max] = buildFiniteRange(b, op.getInput());
  Value range = ml_program::GlobalLoadOp::create(
      b, ObserveOp::getEmptyRange(b.getContext()).getType(),
      op.getGlobalAttr());
  range = buildElementwise(
      b, getSizes(b, range), {range, min, max}, [&](ValueRange x) {
        Value isMax = buildCast(b, buildPosition(b, 0), b.getI1Type());
        Value lower = arith::MinNumFOp::create(b, x[0], x[1]);
        Value upper = arith::MaxNumFOp::create(b, x[0], x[2]);
        return arith::SelectOp::create(b, isMax, upper, lower);
      });
  rewriter.replaceOpWithNewOp<ml_program::GlobalStoreOp>(op, op.getGlobalAttr(),
                                                         range);
  return success();
}

//===----------------------------------------------------------------------===//
// Globals and devices
//===----------------------------------------------------------------------===//

static LogicalResult lowerGlobal(GlobalOp op, PatternRewriter &rewriter) {
  Attribute value = op.getValueAttr();
  if (!value)
    value = ml_program::ExternAttr::get(op.getContext(), op.getType());
  rewriter.replaceOpWithNewOp<ml_program::GlobalOp>(
      op, op.getSymName(), op.getType(), op.getIsMutable(), value,
      rewriter.getStringAttr("private"));
  return success();
}

static LogicalResult lowerLoad(LoadOp op, PatternRewriter &rewriter) {
  // Not `global_load_const`, which upstream cannot bufferize.
  rewriter.replaceOpWithNewOp<ml_program::GlobalLoadOp>(op, op.getType(),
                                                        op.getGlobalAttr());
  return success();
}

static LogicalResult lowerTransfer(TransferOp op, PatternRewriter &rewriter) {
  rewriter.replaceOp(op, op.getInput());
  return success();
}

void qdq::populateQDQToLinalgPatterns(RewritePatternSet &patterns) {
  patterns.add(lowerFormatOp<QuantizeOp>);
  patterns.add(lowerFormatOp<DequantizeOp>);
  patterns.add(lowerFormatOp<FakeQuantOp>);
  patterns.add(lowerFormatOp<FakeQuantGradOp>);
  patterns.add(lowerChooseParams);
  patterns.add(lowerObserve);
  patterns.add(lowerGlobal);
  patterns.add(lowerLoad);
  patterns.add(lowerTransfer);
}

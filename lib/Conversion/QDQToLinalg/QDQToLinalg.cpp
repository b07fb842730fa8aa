//===- QDQToLinalg.cpp - Lowers the qdq ops -------------------------------===//

#include "Statistics.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Builders/Packing.h"
#include "qdq/Conversion/Passes.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::qdq;

//===----------------------------------------------------------------------===//
// Ops that apply a format
//===----------------------------------------------------------------------===//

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
  Scalar real(b, x[0]);
  return real.isNaN().select(real, Scalar(b, rounded));
}

static Value emitElement(ImplicitLocOpBuilder &b, FakeQuantGradOp op,
                         ValueRange x, QuantParams params) {
  return op.getFormat().emitGradient(b, x[0], x[1], params);
}

/// Applies the scale for a format that has none of its own.
template <typename OpTy>
static Value emitScaledElement(ImplicitLocOpBuilder &b, OpTy op,
                               MutableArrayRef<Value> x, QuantParams params) {
  if (op.getFormat().getTraits().scaling != Scaling::None)
    return emitElement(b, op, x, params);
  Scalar scale(b, params.scale);
  if (!std::is_same_v<OpTy, DequantizeOp>)
    x.back() = Scalar(b, x.back()) / scale;
  Scalar result(b, emitElement(b, op, x, params));
  return llvm::is_one_of<OpTy, DequantizeOp, FakeQuantOp>::value
             ? result * scale
             : result;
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
                                   : getBlockMap(b, rank, op.getBlock())});

  auto emitBody = [&](ValueRange x) {
    SmallVector<Value> elements(x.take_front(numTensors));
    for (Value &element : elements)
      if (isa<FloatType>(element.getType()))
        element = buildCast(b, element, b.getF32Type());
    QuantParams params{x[numTensors], op.getZeroPoint() ? x.back() : Value()};
    if (!op.getFormat().getDigits().radices.empty())
      params.position =
          rank > 0 ? buildPosition(b, rank - 1) : buildIndex(b, 0);
    return buildCast(b, emitScaledElement(b, op, elements, params),
                     op.getType().getElementType());
  };
  rewriter.replaceOp(op, buildIndexed(b, sizes, inputs, emitBody));
  return success();
}

static LogicalResult lowerWidths(FakeQuantWidthsOp op,
                                 PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto emitBody = [&](ValueRange x) {
    Value rounded = op.getFormat().emitRounding(
        b, buildCast(b, x[0], b.getF32Type()),
        {Scalar::real(b, 1), nullptr, nullptr, {x[1], x[2], x[3]}});
    return buildCast(b, rounded, x[0].getType());
  };
  rewriter.replaceOp(op, buildElementwise(b, getSizes(b, op.getInput()),
                                          op->getOperands(), emitBody));
  return success();
}

static LogicalResult lowerPack(PackOp op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOp(
      op, buildPacked(b, op.getInput(), op.getFormat(), op.getAxis()));
  return success();
}

static LogicalResult lowerUnpack(UnpackOp op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  OpFoldResult length = b.getIndexAttr(op.getType().getDimSize(op.getAxis()));
  rewriter.replaceOp(op, buildUnpacked(b, op.getInput(), op.getFormat(),
                                       op.getAxis(), length));
  return success();
}

/// One op for each radix-4 butterfly. The back ends know these reads, and keep
/// the near ones in registers.
LogicalResult qdq::lowerRotate(RotateOp op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value values = op.getInput();
  Sizes sizes = getSizes(b, values);
  auto size = static_cast<int64_t>(op.getSize());
  for (int64_t distance = size / 4; distance > 0; distance /= 4) {
    values = buildIndexed(b, sizes, {}, [&](ValueRange) -> Value {
      auto own = llvm::map_to_vector(
          llvm::seq(op.getType().getRank()),
          [&](int64_t axis) { return buildPosition(b, axis); });
      SmallVector<Scalar, 4> x;
      for (int64_t partner : llvm::seq(4)) {
        SmallVector<Value> place = own;
        if (partner > 0)
          place[op.getAxis()] = arith::XOrIOp::create(
              b, own[op.getAxis()], buildIndex(b, partner * distance));
        x.emplace_back(b, tensor::ExtractOp::create(b, values, place));
      }
      Scalar pair = x[1] + x[2];
      Scalar sum = pair + (x[3] - x[0]);
      return distance > 1 ? sum : sum * (1 / std::sqrt(size));
    });
  }
  rewriter.replaceOp(op, values);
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

void qdq::populateQDQToLinalgPatterns(RewritePatternSet &patterns,
                                      bool keepsTransfers) {
  patterns.add(lowerFormatOp<QuantizeOp>);
  patterns.add(lowerFormatOp<DequantizeOp>);
  patterns.add(lowerFormatOp<FakeQuantOp>);
  patterns.add(lowerFormatOp<FakeQuantGradOp>);
  patterns.add(lowerWidths);
  patterns.add(lowerPack);
  patterns.add(lowerUnpack);
  patterns.add(lowerRotate);
  patterns.add(lowerChooseParams);
  patterns.add(lowerObserve);
  patterns.add(lowerGlobal);
  patterns.add(lowerLoad);
  if (!keepsTransfers)
    patterns.add(lowerTransfer);
}

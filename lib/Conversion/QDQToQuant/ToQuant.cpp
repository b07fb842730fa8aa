//===- ToQuant.cpp - Writes the upstream quant dialect --------------------===//

#include "qdq/Builders/FloatTypes.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Conversion/Passes.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;

static InFlightDiagnostic refuseAsQuant(Operation *op) {
  return emitError(op->getLoc())
         << "the quant dialect cannot express the quantizer"
         << describeModule(op) << ": ";
}

/// The elements of a constant or of a global that has them; else null.
static DenseElementsAttr getElements(Value value,
                                     SymbolTableCollection &symbols) {
  Attribute elements;
  if (auto load = value.getDefiningOp<LoadOp>(); load && !load.getIsMutable())
    elements =
        symbols.lookupNearestSymbolFrom<GlobalOp>(load, load.getGlobalAttr())
            .getValueAttr();
  else
    matchPattern(value, m_Constant(&elements));
  return dyn_cast_if_present<DenseElementsAttr>(elements);
}

/// The type of the codes of `op`; null after an error. It expresses f32, since
/// it would round its scales to any narrower type.
template <typename OpTy>
static quant::QuantizedType getQuantType(OpTy op,
                                         SymbolTableCollection &symbols) {
  auto refuse = [&] { return refuseAsQuant(op); };
  auto format = dyn_cast<IntFormatAttr>(op.getFormat());
  std::optional<CodeRange> range = op.getFormat().getAffineRange();
  if (!format || !range) {
    refuse() << op.getFormat() << " is no integer format";
    return nullptr;
  }
  DenseElementsAttr scales = getElements(op.getScale(), symbols);
  Builder b(op.getContext());
  DenseElementsAttr zeros;
  if (scales)
    zeros =
        op.getZeroPoint()
            ? getElements(op.getZeroPoint(), symbols)
            : DenseElementsAttr::get(scales.getType().clone(b.getI32Type()), 0);
  if (!zeros) {
    refuse() << "its parameters are not constants; use a calibrated recipe, as "
                "with activations = \"uint8\"";
    return nullptr;
  }
  auto zeroPoints = llvm::to_vector_of<int64_t>(zeros.getValues<int32_t>());
  auto scaleValues = llvm::to_vector_of<double>(scales.getValues<float>());

  SmallVector<int32_t> axes;
  SmallVector<int64_t> lengths;
  for (auto [axis, count] : llvm::enumerate(scales.getType().getShape())) {
    if (count == 1)
      continue;
    axes.push_back(static_cast<int32_t>(axis));
    lengths.push_back(op.getBlockAttr()[axis]);
    if (op.getType().getDimSize(axis) != count * lengths.back()) {
      refuse() << "groups of " << lengths.back() << " do not divide axis "
               << axis << " of " << op.getType();
      return nullptr;
    }
  }

  unsigned flags =
      format.getIsUnsigned() ? 0 : quant::QuantizationFlags::Signed;
  Type storage = format.getStorageType(), real = b.getF32Type();
  if (axes.empty())
    return quant::UniformQuantizedType::getChecked(
        refuse, flags, storage, real, scaleValues[0], zeroPoints[0], range->lo,
        range->hi);
  if (axes.size() == 1 && lengths[0] == 1)
    return quant::UniformQuantizedPerAxisType::getChecked(
        refuse, flags, storage, real, scaleValues, zeroPoints, axes[0],
        range->lo, range->hi);
  auto isCode = [&](int64_t zero) {
    return zero >= range->lo && zero <= range->hi;
  };
  if (!llvm::all_of(zeroPoints, isCode)) {
    refuse() << "the zero point of a group is no code";
    return nullptr;
  }
  DenseElementsAttr stored = cast<DenseIntElementsAttr>(zeros).mapValues(
      storage, [](const APInt &zero) { return zero.trunc(8); });
  return quant::UniformQuantizedSubChannelType::getChecked(
      refuse, flags, storage, real, scales, stored, axes, lengths, range->lo,
      range->hi);
}

template <typename OpTy>
static LogicalResult rewriteAsCasts(OpTy op, SymbolTableCollection &symbols) {
  quant::QuantizedType element = getQuantType(op, symbols);
  if (!element)
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value value = op.getInput();
  Type quantized = withElementType(value, element);
  if (std::is_same_v<OpTy, DequantizeOp>)
    value = b.createOrFold<quant::StorageCastOp>(quantized, value);
  else
    value = quant::QuantizeCastOp::create(
        b, quantized, buildFloatCast(b, value, b.getF32Type()));
  if (std::is_same_v<OpTy, QuantizeOp>) {
    value = quant::StorageCastOp::create(b, op.getType(), value);
  } else {
    value = quant::DequantizeCastOp::create(
        b, withElementType(value, b.getF32Type()), value);
    value = buildFloatCast(b, value, op.getType().getElementType());
  }
  op.replaceAllUsesWith(value);
  op.erase();
  return success();
}

/// A search may give a negative scale, which the quant dialect lacks. The same
/// grid has the opposite scale, and a zero point of -1.
static void makeScalesPositive(FakeQuantOp op) {
  if (!isSearchedScale(op.getScale()) || op.getZeroPoint())
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value scales = op.getScale();
  auto derive = [&](StringRef name, function_ref<Value(Scalar)> compute) {
    Value result =
        buildElementwise(b, getSizes(b, scales), scales, [&](ValueRange x) {
          return compute(Scalar(b, x[0]));
        });
    result.getDefiningOp()->setDiscardableAttr(kFoldedAttrName,
                                               b.getStringAttr(name));
    return result;
  };
  if (isa<IntFormatAttr>(op.getFormat()))
    op.getZeroPointMutable().assign(
        derive("zero_point", [&](Scalar scale) -> Value {
          return arith::ExtSIOp::create(b, b.getI32Type(),
                                        scale < Scalar::real(b, 0));
        }));
  op.getScaleMutable().assign(derive("scale", [&](Scalar scale) -> Value {
    return math::AbsFOp::create(b, scale);
  }));
}

void qdq::splitWeightQuantizers(ModuleOp module) {
  module.walk([](GlobalOp global) { global.setIsMutable(false); });
  module.walk([](LoadOp load) { load.setIsMutable(false); });
  OriginAnalysis origins(module);
  SmallVector<FakeQuantOp> ofWeights;
  module.walk([&](FakeQuantOp op) {
    if (origins.lookup(op).isConstant && hasCodes(op.getFormat()))
      ofWeights.push_back(op);
  });
  llvm::for_each(ofWeights, makeScalesPositive);
  llvm::for_each(ofWeights, splitFakeQuant);
}

LogicalResult qdq::convertToQuant(ModuleOp module) {
  SymbolTableCollection symbols;
  WalkResult result = module.walk([&](Operation *op) -> WalkResult {
    return TypeSwitch<Operation *, LogicalResult>(op)
        .Case<QuantizeOp, DequantizeOp, FakeQuantOp>(
            [&](auto each) { return rewriteAsCasts(each, symbols); })
        .Case([](FakeQuantWidthsOp each) -> LogicalResult {
          return refuseAsQuant(each) << "each element has its own width";
        })
        .Case([](RotateOp each) {
          PatternRewriter rewriter(each.getContext());
          rewriter.setInsertionPoint(each);
          return lowerRotate(each, rewriter);
        })
        .Default(success());
  });
  if (result.wasInterrupted())
    return failure();
  eraseUnusedGlobals(module);
  return success();
}

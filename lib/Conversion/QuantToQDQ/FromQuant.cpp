//===- FromQuant.cpp - Reads the upstream quant dialect -------------------===//
//
// Not a dialect conversion, whose driver folds: upstream folds
// `dcast(qcast(x))` to `x`, and the rounding would be lost.
//
//===----------------------------------------------------------------------===//

#include "qdq/Builders/FloatTypes.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Conversion/Passes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/AttrTypeSubElements.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_FROMQUANTPASS
#include "qdq/Conversion/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;
using quant::QuantizedType;

namespace {
/// What a quantized type says of a tensor, as QDQ states it.
struct QuantScheme {
  QuantizedType type;
  /// The narrowest that holds the codes; null for more than 8 bits.
  IntFormatAttr format = nullptr;
  DenseI64ArrayAttr block = nullptr;
  Value scale = nullptr, zeroPoint = nullptr;
};
} // namespace

static InFlightDiagnostic refuseCast(Location loc, QuantizedType type) {
  return emitError(loc) << "cannot read " << Type(type) << ": ";
}

static IntFormatAttr findFormat(QuantizedType type) {
  for (unsigned width = 2; width <= 8; ++width)
    if (QuantizedType::getDefaultMinimumForInteger(type.isSigned(), width) <=
            type.getStorageTypeMin() &&
        QuantizedType::getDefaultMaximumForInteger(type.isSigned(), width) >=
            type.getStorageTypeMax())
      return IntFormatAttr::get(type.getContext(), width, !type.isSigned());
  return nullptr;
}

static std::optional<QuantScheme> buildScheme(ImplicitLocOpBuilder &b,
                                              QuantizedType type,
                                              RankedTensorType real) {
  QuantScheme scheme{type, findFormat(type)};
  SmallVector<int64_t> block(real.getRank(), kWholeAxis);
  SmallVector<float> scales;
  SmallVector<int64_t> zeroPoints;
  if (auto layer = dyn_cast<quant::UniformQuantizedType>(type)) {
    scales = {static_cast<float>(layer.getScale())};
    zeroPoints = {layer.getZeroPoint()};
  } else if (auto axis = dyn_cast<quant::UniformQuantizedPerAxisType>(type)) {
    llvm::append_range(scales, axis.getScales());
    llvm::append_range(zeroPoints, axis.getZeroPoints());
    block[axis.getQuantizedDimension()] = 1;
  } else if (auto groups =
                 dyn_cast<quant::UniformQuantizedSubChannelType>(type)) {
    for (const APFloat &scale : groups.getScales().getValues<APFloat>())
      scales.push_back(static_cast<float>(scale.convertToDouble()));
    for (const APInt &zero : groups.getZeroPoints().getValues<APInt>())
      zeroPoints.push_back(type.isSigned()
                               ? zero.getSExtValue()
                               : static_cast<int64_t>(zero.getZExtValue()));
    for (auto [axis, length] : groups.getBlockSizeInfo())
      block[axis] = length;
  }
  if (!isa<quant::UniformQuantizedType>(type))
    scheme.block = b.getDenseI64ArrayAttr(block);

  RankedTensorType scaleType = getScaleType(real, scheme.block);
  StringRef fault;
  if (scales.empty())
    fault = "it is not uniform";
  else if (!real.getElementType().isF32() && !isHalf(real.getElementType()))
    fault = "it expresses neither f32, bf16 nor f16";
  else if (scaleType.getNumElements() != static_cast<int64_t>(scales.size()))
    fault = "it needs one scale for each block of its tensor";
  else if (!llvm::all_of(scales, [](float scale) {
             return std::isnormal(scale) && scale > 0;
           }))
    fault = "a scale is not positive, or beyond f32";
  else if (!llvm::all_of(zeroPoints, llvm::isInt<32>))
    fault = "a zero point is beyond i32";
  if (!fault.empty()) {
    refuseCast(b.getLoc(), type) << fault;
    return std::nullopt;
  }
  scheme.scale = arith::ConstantOp::create(
      b, DenseElementsAttr::get(scaleType, ArrayRef(scales)));
  if (llvm::any_of(zeroPoints, [](int64_t zero) { return zero != 0; }))
    scheme.zeroPoint = arith::ConstantOp::create(
        b, DenseElementsAttr::get(
               scaleType.clone(b.getI32Type()),
               ArrayRef<int32_t>(llvm::to_vector_of<int32_t>(zeroPoints))));
  return scheme;
}

static Type getStorage(QuantizedType type) {
  return IntegerType::get(type.getContext(),
                          type.getStorageTypeIntegralWidth());
}

static Value buildStoredAs(ImplicitLocOpBuilder &b, Value codes, Type element,
                           QuantizedType type) {
  unsigned from = getElementTypeOrSelf(codes).getIntOrFloatBitWidth();
  Type stored = withElementType(codes, element);
  if (from == element.getIntOrFloatBitWidth())
    return codes;
  if (from > element.getIntOrFloatBitWidth())
    return arith::TruncIOp::create(b, stored, codes);
  if (type.isSigned())
    return arith::ExtSIOp::create(b, stored, codes);
  return arith::ExtUIOp::create(b, stored, codes);
}

static Value buildCodes(ImplicitLocOpBuilder &b, Value real,
                        const QuantScheme &scheme) {
  QuantizedType type = scheme.type;
  std::optional<CodeRange> range =
      scheme.format ? scheme.format.getAffineRange() : std::nullopt;
  if (!range) {
    refuseCast(b.getLoc(), type) << "QDQ encodes in at most 8 bits";
    return nullptr;
  }
  Value codes = QuantizeOp::create(b, withElementType(real, b.getI8Type()),
                                   real, scheme.scale, scheme.zeroPoint,
                                   scheme.format, scheme.block);
  if (range->lo != type.getStorageTypeMin() ||
      range->hi != type.getStorageTypeMax())
    codes = buildElementwise(b, getSizes(b, codes), codes, [&](ValueRange x) {
      auto bound = [&](int64_t code) {
        return arith::ConstantIntOp::create(b, code, 32);
      };
      Value code = buildSteps(b, x[0], nullptr, !type.isSigned());
      code = arith::MaxSIOp::create(b, code, bound(type.getStorageTypeMin()));
      code = arith::MinSIOp::create(b, code, bound(type.getStorageTypeMax()));
      return buildCast(b, code, b.getI8Type());
    });
  return buildStoredAs(b, codes, getStorage(type), type);
}

static Value buildReal(ImplicitLocOpBuilder &b, Value codes,
                       const QuantScheme &scheme) {
  QuantizedType type = scheme.type;
  if (scheme.format)
    return DequantizeOp::create(
        b, withElementType(codes, type.getExpressedType()),
        buildStoredAs(b, codes, b.getI8Type(), type), scheme.scale,
        scheme.zeroPoint, scheme.format, scheme.block);
  int64_t rank = getTensorType(codes).getRank();
  AffineMap blocks = getBlockMap(
      b, rank,
      scheme.block ? std::optional(scheme.block.asArrayRef()) : std::nullopt);
  SmallVector<IndexedTensor> inputs = {{codes, b.getMultiDimIdentityMap(rank)},
                                       {scheme.scale, blocks}};
  if (scheme.zeroPoint)
    inputs.push_back({scheme.zeroPoint, blocks});
  return buildIndexed(b, getSizes(b, codes), inputs, [&](ValueRange x) {
    Value steps = convertScalarToDtype(b, b.getLoc(), x[0], b.getI64Type(),
                                       !type.isSigned());
    if (scheme.zeroPoint)
      steps =
          arith::SubIOp::create(b, steps, buildCast(b, x[2], b.getI64Type()));
    Value real =
        arith::MulFOp::create(b, buildCast(b, steps, b.getF32Type()), x[1]);
    return buildCast(b, real, type.getExpressedType());
  });
}

/// Casts `tensor` so that each axis along which the scales vary has the size
/// that their number implies, and asserts that it does.
static Value pinQuantizedAxes(ImplicitLocOpBuilder &b, Value tensor,
                              QuantizedType type) {
  SmallVector<int64_t> shape(getTensorType(tensor).getShape());
  auto pin = [&](int64_t axis, int64_t size) {
    if (ShapedType::isStatic(shape[axis]))
      return;
    shape[axis] = size;
    Value actual = buildIndex(b, getSize(b, tensor, axis));
    cf::AssertOp::create(b,
                         arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                               actual, buildIndex(b, size)),
                         "axis " + std::to_string(axis) +
                             " does not fit the scales of its quantized type");
  };
  if (auto axis = dyn_cast<quant::UniformQuantizedPerAxisType>(type))
    pin(axis.getQuantizedDimension(),
        static_cast<int64_t>(axis.getScales().size()));
  if (auto groups = dyn_cast<quant::UniformQuantizedSubChannelType>(type))
    for (auto [axis, length] : groups.getBlockSizeInfo())
      pin(axis, groups.getScales().getType().getDimSize(axis) * length);
  return b.createOrFold<tensor::CastOp>(getTensorType(tensor).clone(shape),
                                        tensor);
}

/// Replaces a `qcast` or a `dcast` of `type`, whose codes have their storage
/// type.
static LogicalResult replaceCast(Operation *op, QuantizedType type) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Value value = op->getOperand(0);
  if (isa<UnrankedTensorType>(value.getType()))
    return refuseCast(op->getLoc(), type) << "its tensor has no rank";
  bool isScalar = !isa<TensorType>(value.getType());
  if (isScalar)
    value = tensor::FromElementsOp::create(
        b, RankedTensorType::get({}, value.getType()), value);
  value = pinQuantizedAxes(b, value, type);
  std::optional<QuantScheme> scheme =
      buildScheme(b, type, getTensorType(value).clone(type.getExpressedType()));
  if (!scheme)
    return failure();
  value = (isa<quant::QuantizeCastOp>(op) ? buildCodes : buildReal)(b, value,
                                                                    *scheme);
  if (!value)
    return failure();
  op->getResult(0).replaceAllUsesWith(
      isScalar
          ? tensor::ExtractOp::create(b, value, ValueRange())
          : b.createOrFold<tensor::CastOp>(op->getResult(0).getType(), value));
  op->erase();
  return success();
}

static QuantizedType findQuantizedType(Operation *op) {
  for (TypeRange types :
       {TypeRange(op->getOperands()), TypeRange(op->getResults())})
    for (Type type : types)
      if (auto quantized = dyn_cast<QuantizedType>(getElementTypeOrSelf(type)))
        return quantized;
  return nullptr;
}

namespace {
struct FromQuantPass : qdq::impl::FromQuantPassBase<FromQuantPass> {
  void runOnOperation() override {
    SmallVector<std::pair<Operation *, QuantizedType>> casts;
    WalkResult result = getOperation().walk([&](Operation *op) -> WalkResult {
      QuantizedType type = findQuantizedType(op);
      StringRef dialect = op->getName().getDialectNamespace();
      if (type && dialect == "quant")
        casts.push_back({op, type});
      else if (type &&
               !llvm::is_contained({"cf", "func", "scf", "tensor"}, dialect))
        return refuseCast(op->getLoc(), type)
               << "'" << op->getName()
               << "' computes on it; give that op floats, "
               << "between quant.dcast and quant.qcast";
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      return signalPassFailure();

    AttrTypeReplacer replacer;
    replacer.addReplacement([](QuantizedType type) -> std::optional<Type> {
      return type.getStorageType().isInteger() ? getStorage(type)
                                               : type.getStorageType();
    });
    replacer.recursivelyReplaceElementsIn(getOperation(), /*replaceAttrs=*/true,
                                          /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
    for (auto [op, type] : casts) {
      if (isa<quant::StorageCastOp>(op)) {
        op->replaceAllUsesWith(op->getOperands());
        op->erase();
      } else if (failed(replaceCast(op, type))) {
        return signalPassFailure();
      }
    }
  }
};
} // namespace

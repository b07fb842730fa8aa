//===- TrainingOps.cpp - QDQ's own operators in a graph -------------------===//

#include "TrainingOps.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Builders/Packing.h"
#include "qdq/Builders/Sizes.h"
#include "qdq/Dialect/Aten/Aten.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using aten::CallOp;

static StringAttr getString(CallOp op, StringRef name) {
  return dyn_cast_if_present<StringAttr>(
      dyn_cast_if_present<Attribute>(op.getArgument(name)));
}

static LogicalResult refuse(CallOp op) {
  return emitError(op.getLoc())
         << "'" << op.getTarget() << "'" << describeModule(op)
         << " has arguments that QDQ does not know";
}

static void loadDialects(MLIRContext *context) {
  context->loadDialect<arith::ArithDialect, cf::ControlFlowDialect,
                       linalg::LinalgDialect, tensor::TensorDialect>();
}

static FormatAttr getFormat(CallOp op) {
  StringAttr name = getString(op, "format");
  return lookupFormat(name ? name.getValue() : "", op.getLoc());
}

/// The block of a scale that broadcasts to its tensor.
static DenseI64ArrayAttr getBlock(Value scale) {
  SmallVector<int64_t> block;
  for (int64_t size : getTensorType(scale).getShape())
    block.push_back(size == 1 ? kWholeAxis : 1);
  return block.empty() ? nullptr
                       : DenseI64ArrayAttr::get(scale.getContext(), block);
}

/// The marker's operand is the result of the call that it names.
static LogicalResult importCallName(CallOp op) {
  Value result = op.getTensor("x");
  StringAttr name = getString(op, "name");
  if (!result || !name || op.getNumResults() != 1)
    return refuse(op);
  if (Operation *call = result.getDefiningOp())
    call->setDiscardableAttr(kCallAttrName, name);
  op.getResult(0).replaceAllUsesWith(result);
  return success();
}

static LogicalResult importFakeQuant(CallOp op) {
  Value input = op.getTensor("x"), scale = op.getTensor("scale");
  if (!input || !scale || op.getNumResults() != 1)
    return refuse(op);
  FormatAttr format = getFormat(op);
  if (!format)
    return failure();
  // An axis of size 1 may be either kind of block, so both ops have to agree.
  auto chosen = scale.getDefiningOp<ChooseParamsOp>();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  op.getResult(0).replaceAllUsesWith(FakeQuantOp::create(
      b, input.getType(), input, scale, op.getTensor("zero_point"), format,
      chosen ? chosen.getBlockAttr() : getBlock(scale)));
  return success();
}

static LogicalResult importChooseParams(CallOp op) {
  auto input = op.getTensor("x");
  if (!input || op.getNumResults() != 2)
    return refuse(op);
  FormatAttr format = getFormat(op);
  if (!format)
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  DenseI64ArrayAttr block;
  if (getTensorType(op.getResult(0)).getRank() != 0) {
    int64_t rank = input.getType().getRank();
    SmallVector<int64_t> lengths(rank, 1);
    for (OpFoldResult item : op.getList("axes")) {
      std::optional<int64_t> axis =
          item ? getConstantIntValue(item) : std::nullopt;
      if (!axis || *axis < -rank || *axis >= rank)
        return refuse(op);
      lengths[(*axis + rank) % rank] = kWholeAxis;
    }
    block = b.getDenseI64ArrayAttr(lengths);
  }
  auto params = ChooseParamsOp::create(
      b, input, format, op.getBool("symmetric").value_or(false), block);
  for (auto [old, replacement] :
       llvm::zip(op.getResults(), params.getResults()))
    old.replaceAllUsesWith(replacement);
  return op.use_empty() ? success() : refuse(op);
}

static LogicalResult importRotate(CallOp op) {
  auto input = op.getTensor("x");
  std::optional<int64_t> axis = op.getInt("axis"), size = op.getInt("size");
  if (!input || !axis || !size || op.getNumResults() != 1)
    return refuse(op);
  loadDialects(op.getContext());
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value rotated = RotateOp::create(
      b, buildFloatCast(b, input, b.getF32Type()),
      *axis < 0 ? *axis + input.getType().getRank() : *axis, *size);
  op.getResult(0).replaceAllUsesWith(
      buildFloatCast(b, rotated, input.getType().getElementType()));
  return success();
}

/// Of the tensor `x`. Null for all of it.
static FailureOr<DenseI64ArrayAttr> getStatedBlock(CallOp op) {
  auto input = op.getTensor("x");
  SmallVector<int64_t> lengths;
  for (OpFoldResult item : op.getList("block"))
    lengths.push_back(item ? getConstantIntValue(item).value_or(0) : 0);
  if (!input ||
      llvm::any_of(lengths,
                   [](int64_t n) { return n < 1 && n != kWholeAxis; }) ||
      (!lengths.empty() &&
       input.getType().getRank() != static_cast<int64_t>(lengths.size())))
    return failure();
  return lengths.empty() ? DenseI64ArrayAttr()
                         : DenseI64ArrayAttr::get(op.getContext(), lengths);
}

static Value importRoundBlocks(ImplicitLocOpBuilder &b, CallOp op,
                               FormatAttr format) {
  FailureOr<DenseI64ArrayAttr> block = getStatedBlock(op);
  if (failed(block))
    return nullptr;
  auto input = op.getTensor("x");
  auto params = ChooseParamsOp::create(
      b, input, format, op.getBool("symmetric").value_or(false), *block);
  return FakeQuantOp::create(b, input.getType(), input, params.getScale(),
                             params.getZeroPoint(), format, *block);
}

static Value importFakeQuantBlocks(ImplicitLocOpBuilder &b, CallOp op,
                                   FormatAttr format) {
  FailureOr<DenseI64ArrayAttr> block = getStatedBlock(op);
  Value input = op.getTensor("x"), scale = op.getTensor("scale");
  if (failed(block) || !scale || !isa<FloatType>(getElementTypeOrSelf(scale)))
    return nullptr;
  return FakeQuantOp::create(b, input.getType(), input,
                             buildFloatCast(b, scale, b.getF32Type()),
                             op.getTensor("zero_point"), format, *block);
}

static Value importRoundToWidths(ImplicitLocOpBuilder &b, CallOp op,
                                 FormatAttr format) {
  Value input = op.getTensor("x"), sign = op.getTensor("k");
  Value integer = op.getTensor("i"), fraction = op.getTensor("f");
  if (!input || !sign || !integer || !fraction)
    return nullptr;
  return FakeQuantWidthsOp::create(b, input.getType(), input, sign, integer,
                                   fraction, format);
}

static Value buildUnitScale(ImplicitLocOpBuilder &b) {
  return arith::ConstantOp::create(
      b,
      DenseElementsAttr::get(RankedTensorType::get({}, b.getF32Type()), 1.0F));
}

static Value importToIndices(ImplicitLocOpBuilder &b, CallOp op,
                             FormatAttr format) {
  auto input = op.getTensor("x");
  auto numDigits = static_cast<int64_t>(format.getDigits().radices.size());
  if (!input || numDigits == 0 || input.getType().getRank() == 0 ||
      input.getType().getShape().back() != numDigits)
    return nullptr;
  Value codes =
      QuantizeOp::create(b, input.getType().clone(format.getStorageType()),
                         input, buildUnitScale(b), nullptr, format, nullptr);
  return buildIndices(b, codes, format);
}

static Value importFromIndices(ImplicitLocOpBuilder &b, CallOp op,
                               FormatAttr format) {
  auto indices = op.getTensor("indices");
  if (!indices || !indices.getType().getElementType().isSignlessInteger() ||
      format.getDigits().radices.empty())
    return nullptr;
  Value codes = buildCodesOfIndices(b, indices, format);
  return DequantizeOp::create(b, getTensorType(codes).clone(b.getF32Type()),
                              codes, buildUnitScale(b), nullptr, format,
                              nullptr);
}

/// Codes are signless, where PyTorch has unsigned bytes.
static Value dropSign(ImplicitLocOpBuilder &b, Value bytes) {
  return aten::buildCall(
      b, "_to_copy", {{"self", bytes}, {"dtype", TypeAttr::get(b.getI8Type())}},
      getSizes(b, bytes), b.getI8Type());
}

/// The weight that `op` decodes, in the type that it had.
static Value importUnpack4Bit(ImplicitLocOpBuilder &b, CallOp op,
                              FormatAttr format) {
  auto bytes = op.getTensor("packed"), magnitudes = op.getTensor("absmax");
  int64_t length = op.getInt("blocksize").value_or(0);
  auto dtype = dyn_cast_if_present<TypeAttr>(
      dyn_cast_if_present<Attribute>(op.getArgument("dtype")));
  std::optional<SmallVector<int64_t>> shape =
      getConstantIntValues(op.getList("shape"));
  if (!bytes || !magnitudes || !dtype || !shape || length < 2 ||
      !isa<TableFormatAttr>(format))
    return nullptr;
  return buildDecoded4Bit(b, dropSign(b, bytes), magnitudes, format, length,
                          RankedTensorType::get(*shape, dtype.getValue()));
}

static Value importLinear4Bit(ImplicitLocOpBuilder &b, CallOp op,
                              FormatAttr format) {
  Value input = op.getTensor("x"), weight = importUnpack4Bit(b, op, format);
  if (!input || !weight || getTensorType(weight).getRank() != 2 ||
      getTensorType(input).getRank() == 0)
    return nullptr;
  Type type = getElementTypeOrSelf(input);
  SmallVector<aten::NamedArgument> arguments = {
      {"input", input},
      {"weight", markImplicitCasts(weight, buildFloatCast(b, weight, type))}};
  if (Value bias = op.getTensor("bias"))
    arguments.emplace_back("bias", bias);
  Sizes sizes = getSizes(b, input);
  sizes.back() = getSizes(b, weight).front();
  Value result = aten::buildCall(b, "linear", arguments, sizes, type);
  result.getDefiningOp()->setDiscardableAttrs(
      op->getDiscardableAttrDictionary());
  return b.createOrFold<tensor::CastOp>(op.getResult(0).getType(), result);
}

/// A weight whose codes and scales came from a checkpoint.
static Value importDecodeWeight(ImplicitLocOpBuilder &b, CallOp op,
                                FormatAttr format) {
  auto codes = op.getTensor("codes"), scale = op.getTensor("scale");
  auto offset = op.getTensor("offset");
  std::optional<SmallVector<int64_t>> block =
      getConstantIntValues(op.getList("block"));
  RankedTensorType type = getTensorType(op.getResult(0));
  if (!codes || !scale || !block || type.getRank() < 2 ||
      block->size() != type.getShape().size() || !type.hasStaticShape() ||
      !hasCodes(format) || !isa<FloatType>(scale.getType().getElementType()) ||
      (offset && (offset.getType() != scale.getType().clone(b.getF32Type()) ||
                  type.getRank() != 2 || (*block)[0] != 1 || (*block)[1] < 1)))
    return nullptr;
  Value values = codes;
  if (format.getTraits().codeWidth < 8)
    values = UnpackOp::create(b, type.clone(b.getI8Type()), codes, format,
                              type.getRank() - 1);
  Value weight = DequantizeOp::create(
      b, offset ? type.clone(b.getF32Type()) : type, values,
      buildFloatCast(b, scale, b.getF32Type()), op.getTensor("zero_point"),
      format, b.getDenseI64ArrayAttr(*block));
  if (!offset)
    return weight;
  AffineMap all = b.getMultiDimIdentityMap(2);
  AffineMap groups = all.dropResult(1).insertResult(
      b.getAffineDimExpr(1).floorDiv((*block)[1]), 1);
  weight =
      buildIndexed(b, getSizes(b, weight), {{weight, all}, {offset, groups}},
                   [&](ValueRange x) {
                     return buildCast(b, arith::SubFOp::create(b, x[0], x[1]),
                                      type.getElementType());
                   });
  return weight;
}

static LogicalResult importExpandScales(CallOp op) {
  Value codes = op.getTensor("codes"), magnitudes = op.getTensor("absmax");
  Value table = op.getTensor("table"), offset = op.getTensor("offset");
  int64_t length = op.getInt("blocksize").value_or(0);
  if (!codes || !magnitudes || !table || !offset || length < 1 ||
      op.getNumResults() != 1)
    return refuse(op);
  loadDialects(op.getContext());
  ImplicitLocOpBuilder b(op.getLoc(), op);
  op.getResult(0).replaceAllUsesWith(buildExpandedScales(
      b, dropSign(b, codes), magnitudes, table, offset, length));
  return success();
}

/// For an operator with a format and one result. `Build` gives null if it
/// cannot.
template <Value (*Build)(ImplicitLocOpBuilder &, CallOp, FormatAttr)>
static LogicalResult importWith(CallOp op) {
  FormatAttr format = getFormat(op);
  if (!format)
    return failure();
  loadDialects(op.getContext());
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value result = op.getNumResults() == 1 ? Build(b, op, format) : nullptr;
  if (!result || result.getType() != op.getResult(0).getType())
    return refuse(op);
  op.getResult(0).replaceAllUsesWith(result);
  return success();
}

LogicalResult qdq::importTrainingOps(ModuleOp module) {
  WalkResult result = module.walk([](CallOp op) -> WalkResult {
    auto *import =
        llvm::StringSwitch<LogicalResult (*)(CallOp)>(op.getTarget())
            .Case("qdq::name_call", importCallName)
            .Case("qdq::fake_quant", importFakeQuant)
            .Case("qdq::choose_params", importChooseParams)
            .Case("qdq::rotate", importRotate)
            .Case("qdq::round_blocks", importWith<importRoundBlocks>)
            .Case("qdq::fake_quant_blocks", importWith<importFakeQuantBlocks>)
            .Case("qdq::unpack_4bit", importWith<importUnpack4Bit>)
            .Case("qdq::linear_4bit", importWith<importLinear4Bit>)
            .Case("qdq::decode_weight", importWith<importDecodeWeight>)
            .Case("qdq::expand_scales", importExpandScales)
            .Case("qdq::round_to_widths", importWith<importRoundToWidths>)
            .Case("qdq::to_indices", importWith<importToIndices>)
            .Case("qdq::from_indices", importWith<importFromIndices>)
            .Default(nullptr);
    if (!import)
      return success();
    if (failed(import(op)))
      return failure();
    op.erase();
    return success();
  });
  return failure(result.wasInterrupted());
}

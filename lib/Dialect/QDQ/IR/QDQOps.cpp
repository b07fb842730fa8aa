//===- QDQOps.cpp - Builders and verifiers of the qdq ops -----------------===//

#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qdq;

#define GET_OP_CLASSES
#include "qdq/Dialect/QDQ/IR/QDQOps.cpp.inc"

//===----------------------------------------------------------------------===//
// Quantization
//===----------------------------------------------------------------------===//

bool qdq::isSearchedScale(Value scale) {
  if (auto widened = scale.getDefiningOp<arith::ExtFOp>())
    return getElementTypeOrSelf(widened.getIn()).isBF16();
  auto chosen = scale.getDefiningOp<ChooseParamsOp>();
  return chosen && chosen.getSearch();
}

RankedTensorType qdq::getScaleType(RankedTensorType real,
                                   DenseI64ArrayAttr block) {
  SmallVector<int64_t> shape;
  if (block) {
    for (auto [size, length] :
         llvm::zip_equal(real.getShape(), block.asArrayRef())) {
      if (length == kWholeAxis)
        shape.push_back(1);
      else if (ShapedType::isDynamic(size))
        shape.push_back(size);
      else
        shape.push_back(llvm::divideCeilSigned(size, length));
    }
  }
  return RankedTensorType::get(shape, Float32Type::get(real.getContext()));
}

Type qdq::getZeroPointType(Type scaleType) {
  auto tensor = dyn_cast<RankedTensorType>(scaleType);
  return tensor ? tensor.clone(IntegerType::get(tensor.getContext(), 32))
                : scaleType;
}

template <typename OpTy>
static LogicalResult verifyBlocks(OpTy op, RankedTensorType real) {
  DenseI64ArrayAttr block = op.getBlockAttr();
  if (block) {
    // (C1)
    if (block.size() != real.getRank())
      return op.emitOpError() << "needs one block length per axis, but has "
                              << block.size() << " for rank " << real.getRank();
    // (C2)
    for (int64_t length : block.asArrayRef())
      if (length <= 0 && length != kWholeAxis)
        return op.emitOpError()
               << "needs block lengths that are positive or -1, but has "
               << length;
  }
  // (C3)
  Type expected = getScaleType(real, block);
  if (op.getScale().getType() != expected)
    return op.emitOpError() << "needs one scale per block, " << expected
                            << ", but has " << op.getScale().getType();
  return success();
}

template <typename OpTy>
static LogicalResult verifyFormatUse(OpTy op, RankedTensorType real) {
  FormatAttr format = op.getFormat();
  // (C6)
  if (op.getZeroPoint() && !format.needsZeroPoint(/*symmetric=*/false))
    return op.emitOpError()
           << "has a zero point, but " << format << " has none";
  // (C7)
  auto numDigits = static_cast<int64_t>(format.getDigits().radices.size());
  int64_t length = real.getRank() == 0 ? 1 : real.getShape().back();
  if (numDigits > 1 && ShapedType::isStatic(length) && length % numDigits != 0)
    return op.emitOpError()
           << "needs a last axis that is a multiple of " << numDigits << " for "
           << format << ", but has " << real;
  return verifyBlocks(op, real);
}

template <typename OpTy>
static LogicalResult verifyCodes(OpTy op, RankedTensorType real,
                                 RankedTensorType codes) {
  // (C4)
  FormatAttr format = op.getFormat();
  if (!hasCodes(format))
    return op.emitOpError() << "needs a format with codes, but " << format
                            << " can only be simulated";
  Type expected = RankedTensorType::get(format.getPackedShape(real.getShape()),
                                        format.getStorageType());
  if (codes != expected)
    return op.emitOpError() << "needs codes of type " << expected << " for "
                            << format << ", but has " << codes;
  return verifyFormatUse(op, real);
}

LogicalResult QuantizeOp::verify() {
  return verifyCodes(*this, getInput().getType(), getType());
}

LogicalResult DequantizeOp::verify() {
  return verifyCodes(*this, getType(), getInput().getType());
}

LogicalResult FakeQuantOp::verify() {
  return verifyFormatUse(*this, getType());
}

LogicalResult FakeQuantGradOp::verify() {
  return verifyFormatUse(*this, getType());
}

LogicalResult FakeQuantWidthsOp::verify() {
  // (C1)
  if (!getFormat().getTraits().takesWidths)
    return emitOpError() << "needs a format that takes widths, but has "
                         << getFormat();
  // (C2)
  RankedTensorType widths = getSignBits().getType();
  bool broadcasts = widths.getRank() <= getType().getRank();
  for (auto [count, size] : llvm::zip(llvm::reverse(widths.getShape()),
                                      llvm::reverse(getType().getShape())))
    broadcasts &= count == 1 || succeeded(verifyCompatibleDims({count, size}));
  if (!broadcasts)
    return emitOpError() << "needs widths that broadcast to " << getType()
                         << ", but has " << widths;
  return success();
}

static RankedTensorType getBytesType(RankedTensorType codes, FormatAttr format,
                                     int64_t axis) {
  SmallVector<int64_t> shape(codes.getShape());
  int64_t width = format.getTraits().codeWidth;
  shape[axis] = shape[axis] / 8 * width + (shape[axis] % 8 * width + 7) / 8;
  return codes.clone(shape);
}

template <typename OpTy>
static LogicalResult verifyPacking(OpTy op, RankedTensorType codes,
                                   RankedTensorType bytes) {
  // (C1)
  FormatAttr format = op.getFormat();
  if (unsigned width = format.getTraits().codeWidth; width < 1 || width > 7)
    return op.emitOpError()
           << "needs codes of 1 to 7 bits, but " << format << " has " << width;
  // (C2)
  int64_t axis = op.getAxisAttr().getInt();
  if (axis < 0 || axis >= codes.getRank() || codes.isDynamicDim(axis))
    return op.emitOpError() << "needs an axis of static size in " << codes
                            << ", but has " << axis;
  // (C3)
  if (Type expected = getBytesType(codes, format, axis); bytes != expected)
    return op.emitOpError()
           << "needs bytes of type " << expected << ", but has " << bytes;
  return success();
}

void PackOp::build(OpBuilder &builder, OperationState &state, Value codes,
                   FormatAttr format, int64_t axis) {
  build(builder, state,
        getBytesType(cast<RankedTensorType>(codes.getType()), format, axis),
        codes, format, axis);
}

LogicalResult PackOp::verify() {
  return verifyPacking(*this, getInput().getType(), getType());
}

LogicalResult UnpackOp::verify() {
  return verifyPacking(*this, getType(), getInput().getType());
}

void ChooseParamsOp::build(OpBuilder &builder, OperationState &state,
                           Value input, FormatAttr format, bool symmetric,
                           DenseI64ArrayAttr block, bool search) {
  Type scale = getScaleType(cast<RankedTensorType>(input.getType()), block);
  Type zeroPoint =
      format.needsZeroPoint(symmetric) ? getZeroPointType(scale) : Type();
  build(builder, state, scale, zeroPoint, input, format, symmetric, block,
        search);
}

LogicalResult RotateOp::verify() {
  int64_t axis = getAxisAttr().getInt(), size = getSizeAttr().getInt();
  // (C1)
  if (!isValidSize(size))
    return emitOpError() << "needs a size of 4, 16, 64 or 256, but has "
                         << size;
  // (C2)
  if (axis < 0 || axis >= getType().getRank() || getType().isDynamicDim(axis) ||
      getType().getDimSize(axis) % size != 0)
    return emitOpError() << "needs an axis of " << getType()
                         << " whose size is a static multiple of " << size
                         << ", but has axis " << axis;
  return success();
}

LogicalResult ChooseParamsOp::verify() {
  // (C9)
  if (getSearch() && !canSearchScales(getFormat(), getSymmetric()))
    return emitOpError() << "can search only for a format with free scales and "
                         << "no zero point, but has " << getFormat();
  if (failed(verifyBlocks(*this, getInput().getType())))
    return failure();
  // (C8)
  if (getFormat().getTraits().numMeans > 0)
    for (int64_t length : getBlock().value_or(ArrayRef<int64_t>()))
      if (length > 1)
        return emitOpError() << "has groups of " << length << ", but "
                             << getFormat() << " takes means of whole axes";
  // (C5)
  Value zeroPoint = getZeroPoint();
  if (!getFormat().needsZeroPoint(getSymmetric())) {
    if (zeroPoint)
      return emitOpError() << "has a zero point, but symmetric " << getFormat()
                           << " needs none";
    return success();
  }
  Type expected = getZeroPointType(getScale().getType());
  if (!zeroPoint || zeroPoint.getType() != expected)
    return emitOpError() << "needs a zero point of type " << expected;
  return success();
}

//===----------------------------------------------------------------------===//
// Weights and state
//===----------------------------------------------------------------------===//

LogicalResult GlobalOp::verify() {
  // (C1)
  if (!getType().hasStaticShape())
    return emitOpError() << "needs a static shape, but has " << getType();
  // (C2)
  if (ElementsAttr value = getValueAttr();
      value && value.getType() != getType())
    return emitOpError() << "has type " << getType() << ", but a value of type "
                         << value.getType();
  return success();
}

/// Checks that `name` is a global of this type and mutability.
static LogicalResult verifyGlobalUse(Operation *op, FlatSymbolRefAttr name,
                                     Type type, bool isMutable,
                                     SymbolTableCollection &symbols) {
  auto global = symbols.lookupNearestSymbolFrom<GlobalOp>(op, name);
  if (!global)
    return op->emitOpError()
           << "refers to " << name << ", which is not a qdq.global";
  if (global.getType() == type && global.getIsMutable() == isMutable)
    return success();

  InFlightDiagnostic error = op->emitOpError();
  if (global.getType() != type)
    error << "needs a global of type " << type << ", but " << name << " has "
          << global.getType();
  else
    error << "needs a global that is " << (isMutable ? "" : "not ")
          << "mutable";
  error.attachNote(global.getLoc()) << "the global is declared here";
  return error;
}

void LoadOp::build(OpBuilder &builder, OperationState &state, GlobalOp global) {
  build(builder, state, global.getType(), global.getSymName(),
        global.getIsMutable());
}

LogicalResult LoadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  // (C1), (C2)
  return verifyGlobalUse(*this, getGlobalAttr(), getType(), getIsMutable(),
                         symbols);
}

void LoadOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getIsMutable())
    effects.emplace_back(MemoryEffects::Read::get(), getGlobalAttr());
}

DenseElementsAttr ObserveOp::getEmptyRange(MLIRContext *context) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  return DenseElementsAttr::get(
      RankedTensorType::get({2}, Float32Type::get(context)),
      ArrayRef<float>{kInfinity, -kInfinity});
}

LogicalResult ObserveOp::verifySymbolUses(SymbolTableCollection &symbols) {
  // (C1)
  return verifyGlobalUse(*this, getGlobalAttr(),
                         getEmptyRange(getContext()).getType(),
                         /*isMutable=*/true, symbols);
}

//===----------------------------------------------------------------------===//
// Devices and precision
//===----------------------------------------------------------------------===//

LogicalResult TransferOp::verify() {
  // (C1)
  auto placed = (*this)->getAttrOfType<DeviceAttr>(kDeviceAttrName);
  if (placed && placed != getTarget())
    return emitOpError() << "copies to " << getTarget().str()
                         << ", but is placed on " << placed.str();
  return success();
}

void AutocastOp::getSuccessorRegions(
    RegionBranchPoint point, SmallVectorImpl<RegionSuccessor> &successors) {
  if (point.isParent())
    successors.emplace_back(&getRegion());
  else
    successors.emplace_back(getOperation(), getResults());
}

LogicalResult AutocastOp::verifyRegions() {
  // (C1)
  if (std::optional<Type> dtype = getDtype();
      dtype && !isa<BFloat16Type, Float16Type>(*dtype))
    return emitOpError() << "casts to bf16 or f16, but has " << *dtype;
  // RegionBranchOpInterface checks (C2).
  return success();
}

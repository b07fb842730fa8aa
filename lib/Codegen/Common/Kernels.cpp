//===- Kernels.cpp - The shapes of ops that kernels hold ------------------===//

#include "qdq/Codegen/Common/Kernels.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

DeviceAttr qdq::getGPU(Operation *op) {
  return op->getAttrOfType<DeviceAttr>(kGPUAttrName);
}

DeviceAttr qdq::getGPU(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<tensor::ReshapeOp>())
    tensor = reshape.getSource();
  if (Operation *op = tensor.getDefiningOp(); op && !isa<TransferOp>(op))
    return getGPU(op);
  DeviceAttr device = getDeclaredDevice(tensor);
  return device && device.getKind() == DeviceKind::CUDA ? device : nullptr;
}

void qdq::setGPU(Operation *op, DeviceAttr device) {
  if (device && device.getKind() == DeviceKind::CUDA)
    op->setDiscardableAttr(kGPUAttrName, device);
}

DeviceAttr qdq::findGPU(Operation *root) {
  DeviceAttr found;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    return op->getAttrDictionary().walk([&](DeviceAttr device) {
      found = device.getKind() == DeviceKind::CUDA ? device : nullptr;
      return found ? WalkResult::interrupt() : WalkResult::advance();
    });
  });
  return found;
}

Type qdq::getStorageType(Type elementType) {
  return elementType.isInteger(1) || elementType.isUnsignedInteger(8)
             ? IntegerType::get(elementType.getContext(), 8)
             : elementType;
}

int64_t qdq::getByteWidth(Type elementType) {
  return elementType.isIndex()
             ? 8
             : getStorageType(elementType).getIntOrFloatBitWidth() / 8;
}

static bool isEncoded(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getEncoding();
}

static OpOperand *getInputOf(GenericOp op, Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || argument.getOwner() != op.getBody())
    return nullptr;
  OpOperand *operand = op.getMatchingOpOperand(argument);
  return op.isDpsInput(operand) ? operand : nullptr;
}

/// Matches `extend(values) - zeroPoint`, or a float that may be widened.
static TiledContraction::Side matchSide(GenericOp op, Value factor) {
  TiledContraction::Side side;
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
  if (factor.getType().isInteger(8) || isa<FloatType>(factor.getType()))
    side.values = getInputOf(op, factor);
  return side;
}

int64_t qdq::getGroupLength(AffineMap map, unsigned loop) {
  for (auto [axis, index] : llvm::enumerate(map.getResults())) {
    auto quotient = dyn_cast<AffineBinaryOpExpr>(index);
    if (quotient && quotient.getKind() == AffineExprKind::FloorDiv &&
        quotient.getLHS() == getAffineDimExpr(loop, map.getContext()) &&
        !map.dropResult(axis).isFunctionOfDim(loop))
      return cast<AffineConstantExpr>(quotient.getRHS()).getValue();
  }
  return 0;
}

std::optional<TiledContraction> qdq::matchContraction(GenericOp op) {
  Operation *sum = op.getNumReductionLoops() > 0 ? matchCombiner(op) : nullptr;
  if (!isa_and_present<arith::AddIOp, arith::AddFOp>(sum))
    return std::nullopt;
  Value term =
      sum->getOperand(sum->getOperand(0) == op.getRegionOutputArgs()[0]);
  TiledContraction found;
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
  auto sideVaries = [&](const TiledContraction::Side &side, unsigned loop) {
    return varies(side.values, loop) || varies(side.zeroPoint, loop);
  };
  found.columnLoop = cast<AffineDimExpr>(resultAxes.back()).getPosition();
  if (varies(found.lhs.values, found.columnLoop))
    std::swap(found.lhs, found.rhs);
  for (auto [loop, iterator] : llvm::enumerate(op.getIteratorTypesArray())) {
    if (iterator == utils::IteratorType::reduction)
      found.outerDepthLoops.push_back(loop);
    else if (loop != found.columnLoop)
      (sideVaries(found.rhs, loop) ? found.batchLoops : found.rowLoops)
          .push_back(loop);
  }
  found.depthLoop = found.outerDepthLoops.pop_back_val();
  if (found.groupScales)
    found.groupLength = getGroupLength(
        op.getMatchingIndexingMap(found.groupScales), found.depthLoop);
  if (sideVaries(found.lhs, found.columnLoop) ||
      (found.groupScales && !isEncoded(found.rhs.values->get())) ||
      (!found.outerDepthLoops.empty() && !found.hasPreparedWeight()) ||
      varies(found.lhs.zeroPoint, found.depthLoop) ||
      varies(found.rhs.zeroPoint, found.depthLoop))
    return std::nullopt;
  return found;
}

bool TiledContraction::hasPreparedWeight() const {
  Value weight = rhs.values->get();
  return isEncoded(weight) ||
         (weight.getDefiningOp() &&
          weight.getDefiningOp()->hasAttr(kDecodesAttrName));
}

ArrayRef<int64_t> qdq::getStageLoops(GenericOp member) {
  return member->getAttrOfType<DenseI64ArrayAttr>(kLoopsAttrName).asArrayRef();
}

Operation *qdq::matchCombiner(GenericOp op) {
  BlockArgument soFar = op.getRegionOutputArgs()[0];
  Operation *combiner =
      op.getBody()->getTerminator()->getOperand(0).getDefiningOp();
  if (!combiner || !soFar.hasOneUse() || *soFar.user_begin() != combiner ||
      !combiner->hasOneUse() ||
      !isa<arith::AddFOp, arith::MulFOp, arith::MaximumFOp, arith::MinimumFOp,
           arith::MaxNumFOp, arith::MinNumFOp, arith::AddIOp, arith::MulIOp,
           arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::MaxSIOp,
           arith::MinSIOp, arith::MaxUIOp, arith::MinUIOp>(combiner))
    return nullptr;
  return combiner;
}

bool qdq::isView(GenericOp op) {
  return op.isAllParallelLoops() && llvm::hasSingleElement(*op.getBody()) &&
         !hasEncodedResult(op);
}

bool qdq::hasEncodedResult(GenericOp op) { return isEncoded(op.getResult(0)); }

std::optional<unsigned> qdq::getInnermostLoop(GenericOp op) {
  AffineMap map = op.getIndexingMapsArray().back();
  for (unsigned axis : llvm::reverse(llvm::seq(map.getNumResults())))
    if (auto loop = dyn_cast<AffineDimExpr>(map.getResult(axis));
        loop && getTensorType(op.getResult(0)).getDimSize(axis) != 1)
      return loop.getPosition();
  return std::nullopt;
}

std::pair<Value, int64_t> qdq::findLoopAxis(GenericOp op, unsigned loop) {
  std::pair<Value, int64_t> found;
  AffineExpr wanted = getAffineDimExpr(loop, op.getContext());
  // Otherwise the last, which is the result's if it has the loop.
  for (OpOperand &operand : op->getOpOperands()) {
    std::optional<unsigned> axis =
        op.getMatchingIndexingMap(&operand).getResultPosition(wanted);
    if (!axis)
      continue;
    found = {operand.get(), *axis};
    if (!getTensorType(operand.get()).isDynamicDim(*axis))
      break;
  }
  return found;
}

Sizes qdq::getLoopSizes(ImplicitLocOpBuilder &b, GenericOp op) {
  return llvm::map_to_vector(llvm::seq(op.getNumLoops()), [&](unsigned loop) {
    auto [tensor, axis] = findLoopAxis(op, loop);
    return getSize(b, tensor, axis);
  });
}

//===- Generics.cpp - What kernels ask of generic ops ---------------------===//

#include "qdq/Codegen/IR/Generics.h"
#include "qdq/Codegen/IR/LoopNest.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

Type qdq::getStorageType(Type elementType) {
  return elementType.isInteger(1) || elementType.isUnsignedInteger(8)
             ? IntegerType::get(elementType.getContext(), 8)
             : elementType;
}

int64_t qdq::countTensorBytes(Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  return type.getNumElements() * getByteWidth(type.getElementType());
}

int64_t qdq::getByteWidth(Type elementType) {
  return elementType.isIndex()
             ? 8
             : getStorageType(elementType).getIntOrFloatBitWidth() / 8;
}

bool qdq::isEncoded(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getEncoding();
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

bool qdq::reducesByStoring(Operation *op) {
  return op->hasAttr(kFlagsAttrName) || op->hasAttr(kUniformAttrName);
}

bool qdq::isReduction(Operation *op) {
  auto generic = dyn_cast<GenericOp>(op);
  return generic && !generic.isAllParallelLoops() && !reducesByStoring(op);
}

bool qdq::isOrdered(GenericOp reduction) {
  return isa<arith::AddFOp, arith::MulFOp>(matchCombiner(reduction));
}

int64_t qdq::getExchangeSpan(Operation *root) {
  uint64_t span = 1;
  root->walk([&](kernel::ExchangeOp op) {
    span = std::max(span, llvm::NextPowerOf2(op.getDistance()));
  });
  return static_cast<int64_t>(span);
}

bool qdq::isView(GenericOp op) {
  return op.isAllParallelLoops() && llvm::hasSingleElement(*op.getBody()) &&
         !hasEncodedResult(op);
}

bool qdq::hasEncodedResult(GenericOp op) { return isEncoded(op.getResult(0)); }

std::optional<unsigned> qdq::getInnermostLoop(GenericOp op) {
  OpOperand &leader =
      reducesByStoring(op) ? op->getOpOperand(0) : *op.getDpsInitOperand(0);
  AffineMap map = op.getMatchingIndexingMap(&leader);
  for (unsigned axis : llvm::reverse(llvm::seq(map.getNumResults())))
    if (auto loop = dyn_cast<AffineDimExpr>(map.getResult(axis));
        loop && getTensorType(leader.get()).getDimSize(axis) != 1)
      return loop.getPosition();
  return std::nullopt;
}

Sizes qdq::getLoopSizes(ImplicitLocOpBuilder &b, GenericOp op) {
  LoopNest nest(op);
  return llvm::map_to_vector(llvm::seq(op.getNumLoops()), [&](unsigned loop) {
    auto [tensor, axis] = nest.findAxis(loop);
    return getSize(b, tensor, axis);
  });
}

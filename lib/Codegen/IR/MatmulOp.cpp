//===- MatmulOp.cpp - A GEMM with its producers and its epilogue ----------===//

#include "StageChecks.h"
#include "qdq/Codegen/IR/LoopNest.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::kernel;

MatmulLoops MatmulOp::getLoops() {
  return {llvm::to_vector_of<unsigned>(getBatch()),
          llvm::to_vector_of<unsigned>(getM()), getN(),
          static_cast<unsigned>(getK().back()),
          llvm::to_vector_of<unsigned>(getK().drop_back())};
}

static Value getYielded(Region &region) {
  return region.front().back().getOperand(0);
}

MatmulOperand MatmulOp::getLhs() {
  return {{getYielded(getLhsRegion()), getLhsMap()},
          {getLhsZeroPoint(), getLhsZeroPointMap().value_or(AffineMap())},
          getLhsType().isUnsignedInteger()};
}

MatmulOperand MatmulOp::getRhs() {
  return {{getYielded(getRhsRegion()), getRhsMap()},
          {getRhsZeroPoint(), getRhsZeroPointMap().value_or(AffineMap())},
          getRhsType().isUnsignedInteger()};
}

IndexedTensor MatmulOp::getIndexedGroupScales() {
  return {getGroupScales(), getGroupScalesMap().value_or(AffineMap())};
}

bool MatmulOp::hasPackedRhs() { return isEncoded(getRhs().values.tensor); }

bool MatmulOp::dequantizesRhs() {
  Operation *producer = getRhs().values.tensor.getDefiningOp();
  return producer && producer->hasAttr(kDequantizesAttrName);
}

linalg::GenericOp MatmulOp::getFragments() {
  auto producer = getRhs().values.tensor.getDefiningOp<linalg::GenericOp>();
  return producer && producer->hasAttr(kFragmentsAttrName) ? producer : nullptr;
}

Type MatmulOp::getCommonType() {
  Type type = getElementTypeOrSelf(getLhs().values.tensor);
  return type == getElementTypeOrSelf(getRhs().values.tensor)
             ? type
             : Float32Type::get(getContext());
}

bool MatmulOp::hasChunks(const MatmulOperand &operand) {
  auto [tensor, map] = operand.values;
  unsigned kLoop = getLoops().kLoop, rank = map.getNumResults();
  if (!(isa<BlockArgument>(tensor) || tensor.getDefiningOp<RowsOp>()) ||
      getElementTypeOrSelf(tensor) != getCommonType() || rank == 0 ||
      map.getResult(rank - 1) != getAffineDimExpr(kLoop, getContext()) ||
      map.dropResult(rank - 1).isFunctionOfDim(kLoop))
    return false;
  int64_t length = getTensorType(tensor).getShape().back();
  if (ShapedType::isDynamic(length))
    return !(*this)->hasAttr(kRaggedAttrName);
  return length * getByteWidth(getCommonType()) % cuda::kChunkBytes == 0;
}

SmallVector<SmallVector<MatmulOp>> qdq::findChains(FuncOp kernel) {
  SmallVector<SmallVector<MatmulOp>> chains;
  for (MatmulOp op : kernel.getOps<MatmulOp>()) {
    if (chains.empty() || !chains.back().back().feedsNextEpilogue())
      chains.emplace_back();
    chains.back().push_back(op);
  }
  return chains;
}

bool MatmulOp::feedsNextEpilogue() {
  return llvm::any_of((*this)->getUsers(), [](Operation *user) {
    return user->getParentOfType<MatmulOp>() != nullptr;
  });
}

static LogicalResult verifyLoops(MatmulOp op) {
  unsigned numLoops = op.getInitMap().getNumDims();
  // (C1)
  SmallVector<int64_t> loops = {op.getN()};
  for (ArrayRef<int32_t> each : {op.getBatch(), op.getM(), op.getK()})
    llvm::append_range(loops, each);
  llvm::sort(loops);
  if (op.getK().empty() || !llvm::equal(loops, llvm::seq<int64_t>(numLoops)))
    return op.emitOpError() << "has to name each of its " << numLoops
                            << " loops once, and one as k";
  // (C2)
  MatmulOperand lhs = op.getLhs(), rhs = op.getRhs();
  for (auto [tensor, map] :
       {lhs.values, rhs.values, lhs.zeroPoint, rhs.zeroPoint,
        op.getIndexedGroupScales(), op.getIndexedInit()}) {
    auto type = tensor ? dyn_cast<RankedTensorType>(tensor.getType()) : nullptr;
    if (tensor && (!map || map.getNumDims() != numLoops ||
                   map.getNumResults() != (type ? type.getRank() : 0)))
      return op.emitOpError() << "needs a map from its " << numLoops
                              << " loops to the axes of " << tensor.getType();
  }
  LoopNest nest(op);
  for (unsigned loop : llvm::seq(numLoops))
    if (!nest.findAxis(loop).first)
      return op.emitOpError()
             << "has no operand with the length of loop " << loop;
  // (C4)
  auto varies = [](IndexedTensor operand, ArrayRef<int32_t> along) {
    return operand.tensor && llvm::any_of(along, [&](int32_t loop) {
             return operand.map.isFunctionOfDim(loop);
           });
  };
  auto n = static_cast<int32_t>(op.getN());
  if (varies(lhs.values, n) || varies(lhs.zeroPoint, n) ||
      varies(rhs.values, op.getM()) || varies(rhs.zeroPoint, op.getM()) ||
      varies(lhs.zeroPoint, op.getK()) || varies(rhs.zeroPoint, op.getK()) ||
      varies(op.getIndexedInit(), op.getK()))
    return op.emitOpError("has an lhs that varies along n, an rhs along m, or "
                          "a zero point or an init along k");
  return success();
}

/// (C3)
static LogicalResult verifyTypes(MatmulOp op) {
  for (auto [stated, operand] : {std::pair(op.getLhsType(), op.getLhs()),
                                 std::pair(op.getRhsType(), op.getRhs())}) {
    Type actual = getElementTypeOrSelf(operand.values.tensor);
    bool fits = op.isInteger()
                    ? stated.isInteger(8) && !stated.isSignlessInteger() &&
                          actual.isInteger(8)
                    : stated == actual &&
                          isa<Float32Type, Float16Type, BFloat16Type>(stated);
    if (op.isFloat8())
      fits = stated == op.getLhsType() && actual.isInteger(8) &&
             getGPU(op->getParentOfType<FuncOp>());
    if (!fits)
      return op.emitOpError() << "cannot read " << actual << " as " << stated
                              << " in a product with " << op.getLhsType();
    if (!op.isInteger() && (operand.zeroPoint.tensor || op.getGroupScales()))
      return op.emitOpError("has zero points or group scales for floats");
  }
  Type accumulator = getElementTypeOrSelf(op.getInit());
  if (op.isInteger() && !op.getGroupScales() ? !accumulator.isInteger(32)
                                             : !accumulator.isF32())
    return op.emitOpError() << "cannot accumulate in " << accumulator;
  return success();
}

LogicalResult MatmulOp::verifyRegions() {
  for (Region *region : {&getLhsRegion(), &getRhsRegion()}) {
    auto end = dyn_cast<kernel::YieldOp>(region->front().back());
    if (!end || end.getNumOperands() != 1 || region->getNumArguments() > 0)
      return emitOpError("needs a region that yields each operand");
  }
  if (failed(verifyLoops(*this)) || failed(verifyTypes(*this)))
    return failure();
  // (C5)
  if (!llvm::equal(getEpilogue().getArgumentTypes(),
                   ArrayRef<Type>(getInit().getType())))
    return emitOpError() << "needs an epilogue that takes "
                         << getInit().getType();
  if (failed(verifyMembers(*this, getEpilogue(), getInitMap().getNumDims())) ||
      failed(verifyResults(*this, getEpilogue())))
    return failure();
  // (C6)
  if (!hasPackedRhs() &&
      (getGroupScales() || (getK().size() > 1 && !dequantizesRhs())))
    return emitOpError(
        "needs a packed rhs for group scales or several k loops");
  return success();
}

//===- MatmulBuilder.cpp - What GEMM and GEMV share -----------------------===//

#include "MatmulBuilder.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

MatmulShape::MatmulShape(KernelBuilder &k, kernel::MatmulOp op)
    : MatmulLoops(op.getLoops()), op(op), nest(op), lhs(op.getLhs()),
      rhs(op.getRhs()), elementType(op.getCommonType()),
      accumulatorType(getElementTypeOrSelf(op.getInit())),
      numBatches(k.countPoints(nest, batchLoops)),
      sizeM(k.countPoints(nest, mLoops)), sizeN(k.getLoopSize(nest, nLoop)),
      sizeK(k.getLoopSize(nest, kLoop)) {}

void MatmulBuilder::goToBatch(Index batch) {
  k.locate(nest, batchLoops, batch, point);
}

void MatmulBuilder::goToRow(Index row) {
  k.locate(nest, mLoops, row.min(sizeM - 1), point);
}

void MatmulBuilder::goToColumn(Index column) {
  point[nLoop] = column.min(sizeN - 1);
}

Index MatmulBuilder::locate(const MatmulOperand &operand) {
  return k.index(
      k.getLanes(point, std::nullopt, k.index(0)).locate(operand.values).value);
}

Value MatmulBuilder::readWords(const MatmulOperand &operand, Index start,
                               int64_t count) {
  llvm::SaveAndRestore width(k.numLanes, count);
  llvm::SaveAndRestore together(k.isConverged, true);
  LaneEmitter lanes = k.getLanes(point, kLoop, start);
  auto words =
      VectorType::get({count * getByteWidth(elementType) / 4}, b.getI32Type());
  return vector::BitCastOp::create(b, words,
                                   lanes.toVector(lanes.read(operand.values)));
}

Value MatmulBuilder::readOrZeros(const MatmulOperand &operand, unsigned loop,
                                 Index start, int64_t count, Type type,
                                 bool isRagged, Value exists) {
  llvm::SaveAndRestore width(k.numLanes, count);
  Index size = k.getLoopSize(nest, loop);
  Value zeros = k.zero(VectorType::get({count}, type));
  Value isInside = start < size;
  auto read = [&]() -> SmallVector<Value> {
    Value mask;
    if (isRagged && count > 1)
      mask = vector::CreateMaskOp::create(
          b, VectorType::get({count}, b.getI1Type()), Value(size - start));
    LaneEmitter lanes = k.getLanes(point, loop, start, mask);
    Value elements = lanes.toVector(lanes.read(operand.values));
    if (elements.getType() != zeros.getType())
      elements = arith::ExtFOp::create(b, zeros.getType(), elements);
    return {mask ? arith::SelectOp::create(b, mask, elements, zeros)
                 : elements};
  };
  return k.ifElse(exists ? arith::AndIOp::create(b, isInside, exists)
                         : isInside,
                  read, [&] { return SmallVector<Value>{zeros}; })[0];
}

void MatmulBuilder::defineAccumulators(LaneEmitter &lanes, Value accumulators) {
  Lanes initial = lanes.read(op.getIndexedInit());
  lanes.define(op.getAccumulators(), lanes.add(accumulators, initial));
}

void MatmulBuilder::finish(Index row, Index column, Value accumulators,
                           Handover *handover) {
  goToRow(row);
  finishRow(column, accumulators, row < sizeM, handover);
}

void MatmulBuilder::finishRow(Index column, Value accumulators, Value stores,
                              Handover *handover) {
  Index start = (column / k.numLanes).min(sizeN / k.numLanes - 1) * k.numLanes;
  LaneEmitter lanes = k.getLanes(point, nLoop, start);
  lanes.guardStores(arith::AndIOp::create(b, stores, column < sizeN));
  for (auto [tensor, value] : handover ? *handover : Handover())
    lanes.bind(tensor, value);
  defineAccumulators(lanes,
                     k.numLanes == 1 ? k.split(accumulators)[0] : accumulators);
  for (linalg::GenericOp member : getMembers(op.getEpilogue()))
    lanes.run(member);
  if (handover && op.feedsNextEpilogue())
    for (Value result : op.getResults())
      (*handover)[result] = lanes.getBinding(result);
}

void cuda::shareOutChains(
    DeviceKernel &k, ArrayRef<SmallVector<kernel::MatmulOp>> chains,
    Index number, function_ref<Index(kernel::MatmulOp)> countTiles,
    function_ref<void(ArrayRef<kernel::MatmulOp>, Index)> emit) {
  if (chains.size() == 1)
    return emit(chains.front(), number);
  for (ArrayRef<kernel::MatmulOp> chain : chains) {
    Index count = countTiles(chain.front());
    k.when(number < count, [&] { emit(chain, number); });
    // It wraps around, and is then in no later chain.
    number = number - count;
  }
}

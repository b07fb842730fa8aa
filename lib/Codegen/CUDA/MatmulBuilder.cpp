//===- MatmulBuilder.cpp - What GEMM and GEMV share -----------------------===//

#include "MatmulBuilder.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

MatmulShape::MatmulShape(KernelBuilder &k, kernel::MatmulOp op)
    : MatmulLoops(op.getLoops()), op(op), nest(op), lhs(op.getLhs()),
      rhs(op.getRhs()), elementType(getElementTypeOrSelf(lhs.values.tensor)),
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

/// Not through `nvgpu.mma.sync`, which has no unsigned codes, and saturates.
void MatmulBuilder::mma(const MatmulOperand &operandA, ValueRange wordsA,
                        const MatmulOperand &operandB, ValueRange wordsB,
                        MutableArrayRef<Value> accumulators) {
  using NVVM::MMATypes;
  auto getType = [&](const MatmulOperand &operand) {
    if (op.isInteger())
      return operand.isUnsigned ? MMATypes::u8 : MMATypes::s8;
    return elementType.isF16() ? MMATypes::f16 : MMATypes::bf16;
  };
  auto getFragment = [&](ValueRange words) {
    return llvm::map_to_vector(words, [&](Value word) -> Value {
      return elementType.isF16()
                 ? LLVM::BitcastOp::create(b, VectorType::get({2}, elementType),
                                           word)
                 : word;
    });
  };
  SmallVector<Value> fragmentA = getFragment(wordsA);
  Value result = NVVM::MmaOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(),
          SmallVector<Type>(accumulators.size(), accumulatorType)),
      fragmentA, getFragment(wordsB), ValueRange(ArrayRef<Value>(accumulators)),
      {kMmaM, kMmaN, 2 * countChunkElements(elementType)},
      /*b1Op=*/std::nullopt,
      op.isInteger() ? std::optional(NVVM::MMAIntOverflow::wrapped)
                     : std::nullopt,
      std::array{getType(operandA), getType(operandB)},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [number, accumulator] : llvm::enumerate(accumulators))
    accumulator = LLVM::ExtractValueOp::create(b, result, number);
}

void MatmulBuilder::fma(Value left, Value right, Value &accumulator) {
  left = arith::BitcastOp::create(b, accumulatorType, left);
  accumulator = math::FmaOp::create(
      b, left, arith::BitcastOp::create(b, accumulatorType, right),
      accumulator);
}

void MatmulBuilder::finish(Index row, Index column, Value accumulators) {
  goToRow(row);
  Index start = (column / k.numLanes).min(sizeN / k.numLanes - 1) * k.numLanes;
  LaneEmitter lanes = k.getLanes(point, nLoop, start);
  Value isRealRow = row < sizeM;
  lanes.guardStores(arith::AndIOp::create(b, isRealRow, column < sizeN));
  Lanes initial = lanes.read(op.getIndexedInit());
  lanes.define(
      op.getAccumulators(),
      lanes.add(k.numLanes == 1 ? k.split(accumulators)[0] : accumulators,
                initial));
  for (linalg::GenericOp member : getMembers(op.getEpilogue()))
    lanes.define(member, lanes.compute(member));
}

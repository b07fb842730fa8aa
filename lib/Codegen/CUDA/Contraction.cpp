//===- Contraction.cpp - What the kernels of a contraction share ----------===//

#include "Contraction.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;
using linalg::GenericOp;

Product::Product(KernelBuilder &k, const TiledContraction &loops)
    : TiledContraction(loops), op(k.members.front()),
      termType(getElementTypeOrSelf(lhs.values->get())),
      sumType(getElementTypeOrSelf(op.getResult(0))),
      decodes(!k.getBuffer(rhs.values->get())),
      numBatches(k.countPoints(op, batchLoops)),
      numRows(k.countPoints(op, rowLoops)),
      numColumns(k.getLoopSize(op, columnLoop)),
      depth(k.getLoopSize(op, depthLoop)) {}

void ProductBuilder::goToRow(Index row) {
  k.locate(op, rowLoops, row.min(numRows - 1), point);
}

void ProductBuilder::goToColumn(Index column) {
  point[columnLoop] = column.min(numColumns - 1);
}

Value ProductBuilder::readWords(const Side &side, Index start, int64_t count) {
  llvm::SaveAndRestore width(k.numLanes, count);
  llvm::SaveAndRestore together(k.isConverged, true);
  LaneEmitter lanes = k.getLanes(point, depthLoop, start);
  auto words =
      VectorType::get({count * getByteWidth(termType) / 4}, b.getI32Type());
  return vector::BitCastOp::create(
      b, words, lanes.toVector(lanes.read(op, *side.values)));
}

/// Not through `nvgpu.mma.sync`, which has no unsigned codes, and saturates.
void ProductBuilder::multiply(const Side &tall, ValueRange tallWords,
                              const Side &flat, ValueRange flatWords,
                              MutableArrayRef<Value> sums) {
  using NVVM::MMATypes;
  auto getType = [&](const Side &side) {
    if (isInteger)
      return side.isUnsigned ? MMATypes::u8 : MMATypes::s8;
    return termType.isF16() ? MMATypes::f16 : MMATypes::bf16;
  };
  auto getOperands = [&](ValueRange words) {
    return llvm::map_to_vector(words, [&](Value word) -> Value {
      return termType.isF16() ? LLVM::BitcastOp::create(
                                    b, VectorType::get({2}, termType), word)
                              : word;
    });
  };
  SmallVector<Value> tallOperands = getOperands(tallWords);
  Value result = NVVM::MmaOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(b.getContext(),
                                       SmallVector<Type>(sums.size(), sumType)),
      tallOperands, getOperands(flatWords), ValueRange(ArrayRef<Value>(sums)),
      {kMmaRows, kMmaColumns, 2 * countChunkTerms(termType)},
      /*b1Op=*/std::nullopt,
      isInteger ? std::optional(NVVM::MMAIntOverflow::wrapped) : std::nullopt,
      std::array{getType(tall), getType(flat)},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [number, sum] : llvm::enumerate(sums))
    sum = LLVM::ExtractValueOp::create(b, result, number);
}

void ProductBuilder::multiplyAdd(Value lhs, Value rhs, Value &sum) {
  lhs = arith::BitcastOp::create(b, sumType, lhs);
  sum = math::FmaOp::create(b, lhs, arith::BitcastOp::create(b, sumType, rhs),
                            sum);
}

void ProductBuilder::finish(Index row, Index column, Value sums) {
  goToRow(row);
  Index start =
      (column / k.numLanes).min(numColumns / k.numLanes - 1) * k.numLanes;
  LaneEmitter lanes = k.getLanes(point, columnLoop, start);
  Value isRealRow = row < numRows;
  lanes.guardStores(arith::AndIOp::create(b, isRealRow, column < numColumns));
  Lanes initial = lanes.read(op, *op.getDpsInitOperand(0));
  lanes.define(
      op, lanes.apply(matchCombiner(op),
                      {k.numLanes == 1 ? k.split(sums)[0] : sums, initial}));
  for (GenericOp member : llvm::drop_begin(k.members))
    lanes.define(member, lanes.compute(member));
}

void cuda::emitContractionKernel(Launcher &launcher,
                                 const TiledContraction &loops) {
  Product product(launcher, loops);
  addThinKernel(launcher, product);
  addWarpgroupKernels(launcher, product);
  addWarpKernels(launcher, product);
}

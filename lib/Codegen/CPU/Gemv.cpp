//===- Gemv.cpp - One row by a weight that is dequantized in registers ----===//
//
// The elements are added in the order of the microkernel, and so give the same
// bits.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// In a loop over this many, LLVM sees that they share their scales, and which
/// half of a byte each of a pair has.
static constexpr int64_t kRunElements = 32;

/// The panel's codes are its only bytes, and the first load has a line's start.
static void prefetchCodes(CpuKernel &k) {
  for (auto load : k.b.getBlock()->getOps<vector::LoadOp>()) {
    if (!load.getVectorType().getElementType().isInteger(8))
      continue;
    for (int64_t line : {0, 1})
      memref::PrefetchOp::create(
          k.b, load.getBase(),
          ValueRange{k.index(load.getIndices()[0]) +
                     (kStreamingDistance + line * kCacheLine)},
          /*isWrite=*/false, /*localityHint=*/3, /*isDataCache=*/true);
    return;
  }
}

static Value readElement(CpuKernel &k, const PackedRows &row, Index position) {
  Type type = getElementTypeOrSelf(row.elements);
  if (type.isF32())
    return k.recall(type, row.elements, row.first + position);
  Value bits = k.recall(type, row.elements, row.first + (position ^ 1));
  Value narrow = arith::BitcastOp::create(k.b, k.b.getBF16Type(), bits);
  return arith::ExtFOp::create(k.b, k.b.getF32Type(), narrow);
}

void cpu::emitGemv(CpuKernel &k, const OperandLines &weight, unsigned nLoop,
                   ArrayRef<Value> point, Index firstColumn, int64_t numColumns,
                   const PackedRows &row, Value accumulators, Index offset) {
  ImplicitLocOpBuilder &b = k.b;
  auto addStep = [&](Index position, ValueRange before) {
    SmallVector<Value> at(point), soFar = before;
    at[weight.kLoop] = position;
    Value left = LaneEmitter(k).toVector(readElement(k, row, position));
    Index column = firstColumn;
    for (Value &sum : soFar) {
      sum = math::FmaOp::create(
          b, left, weight.read(k, at, nLoop, {column, nullptr, {}}), sum);
      column = column + kLanes;
    }
    return soFar;
  };
  auto addRun = [&](Index run, ValueRange before) {
    return k.forRange(k.index(0), k.index(kRunElements / 2), 1, before,
                      [&](Index pair, ValueRange soFar) {
                        Index first =
                            run * kRunElements + pair % (kRunElements / 2) * 2;
                        SmallVector<Value> halfway = addStep(first, soFar);
                        prefetchCodes(k);
                        return addStep(first + 1, halfway);
                      });
  };

  Index sizeK = k.getLoopSize(weight.nest, weight.kLoop);
  SmallVector<Value> results(numColumns / kLanes,
                             k.zero(getVectorType(b.getF32Type())));
  results = k.forRange(k.index(0), sizeK / kRunElements, 1, results, addRun);
  if (*sizeK.getConstant() % kRunElements != 0)
    results = k.forRange(sizeK / kRunElements * kRunElements, sizeK, 1, results,
                         addStep);
  for (Value sum : results) {
    k.keep(sum, accumulators, offset);
    offset = offset + kLanes;
  }
}

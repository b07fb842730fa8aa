//===- DecodingRow.cpp - One row by a weight that stays small -------------===//
//
// The terms are added in the order of the tiles, and so give the same bits.
//
//===----------------------------------------------------------------------===//

#include "Product.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// LLVM sees that a run of terms shares its scales, and which half of a byte
/// each term of a pair has.
static constexpr int64_t kRunTerms = 32;

/// The strip's codes are its only bytes, and the first load has a line's start.
static void prefetchCodes(HostKernel &k) {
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

static Value readTerm(HostKernel &k, const TermRows &row, Index place) {
  Type type = getElementTypeOrSelf(row.terms);
  if (type.isF32())
    return k.recall(type, row.terms, row.first + place);
  Value bits = k.recall(type, row.terms, row.first + (place ^ 1));
  Value narrow = arith::BitcastOp::create(k.b, k.b.getBF16Type(), bits);
  return arith::ExtFOp::create(k.b, k.b.getF32Type(), narrow);
}

void cpu::emitDecodingRow(HostKernel &k, const FactorLines &weight,
                          unsigned columnLoop, ArrayRef<Value> point,
                          Index firstColumn, const TermRows &row, Value sums,
                          Index offset) {
  ImplicitLocOpBuilder &b = k.b;
  auto addTerm = [&](Index place, ValueRange before) {
    SmallVector<Value> at(point), soFar = before;
    at[weight.depthLoop] = place;
    Value left = LaneEmitter(k).toVector(readTerm(k, row, place));
    Index column = firstColumn;
    for (Value &sum : soFar) {
      sum = math::FmaOp::create(
          b, left, weight.read(k, at, columnLoop, {column, nullptr, {}}), sum);
      column = column + kLanes;
    }
    return soFar;
  };
  auto addRun = [&](Index run, ValueRange before) {
    return k.forRange(k.index(0), k.index(kRunTerms / 2), 1, before,
                      [&](Index pair, ValueRange soFar) {
                        Index first =
                            run * kRunTerms + pair % (kRunTerms / 2) * 2;
                        SmallVector<Value> halfway = addTerm(first, soFar);
                        prefetchCodes(k);
                        return addTerm(first + 1, halfway);
                      });
  };

  Index depth = k.getLoopSize(weight.op, weight.depthLoop);
  SmallVector<Value> results(kStripColumns / kLanes,
                             k.zero(getVectorType(b.getF32Type())));
  results = k.forRange(k.index(0), depth / kRunTerms, 1, results, addRun);
  if (*depth.getConstant() % kRunTerms != 0)
    results =
        k.forRange(depth / kRunTerms * kRunTerms, depth, 1, results, addTerm);
  for (Value sum : results) {
    k.keep(sum, sums, offset);
    offset = offset + kLanes;
  }
}

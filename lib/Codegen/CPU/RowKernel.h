//===- RowKernel.h - Elementwise ops and reductions over rows ---*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_ROWKERNEL_H
#define QDQ_LIB_CODEGEN_CPU_ROWKERNEL_H

#include "CpuKernel.h"
#include "qdq/Codegen/Emit/LaneEmitter.h"
#include "qdq/Codegen/Emit/RowPlan.h"

namespace mlir::qdq::cpu {

/// Runs a stage on a block of rows. A sweep covers them all before the next
/// starts, so that one row's wait for its sum is spent on the others.
class RowSweeper : public RowPlan {
public:
  RowSweeper(CpuKernel &k, kernel::RowsOp op) : RowPlan(op), k(k), b(k.b) {}

  /// With the padding of a row to whole vectors.
  Index countRowElements();
  void reserve(Index mostRows);
  /// Covers `[begin, end)` of the loop across the lanes.
  void emit(const Rows &rows, Index begin, Index end);

private:
  LaneEmitter getEmitter(const VectorStep *step);
  void defineRowValue(linalg::GenericOp member, LaneEmitter &lanes, Lanes value,
                      Index slot);
  SmallVector<Value> emitStep(const Sweep &sweep, const VectorStep &step,
                              Index cacheOffset, ValueRange partial);
  void emitSweep(const Sweep &sweep, Index slot, Index begin, Index end);
  void findAcrossRows();
  void finishAcrossRows(const Sweep &sweep, const Sweep &next, Index slot);

  CpuKernel &k;
  ImplicitLocOpBuilder &b;
  /// Scratch for each value that a later sweep reads.
  DenseMap<Value, Value> caches;
  /// Values of whole rows that are computed with a row in each lane, and
  /// scratch for the partial sums of those that are reductions.
  DenseSet<Value> acrossRows;
  DenseMap<Value, Value> partials;

  /// Of the current row.
  SmallVector<Value> point;
  llvm::MapVector<Value, Value> rowValues;
  /// What was computed across rows, and the next sweep has to store.
  SmallVector<linalg::GenericOp> unstored;
};

/// The partial sums of a reduction before any element, and after one more.
Value buildEmptyPartials(CpuKernel &k, linalg::GenericOp reduction);
Value accumulate(CpuKernel &k, linalg::GenericOp reduction, Value soFar,
                 Value element);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_ROWKERNEL_H

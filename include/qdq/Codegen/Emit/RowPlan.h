//===- RowPlan.h - The sweeps of a kernel over its rows ---------*- C++ -*-===//
//
// A row is swept once for each level of reductions that depend on each other:
// softmax takes three sweeps. Elementwise kernels are the case of one sweep.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_CODEGEN_EMIT_ROWPLAN_H
#define QDQ_CODEGEN_EMIT_ROWPLAN_H

#include "qdq/Codegen/Emit/KernelBuilder.h"

namespace mlir::qdq {

/// The members that run in one sweep of a row.
struct Sweep {
  /// Have one value per row, which is computed before the sweep.
  SmallVector<linalg::GenericOp> perRow;
  SmallVector<linalg::GenericOp> perElement;
  SmallVector<linalg::GenericOp> reductions;
  /// Elements of earlier sweeps that this one reads.
  llvm::SetVector<Value> reloaded;
};

/// A part of a row: some points of its middle loops, which are called lines,
/// and a stretch of each.
struct Segment {
  Index firstLine, endLine, begin, end;
};

/// Gets the values so far, and returns the next ones.
using SegmentFn = function_ref<SmallVector<Value>(const Segment &, ValueRange)>;

struct RowPlan : RowLoops {
  explicit RowPlan(kernel::RowsOp op);

  Index getLaneLoopSize(KernelBuilder &k) const {
    return laneLoop ? k.getLoopSize(nest, *laneLoop) : k.index(1);
  }

  Segment getWholeRow(KernelBuilder &k) const;
  /// Whether `sweep` has a float sum that may take more than one segment.
  bool hasLongSums(KernelBuilder &k, const Sweep &sweep) const;
  /// Cuts a row into segments of up to `kSegmentElements`, alike on every
  /// target.
  SmallVector<Value> forEachSegment(KernelBuilder &k, ValueRange carried,
                                    SegmentFn body) const;
  /// Returns the partial results of a sweep with long sums. `body` adds the
  /// elements of a segment to vectors, which start as `emptyPartials`.
  SmallVector<Value> sumSegments(KernelBuilder &k, const Sweep &sweep,
                                 ValueRange emptyPartials,
                                 SegmentFn body) const;

  /// The loops of the first member, which are the stage's.
  LoopNest nest;
  std::vector<Sweep> sweeps;
};

/// The value in the body of a reduction that is folded into its result.
Value getReducedElement(linalg::GenericOp reduction);
bool isFloatSum(linalg::GenericOp reduction);
/// Converts a vector of floats between its own type and f64.
Value castPartialSums(ImplicitLocOpBuilder &b, Value sums, Type elementType);
/// The element that changes nothing.
Value buildNeutral(ImplicitLocOpBuilder &b, linalg::GenericOp reduction);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_EMIT_ROWPLAN_H

//===- RowPlan.h - The sweeps of a kernel over its rows ---------*- C++ -*-===//
//
// A row is swept once for each level of reductions that depend on each other:
// softmax takes three sweeps. Elementwise kernels are the case of one sweep.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_CODEGEN_COMMON_ROWPLAN_H
#define QDQ_CODEGEN_COMMON_ROWPLAN_H

#include "qdq/Codegen/Common/KernelBuilder.h"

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

struct RowPlan {
  RowPlan(KernelBuilder &k, ArrayRef<linalg::GenericOp> members);

  Index getLaneLoopSize(KernelBuilder &k) const {
    return laneLoop ? k.getLoopSize(root, *laneLoop) : k.index(1);
  }

  linalg::GenericOp root;
  /// A row is `middleLoops` by `laneLoop`.
  SmallVector<unsigned> rowLoops, middleLoops;
  std::optional<unsigned> laneLoop;
  std::vector<Sweep> sweeps;

private:
  void splitLoops(KernelBuilder &k, ArrayRef<linalg::GenericOp> members);
  void planSweeps(ArrayRef<linalg::GenericOp> members);
};

/// The value in the body of a reduction that is folded into its result.
Value getTerm(linalg::GenericOp reduction);
/// The term that changes nothing.
Value buildNeutral(ImplicitLocOpBuilder &b, linalg::GenericOp reduction);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_COMMON_ROWPLAN_H

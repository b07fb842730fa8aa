//===- TeamReducer.h - Reductions among the threads of a row ----*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_TEAMREDUCER_H
#define QDQ_LIB_CODEGEN_CUDA_TEAMREDUCER_H

#include "RowKernel.h"

namespace mlir::qdq::cuda {

/// Combines what a team holds. Float sums keep the order that they have on the
/// CPU: 16 partial sums that take the elements in turn.
class TeamReducer {
public:
  TeamReducer(DeviceKernel &k, kernel::RowsOp op, RowSchedule schedule,
              int64_t numSteps);

  static int64_t countSharedBytes(kernel::RowsOp op, RowSchedule schedule,
                                  int64_t numElements);

  /// Whether `reduction` takes all the row's vectors at once, by `sumStaged`.
  bool isStaged(linalg::GenericOp reduction) const;
  /// The thread's partial results, after a further vector.
  Value accumulate(linalg::GenericOp reduction, Value soFar, Value elements);
  /// These leave the result in every thread of the team. The second passes the
  /// elements through shared memory, and takes far fewer instructions.
  Value finish(linalg::GenericOp reduction, Value partial);
  Value sumStaged(linalg::GenericOp reduction, ValueRange steps, bool isLong);

private:
  Value combine(linalg::GenericOp reduction, Value lhs, Value rhs);
  Value foldThreads(linalg::GenericOp reduction, Value partial, int64_t count);
  Value sumColumns(linalg::GenericOp reduction, Index base, Type type,
                   bool isLong);
  /// Each of the first `count` warps leaves its `value`. Returns that of the
  /// warp `laneId % count`.
  Value shareAmongWarps(Value value, int64_t count);

  DeviceKernel &k;
  ImplicitLocOpBuilder &b;
  RowSchedule schedule;
  /// Of an unrolled row, with its padding.
  int64_t numElements;
  int64_t stagedWidth;
  /// The thread's position in its team.
  Index rank;
  int64_t numShared = 0;
};

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_TEAMREDUCER_H

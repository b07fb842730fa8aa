//===- RowKernel.h - Elementwise ops and reductions over rows ---*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_ROWKERNEL_H
#define QDQ_LIB_CODEGEN_CUDA_ROWKERNEL_H

#include "DeviceKernel.h"
#include "qdq/Codegen/Emit/RowPlan.h"

namespace mlir::qdq::cuda {

/// As in `gpu_rows`.
struct RowSchedule {
  int64_t threads, team, maxLength;
  bool isUnrolled;
};

/// What `emitRows` takes, from the start of shared memory.
int64_t countSharedBytes(kernel::RowsOp op, RowSchedule schedule,
                         int64_t numLanes);
/// Runs the rows that are the share of `block`.
void emitRows(DeviceKernel &k, kernel::RowsOp op, RowSchedule schedule,
              Index block);

Index countVectors(KernelBuilder &k, kernel::RowsOp op, int64_t numLanes);
/// Runs that vector of a stage without reductions, if there is one. A warp has
/// to take 32 neighbors.
void emitElementwise(DeviceKernel &k, kernel::RowsOp op, Index vector);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_ROWKERNEL_H

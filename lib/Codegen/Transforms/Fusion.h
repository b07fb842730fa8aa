//===- Fusion.h - Kernels of several stages ---------------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_TRANSFORMS_FUSION_H
#define QDQ_LIB_CODEGEN_TRANSFORMS_FUSION_H

#include "Grouping.h"

namespace mlir::qdq {

/// Makes one step of those on the CPU that run better as one kernel: attention,
/// gated MLPs, and matmuls that share their input.
void fuseStages(Grouping &grouping);

/// Says why `op` stays out of a kernel, under `--remarks-filter=qdq-fusion`.
void remarkMissedFusion(Operation *op, StringRef fusion, StringRef reason);

} // namespace mlir::qdq

#endif // QDQ_LIB_CODEGEN_TRANSFORMS_FUSION_H

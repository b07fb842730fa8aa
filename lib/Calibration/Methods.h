//===- Methods.h - The methods that change weights --------------*- C++ -*-===//

#ifndef QDQ_LIB_CALIBRATION_METHODS_H
#define QDQ_LIB_CALIBRATION_METHODS_H

#include "qdq/Calibration/Batches.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qdq {

/// Carries out and removes each `qdq.smoothing`.
LogicalResult smooth(ModuleOp module, const qdqrt::TensorMap &weights,
                     const Batches &batches, const qdqrt::RunOptions &options);

/// The same for `qdq.gptq`. The rounded weights are new globals, whose data it
/// adds to `weights`.
LogicalResult roundByGPTQ(ModuleOp module, qdqrt::TensorMap &weights,
                          const Batches &batches,
                          const qdqrt::RunOptions &options);

} // namespace mlir::qdq

#endif // QDQ_LIB_CALIBRATION_METHODS_H

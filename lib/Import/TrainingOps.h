//===- TrainingOps.h - QDQ's own operators in a graph -----------*- C++ -*-===//

#ifndef QDQ_LIB_IMPORT_TRAININGOPS_H
#define QDQ_LIB_IMPORT_TRAININGOPS_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qdq {

/// Replaces the calls that a prepared model makes by `qdq` ops and attributes.
LogicalResult importTrainingOps(ModuleOp module);

} // namespace mlir::qdq

#endif // QDQ_LIB_IMPORT_TRAININGOPS_H

//===- Passes.h - Passes that run the model on data -------------*- C++ -*-===//

#ifndef QDQ_CALIBRATION_PASSES_H
#define QDQ_CALIBRATION_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qdq {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Calibration/Passes.h.inc"

} // namespace mlir::qdq

#endif // QDQ_CALIBRATION_PASSES_H

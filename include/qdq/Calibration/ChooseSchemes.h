//===- ChooseSchemes.h - A rung for each layer ------------------*- C++ -*-===//

#ifndef QDQ_CALIBRATION_CHOOSESCHEMES_H
#define QDQ_CALIBRATION_CHOOSESCHEMES_H

#include "qdq/Calibration/Batches.h"
#include "qdq/Calibration/Probe.h"
#include "qdq/Recipe/Recipe.h"

namespace mlir::qdq {

/// What `qdq-choose-schemes` does. With `isSynthetic`, the model wrote the
/// batches itself. Returns the float model, compiled but not loaded; null after
/// an error.
std::unique_ptr<Probe> chooseSchemes(ModuleOp module, const Recipe &recipe,
                                     const qdqrt::TensorMap &weights,
                                     const Batches &batches, bool isSynthetic,
                                     const qdqrt::RunOptions &options);

} // namespace mlir::qdq

#endif // QDQ_CALIBRATION_CHOOSESCHEMES_H

//===- Calibrator.h - Recording ranges on sample inputs ---------*- C++ -*-===//

#ifndef QDQ_CALIBRATION_CALIBRATOR_H
#define QDQ_CALIBRATION_CALIBRATOR_H

#include "qdq/Program/Program.h"
#include "qdq/Runtime/Model.h"

namespace mlir::qdq {

class Batches;

/// Does what a module's quantizers wait for. It runs the float arithmetic on
/// one batch at a time, and keeps only statistics.
class Calibrator {
public:
  /// Whether `module` has any observer, or waits for smoothing or GPTQ.
  static bool isNeeded(ModuleOp module);

  /// `module` and the weights have to outlast the calibrator. New weights
  /// become values in the IR.
  Calibrator(ModuleOp module, const qdqrt::TensorMap &weights)
      : module(module), weights(weights) {}
  /// The same, but new weights join those of `program`.
  explicit Calibrator(Program &program)
      : module(*program.module), weights(program.weights), program(&program) {}

  /// Writes the ranges into the module, and removes its observers. A variant
  /// with a range that no batch reached is dropped, with a warning.
  LogicalResult finish(const Batches &batches,
                       const qdqrt::RunOptions &options = {});

private:
  LogicalResult changeWeights(const Batches &batches,
                              const qdqrt::RunOptions &options);

  ModuleOp module;
  const qdqrt::TensorMap &weights;
  Program *program = nullptr;
};

} // namespace mlir::qdq

#endif // QDQ_CALIBRATION_CALIBRATOR_H

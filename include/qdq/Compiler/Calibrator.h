//===- Calibrator.h - Recording ranges on sample inputs ---------*- C++ -*-===//

#ifndef QDQ_COMPILER_CALIBRATOR_H
#define QDQ_COMPILER_CALIBRATOR_H

#include "qdq/Runtime/Model.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qdq {

/// Runs a module's float arithmetic, with its observers, on one batch at a
/// time. It keeps nothing of a batch but the ranges.
class Calibrator {
public:
  /// Whether `module` has any observer.
  static bool isNeeded(ModuleOp module);

  /// `module` and the weights have to outlast the calibrator.
  Calibrator(ModuleOp module, const qdqrt::TensorMap &weights)
      : module(module), weights(weights) {}

  /// `name` stands for the batch in errors.
  LogicalResult observe(const qdqrt::TensorMap &batch, const Twine &name,
                        const qdqrt::RunOptions &options = {});
  /// Observes a safetensors file, or each one in a folder.
  LogicalResult observeFiles(StringRef path);

  /// Writes the ranges into the module, and removes its observers. A variant
  /// with a range that no batch reached is dropped, with a warning.
  LogicalResult finish();

private:
  LogicalResult compile(const qdqrt::RunOptions &options);

  ModuleOp module;
  const qdqrt::TensorMap &weights;
  std::unique_ptr<qdqrt::Model> model;
  /// After the last batch, in the order of the module's observed globals.
  std::vector<qdqrt::Tensor> ranges;
};

} // namespace mlir::qdq

#endif // QDQ_COMPILER_CALIBRATOR_H

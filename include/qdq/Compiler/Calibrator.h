//===- Calibrator.h - Recording ranges on sample inputs ---------*- C++ -*-===//

#ifndef QDQ_COMPILER_CALIBRATOR_H
#define QDQ_COMPILER_CALIBRATOR_H

#include "qdq/Runtime/Model.h"
#include "qdq/Utils/Program.h"

namespace mlir::qdq {

class Batches;
class RangeFinder;

/// Runs a module's float arithmetic on one batch at a time, and keeps only
/// statistics. Smoothing and GPTQ need several runs, so for them the batches
/// wait in a temporary file until `finish`.
class Calibrator {
public:
  /// Whether `module` has any observer, or waits for smoothing or GPTQ.
  static bool isNeeded(ModuleOp module);

  /// `module` and the weights have to outlast the calibrator. New weights
  /// become values in the IR.
  Calibrator(ModuleOp module, const qdqrt::TensorMap &weights);
  /// The same, but new weights join those of `program`.
  explicit Calibrator(Program &program);
  Calibrator(Calibrator &&) noexcept;
  ~Calibrator();

  /// `name` stands for the batch in errors.
  LogicalResult observe(const qdqrt::TensorMap &batch, const Twine &name,
                        const qdqrt::RunOptions &options = {});
  /// Observes a safetensors file, or each one in a folder.
  LogicalResult observeFiles(StringRef path);

  /// Writes the ranges into the module, and removes its observers. A variant
  /// with a range that no batch reached is dropped, with a warning.
  LogicalResult finish(const qdqrt::RunOptions &options = {});

private:
  LogicalResult changeWeights(const qdqrt::RunOptions &options);

  ModuleOp module;
  const qdqrt::TensorMap &weights;
  Program *program = nullptr;
  /// Null if one run is enough.
  std::unique_ptr<Batches> batches;
  std::unique_ptr<RangeFinder> ranges;
};

} // namespace mlir::qdq

#endif // QDQ_COMPILER_CALIBRATOR_H

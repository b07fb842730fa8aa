//===- RangeFinder.h - The ranges of activations ----------------*- C++ -*-===//

#ifndef QDQ_LIB_CALIBRATION_RANGEFINDER_H
#define QDQ_LIB_CALIBRATION_RANGEFINDER_H

#include "qdq/Calibration/Histogram.h"
#include "qdq/Calibration/Probe.h"

namespace mlir::qdq {

/// Runs a module's observers, without its quantizers.
class RangeFinder {
public:
  RangeFinder(ModuleOp module, const qdqrt::TensorMap &weights)
      : module(module), weights(weights) {}

  LogicalResult observe(const qdqrt::TensorMap &batch, const Twine &name,
                        const qdqrt::RunOptions &options);
  /// As `Calibrator::finish`.
  LogicalResult finish();

private:
  struct Clipped {
    ClippingOptions options;
    Histogram histogram;
  };

  void addHistograms();
  LogicalResult compile(const qdqrt::RunOptions &options);
  LogicalResult removeObservers(const DenseSet<StringRef> &unreached);

  ModuleOp module;
  const qdqrt::TensorMap &weights;
  /// Null before the first batch.
  std::unique_ptr<Probe> probe;
  /// After the last batch, in the order of the module's observed globals.
  std::vector<qdqrt::Tensor> ranges;
  /// By the name of the global.
  llvm::StringMap<Clipped> clipped;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_CALIBRATION_RANGEFINDER_H

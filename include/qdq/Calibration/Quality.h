//===- Quality.h - How far outputs have moved -------------------*- C++ -*-===//

#ifndef QDQ_CALIBRATION_QUALITY_H
#define QDQ_CALIBRATION_QUALITY_H

#include "qdq/Calibration/Probe.h"

#include "llvm/Support/JSON.h"

namespace mlir::qdq {

/// The RMS of an error, relative to that of the exact values.
struct RelativeError {
  /// Values that the reference lacks, such as masked scores, do not count.
  void add(ArrayRef<float> actual, ArrayRef<float> expected);
  void describe(llvm::json::Object &into, StringRef key) const;

  double noise = 0, signal = 0;
  bool isMeasured = false;
};

/// For logits, whose RMS is mostly an offset that softmax ignores.
struct Divergence {
  /// Each run of `numClasses` is one distribution.
  void add(ArrayRef<float> actual, ArrayRef<float> expected,
           int64_t numClasses);
  /// The mean KL divergence from the expected, in nats.
  void describe(llvm::json::Object &into, StringRef key) const;

  double sum = 0;
  int64_t numRows = 0, numSameTop = 0;
};

/// Of all of a model's float outputs.
struct Quality {
  void add(Floats actual, ArrayRef<float> expected, bool isLogits);
  /// As `error`, and for logits as `kl` and `same_top`.
  void describe(llvm::json::Object &into) const;

  RelativeError error;
  Divergence divergence;
};

/// The numbers of the results that are logits: the model calls them so, or they
/// have a column for each row of one of its tables, and come from a product.
SmallVector<unsigned> findLogits(ModuleOp module);

} // namespace mlir::qdq

#endif // QDQ_CALIBRATION_QUALITY_H

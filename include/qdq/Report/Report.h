//===- Report.h - What quantization does to each layer ----------*- C++ -*-===//

#ifndef QDQ_REPORT_REPORT_H
#define QDQ_REPORT_REPORT_H

#include "qdq/Program/Program.h"
#include "qdq/Runtime/Model.h"

#include "llvm/Support/JSON.h"

namespace mlir::qdq {

/// The label and the device of each layer of the main function, in order. The
/// program has its quantizers, and stays as it is.
llvm::json::Array describeLayers(const Program &program);

/// For each layer of converted IR: its label, and the formats and the globals
/// of its weight and of its input.
llvm::json::Array describeStorage(ModuleOp module);

/// Runs a compiled model beside its float form on the CPU, layer by layer. Each
/// error is an RMS, relative to that of the float values.
class Comparison {
public:
  /// `reference` is prepared, and `quantized` was read from an artifact.
  static FailureOr<Comparison> create(Program reference, Program quantized,
                                      const qdqrt::RunOptions &options);
  Comparison(Comparison &&) noexcept;
  ~Comparison();

  /// With `findsEffects`, it runs the float model once more for each layer.
  LogicalResult add(const qdqrt::TensorMap &batch, const Twine &name,
                    bool findsEffects, const qdqrt::RunOptions &options);

  /// The `error` of the outputs, for logits also their `kl` and `same_top`, and
  /// the `layers` of `describeLayers` with:
  ///
  /// - `alone`: the error of its result, when the layers before it are exact;
  /// - `accumulated`: the same, when they are not;
  /// - `effect`: the error of the outputs, when only this layer is quantized;
  /// - `kl`: the KL divergence of the logits then;
  /// - `clipped`: the greatest share of an input that lies beyond its range;
  /// - `seconds`: its mean time for a batch.
  ///
  /// What was not measured is left out. An infinite error is the string `inf`.
  llvm::json::Object describe() const;

private:
  struct State;
  explicit Comparison(std::unique_ptr<State> state);

  std::unique_ptr<State> state;
};

} // namespace mlir::qdq

#endif // QDQ_REPORT_REPORT_H

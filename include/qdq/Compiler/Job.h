//===- Job.h - From a float model to an artifact ----------------*- C++ -*-===//

#ifndef QDQ_COMPILER_JOB_H
#define QDQ_COMPILER_JOB_H

#include "qdq/Calibration/WarmStart.h"
#include "qdq/Compiler/Compiler.h"

namespace mlir::qdq {

/// Files that a job adds to its artifact: the scheme of each layer as a recipe,
/// and as JSON which outputs are logits and what calibration measured of them.
inline constexpr char kRecipeFile[] = "recipe.toml";
inline constexpr char kQualityFile[] = "quality.json";

/// Collects calibration data, and then chooses the schemes, inserts the
/// quantizers, calibrates, compiles and measures. The batches wait in a
/// temporary file, so memory does not grow with them.
class Job {
public:
  /// `program` is prepared. Without a recipe it keeps the quantizers it has.
  static FailureOr<Job> create(Program program,
                               std::optional<std::string> recipe);
  Job(Job &&) noexcept;
  ~Job();

  /// The program with the quantizers that it would get without data.
  const Program &getPreview() const { return preview; }
  bool usesData() const;
  /// Whether inputs that the model made up would be much better than none.
  bool wantsSyntheticData() const;

  /// `name` stands for the batch in errors.
  LogicalResult addBatch(const qdqrt::TensorMap &batch, const Twine &name);
  /// Adds a safetensors file, or each one in a folder.
  LogicalResult addFiles(StringRef path);
  /// Says that the model made the batches up. They then give no quality.
  void markSynthetic() { isSynthetic = true; }

  /// After this the job can only be destroyed.
  FailureOr<qdqrt::Artifact> finish(const CompileOptions &options);
  /// In place of `finish`: the plan of `qdq-insert-fake-quant` for training
  /// that starts from those choices. `take` gets what `readWarmStart` lists.
  FailureOr<std::string> planTraining(const qdqrt::RunOptions &options,
                                      TakeFloats take);

private:
  explicit Job(Program program);

  Program preview;
  /// Without quantizers; null if there is no recipe.
  OwningOpRef<ModuleOp> source;
  /// Read once, since its file may be a pipe.
  std::unique_ptr<Recipe> recipe;
  std::unique_ptr<Batches> batches;
  bool isSynthetic = false;
};

} // namespace mlir::qdq

#endif // QDQ_COMPILER_JOB_H

//===- Recipe.h - What to quantize, and how ---------------------*- C++ -*-===//

#ifndef QDQ_RECIPE_RECIPE_H
#define QDQ_RECIPE_RECIPE_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "llvm/Support/GlobPattern.h"

namespace mlir::qdq {

/// The ops that a rule can select.
enum class LayerKind : uint8_t {
  /// A contraction with a weight.
  Linear,
  /// A contraction of two activations, as in attention.
  Matmul,
  /// A lookup of rows in a weight.
  Embedding,
  Conv,
};

StringRef stringifyLayerKind(LayerKind kind);

/// How a range changes in training.
enum class Observer : uint8_t {
  /// It is that of the latest value.
  Latest,
  /// It only ever widens.
  MinMax,
  MovingAverage,
  /// The first range gives a scale, which gradients then change.
  Learned,
};

/// How one tensor is quantized.
struct Scheme {
  /// Null leaves the tensor in float.
  FormatAttr format;
  bool symmetric = false;
  /// One scale for each row of the sum: per output channel of a weight, or per
  /// token of an activation. Otherwise one for the tensor.
  bool perRow = false;
  /// Whether the range is recorded beforehand, not taken from the value.
  bool calibrated = false;

  /// The rest is for training alone.
  Observer observer = Observer::Latest;
  /// The share of a batch in a moving average.
  double momentum = 0.01;
  /// Whether a weight that is exactly zero counts as pruned.
  bool keepsZeros = false;
};

struct LayerSchemes {
  Scheme weights;
  Scheme activations;
};

/// The fields of a scheme that a recipe sets; the others stay as they were.
struct SchemeEdit {
  std::optional<FormatAttr> format;
  std::optional<bool> symmetric;
  std::optional<bool> perRow;
  std::optional<bool> calibrated;
  std::optional<Observer> observer;
  std::optional<double> momentum;
  std::optional<bool> keepsZeros;

  void applyTo(Scheme &scheme) const;
};

/// Edits the schemes of the layers that meet all of its conditions.
struct Rule {
  explicit Rule(Location loc) : loc(loc) {}

  bool matches(LayerKind layerKind, StringRef modulePath,
               StringRef moduleClass = {}) const;

  Location loc;
  std::optional<LayerKind> kind;
  /// A module, with everything inside it.
  std::optional<StringAttr> module;
  /// A glob over the whole module path.
  std::optional<llvm::GlobPattern> pattern;
  /// Any start of the module path, and the module's class. Of these two, one
  /// is enough.
  StringAttr prefix, className;
  SchemeEdit weights;
  SchemeEdit activations;
  /// What has to meet the conditions, or else the rule is taken for a mistake.
  enum class Needs : uint8_t { Layer, Module, Nothing } needs = Needs::Layer;
};

/// The epochs from which training changes.
struct Schedule {
  /// Refuses an epoch of freezing that comes before the start.
  LogicalResult verify(Location loc) const;

  double start = 0;
  std::optional<double> freezeRanges;
  std::optional<double> freezeBatchNorm;
};

struct Recipe {
  /// The defaults, edited by each matching rule in order.
  LayerSchemes getSchemes(LayerKind kind, StringRef modulePath,
                          StringRef moduleClass = {}) const;

  LayerSchemes defaults;
  SmallVector<Rule, 0> rules;
  Schedule schedule = {};
};

/// The schemes of a preset, in any letter case.
std::optional<LayerSchemes> lookupPreset(MLIRContext *context, StringRef name);

/// The names of the presets, for a message.
StringRef listPresets();

/// Reads QDQ's own TOML. Errors point into `path`.
FailureOr<Recipe> readTomlRecipe(MLIRContext *context, StringRef text,
                                 StringRef path);

/// Reads the `QuantizationModifier` of a SparseML recipe: YAML, or the front
/// matter of Markdown if `path` ends in `.md`. Warns of what it does not apply.
FailureOr<Recipe> readSparseMLRecipe(MLIRContext *context, StringRef text,
                                     StringRef path);

/// Loads a preset, or else a recipe file in the syntax that its name suggests.
FailureOr<Recipe> loadRecipe(MLIRContext *context, StringRef presetOrPath);

} // namespace mlir::qdq

#endif // QDQ_RECIPE_RECIPE_H

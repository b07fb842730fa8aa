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
};

StringRef stringifyLayerKind(LayerKind kind);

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

  void applyTo(Scheme &scheme) const;
};

/// Edits the schemes of the layers that meet all of its conditions.
struct Rule {
  explicit Rule(Location loc) : loc(loc) {}

  bool matches(LayerKind layerKind, StringRef modulePath) const;

  Location loc;
  std::optional<LayerKind> kind;
  /// A module, with everything inside it.
  std::optional<StringAttr> module;
  /// A glob over the whole module path.
  std::optional<llvm::GlobPattern> pattern;
  SchemeEdit weights;
  SchemeEdit activations;
};

struct Recipe {
  /// The defaults, edited by each matching rule in order.
  LayerSchemes getSchemes(LayerKind kind, StringRef modulePath) const;

  LayerSchemes defaults;
  SmallVector<Rule, 0> rules;
};

/// The schemes of a preset, in any letter case.
std::optional<LayerSchemes> lookupPreset(MLIRContext *context, StringRef name);

/// The names of the presets, for a message.
StringRef listPresets();

/// Reads QDQ's own TOML. Errors point into `path`.
FailureOr<Recipe> readTomlRecipe(MLIRContext *context, StringRef text,
                                 StringRef path);

/// Loads a preset, or else a recipe file.
FailureOr<Recipe> loadRecipe(MLIRContext *context, StringRef presetOrPath);

} // namespace mlir::qdq

#endif // QDQ_RECIPE_RECIPE_H

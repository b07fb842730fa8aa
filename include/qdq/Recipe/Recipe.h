//===- Recipe.h - What to quantize, and how ---------------------*- C++ -*-===//

#ifndef QDQ_RECIPE_RECIPE_H
#define QDQ_RECIPE_RECIPE_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "llvm/ADT/StringSet.h"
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
  /// One that an `OperatorRule` selects.
  Operator,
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
  /// It is chosen from a histogram of all values so far.
  Histogram,
};

inline constexpr int64_t kLongestGroup = 1 << 30;
/// In bytes.
inline constexpr size_t kLargestRecipe = 4 << 20;

/// Blocks that go by the order of a tensor's axes, as MASE's do.
struct Tiles {
  /// Along the last axes. The others are whole.
  SmallVector<int64_t> lengths;
  bool splitsFirstAxis = false;
  /// Whether a tile stays within one matrix of the last two axes.
  bool splitsBatchAxes = false;
};

/// What is done to a layer besides rounding. One that is unset is the
/// compiler's choice in an open scheme, and is off in any other.
struct Methods {
  /// Takes on those that `other` sets.
  void update(const Methods &other);

  /// These three are for weights.
  std::optional<bool> usesGPTQ, searchesScales, correctsBias;
  /// These two are for activations, which need not be quantized.
  std::optional<bool> equalizes;
  /// How many features one Hadamard matrix mixes at most; 0 for none.
  std::optional<int64_t> rotation;
};

/// How one tensor is quantized.
struct Scheme {
  int64_t getGroupSize() const;
  /// Whether each call takes the parameters from the value, in training too.
  bool isStateless() const;
  /// The block for a tensor of `shape`, given that of a row. Nothing for one
  /// block.
  std::optional<SmallVector<int64_t>>
  getBlock(ArrayRef<int64_t> shape, ArrayRef<int64_t> rowBlock) const;

  /// Null leaves the tensor in float.
  FormatAttr format;
  /// Whether that float is bf16, for a product of activations that sums in f32.
  bool isBF16 = false;
  bool symmetric = false;
  /// One scale for each row of the sum: per output channel of a weight, or per
  /// token of an activation. Otherwise one for the tensor.
  bool perRow = false;
  /// Whether a pointwise convolution's rows are pixels, and not samples.
  bool perPixel = false;
  /// Whether the range is recorded beforehand, not taken from the value.
  bool calibrated = false;

  /// These three are for training alone.
  Observer observer = Observer::Latest;
  /// The share of a batch in a moving average.
  double momentum = 0.01;
  /// Whether a weight that is exactly zero counts as pruned.
  bool keepsZeros = false;

  /// Cuts each row into groups; 0 for none. Unset, it is the format's.
  std::optional<int64_t> groupSize = std::nullopt;
  /// Replace rows and groups.
  std::optional<Tiles> tiles = std::nullopt;

  /// Null for a calibrated range that holds every value.
  ClippingAttr clipping = nullptr;
  /// SmoothQuant's strength, for an activation; 0 for none.
  double smoothing = 0;
  Methods methods = {};

  /// Whether only a preset speaks of it, so that the compiler may change it.
  bool isOpen = false;
  /// Whether `groupSize` has to stay even then.
  bool statesGroups = false;
};

struct LayerSchemes {
  Scheme weights;
  Scheme activations;
  /// Only an `OperatorRule` quantizes these.
  Scheme biases = {};
  Scheme outputs = {};
};

/// The fields of a scheme that a recipe sets; the others stay as they were.
struct SchemeEdit {
  std::optional<FormatAttr> format;
  /// Goes with `format`.
  bool isBF16 = false;
  std::optional<bool> symmetric;
  std::optional<bool> perRow;
  /// Goes with `perRow`.
  bool perPixel = false;
  std::optional<bool> calibrated;
  std::optional<Observer> observer;
  std::optional<double> momentum;
  std::optional<bool> keepsZeros;
  std::optional<int64_t> groupSize;
  std::optional<ClippingAttr> clipping;
  std::optional<double> smoothing;
  Methods methods;

  void applyTo(Scheme &scheme) const;
};

/// Edits the schemes of the layers that meet all of its conditions.
struct Rule {
  explicit Rule(Location loc) : loc(loc) {}

  bool matches(LayerKind layerKind, StringRef modulePath,
               StringRef moduleClass = {}, StringRef layerName = {}) const;

  Location loc;
  /// Names of layers, as in `fc.linear0`. Without its number, a name stands for
  /// all of that kind in that module.
  llvm::StringSet<> layers;
  std::optional<LayerKind> kind;
  /// A module, with everything inside it.
  std::optional<StringAttr> module;
  /// A glob over the whole module path.
  std::optional<llvm::GlobPattern> pattern;
  /// Any start of the module path, and the module's class. Of these two, one
  /// is enough.
  StringAttr prefix, className;
  /// Any other condition on the kind, the module path and the class.
  std::function<bool(LayerKind, StringRef, StringRef)> selects;
  SchemeEdit weights;
  SchemeEdit activations;
  /// What has to meet the conditions, or else the rule is taken for a mistake.
  enum class Needs : uint8_t { Layer, Module, Nothing } needs = Needs::Layer;
};

/// Gives schemes to the operands of an op with the `OperatorRole`.
struct OperatorRule {
  Location loc;
  /// Takes the operator, and the name of its node in a `torch.fx` graph.
  std::function<bool(StringRef, StringRef)> matches;
  /// Takes the operator, and whether the node calls PyTorch's module for it.
  std::function<LayerSchemes(StringRef, bool)> getSchemes;
  /// Whether it is a mistake if it matches nothing.
  bool needsMatch = false;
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
                          StringRef moduleClass = {},
                          StringRef layerName = {}) const;

  LayerSchemes defaults;
  SmallVector<Rule, 0> rules;
  Schedule schedule = {};
  /// If there are any, the first that matches an op decides in place of the
  /// above.
  std::vector<OperatorRule> operatorRules = {};
  /// What the file meant to checkpoints of version 1, if that was different.
  std::shared_ptr<const Recipe> version1 = nullptr;
  /// Whether generation keeps its keys and values in int8.
  bool quantizesCache = false;
};

/// Such as `fc.linear`; a layer's name is this and its number.
std::string nameLayerKind(StringRef modulePath, StringRef kind);

/// TOML that gives the layers of these names these schemes, none of them open.
std::string writeRecipe(ArrayRef<std::pair<std::string, LayerSchemes>> layers);

/// The schemes of a preset, in any letter case.
std::optional<LayerSchemes> lookupPreset(MLIRContext *context, StringRef name);

/// The names of the presets, for a message.
StringRef listPresets();

/// Reads QDQ's own TOML, or a MASE config, which has `passes`. Errors point
/// into `path`.
FailureOr<Recipe> readTomlRecipe(MLIRContext *context, StringRef text,
                                 StringRef path);

/// Reads the `QuantizationModifier` of a SparseML recipe: YAML, or the front
/// matter of Markdown if `path` ends in `.md`. Warns of what it does not apply.
/// Also reads a recipe of its successor, llm-compressor.
FailureOr<Recipe> readSparseMLRecipe(MLIRContext *context, StringRef text,
                                     StringRef path);

/// Loads a preset, or else a recipe file in the syntax that its name suggests.
FailureOr<Recipe> loadRecipe(MLIRContext *context, StringRef presetOrPath);

} // namespace mlir::qdq

#endif // QDQ_RECIPE_RECIPE_H

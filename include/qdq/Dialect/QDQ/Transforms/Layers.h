//===- Layers.h - The ops that a recipe selects -----------------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_TRANSFORMS_LAYERS_H
#define QDQ_DIALECT_QDQ_TRANSFORMS_LAYERS_H

#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Recipe/Recipe.h"

namespace mlir::qdq {

/// How an operand changes before it is rounded.
struct ChangeOfBasis {
  /// What comes out. Null if nothing changes.
  Value result;
  /// For each feature, if data gave them. A weight is multiplied by them, and
  /// an input divided.
  DenseF32ArrayAttr factors;
  /// From the operand's axes to its features.
  AffineMap featureMap;
  int64_t rotationAxis = 0, rotation = 0;
};

/// An operand that a recipe may quantize.
struct Site {
  OpOperand *operand;
  /// Names the operand within its layer.
  StringRef role;
  /// The block that gives each row of the sum, or of the table, its own scale.
  SmallVector<int64_t> rowBlock;
  Origin origin;
  /// The operand before any transfer or implicit cast.
  Value source;
  /// The quantizer that was inserted for it, which others may share.
  FakeQuantOp quantizer = nullptr;
  /// For an operator: which scheme it takes, and its place among the operands.
  Scheme LayerSchemes::*part = nullptr;
  std::optional<size_t> place = std::nullopt;
  /// For the input of a pointwise convolution: the block of one pixel.
  SmallVector<int64_t> pixelBlock = {};
  ChangeOfBasis change = {};

  /// The block that `scheme` gives it. Nothing for one block.
  std::optional<SmallVector<int64_t>> getBlock(const Scheme &scheme) const;
  /// Whether the source came quantized.
  bool isRounded() const;
};

/// An op that a recipe's rules select.
struct Layer {
  Operation *op;
  LayerKind kind;
  StringRef modulePath;
  SmallVector<Site, 2> sites;
  /// What the recipe asks for.
  LayerSchemes schemes = {};
  /// Such as `fc.linear0`.
  std::string name = {};
  /// For an operator whose result is rounded too. It has no operand.
  std::optional<Site> output = std::nullopt;
  /// Whether its errors go into the model's outputs with nothing to damp them.
  /// `chooseWeightFormats` sets it.
  bool isHead = false;

  const Scheme &getScheme(const Site &site) const {
    if (site.part)
      return schemes.*site.part;
    return site.origin.isWeight ? schemes.weights : schemes.activations;
  }
};

/// The class of each module, by its path.
using Classes = llvm::StringMap<StringRef>;

/// Whether `value` is a tensor that a quantizer takes.
bool isReal(Value value);
Site getSite(OpOperand *operand, StringRef role, const OriginAnalysis &origins);

/// Whether `op` picks among the weights of experts.
bool isChoiceOfExperts(Operation *op);
/// Whether it is the product with those weights, which counts as part of that.
bool multipliesExperts(Operation *op);

/// The layer that `op` is, if its operands are real; else nothing. It has no
/// sites if rounding them would save nothing.
std::optional<Layer> findLayer(Operation *op, const OriginAnalysis &origins);

/// The name of the function around `op`, or of the one whose variant that is.
/// Null outside any.
StringAttr getMainFunctionName(Operation *op);

/// Names layers by their modules and their positions there. A variant of a
/// function arrives at the same name for the same weight, whatever it skips.
class LayerNamer {
public:
  std::string name(Operation *op, StringRef modulePath, StringRef kind,
                   StringAttr weight = {});
  std::string name(const Layer &layer);

private:
  /// For each main function and name, the weight that each number stands for.
  DenseMap<StringAttr, llvm::StringMap<SmallVector<StringAttr>>> weights;
  /// For each function and name, the numbers that its layers have taken.
  DenseMap<Operation *, llvm::StringMap<DenseSet<size_t>>> taken;
};

/// Lists the ops that `rules` select. Fails if one that has to matches nothing.
FailureOr<std::vector<Layer>> findOperators(ModuleOp module,
                                            ArrayRef<OperatorRule> rules,
                                            const Classes &classes);

/// Lists the layers in order, with their schemes. It takes apart the composite
/// ops that are to be quantized. Fails if a rule matches nothing.
FailureOr<std::vector<Layer>> findLayers(ModuleOp module, const Recipe &recipe);

/// Fails if a layer has a method that changes its weights once and for all.
/// With `hasData`, training may start from what most of them give.
LogicalResult verifyTrainable(ArrayRef<Layer> layers, bool hasData);

/// Describes the inserted quantizers as JSON, for a front end that trains.
FailureOr<std::string> describeTrainingPlan(ArrayRef<Layer> layers,
                                            const Recipe &recipe,
                                            unsigned checkpointVersion);

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_TRANSFORMS_LAYERS_H

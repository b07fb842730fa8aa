//===- SparseMLRecipe.cpp - SparseML's QuantizationModifier ---------------===//

#include "LLMCompressorRecipe.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// SparseML's word for how one tensor is quantized.
struct Arguments {
  unsigned width = 8;
  bool isSymmetric = false;
  bool isPerChannel = false;
  bool isUnsigned = false;
};

class ModifierReader {
public:
  ModifierReader(MLIRContext *context, StringRef text, StringRef path)
      : context(context), document(context, text, path) {}

  FailureOr<Recipe> read();

private:
  void findModifiers(const YAML::Node &mapping, bool isStage);
  void addModifier(StringRef name, const YAML::Node &fields,
                   const YAML::Node &stage);

  /// Removes a field from those that are left. Nothing if it is absent or null.
  std::optional<YamlEntry> take(StringRef name);
  bool takeBool(StringRef name, bool byDefault);
  std::vector<YAML::Node> takeNames(StringRef name);
  std::optional<double> takeEpoch(StringRef name);
  /// Lists a setting that would change the numbers in SparseML, if it is set.
  void leaveOut(const std::optional<YamlEntry> &entry);

  unsigned readWidth(const YamlEntry &entry);
  SchemeEdit makeEdit(std::optional<Arguments> arguments);
  SchemeEdit readArguments(const YamlEntry &entry);
  void readScheme(const YAML::Node &node, Rule &rule);
  Rule &addRule(const YAML::Node &where, Rule::Needs needs);
  void skipClass(const YAML::Node &where, StringRef name);
  void skipAttention(ArrayRef<YAML::Node> ignored);

  void readSchedule();
  void readNewFields(bool isVersion1);
  void readOldFields();

  MLIRContext *context;
  YamlDocument document;
  std::optional<YAML::Node> modifier;
  /// Those of the modifier that are still to be read.
  llvm::StringMap<YamlEntry> fields;
  llvm::SetVector<StringAttr> otherModifiers, otherSettings;
  Recipe recipe;
};
} // namespace

//===----------------------------------------------------------------------===//
// Modifiers and their fields
//===----------------------------------------------------------------------===//

/// SparseML writes Python's None in three ways.
static bool isNone(const YAML::Node &node) {
  return node.IsNull() || node.Scalar() == "null" || node.Scalar() == "None";
}

void ModifierReader::addModifier(StringRef name, const YAML::Node &fields,
                                 const YAML::Node &stage) {
  if (name.empty() || name == "?")
    return document.fail(fields, "a modifier needs a tag, such as "
                                 "!QuantizationModifier");
  if (name != "QuantizationModifier" && name != "LegacyQuantizationModifier") {
    otherModifiers.insert(StringAttr::get(context, name));
    return;
  }
  if (modifier)
    return document.fail(fields, "QDQ applies one QuantizationModifier, but "
                                 "here is a second");
  modifier.emplace(fields);
  document.addVariables(stage);
}

void ModifierReader::findModifiers(const YAML::Node &mapping, bool isStage) {
  auto addTagged = [&](const YAML::Node &node) {
    addModifier(StringRef(node.Tag()).ltrim('!'), node, mapping);
  };
  for (const YamlEntry &entry : document.readEntries(mapping, "the recipe")) {
    const YAML::Node &value = entry.value;
    bool isGroup = entry.getName().contains_insensitive("modifiers");
    if (value.IsMap() && StringRef(value.Tag()).starts_with("!")) {
      addTagged(value);
    } else if (value.IsSequence()) {
      for (const YAML::Node &item : value)
        if (isGroup || StringRef(item.Tag()).ends_with("Modifier"))
          addTagged(item);
    } else if (value.IsMap() && isGroup) {
      for (const YamlEntry &each : document.readEntries(value, "a group"))
        addModifier(each.getName(), each.value, mapping);
    } else if (value.IsMap() && !isStage) {
      findModifiers(value, /*isStage=*/true);
    }
  }
}

std::optional<YamlEntry> ModifierReader::take(StringRef name) {
  auto field = fields.find(name);
  if (field == fields.end())
    return std::nullopt;
  YamlEntry entry = field->second;
  fields.erase(field);
  return isNone(entry.value) ? std::nullopt : std::optional(entry);
}

bool ModifierReader::takeBool(StringRef name, bool byDefault) {
  std::optional<YamlEntry> entry = take(name);
  return entry ? document.readBool(*entry) : byDefault;
}

std::vector<YAML::Node> ModifierReader::takeNames(StringRef name) {
  std::optional<YamlEntry> entry = take(name);
  return entry ? document.readNames(*entry) : std::vector<YAML::Node>();
}

/// -1 is SparseML's way to leave an epoch open.
std::optional<double> ModifierReader::takeEpoch(StringRef name) {
  std::optional<YamlEntry> entry = take(name);
  double epoch = entry ? document.readNumber(*entry) : -1;
  return epoch < 0 ? std::nullopt : std::optional(epoch);
}

void ModifierReader::leaveOut(const std::optional<YamlEntry> &entry) {
  if (!entry || isNone(entry->value))
    return;
  if (entry->value.IsScalar() || entry->value.size() > 0)
    otherSettings.insert(StringAttr::get(context, entry->getName()));
}

//===----------------------------------------------------------------------===//
// Schemes
//===----------------------------------------------------------------------===//

unsigned ModifierReader::readWidth(const YamlEntry &entry) {
  double width = document.readNumber(entry);
  if (width >= 2 && width <= 8 && width == std::floor(width))
    return static_cast<unsigned>(width);
  document.fail(entry.key,
                "'" + entry.getName() + "' must be a whole number from 2 to 8");
  return 8;
}

/// No `arguments` leave the tensor in float.
SchemeEdit ModifierReader::makeEdit(std::optional<Arguments> arguments) {
  SchemeEdit edit;
  edit.format = FormatAttr();
  if (arguments) {
    edit.format =
        IntFormatAttr::get(context, arguments->width, arguments->isUnsigned);
    edit.symmetric = arguments->isSymmetric;
    edit.perRow = arguments->isPerChannel;
  }
  return edit;
}

SchemeEdit ModifierReader::readArguments(const YamlEntry &side) {
  if (isNone(side.value))
    return makeEdit(std::nullopt);
  Arguments arguments;
  for (const YamlEntry &entry :
       document.readEntries(side.value, side.getName())) {
    StringRef name = entry.getName(), text = entry.value.Scalar();
    if (name == "num_bits") {
      arguments.width = readWidth(entry);
    } else if (name == "symmetric") {
      arguments.isSymmetric = document.readBool(entry);
    } else if (name == "strategy") {
      arguments.isPerChannel =
          side.getName() == "weights" && text.equals_insensitive("channel");
      if (!arguments.isPerChannel && !text.equals_insensitive("tensor"))
        document.fail(entry.key, "'strategy' must be tensor, or channel for "
                                 "weights, but is '" +
                                     text + "'");
    } else if (name == "kwargs") {
      leaveOut(entry);
    } else {
      document.fail(entry.key, "unknown key '" + name +
                                   "'; the keys are "
                                   "num_bits, symmetric, strategy, kwargs");
    }
  }
  return makeEdit(arguments);
}

void ModifierReader::readScheme(const YAML::Node &node, Rule &rule) {
  std::string alias = StringRef(node.Scalar()).lower();
  rule.weights = makeEdit(Arguments{8, /*isSymmetric=*/true});
  rule.activations = makeEdit(Arguments{8, alias == "tensorrt"});
  if (isNone(node))
    return;
  if (node.IsScalar()) {
    if (!llvm::is_contained({"default", "deepsparse", "tensorrt"}, alias))
      document.fail(node, "unknown scheme '" + node.Scalar() +
                              "'; the names are default, deepsparse, tensorrt");
    return;
  }
  for (const YamlEntry &entry : document.readEntries(node, "a scheme")) {
    StringRef name = entry.getName();
    if (name == "weights")
      rule.weights = readArguments(entry);
    else if (name == "input_activations")
      rule.activations = readArguments(entry);
    else if (name == "output_activations")
      leaveOut(entry);
    else if (name != "target_hardware")
      document.fail(entry.key,
                    "unknown key '" + name +
                        "'; the keys are "
                        "input_activations, weights, output_activations");
  }
}

/// The rule leaves its layers in float until it is given schemes.
Rule &ModifierReader::addRule(const YAML::Node &where, Rule::Needs needs) {
  Rule &rule = recipe.rules.emplace_back(document.locate(where.Mark()));
  rule.needs = needs;
  rule.weights = rule.activations = makeEdit(std::nullopt);
  return rule;
}

void ModifierReader::skipClass(const YAML::Node &where, StringRef name) {
  addRule(where, Rule::Needs::Nothing).className =
      StringAttr::get(context, name);
}

/// SparseML puts modules of these classes around attention's products, so a
/// recipe names them although no model has them.
static bool isAttentionInput(StringRef name) {
  return (name.consume_front("MatMul") || name.consume_front("BMM")) &&
         (name.consume_front("LeftInput") ||
          name.consume_front("RightInput")) &&
         (name == "_QK" || name == "_PV");
}

static bool isAttentionPart(StringRef name) {
  return isAttentionInput(name) ||
         llvm::is_contained({"MatMulOutput_QK", "MatMulOutput_PV",
                             "BMMOutput_QK", "BMMOutput_PV", "QATMatMul",
                             "QuantizableMatMul", "QuantizableBatchMatmul",
                             "QuantizableBatchMatMul"},
                            name);
}

/// An integer product needs both of its factors.
void ModifierReader::skipAttention(ArrayRef<YAML::Node> ignored) {
  for (const YAML::Node &key : ignored)
    if (isAttentionInput(key.Scalar()) || key.Scalar() == "QATMatMul")
      addRule(key, Rule::Needs::Nothing).kind = LayerKind::Matmul;
}

//===----------------------------------------------------------------------===//
// The QuantizationModifier
//===----------------------------------------------------------------------===//

void ModifierReader::readSchedule() {
  // Modifiers without a tag belong to SparseML's later interface.
  bool isTagged = StringRef(modifier->Tag()).starts_with("!");
  auto spell = [&](StringRef name) {
    StringRef shorter = name.drop_back(strlen("_epoch"));
    return !isTagged && fields.contains(shorter) ? shorter : name;
  };
  recipe.schedule = {takeEpoch(spell("start_epoch")).value_or(0),
                     takeEpoch("disable_quantization_observer_epoch"),
                     takeEpoch("freeze_bn_stats_epoch")};
  if (StringRef end = spell("end_epoch"); takeEpoch(end))
    document.fail(*modifier,
                  "'" + end + "' must be -1: quantization never ends");
}

void ModifierReader::readNewFields(bool isVersion1) {
  using Needs = Rule::Needs;
  bool isStrict = takeBool("strict", true);
  auto addKeyedRule = [&](const YAML::Node &key) -> Rule & {
    Rule &rule = addRule(key, isStrict && !isAttentionPart(key.Scalar())
                                  ? Needs::Module
                                  : Needs::Nothing);
    rule.prefix = rule.className = StringAttr::get(context, key.Scalar());
    return rule;
  };

  std::optional<YamlEntry> stated = take("scheme");
  YAML::Node scheme = stated ? stated->value : YAML::Node();
  readScheme(scheme, addRule(*modifier, Needs::Nothing));
  std::vector<YAML::Node> ignored = takeNames("ignore");
  std::multimap<size_t, Rule> byLength;
  if (std::optional<YamlEntry> overrides = take("scheme_overrides")) {
    for (const YamlEntry &entry :
         document.readEntries(overrides->value, "'scheme_overrides'")) {
      bool inherits = isNone(entry.value) ||
                      StringRef(entry.value.Scalar()).lower() == "default";
      Rule &rule = addKeyedRule(entry.key);
      readScheme(inherits && !isVersion1 ? scheme : entry.value, rule);
      byLength.emplace(entry.getName().size(), rule);
      if (isAttentionInput(entry.getName()) && !*rule.activations.format)
        ignored.push_back(entry.key);
      else if (!inherits && isAttentionPart(entry.getName()))
        otherSettings.insert(StringAttr::get(context, entry.getName()));
    }
  }
  // Later rules win: a path over a class, and a longer path over a shorter.
  for (auto &[length, rule] : byLength) {
    rule.className = nullptr;
    rule.needs = Needs::Nothing;
    recipe.rules.push_back(rule);
  }
  for (const YAML::Node &key : ignored)
    addKeyedRule(key);
  if (!isVersion1)
    skipAttention(ignored);
  // QDQ calibrates on the weights that it is given, after any pruning.
  takeBool("post_oneshot_calibration", false);
}

void ModifierReader::readOldFields() {
  bool isReduced = takeBool("reduce_range", false);
  auto takeWidth = [&](StringRef name) {
    std::optional<YamlEntry> entry = take(name);
    unsigned width = entry ? readWidth(*entry) : 8;
    if (isReduced && width == 2)
      document.fail(*modifier, "'reduce_range' leaves '" + name + "' one bit");
    return std::max(width - isReduced, 2U);
  };
  bool isSigned = takeBool("tensorrt", false);
  SchemeEdit weights = makeEdit(Arguments{takeWidth("weight_bits"), true});
  SchemeEdit activations = makeEdit(
      Arguments{takeWidth("activation_bits"), isSigned, false, !isSigned});
  auto quantize = [&](Rule &rule) -> Rule & {
    rule.weights = weights;
    rule.activations = activations;
    return rule;
  };

  if (fields.lookup("submodules").value.Scalar() == "__ALL__")
    take("submodules");
  std::vector<YAML::Node> submodules = takeNames("submodules");
  if (submodules.empty())
    quantize(addRule(*modifier, Rule::Needs::Nothing));
  for (const YAML::Node &name : submodules)
    quantize(addRule(name, Rule::Needs::Module)).module =
        StringAttr::get(context, name.Scalar());
  for (const YAML::Node &name : takeNames("exclude_module_types"))
    skipClass(name, name.Scalar());
  if (!takeBool("quantize_embeddings", true))
    addRule(*modifier, Rule::Needs::Nothing).kind = LayerKind::Embedding;

  for (StringRef name :
       {"quantize_linear_activations", "quantize_conv_activations",
        "quantize_embedding_activations"})
    if (takeBool(name, false))
      otherSettings.insert(StringAttr::get(context, name));
  if (!takeBool("exclude_batchnorm", true))
    otherSettings.insert(StringAttr::get(context, "exclude_batchnorm"));
  for (StringRef name : {"activation_qconfig_kwargs", "weight_qconfig_kwargs",
                         "custom_quantizable_module_types"})
    leaveOut(take(name));
}

static bool isOldField(StringRef name) {
  return name.starts_with("quantize_") || name.starts_with("exclude_") ||
         name.ends_with("_bits") || name.ends_with("_qconfig_kwargs") ||
         llvm::is_contained({"submodules", "reduce_range", "tensorrt",
                             "custom_quantizable_module_types"},
                            name);
}

static std::string join(ArrayRef<StringAttr> names) {
  return llvm::join(SmallVector<StringRef>(names), ", ");
}

FailureOr<Recipe> ModifierReader::read() {
  if (!document.hasFailed() && isLLMCompressorRecipe(document))
    return readLLMCompressorRecipe(context, document);
  document.addVariables(document.getRoot());
  findModifiers(document.getRoot(), /*isStage=*/false);
  if (!modifier)
    document.fail(document.getRoot(), "the recipe has no QuantizationModifier");
  if (document.hasFailed())
    return failure();

  for (const YamlEntry &entry : document.readEntries(*modifier, "the modifier"))
    fields.try_emplace(entry.getName(), entry);
  bool isOld = llvm::any_of(fields.keys(), isOldField);
  readSchedule();
  std::optional<SmallVector<Rule, 0>> version1Rules;
  if (isOld) {
    readOldFields();
  } else {
    llvm::StringMap<YamlEntry> all = fields;
    readNewFields(/*isVersion1=*/true);
    version1Rules = std::exchange(recipe.rules, {});
    fields = std::move(all);
    readNewFields(/*isVersion1=*/false);
  }
  leaveOut(take("num_calibration_steps"));
  // QDQ's kernels fuse what they can, and round nothing in between.
  take("model_fuse_fn_name");
  take("model_fuse_fn_kwargs");
  for (const YamlEntry &entry : document.readEntries(*modifier, "the modifier"))
    if (fields.contains(entry.getName()))
      document.fail(entry.key, Twine(isOld ? "an old-style" : "a") +
                                   " QuantizationModifier has no field '" +
                                   entry.getName() + "'");
  Location loc = document.locate(modifier->Mark());
  if (document.hasFailed() || failed(recipe.schedule.verify(loc)))
    return failure();

  recipe.defaults.weights.observer = recipe.defaults.activations.observer =
      Observer::MovingAverage;
  recipe.defaults.activations.calibrated = true;
  recipe.defaults.weights.keepsZeros =
      llvm::any_of(otherModifiers, [](StringRef name) {
        return name.contains("Pruning") || name.contains("SparseGPT");
      });
  if (!otherModifiers.empty())
    emitWarning(loc) << "QDQ does not apply the recipe's other modifiers: "
                     << join(otherModifiers.getArrayRef());
  if (!otherSettings.empty())
    emitWarning(loc) << "QDQ does not apply these settings of the modifier: "
                     << join(otherSettings.getArrayRef());
  if (version1Rules) {
    auto version1 = std::make_shared<Recipe>(recipe);
    version1->rules = std::move(*version1Rules);
    recipe.version1 = std::move(version1);
  }
  return recipe;
}

FailureOr<Recipe> qdq::readSparseMLRecipe(MLIRContext *context, StringRef text,
                                          StringRef path) {
  return ModifierReader(context, text, path).read();
}

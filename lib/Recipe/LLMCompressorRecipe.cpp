//===- LLMCompressorRecipe.cpp - llm-compressor's recipes -----------------===//

#include "LLMCompressorRecipe.h"
#include "Patterns.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// How llm-compressor quantizes one tensor, with its defaults.
struct TensorArguments {
  int64_t width = 8;
  std::string type = "int", strategy = {};
  int64_t groupSize = 0;
  bool isDynamic = false, isSymmetric = true;
};

struct GroupArguments {
  std::optional<TensorArguments> weights, inputs;
};

using Selector = std::function<bool(LayerKind, StringRef, StringRef)>;

class CompressorReader {
public:
  CompressorReader(MLIRContext *context, YamlDocument &document)
      : context(context), document(document) {}

  FailureOr<Recipe> read();

private:
  void readModifier(const YamlEntry &modifier);
  void readGroup(const YamlEntry &group, const Selector &isIgnored);
  void readCacheScheme(const YamlEntry &entry);
  std::optional<TensorArguments> readArguments(const YamlEntry &side);
  GroupArguments readSchemeName(const YAML::Node &name);
  std::vector<YAML::Node> readTargets(const YamlEntry &entry);
  Selector readTarget(const YAML::Node &target);
  SchemeEdit makeEdit(const std::optional<TensorArguments> &arguments,
                      bool isWeight, const YAML::Node &where);
  void addRules(ArrayRef<YAML::Node> targets, const GroupArguments &group,
                const Selector &isIgnored, const YAML::Node &where);
  void leaveOut(StringRef what) {
    unapplied.insert(StringAttr::get(context, what));
  }

  MLIRContext *context;
  YamlDocument &document;
  /// Later ones win: a path over a pattern, and that over a class.
  std::multimap<int, Rule> rules;
  bool quantizesCache = false, equalizes = false, usesGPTQ = false;
  double smoothing = 0;
  llvm::SetVector<StringAttr> unapplied;
};
} // namespace

/// They stand in groups, and those in stages.
static void collectModifiers(const YAML::Node &node, int depth,
                             std::vector<YamlEntry> &found) {
  if (!node.IsMap() || depth > 2)
    return;
  for (const auto &pair : node) {
    if (StringRef(pair.first.Scalar()).ends_with("Modifier"))
      found.push_back({pair.first, pair.second});
    else
      collectModifiers(pair.second, depth + 1, found);
  }
}

static bool hasField(const YAML::Node &modifier, ArrayRef<StringRef> names) {
  return modifier.IsMap() && llvm::any_of(modifier, [&](const auto &field) {
           return llvm::is_contained(names, field.first.Scalar());
         });
}

bool qdq::isLLMCompressorRecipe(YamlDocument &document) {
  std::vector<YamlEntry> modifiers;
  collectModifiers(document.getRoot(), 0, modifiers);
  // SparseML's last releases have a GPTQModifier too.
  auto isSparseMLs = [](const YamlEntry &each) {
    return hasField(each.value,
                    {"scheme_overrides", "post_oneshot_calibration"});
  };
  if (llvm::any_of(modifiers, isSparseMLs))
    return false;
  return llvm::any_of(modifiers, [](const YamlEntry &each) {
    std::string scheme;
    if (hasField(each.value, {"scheme"}))
      scheme = each.value["scheme"].Scalar();
    return scheme.find_first_of("48") != std::string::npos ||
           hasField(each.value, {"config_groups", "kv_cache_scheme"});
  });
}

std::optional<TensorArguments>
CompressorReader::readArguments(const YamlEntry &side) {
  if (side.value.IsNull())
    return std::nullopt;
  TensorArguments arguments;
  auto readCount = [&](const YamlEntry &entry, int64_t least, int64_t most) {
    double count = document.readNumber(entry);
    if (count != std::clamp<double>(std::floor(count), least, most))
      document.fail(entry.key, "'" + entry.getName() +
                                   "' must be a whole number from " +
                                   Twine(least) + " to " + Twine(most));
    return static_cast<int64_t>(std::clamp<double>(count, least, most));
  };
  for (const YamlEntry &entry :
       document.readEntries(side.value, side.getName())) {
    StringRef name = entry.getName();
    std::string text = StringRef(entry.value.Scalar()).lower();
    if (entry.value.IsNull())
      continue;
    if (name == "num_bits")
      arguments.width = readCount(entry, 2, 8);
    else if (name == "group_size")
      arguments.groupSize = readCount(entry, -1, kLongestGroup);
    else if (name == "type")
      arguments.type = text;
    else if (name == "strategy")
      arguments.strategy = text;
    else if (name == "symmetric")
      arguments.isSymmetric = document.readBool(entry);
    else if (name == "dynamic")
      arguments.isDynamic = text == "local" || document.readBool(entry);
    else if (name == "observer" && !StringRef(text).ends_with("minmax"))
      leaveOut("the observer " + text);
    else if (!llvm::is_contained({"actorder", "observer", "observer_kwargs",
                                  "block_structure", "scale_dtype", "zp_dtype"},
                                 name))
      document.fail(entry.key, "unknown key '" + name +
                                   "'; the keys are num_bits, type, symmetric, "
                                   "strategy, group_size, dynamic");
  }
  if (arguments.strategy.empty())
    arguments.strategy = arguments.groupSize > 0   ? "group"
                         : arguments.groupSize < 0 ? "channel"
                                                   : "tensor";
  return arguments;
}

GroupArguments CompressorReader::readSchemeName(const YAML::Node &name) {
  TensorArguments tokens{8, "int", "token", 0, /*isDynamic=*/true};
  TensorArguments floatTokens{8, "float", "token", 0, /*isDynamic=*/true};
  TensorArguments fp8{8, "float", "tensor"};
  TensorArguments nvfp4{4, "float", "tensor_group", 16, /*isDynamic=*/true};
  TensorArguments int4{4, "int", "group", 128}, int8{8, "int", "channel"};
  TensorArguments mxfp4{4, "float", "group", 32, /*isDynamic=*/true};
  TensorArguments mxfp8{8, "float", "group", 32, /*isDynamic=*/true};
  const std::map<std::string, GroupArguments> schemes = {
      {"FP8", {fp8, fp8}},
      {"FP8_DYNAMIC", {{{8, "float", "channel"}}, floatTokens}},
      {"INT8", {int8, tokens}},
      {"MXFP4", {mxfp4, mxfp4}},
      {"MXFP4A16", {mxfp4, {}}},
      {"MXFP8", {mxfp8, mxfp8}},
      {"MXFP8A16", {mxfp8, {}}},
      {"NVFP4", {nvfp4, nvfp4}},
      {"NVFP4A16", {nvfp4, {}}},
      {"UNQUANTIZED", {}},
      {"W4A16", {int4, {}}},
      {"W4A16_ASYM", {{{4, "int", "group", 128, false, false}}, {}}},
      {"W4A8", {int4, tokens}},
      {"W4AFP8", {int4, floatTokens}},
      {"W8A16", {{{8, "int", "group", 128}}, {}}},
      {"W8A8", {int8, tokens}}};
  auto found = schemes.find(StringRef(name.Scalar()).upper());
  if (found != schemes.end())
    return found->second;
  document.fail(name, "QDQ has no scheme '" + name.Scalar() + "', but " +
                          llvm::join(llvm::make_first_range(schemes), ", "));
  return {};
}

SchemeEdit
CompressorReader::makeEdit(const std::optional<TensorArguments> &arguments,
                           bool isWeight, const YAML::Node &where) {
  SchemeEdit edit;
  edit.format = FormatAttr();
  if (!arguments)
    return edit;
  auto [width, type, strategy, groupSize, isDynamic, isSymmetric] = *arguments;
  bool hasGroups = strategy == "group" || strategy == "tensor_group";
  if (!hasGroups && strategy != "tensor" &&
      strategy != (isWeight ? "channel" : "token"))
    document.fail(where, "QDQ has no strategy '" + strategy + "' for " +
                             (isWeight ? "weights" : "activations"));
  if (hasGroups && groupSize < 1)
    document.fail(where, "the strategy '" + strategy + "' needs a group_size");
  std::string format;
  if (type == "int" && strategy != "tensor_group")
    format = "int" + std::to_string(width);
  else if (type == "float" && width == 4 && hasGroups)
    format = strategy == "group" ? "mxfp4" : "nvfp4";
  else if (type == "float" && width == 8 && strategy != "tensor_group")
    format = hasGroups && groupSize == 32 ? "mxfp8" : "fp8_e4m3";
  else
    document.fail(where, "QDQ has no format of the type '" + type + "' with " +
                             Twine(width) + " bits and the strategy '" +
                             strategy + "'");
  if (document.hasFailed())
    return edit;
  edit.format = lookupFormat(format, document.locate(where.Mark()));
  edit.symmetric = isSymmetric;
  edit.perRow = strategy != "tensor";
  edit.groupSize = hasGroups ? groupSize : 0;
  edit.calibrated = !isWeight && !isDynamic && strategy == "tensor";
  return edit;
}

std::vector<YAML::Node> CompressorReader::readTargets(const YamlEntry &entry) {
  return entry.value.IsScalar() ? std::vector{entry.value}
                                : document.readNames(entry);
}

Selector CompressorReader::readTarget(const YAML::Node &target) {
  const std::string &text = target.Scalar();
  if (!StringRef(text).starts_with("re:"))
    return [=](LayerKind kind, StringRef path, StringRef type) {
      // llm-compressor makes a linear layer of each expert.
      return path == text || type == text ||
             (text == "Linear" && kind == LayerKind::Linear &&
              type.ends_with("Experts"));
    };
  try {
    return [pattern = compilePattern(StringRef(text).drop_front(3))](
               LayerKind, StringRef path, StringRef) {
      return std::regex_search(std::wstring(path.begin(), path.end()), pattern,
                               std::regex_constants::match_continuous);
    };
  } catch (const std::regex_error &error) {
    document.fail(target, "bad pattern '" + text + "': " + error.what());
    return [](LayerKind, StringRef, StringRef) { return false; };
  }
}

void CompressorReader::addRules(ArrayRef<YAML::Node> targets,
                                const GroupArguments &group,
                                const Selector &isIgnored,
                                const YAML::Node &where) {
  for (const YAML::Node &target : targets) {
    StringRef text = target.Scalar();
    Rule rule(document.locate(target.Mark().is_null() ? where.Mark()
                                                      : target.Mark()));
    rule.weights = makeEdit(group.weights, /*isWeight=*/true, where);
    rule.activations = makeEdit(group.inputs, /*isWeight=*/false, where);
    rule.selects = [isIgnored, isTarget = readTarget(target)](
                       LayerKind kind, StringRef path, StringRef type) {
      return kind != LayerKind::Matmul && isTarget(kind, path, type) &&
             !isIgnored(kind, path, type);
    };
    int rank = text.starts_with("re:") ? 1 : llvm::isUpper(text[0]) ? 0 : 2;
    rules.emplace(rank, std::move(rule));
  }
}

void CompressorReader::readGroup(const YamlEntry &group,
                                 const Selector &isIgnored) {
  if (group.value.IsSequence())
    return addRules(readTargets(group), readSchemeName(group.key), isIgnored,
                    group.key);
  GroupArguments arguments;
  std::vector<YAML::Node> targets;
  for (const YamlEntry &entry : document.readEntries(group.value, "a group")) {
    StringRef name = entry.getName();
    if (name == "weights")
      arguments.weights = readArguments(entry);
    else if (name == "input_activations")
      arguments.inputs = readArguments(entry);
    else if (name == "targets")
      targets = readTargets(entry);
    else if (name == "output_activations" && !entry.value.IsNull())
      leaveOut(name);
    else if (name != "output_activations" && name != "format")
      document.fail(entry.key, "unknown key '" + name +
                                   "'; the keys are targets, weights, "
                                   "input_activations, output_activations");
  }
  if (targets.empty())
    document.fail(group.key, "the group has no targets");
  if (!document.hasFailed())
    addRules(targets, arguments, isIgnored, group.key);
}

void CompressorReader::readCacheScheme(const YamlEntry &entry) {
  std::optional<TensorArguments> cache = readArguments(entry);
  quantizesCache = cache.has_value();
  if (cache && (cache->type != "int" || cache->width != 8))
    leaveOut("the format of kv_cache_scheme, for which it takes int8");
}

void CompressorReader::readModifier(const YamlEntry &modifier) {
  StringRef kind = modifier.getName();
  std::map<std::string, YamlEntry> fields;
  for (const YamlEntry &entry : document.readEntries(modifier.value, kind))
    if (!entry.value.IsNull())
      fields.emplace(entry.getName(), entry);
  auto take = [&](const char *name) -> std::optional<YamlEntry> {
    auto field = fields.extract(name);
    return field ? std::optional(field.mapped()) : std::nullopt;
  };
  if (kind == "SmoothQuantModifier") {
    std::optional<YamlEntry> strength = take("smoothing_strength");
    smoothing = strength ? document.readNumber(*strength) : 0.5;
    if (smoothing < 0 || smoothing > 1)
      document.fail(modifier.key, "'smoothing_strength' must be from 0 to 1");
    return;
  }
  if (!llvm::is_contained(
          {"QuantizationModifier", "GPTQModifier", "AWQModifier"}, kind))
    return leaveOut(kind);
  equalizes |= kind == "AWQModifier";

  std::vector<Selector> ignored;
  if (std::optional<YamlEntry> names = take("ignore"))
    for (const YAML::Node &name : readTargets(*names))
      ignored.push_back(readTarget(name));
  Selector isIgnored = [ignored](LayerKind layer, StringRef path,
                                 StringRef type) {
    return llvm::any_of(
        ignored, [&](const Selector &each) { return each(layer, path, type); });
  };
  std::multimap<int, Rule> before = std::exchange(rules, {});
  std::optional<YamlEntry> targets = take("targets"), scheme = take("scheme");
  if (scheme && scheme->value.IsScalar()) {
    std::vector<YAML::Node> names =
        targets ? readTargets(*targets) : std::vector{YAML::Node("Linear")};
    GroupArguments arguments = readSchemeName(scheme->value);
    if (!document.hasFailed())
      addRules(names, arguments, isIgnored, scheme->key);
    scheme.reset();
  }
  for (const std::optional<YamlEntry> &groups : {scheme, take("config_groups")})
    for (const YamlEntry &group : document.readEntries(
             groups ? groups->value : YAML::Node(), "the groups"))
      readGroup(group, isIgnored);
  // Without schemes of its own, GPTQ rounds by those of the other modifiers.
  usesGPTQ |= kind == "GPTQModifier" && rules.empty();
  for (auto &[rank, rule] : rules)
    rule.weights.methods.usesGPTQ = kind == "GPTQModifier";
  before.merge(rules);
  rules = std::move(before);

  if (std::optional<YamlEntry> cache = take("kv_cache_scheme"))
    readCacheScheme(*cache);
  // These only steer the solvers, and QDQ has its own.
  for (const char *name :
       {"actorder", "block_size", "dampening_frac", "duo_scaling", "mappings",
        "n_grid", "offload_device", "offload_hessians", "sequential_targets",
        "sequential_update", "bypass_divisibility_checks"})
    take(name);
  for (const auto &[name, entry] : fields)
    document.fail(entry.key, "a " + kind + " has no field '" + name + "'");
}

FailureOr<Recipe> CompressorReader::read() {
  std::vector<YamlEntry> modifiers;
  collectModifiers(document.getRoot(), 0, modifiers);
  for (const YamlEntry &modifier : modifiers)
    readModifier(modifier);
  if (rules.empty() && !quantizesCache)
    document.fail(modifiers[0].key,
                  "no modifier has a scheme or config_groups");
  if (document.hasFailed())
    return failure();

  Recipe recipe;
  recipe.quantizesCache = quantizesCache;
  recipe.defaults.activations.observer = Observer::MovingAverage;
  for (auto &[rank, rule] : rules) {
    if (usesGPTQ)
      rule.weights.methods.usesGPTQ = true;
    if (smoothing > 0 && *rule.activations.format)
      rule.activations.smoothing = smoothing;
    else if (equalizes || smoothing > 0)
      rule.activations.methods.equalizes = true;
    recipe.rules.push_back(std::move(rule));
  }
  if (!unapplied.empty())
    emitWarning(document.locate(modifiers[0].key.Mark()))
        << "QDQ does not apply these parts of the recipe: "
        << llvm::join(SmallVector<StringRef>(unapplied.getArrayRef()), "; ");
  return recipe;
}

FailureOr<Recipe> qdq::readLLMCompressorRecipe(MLIRContext *context,
                                               YamlDocument &document) {
  return CompressorReader(context, document).read();
}

//===- TomlRecipe.cpp - QDQ's own recipe syntax ---------------------------===//

#include "MaseConfig.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;

/// Dotted keys nest tables, and the parser recurses once per level.
static constexpr size_t kMaxDotsPerLine = 1000;

namespace {
class RecipeReader {
public:
  RecipeReader(MLIRContext *context, StringRef path)
      : context(context), path(path) {}

  FailureOr<Recipe> read(StringRef text);

private:
  using KeyReader =
      std::pair<StringRef, function_ref<LogicalResult(const toml::node &)>>;

  Location locate(const toml::source_region &where) const {
    return FileLineColLoc::get(context, path, where.begin.line,
                               where.begin.column);
  }
  InFlightDiagnostic emitErrorAt(const toml::node &node) const {
    return emitError(locate(node.source()));
  }

  LogicalResult readTable(const toml::node &node, StringRef what,
                          ArrayRef<KeyReader> keys);
  LogicalResult readString(const toml::node &node, StringRef key,
                           StringAttr &result);
  template <typename T>
  LogicalResult readChoice(const toml::node &node, StringRef key,
                           ArrayRef<std::pair<StringRef, T>> choices,
                           std::optional<T> &result);
  LogicalResult readBool(const toml::node &node, StringRef key,
                         std::optional<bool> &result);
  LogicalResult readNumber(const toml::node &node, StringRef key,
                           std::optional<double> &result);
  LogicalResult readFormat(const toml::node &node, SchemeEdit &edit);
  LogicalResult readScheme(const toml::node &node, bool isWeight,
                           SchemeEdit &edit);
  LogicalResult readClipping(const toml::table &table, SchemeEdit &edit);
  LogicalResult readPattern(const toml::node &node, Rule &rule);
  LogicalResult readLayers(const toml::node &node, Rule &rule);
  LogicalResult readRule(const toml::node &node, Rule &rule);
  LogicalResult readSchedule(const toml::node &node, Schedule &schedule);

  MLIRContext *context;
  StringRef path;
};
} // namespace

LogicalResult RecipeReader::readTable(const toml::node &node, StringRef what,
                                      ArrayRef<KeyReader> keys) {
  if (!node.is_table())
    return emitErrorAt(node) << what << " must be a table";
  for (const auto &entry : *node.as_table()) {
    StringRef name = entry.first.str();
    const KeyReader *key = llvm::find_if(
        keys, [&](const KeyReader &known) { return known.first == name; });
    if (key == keys.end())
      return emitError(locate(entry.first.source()))
             << "unknown key '" << name << "' in " << what << "; the keys are "
             << llvm::join(llvm::make_first_range(keys), ", ");
    if (failed(key->second(entry.second)))
      return failure();
  }
  return success();
}

LogicalResult RecipeReader::readString(const toml::node &node, StringRef key,
                                       StringAttr &result) {
  if (!node.is_string())
    return emitErrorAt(node) << "'" << key << "' must be a string";
  result = StringAttr::get(context, StringRef(node.as_string()->get()).trim());
  return success();
}

template <typename T>
LogicalResult
RecipeReader::readChoice(const toml::node &node, StringRef key,
                         ArrayRef<std::pair<StringRef, T>> choices,
                         std::optional<T> &result) {
  StringAttr text;
  if (failed(readString(node, key, text)))
    return failure();
  for (const auto &[name, value] : choices) {
    if (name.equals_insensitive(text)) {
      result = value;
      return success();
    }
  }
  return emitErrorAt(node) << "unknown " << key << " " << text
                           << "; the choices are "
                           << llvm::join(llvm::make_first_range(choices), ", ");
}

LogicalResult RecipeReader::readBool(const toml::node &node, StringRef key,
                                     std::optional<bool> &result) {
  if (!node.is_boolean())
    return emitErrorAt(node) << "'" << key << "' must be true or false";
  result = node.as_boolean()->get();
  return success();
}

LogicalResult RecipeReader::readNumber(const toml::node &node, StringRef key,
                                       std::optional<double> &result) {
  result = node.value<double>();
  if (!result || !std::isfinite(*result) || *result < 0)
    return emitErrorAt(node) << "'" << key << "' must be a number, 0 or more";
  return success();
}

LogicalResult RecipeReader::readFormat(const toml::node &node,
                                       SchemeEdit &edit) {
  StringAttr text;
  if (failed(readString(node, "format", text)))
    return failure();
  edit.isBF16 = text.getValue().equals_insensitive("bf16");
  if (edit.isBF16 || text.getValue().equals_insensitive("float")) {
    edit.format = FormatAttr();
    return success();
  }
  FormatAttr format = lookupFormat(text, locate(node.source()), ", float");
  edit.format = format;
  return success(format != nullptr);
}

LogicalResult RecipeReader::readClipping(const toml::table &table,
                                         SchemeEdit &edit) {
  constexpr double kDefaultPercentile = 99.99;
  const toml::node *name = table.get("calibration"),
                   *number = table.get("percentile");
  using Method = std::optional<ClippingMethod>;
  std::optional<Method> chosen = ClippingMethod::Percentile;
  if (name &&
      failed(readChoice<Method>(*name, "calibration",
                                {{"min-max", std::nullopt},
                                 {"percentile", ClippingMethod::Percentile},
                                 {"mse", ClippingMethod::MSE},
                                 {"entropy", ClippingMethod::Entropy}},
                                chosen)))
    return failure();
  std::optional<double> percentile = kDefaultPercentile;
  if (number && failed(readNumber(*number, "percentile", percentile)))
    return failure();
  Method method = chosen.value_or(std::nullopt);
  if (number && method != ClippingMethod::Percentile)
    return emitErrorAt(*number)
           << "'percentile' needs calibration = \"percentile\"";
  edit.clipping = nullptr;
  if (!method)
    return success();
  FloatAttr share;
  if (method == ClippingMethod::Percentile)
    share = Builder(context).getF64FloatAttr(percentile.value_or(0));
  edit.clipping = ClippingAttr::getChecked(
      [&] { return emitErrorAt(number ? *number : table); }, context, *method,
      share);
  return success(*edit.clipping != nullptr);
}

LogicalResult RecipeReader::readScheme(const toml::node &node, bool isWeight,
                                       SchemeEdit &edit) {
  if (node.is_string())
    return readFormat(node, edit);
  auto format = [&](const toml::node &n) { return readFormat(n, edit); };
  auto symmetric = [&](const toml::node &n) {
    return readBool(n, "symmetric", edit.symmetric);
  };
  auto granularity = [&](const toml::node &n) {
    edit.groupSize = 0;
    return readChoice<bool>(
        n, "granularity", {{"channel", true}, {"tensor", false}}, edit.perRow);
  };
  auto groupSize = [&](const toml::node &n) -> LogicalResult {
    const toml::table &table = *node.as_table();
    edit.groupSize = n.value_exact<int64_t>();
    if (!(edit.groupSize > 0 && edit.groupSize <= kLongestGroup))
      return emitErrorAt(n)
             << "'group_size' must be an integer from 1 to " << kLongestGroup;
    if (table.contains("granularity"))
      return emitErrorAt(n) << "give either 'granularity' or 'group_size'";
    return success();
  };
  auto range = [&](const toml::node &n) {
    enum Range : uint8_t { Calibrated, Dynamic, Pixel };
    std::optional<Range> stated;
    LogicalResult result = readChoice<Range>(
        n, "range",
        {{"calibrated", Calibrated}, {"dynamic", Dynamic}, {"pixel", Pixel}},
        stated);
    edit.calibrated = stated == Calibrated;
    edit.perRow = stated != Calibrated;
    edit.perPixel = stated == Pixel;
    return result;
  };
  auto observer = [&](const toml::node &n) {
    SmallVector<std::pair<StringRef, Observer>> choices = {
        {"latest", Observer::Latest},
        {"min-max", Observer::MinMax},
        {"moving-average", Observer::MovingAverage},
        {"learned", Observer::Learned}};
    if (!isWeight)
      choices.emplace_back("histogram", Observer::Histogram);
    return readChoice<Observer>(n, "observer", choices, edit.observer);
  };
  auto momentum = [&](const toml::node &n) -> LogicalResult {
    edit.momentum = n.value<double>();
    if (edit.momentum > 0 && edit.momentum <= 1)
      return success();
    return emitErrorAt(n) << "'momentum' must be above 0, and at most 1";
  };
  auto keepZeros = [&](const toml::node &n) {
    return readBool(n, "keep_zeros", edit.keepsZeros);
  };
  auto rounding = [&](const toml::node &n) {
    return readChoice<bool>(n, "rounding", {{"nearest", false}, {"gptq", true}},
                            edit.methods.usesGPTQ);
  };
  auto scales = [&](const toml::node &n) {
    return readChoice<bool>(n, "scales", {{"min-max", false}, {"search", true}},
                            edit.methods.searchesScales);
  };
  auto biasCorrection = [&](const toml::node &n) {
    return readBool(n, "bias_correction", edit.methods.correctsBias);
  };
  auto equalize = [&](const toml::node &n) {
    return readBool(n, "equalize", edit.methods.equalizes);
  };
  auto rotation = [&](const toml::node &n) -> LogicalResult {
    int64_t size = n.value_exact<int64_t>().value_or(-1);
    edit.methods.rotation = size;
    if (size == 0 || RotateOp::isValidSize(size))
      return success();
    return emitErrorAt(n) << "'rotation' must be 0, 4, 16, 64 or 256";
  };
  auto clipping = [&](const toml::node &) {
    return readClipping(*node.as_table(), edit);
  };
  auto smoothing = [&](const toml::node &n) -> LogicalResult {
    edit.smoothing = n.value<double>();
    if (edit.smoothing >= 0 && edit.smoothing <= 1)
      return success();
    return emitErrorAt(n) << "'smoothing' must be a number from 0 to 1";
  };
  SmallVector<KeyReader> keys = {{"format", format},
                                 {"symmetric", symmetric},
                                 isWeight
                                     ? KeyReader("granularity", granularity)
                                     : KeyReader("range", range),
                                 {"observer", observer},
                                 {"momentum", momentum}};
  if (isWeight)
    keys.emplace_back("keep_zeros", keepZeros);
  keys.emplace_back("group_size", groupSize);
  if (isWeight)
    keys.append({{"rounding", rounding},
                 {"scales", scales},
                 {"bias_correction", biasCorrection}});
  else
    keys.append({{"calibration", clipping},
                 {"percentile", clipping},
                 {"smoothing", smoothing},
                 {"equalize", equalize},
                 {"rotation", rotation}});
  if (failed(readTable(node, isWeight ? "'weights'" : "'activations'", keys)))
    return failure();
  Scheme stated;
  edit.applyTo(stated);
  if (stated.calibrated &&
      (stated.format ? stated.isStateless() : stated.groupSize > 0))
    return emitErrorAt(node) << "a calibrated range needs a format that takes "
                             << "any scale, and no groups";
  if (stated.clipping && edit.calibrated == false)
    return emitErrorAt(node) << "a dynamic range takes no 'calibration'";
  return success();
}

LogicalResult RecipeReader::readPattern(const toml::node &node, Rule &rule) {
  // The glob refers to its text, which the context keeps alive.
  StringAttr text;
  if (failed(readString(node, "pattern", text)))
    return failure();
  auto glob = llvm::GlobPattern::create(text, /*MaxSubPatterns=*/1024);
  if (!glob)
    return emitErrorAt(node) << "bad pattern " << text << ": "
                             << llvm::toString(glob.takeError());
  rule.pattern = std::move(*glob);
  return success();
}

LogicalResult RecipeReader::readLayers(const toml::node &node, Rule &rule) {
  const toml::array *names = node.as_array();
  if (!names || !names->is_homogeneous(toml::node_type::string))
    return emitErrorAt(node) << "'layers' must be a list of one or more names";
  for (const toml::node &name : *names)
    rule.layers.insert(name.as_string()->get());
  return success();
}

LogicalResult RecipeReader::readRule(const toml::node &node, Rule &rule) {
  using Node = const toml::node &;
  auto choice = [](LayerKind kind) {
    return std::pair(stringifyLayerKind(kind), kind);
  };
  std::optional<bool> skip;
  if (failed(readTable(
          node, "a rule",
          {{"op",
            [&](Node n) {
              return readChoice<LayerKind>(
                  n, "op",
                  {choice(LayerKind::Linear), choice(LayerKind::Matmul),
                   choice(LayerKind::Embedding), choice(LayerKind::Conv)},
                  rule.kind);
            }},
           {"module",
            [&](Node n) {
              return readString(n, "module", rule.module.emplace());
            }},
           {"pattern", [&](Node n) { return readPattern(n, rule); }},
           {"layers", [&](Node n) { return readLayers(n, rule); }},
           {"weights",
            [&](Node n) { return readScheme(n, true, rule.weights); }},
           {"activations",
            [&](Node n) { return readScheme(n, false, rule.activations); }},
           {"skip", [&](Node n) { return readBool(n, "skip", skip); }}})))
    return failure();

  const toml::table &table = *node.as_table();
  bool setsScheme = table.contains("weights") || table.contains("activations");
  if (skip.value_or(false) == setsScheme)
    return emitErrorAt(node) << "a rule needs either 'skip = true', or "
                                "'weights' or 'activations'";
  if (!setsScheme)
    rule.weights.format = rule.activations.format = FormatAttr();
  return success();
}

LogicalResult RecipeReader::readSchedule(const toml::node &node,
                                         Schedule &schedule) {
  using Node = const toml::node &;
  std::optional<double> start;
  if (failed(readTable(
          node, "'schedule'",
          {{"start", [&](Node n) { return readNumber(n, "start", start); }},
           {"freeze_ranges",
            [&](Node n) {
              return readNumber(n, "freeze_ranges", schedule.freezeRanges);
            }},
           {"freeze_batch_norm", [&](Node n) {
              return readNumber(n, "freeze_batch_norm",
                                schedule.freezeBatchNorm);
            }}})))
    return failure();
  schedule.start = start.value_or(0);
  return schedule.verify(locate(node.source()));
}

FailureOr<Recipe> RecipeReader::read(StringRef text) {
  SmallVector<StringRef> lines(llvm::split(text, '\n'));
  for (auto [index, line] : llvm::enumerate(lines))
    if (line.count('.') > kMaxDotsPerLine)
      return emitError(FileLineColLoc::get(context, path, index + 1, 1))
             << "a line of a recipe may hold " << kMaxDotsPerLine << " dots";
  toml::parse_result parsed = toml::parse(std::string_view(text));
  if (!parsed)
    return emitError(locate(parsed.error().source()))
           << "the recipe is not valid UTF-8 TOML: "
           << StringRef(parsed.error().description());

  if (parsed.table().empty())
    return emitError(FileLineColLoc::get(context, path, 1, 1),
                     "the recipe is empty");

  if (parsed.table().contains("passes"))
    return readMaseConfig(context, parsed.table(), path);

  using Node = const toml::node &;
  Recipe recipe;
  std::optional<LayerSchemes> base = lookupPreset(context, "w8a8");
  SchemeEdit weights, activations;
  auto readBase = [&](Node node) -> LogicalResult {
    StringAttr name;
    if (failed(readString(node, "base", name)))
      return failure();
    base = lookupPreset(context, name);
    if (base)
      return success();
    return emitErrorAt(node) << "unknown preset " << name
                             << "; the presets are " << listPresets();
  };
  auto readRules = [&](Node node) -> LogicalResult {
    if (!node.is_array())
      return emitErrorAt(node) << "a rule starts with [[rule]]";
    for (Node item : *node.as_array())
      if (failed(
              readRule(item, recipe.rules.emplace_back(locate(item.source())))))
        return failure();
    return success();
  };
  std::optional<bool> quantizesCache;
  auto readCache = [&](Node node) {
    return readChoice<bool>(node, "kv_cache",
                            {{"float", false}, {"int8", true}}, quantizesCache);
  };
  if (failed(readTable(
          parsed.table(), "the recipe",
          {{"base", readBase},
           {"weights", [&](Node n) { return readScheme(n, true, weights); }},
           {"activations",
            [&](Node n) { return readScheme(n, false, activations); }},
           {"rule", readRules},
           {"schedule",
            [&](Node n) { return readSchedule(n, recipe.schedule); }},
           {"kv_cache", readCache}})) ||
      !base)
    return failure();

  recipe.quantizesCache = quantizesCache.value_or(false);
  recipe.defaults = *base;
  weights.applyTo(recipe.defaults.weights);
  activations.applyTo(recipe.defaults.activations);
  return recipe;
}

FailureOr<Recipe> qdq::readTomlRecipe(MLIRContext *context, StringRef text,
                                      StringRef path) {
  return RecipeReader(context, path).read(text);
}

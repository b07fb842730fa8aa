//===- MaseConfig.cpp - MASE's TOML configs as recipes --------------------===//

#include "MaseConfig.h"
#include "qdq/Recipe/Mase.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <regex>

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;

/// The library recurses over a pattern.
static constexpr size_t kLongestPattern = 1000;

/// Of wide characters, because LLD holds a `std::regex` that aborts instead of
/// throwing, and the linker may pick that one.
static std::wregex compilePattern(StringRef text) {
  // The library would let such a count overflow.
  if (llvm::Regex(R"([\{,][0-9]{10})").match(text))
    throw std::regex_error(std::regex_constants::error_complexity);
  // Only a back reference needs backtracking, which can take for ever.
  bool refersBack = llvm::any_of(StringRef("123456789"), [&](char digit) {
    return text.contains(std::string{'\\', digit});
  });
  return std::wregex(std::wstring(text.begin(), text.end()),
                     refersBack ? std::regex::ECMAScript
                                : std::regex_constants::__polynomial);
}

static constexpr StringLiteral kMaseOperators[] = {
    "add",        "batch_norm2d", "bmm",
    "conv1d",     "conv2d",       "convtranspose2d",
    "gelu",       "group_norm",   "instance_norm2d",
    "layer_norm", "linear",       "matmul",
    "mul",        "relu",         "rms_norm",
    "selu",       "softplus",     "sub",
    "tanh"};

static bool isNA(StringRef text) {
  return text.trim().equals_insensitive("NA");
}

/// "NA" is null, and what no parameter could be is an empty object.
static json::Value toParameter(const toml::node &node, bool isItem = false) {
  if (const auto *text = node.as_string())
    return isNA(text->get()) ? json::Value(nullptr) : text->get();
  if (node.is_boolean())
    return node.value_or(false);
  if (node.is_number())
    return node.value_or(0.0);
  if (!node.is_array() || isItem)
    return json::Object();
  json::Array items;
  for (const toml::node &item : *node.as_array())
    items.push_back(toParameter(item, /*isItem=*/true));
  return items;
}

namespace {
class MaseReader {
public:
  MaseReader(MLIRContext *context, StringRef path)
      : context(context), path(path) {}

  FailureOr<Recipe> read(const toml::table &config);

private:
  Location locate(const toml::node &node) const {
    toml::source_position where = node.source().begin;
    return FileLineColLoc::get(context, path, where.line, where.column);
  }
  LogicalResult readOperand(const toml::table &config, StringRef name,
                            StringRef prefix, Scheme &scheme);
  LogicalResult readSchemes(const toml::table &config, LayerSchemes &schemes);
  LogicalResult readSelector(StringRef selector, OperatorRule &rule);
  LogicalResult addRules(StringRef selector, const toml::node &node);

  MLIRContext *context;
  StringRef path;
  std::string by;
  Recipe recipe;
  /// Of the config that is being read.
  SmallVector<std::string> unusedKeys;
};
} // namespace

/// An operand without any parameter stays in float.
LogicalResult MaseReader::readOperand(const toml::table &config, StringRef name,
                                      StringRef prefix, Scheme &scheme) {
  json::Object params;
  for (const auto &[key, value] : config)
    if (StringRef rest = key.str(); rest.consume_front(prefix)) {
      params[rest == "max" ? "maximum" : rest.str()] = toParameter(value);
      llvm::erase(unusedKeys, key.str());
    }
  if (params.empty())
    return success();
  if (name == "binary" || name == "ternary")
    params.erase("width");
  if (name == "block_fp")
    params.try_emplace("skip_first_dim", prefix == "data_in_");
  FailureOr<Scheme> read = getMaseScheme(name, params, locate(config), prefix);
  if (failed(read))
    return failure();
  scheme = *read;
  for (const auto &[key, value] : params)
    if (!value.getAsNull())
      unusedKeys.push_back(prefix.str() + key.str());
  return success();
}

LogicalResult MaseReader::readSchemes(const toml::table &config,
                                      LayerSchemes &schemes) {
  std::optional<std::string> stated = config["name"].value_exact<std::string>();
  if (!stated)
    return emitError(locate(config),
                     "a config needs the 'name' of a quantizer, "
                     "or \"NA\" for none");
  json::Value bypass =
      config.contains("bypass") ? toParameter(*config.get("bypass")) : nullptr;
  if (!bypass.getAsNull() && !bypass.getAsBoolean())
    return emitError(locate(config), "'bypass' must be true or false");
  if (isNA(*stated) || bypass == true)
    return success();
  std::string name = StringRef(*stated).trim().lower();
  if (name == "mxint")
    return emitError(locate(config))
           << "mxint is no name in a MASE config; a recipe of QDQ's own has it "
           << "as the format block<int, element_bits, scale_bits>";

  unusedKeys.clear();
  for (const auto &[key, value] : config)
    if (json::Value parameter = toParameter(value);
        key != "name" && parameter != false && !parameter.getAsNull())
      unusedKeys.emplace_back(key.str());
  if (failed(readOperand(config, name, "data_in_", schemes.activations)) ||
      failed(readOperand(config, name, "weight_", schemes.weights)) ||
      failed(readOperand(config, name, "bias_", schemes.biases)))
    return failure();
  if (!schemes.activations.format && !schemes.weights.format &&
      !schemes.biases.format) {
    // An unknown name is the better message.
    json::Object none;
    if (succeeded(getMaseScheme(name, none, locate(config), "data_in_")))
      emitError(locate(config), "the config has no key that starts with "
                                "data_in_, weight_ or bias_");
    return failure();
  }
  llvm::sort(unusedKeys);
  if (!unusedKeys.empty())
    emitWarning(locate(config)) << "QDQ does not apply these keys to " << name
                                << ": " << llvm::join(unusedKeys, ", ");
  return success();
}

LogicalResult MaseReader::readSelector(StringRef selector, OperatorRule &rule) {
  const LayerSchemes &schemes = rule.schemes;
  bool quantizes = schemes.activations.format || schemes.weights.format ||
                   schemes.biases.format;
  if (selector == "default") {
    rule.matches = [](StringRef, StringRef) { return true; };
  } else if (by == "type") {
    if (quantizes && !llvm::is_contained(kMaseOperators, selector.lower()))
      return emitError(rule.loc)
             << "QDQ lacks the MASE op '" << selector << "'; it has "
             << llvm::join(ArrayRef(kMaseOperators), ", ");
    rule.matches = [wanted = selector.lower()](StringRef op, StringRef) {
      return op == wanted;
    };
  } else if (by == "name") {
    rule.needsMatch = quantizes;
    rule.matches = [wanted = selector.str()](StringRef, StringRef node) {
      return node == wanted;
    };
  } else if (selector.size() > kLongestPattern) {
    return emitError(rule.loc)
           << "a pattern may have " << kLongestPattern << " characters";
  } else {
    try {
      rule.matches = [pattern = compilePattern(selector)](StringRef,
                                                          StringRef node) {
        return std::regex_match(std::wstring(node.begin(), node.end()),
                                pattern);
      };
    } catch (const std::regex_error &error) {
      return emitError(rule.loc)
             << "bad pattern '" << selector << "': " << error.what();
    }
  }
  return success();
}

LogicalResult MaseReader::addRules(StringRef selector, const toml::node &node) {
  const toml::table *config = node.at_path("config").as_table();
  if (!config)
    return emitError(locate(node))
           << "'" << selector << "' needs the table [passes.quantize."
           << selector
           << ".config]; a node's name has '_' in the place of each '.'";
  OperatorRule rule{locate(*config), nullptr, {}};
  if (failed(readSchemes(*config, rule.schemes)) ||
      failed(readSelector(selector, rule)))
    return failure();

  // MASE's integer ReLU takes its input as unsigned.
  OperatorRule ofRelu = rule;
  FormatAttr &input = ofRelu.schemes.activations.format;
  if (auto fixed = dyn_cast_if_present<FixedFormatAttr>(input)) {
    input = FixedFormatAttr::getChecked(
        [&] { return emitError(rule.loc); }, context, 0,
        fixed.getIntegerBits() + fixed.getSignBits(), fixed.getFractionBits(),
        fixed.getRound(), fixed.getOverflow(), true);
    if (!input)
      return failure();
    ofRelu.matches = [matches = rule.matches](StringRef op, StringRef node) {
      return op == "relu" && matches(op, node);
    };
    ofRelu.needsMatch = false;
    recipe.operatorRules.push_back(std::move(ofRelu));
  }
  recipe.operatorRules.push_back(std::move(rule));
  return success();
}

FailureOr<Recipe> MaseReader::read(const toml::table &config) {
  const toml::table *pass = config["passes"]["quantize"].as_table();
  if (!pass)
    return emitError(locate(*config.get("passes")),
                     "a MASE config needs the table [passes.quantize]");
  by = StringRef((*pass)["by"].value_or(std::string())).trim().lower();
  if (by != "type" && by != "name" && by != "regex_name")
    return emitError(locate(*pass),
                     "'by' must be \"type\", \"name\" or \"regex_name\"");

  SmallVector<std::pair<StringRef, const toml::node *>> selectors;
  for (const auto &[key, node] : *pass)
    if (node.is_table())
      selectors.emplace_back(key.str(), &node);
  if (selectors.empty())
    return emitError(locate(*pass), "[passes.quantize] selects nothing");
  // In the order of the file, but with the default last.
  llvm::sort(selectors, [](const auto &lhs, const auto &rhs) {
    return std::pair(lhs.first == "default", lhs.second->source().begin) <
           std::pair(rhs.first == "default", rhs.second->source().begin);
  });
  for (auto [selector, node] : selectors)
    if (failed(addRules(selector, *node)))
      return failure();
  return std::move(recipe);
}

FailureOr<Recipe> qdq::readMaseConfig(MLIRContext *context,
                                      const toml::table &config,
                                      StringRef path) {
  return MaseReader(context, path).read(config);
}

//===- MaseConfig.cpp - MASE's TOML configs as recipes --------------------===//

#include "MaseConfig.h"
#include "MaseOperators.h"
#include "Patterns.h"
#include "qdq/Recipe/Mase.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;

/// The library recurses over a pattern.
static constexpr size_t kLongestPattern = 1000;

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
  FailureOr<bool> readFlag(const toml::table &config, StringRef key);
  LogicalResult readOperands(const toml::table &config, StringRef op,
                             MaseNodeConfig &result);
  FailureOr<MaseNodeConfig> readNodeConfig(const toml::table &config,
                                           StringRef op);
  LogicalResult readSelector(StringRef selector, bool quantizes,
                             OperatorRule &rule);
  LogicalResult addRules(StringRef selector, const toml::node &node);

  MLIRContext *context;
  StringRef path;
  std::string by;
  Recipe recipe, version1;
  /// Of the config that is being read.
  SmallVector<std::string> unusedKeys;
};
} // namespace

/// An operand without any parameter, or whose width is "NA", stays in float.
LogicalResult MaseReader::readOperand(const toml::table &config, StringRef name,
                                      StringRef prefix, Scheme &scheme) {
  json::Object params;
  for (const auto &[key, value] : config)
    if (StringRef rest = key.str(); rest.consume_front(prefix)) {
      params[rest == "max" ? "maximum" : rest.str()] = toParameter(value);
      llvm::erase(unusedKeys, key.str());
    }
  if (llvm::all_of(params, [](auto &each) { return each.second == nullptr; }))
    return success();
  if (name == "binary" || name == "ternary") {
    // These have no effect in MASE either.
    params.erase("width");
    params.erase("frac_width");
  } else if (json::Value *width = params.get("width");
             width && width->getAsNull()) {
    return success();
  }
  if (StringRef(name).starts_with("block_"))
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

FailureOr<bool> MaseReader::readFlag(const toml::table &config, StringRef key) {
  llvm::erase(unusedKeys, key);
  const toml::node *node = config.get(key);
  json::Value value = node ? toParameter(*node) : nullptr;
  if (!value.getAsNull() && !getMaseFlag(value))
    return emitError(locate(config)) << "'" << key << "' must be true or false";
  return getMaseFlag(value).value_or(false);
}

LogicalResult MaseReader::readOperands(const toml::table &config, StringRef op,
                                       MaseNodeConfig &result) {
  StringRef name = result.quantizer;
  LayerSchemes &schemes = result.stated;
  // A setting that QDQ lacks does no harm where MASE never reads it.
  auto readUnlessPassed = [&](StringRef prefix, Scheme &scheme) {
    if (!roundsOnlyWeights(op, name))
      return readOperand(config, name, prefix, scheme);
    ScopedDiagnosticHandler silencer(context, [](Diagnostic &) {});
    (void)readOperand(config, name, prefix, scheme);
    return success();
  };
  if (failed(readUnlessPassed("data_in_", schemes.activations)) ||
      failed(readOperand(config, name, "weight_", schemes.weights)) ||
      failed(readUnlessPassed("bias_", schemes.biases)))
    return failure();
  if (name == "binary")
    llvm::erase(unusedKeys, "binary_training");
  if (name == "integer" || name == "integer_floor") {
    FailureOr<bool> floors = readFlag(config, "floor");
    if (failed(floors) ||
        failed(readOperand(config, name, "data_out_", schemes.outputs)))
      return failure();
    result.floors = *floors;
  }

  auto fixed = dyn_cast_if_present<FixedFormatAttr>(schemes.activations.format);
  if (!fixed)
    return success();
  result.unsignedInput = FixedFormatAttr::getChecked(
      [&] { return emitError(locate(config)); }, context, 0,
      fixed.getIntegerBits() + fixed.getSignBits(), fixed.getFractionBits(),
      fixed.getRound(), fixed.getOverflow(), true);
  return success(result.unsignedInput != nullptr);
}

static bool isOperandKey(StringRef key) {
  return key.starts_with("data_in_") || key.starts_with("weight_") ||
         key.starts_with("bias_");
}

/// `op` is empty if the table may serve any operator.
FailureOr<MaseNodeConfig> MaseReader::readNodeConfig(const toml::table &config,
                                                     StringRef op) {
  std::optional<std::string> stated = config["name"].value_exact<std::string>();
  if (!stated)
    return emitError(locate(config),
                     "a config needs the 'name' of a quantizer, "
                     "or \"NA\" for none");
  unusedKeys.clear();
  bool hasOperand = false;
  for (const auto &[key, value] : config) {
    hasOperand |= isOperandKey(key.str());
    if (json::Value parameter = toParameter(value);
        key != "name" && parameter != false && !parameter.getAsNull())
      unusedKeys.emplace_back(key.str());
  }
  FailureOr<bool> bypass = readFlag(config, "bypass");
  if (failed(bypass))
    return failure();
  MaseNodeConfig result;
  if (isNA(*stated) || *bypass)
    return result;

  std::string name = StringRef(*stated).trim().lower();
  if (name == "mxint")
    return emitError(locate(config))
           << "mxint is no name in a MASE config; a recipe of QDQ's own has it "
           << "as the format block<int, element_bits, scale_bits>";
  if (!hasOperand) {
    // An unknown name is the better message.
    json::Object none;
    if (succeeded(getMaseScheme(name, none, locate(config), "data_in_")))
      emitError(locate(config), "the config has no key that starts with "
                                "data_in_, weight_ or bias_");
    return failure();
  }
  result.quantizer = name == "fixed" ? "integer" : name;
  if (failed(readOperands(config, op, result)))
    return failure();
  llvm::sort(unusedKeys);
  if (!unusedKeys.empty())
    emitWarning(locate(config)) << "QDQ does not apply these keys to " << name
                                << ": " << llvm::join(unusedKeys, ", ");
  return result;
}

LogicalResult MaseReader::readSelector(StringRef selector, bool quantizes,
                                       OperatorRule &rule) {
  if (selector == "default") {
    rule.matches = [](StringRef, StringRef) { return true; };
  } else if (by == "type") {
    if (quantizes &&
        !llvm::is_contained(getMaseOperators(), selector.lower())) {
      // MASE's own configs keep tables for nodes, such as `blocks_1`.
      if (selector.empty() || !llvm::isDigit(selector.back()))
        return emitError(rule.loc)
               << "QDQ lacks the MASE op '" << selector << "'; it has "
               << llvm::join(getMaseOperators(), ", ");
      emitWarning(rule.loc) << "the table for the node '" << selector
                            << "' has no effect unless 'by' is \"name\"";
    }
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
  FailureOr<MaseNodeConfig> read =
      readNodeConfig(*config, by == "type" ? selector.lower() : "");
  if (failed(read))
    return failure();
  const LayerSchemes &stated = read->stated;
  bool quantizes = stated.activations.format || stated.weights.format ||
                   stated.biases.format || stated.outputs.format;
  OperatorRule rule{locate(*config), nullptr, nullptr};
  if (failed(readSelector(selector, quantizes, rule)))
    return failure();

  rule.getSchemes = [config = *read](StringRef op, bool isModule) {
    return config.getSchemes(op, isModule);
  };
  recipe.operatorRules.push_back(rule);
  rule.getSchemes = [config = *read](StringRef op, bool) {
    return config.getVersion1Schemes(op);
  };
  version1.operatorRules.push_back(std::move(rule));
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
  recipe.version1 = std::make_shared<Recipe>(std::move(version1));
  return std::move(recipe);
}

FailureOr<Recipe> qdq::readMaseConfig(MLIRContext *context,
                                      const toml::table &config,
                                      StringRef path) {
  return MaseReader(context, path).read(config);
}

//===- WriteRecipe.cpp - Schemes as TOML ----------------------------------===//

#include "MaseConfig.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <sstream>

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// The entries of an inline table.
class Entries {
public:
  template <typename T>
  void add(StringRef key, T value) {
    entries.push_back(key.str() + " = " + write(std::move(value)));
  }
  std::string str() const { return "{ " + llvm::join(entries, ", ") + " }"; }

  template <typename T>
  static std::string write(T value) {
    std::ostringstream text;
    text << toml::toml_formatter(toml::value(std::move(value)),
                                 toml::format_flags::allow_unicode_strings);
    return text.str();
  }

private:
  SmallVector<std::string> entries;
};
} // namespace

static Entries describeFormat(const Scheme &scheme) {
  Entries entries;
  entries.add("format", scheme.format   ? scheme.format.getUserName()
                        : scheme.isBF16 ? "bf16"
                                        : "float");
  if (!scheme.format)
    return entries;
  entries.add("symmetric", scheme.symmetric);
  if (scheme.getGroupSize() > 0)
    entries.add("group_size", scheme.getGroupSize());
  return entries;
}

static std::string describeWeights(const Scheme &scheme) {
  Entries entries = describeFormat(scheme);
  if (!scheme.format)
    return entries.str();
  if (scheme.getGroupSize() == 0)
    entries.add("granularity", scheme.perRow ? "channel" : "tensor");
  if (scheme.methods.searchesScales == true)
    entries.add("scales", "search");
  if (scheme.methods.usesGPTQ == true)
    entries.add("rounding", "gptq");
  if (scheme.methods.correctsBias == true)
    entries.add("bias_correction", true);
  return entries.str();
}

static std::string describeActivations(const Scheme &scheme) {
  Entries entries = describeFormat(scheme);
  if (scheme.format && (scheme.calibrated || scheme.perRow))
    entries.add("range", scheme.calibrated ? "calibrated"
                         : scheme.perPixel ? "pixel"
                                           : "dynamic");
  if (ClippingAttr clipping = scheme.clipping) {
    entries.add("calibration",
                stringifyClippingMethod(clipping.getMethod()).str());
    if (FloatAttr percentile = clipping.getPercentile())
      entries.add("percentile", percentile.getValueAsDouble());
  }
  if (scheme.format && scheme.smoothing > 0)
    entries.add("smoothing", scheme.smoothing);
  if (scheme.methods.equalizes == true)
    entries.add("equalize", true);
  if (int64_t size = scheme.methods.rotation.value_or(0))
    entries.add("rotation", size);
  return entries.str();
}

std::string
qdq::writeRecipe(ArrayRef<std::pair<std::string, LayerSchemes>> layers) {
  // Layers that are treated alike share a rule.
  llvm::MapVector<std::string, std::string, llvm::StringMap<unsigned>> rules;
  llvm::StringSet<> listed;
  for (const auto &[name, schemes] : layers)
    if (listed.insert(name).second)
      rules["weights = " + describeWeights(schemes.weights) +
            "\nactivations = " + describeActivations(schemes.activations)] +=
          "  " + Entries::write(name) + ",\n";

  std::string text = "base = \"w8a8\"\n";
  for (const auto &[settings, names] : rules)
    text +=
        llvm::formatv("\n[[rule]]\n{0}\nlayers = [\n{1}]\n", settings, names);
  return text;
}

//===- Recipe.cpp - Presets, and how rules apply --------------------------===//

#include "qdq/Recipe/Recipe.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <fstream>

using namespace mlir;
using namespace mlir::qdq;

StringRef qdq::stringifyLayerKind(LayerKind kind) {
  switch (kind) {
  case LayerKind::Linear:
    return "linear";
  case LayerKind::Matmul:
    return "matmul";
  case LayerKind::Embedding:
    return "embedding";
  case LayerKind::Conv:
    return "conv";
  case LayerKind::Operator:
    return "operator";
  }
  llvm_unreachable("unknown layer kind");
}

int64_t Scheme::getGroupSize() const {
  return groupSize.value_or(format.getTraits().groupSize);
}

bool Scheme::isStateless() const {
  return format.getTraits().scaling != Scaling::Range || getGroupSize() > 0;
}

std::optional<SmallVector<int64_t>>
Scheme::getBlock(ArrayRef<int64_t> shape, ArrayRef<int64_t> rowBlock) const {
  if (tiles) {
    SmallVector<int64_t> block(shape.size(), kWholeAxis);
    for (auto [length, stated] :
         llvm::zip(llvm::reverse(block), llvm::reverse(tiles->lengths)))
      length = stated;
    // The mean of one element would be that element.
    if (tiles->splitsFirstAxis &&
        shape.size() > (format.getTraits().numMeans > 0))
      block[0] = 1;
    if (tiles->splitsBatchAxes && shape.size() > 2)
      std::fill(block.begin(), block.end() - 2, 1);
    return block;
  }
  int64_t room = getGroupSize();
  if (room == 0 && !perRow)
    return std::nullopt;
  // A group of a convolution takes whole windows of several channels.
  SmallVector<int64_t> block(rowBlock);
  for (auto [length, size] :
       llvm::zip(llvm::reverse(block), llvm::reverse(shape))) {
    if (length != kWholeAxis || room == 0)
      continue;
    if (ShapedType::isStatic(size) && size <= room && room > 1)
      room /= std::max<int64_t>(size, 1);
    else
      length = std::exchange(room, 1);
  }
  return block;
}

void Methods::update(const Methods &other) {
  auto take = [](auto &own, const auto &stated) {
    if (stated)
      own = stated;
  };
  take(usesGPTQ, other.usesGPTQ);
  take(searchesScales, other.searchesScales);
  take(correctsBias, other.correctsBias);
  take(equalizes, other.equalizes);
  take(rotation, other.rotation);
}

void SchemeEdit::applyTo(Scheme &scheme) const {
  if (format || symmetric || perRow || calibrated || observer || momentum ||
      keepsZeros || clipping || smoothing)
    scheme.isOpen = false;
  scheme.statesGroups |= groupSize.has_value();
  // A format's own groups win over those that were meant for another.
  if (groupSize || (format && *format && format->getTraits().groupSize > 0))
    scheme.groupSize = groupSize;
  scheme.isBF16 = format ? isBF16 : scheme.isBF16;
  scheme.format = format.value_or(scheme.format);
  scheme.symmetric = symmetric.value_or(scheme.symmetric);
  scheme.perPixel = perRow ? perPixel : scheme.perPixel;
  scheme.perRow = perRow.value_or(scheme.perRow);
  scheme.calibrated = calibrated.value_or(scheme.calibrated);
  scheme.observer = observer.value_or(scheme.observer);
  scheme.momentum = momentum.value_or(scheme.momentum);
  scheme.keepsZeros = keepsZeros.value_or(scheme.keepsZeros);
  scheme.clipping = clipping.value_or(scheme.clipping);
  scheme.smoothing = smoothing.value_or(scheme.smoothing);
  scheme.methods.update(methods);
}

std::string qdq::nameLayerKind(StringRef modulePath, StringRef kind) {
  return (modulePath + (modulePath.empty() ? "" : ".") + kind).str();
}

/// Whether `path` is the module `parent` or lies inside it.
static bool isWithin(StringRef path, StringRef parent) {
  return parent.empty() || (path.consume_front(parent) &&
                            (path.empty() || path.starts_with('.')));
}

/// transformers has renamed classes such as `SiLU` to `SiLUActivation`.
static bool isClass(StringRef moduleClass, StringRef name) {
  return moduleClass.consume_front(name) &&
         (moduleClass.empty() || moduleClass == "Activation");
}

bool Rule::matches(LayerKind layerKind, StringRef modulePath,
                   StringRef moduleClass, StringRef layerName) const {
  if (!layers.empty() && !layers.contains(layerName) &&
      !layers.contains(
          nameLayerKind(modulePath, stringifyLayerKind(layerKind))))
    return false;
  if (selects && !selects(layerKind, modulePath, moduleClass))
    return false;
  bool isNamed = (!prefix && !className) ||
                 (prefix && modulePath.starts_with(prefix)) ||
                 (className && isClass(moduleClass, className));
  return isNamed && (!kind || kind == layerKind) &&
         (!module || isWithin(modulePath, *module)) &&
         (!pattern || pattern->match(modulePath));
}

LogicalResult Schedule::verify(Location loc) const {
  for (auto [what, epoch] : {std::pair("ranges", freezeRanges),
                             std::pair("batch norm", freezeBatchNorm)})
    if (epoch && *epoch < start)
      return emitError(loc,
                       llvm::formatv("the recipe freezes {0} at epoch {1}, "
                                     "before quantization starts at {2}",
                                     what, *epoch, start));
  return success();
}

LayerSchemes Recipe::getSchemes(LayerKind kind, StringRef modulePath,
                                StringRef moduleClass,
                                StringRef layerName) const {
  LayerSchemes schemes = defaults;
  for (const Rule &rule : rules) {
    if (!rule.matches(kind, modulePath, moduleClass, layerName))
      continue;
    rule.weights.applyTo(schemes.weights);
    rule.activations.applyTo(schemes.activations);
  }
  Scheme &activations = schemes.activations;
  activations.isOpen &= !activations.statesGroups;
  // In integers, attention would depend on its length and on masked tokens.
  if (kind == LayerKind::Matmul && activations.isOpen) {
    activations.isBF16 = activations.format != nullptr;
    activations.format = nullptr;
  }
  if (activations.format && activations.isStateless())
    activations.calibrated = false;
  if (!activations.format || !activations.calibrated)
    activations.clipping = nullptr;
  else if (activations.observer == Observer::Histogram && !activations.clipping)
    activations.clipping = ClippingAttr::get(activations.format.getContext(),
                                             ClippingMethod::MSE, nullptr);
  return schemes;
}

namespace {
struct Preset {
  StringLiteral name, weights;
  std::optional<int64_t> groupSize;
  enum Activations : uint8_t { Float, Dynamic, Calibrated } activations;
  StringLiteral activationFormat = "uint8";
};
} // namespace

static constexpr Preset kPresets[] = {
    {"w8a8", "int8", std::nullopt, Preset::Calibrated},
    {"w8a8-dynamic", "int8", std::nullopt, Preset::Dynamic},
    {"w8a16", "int8", std::nullopt, Preset::Float},
    {"w4a16", "int4", 128, Preset::Float},
    {"w4a8", "int4", 128, Preset::Dynamic},
    {"nf4", "nf4", std::nullopt, Preset::Float},
    {"fp8", "fp8_e4m3", std::nullopt, Preset::Float},
    {"fp8-dynamic", "fp8_e4m3", std::nullopt, Preset::Dynamic, "fp8_e4m3"},
    {"mxfp4", "mxfp4", std::nullopt, Preset::Float},
    {"nvfp4", "nvfp4", std::nullopt, Preset::Float},
    {"w8a8-portable", "int8", std::nullopt, Preset::Dynamic, "int8"},
    {"w8a16-portable", "int8", std::nullopt, Preset::Float},
    {"w4a16-portable", "int4", 128, Preset::Float},
    {"fp8-portable", "fp8_e4m3", std::nullopt, Preset::Dynamic, "fp8_e4m3"},
    {"nvfp4-portable", "nvfp4", std::nullopt, Preset::Float}};

StringRef qdq::listPresets() {
  static const std::string names = llvm::join(
      llvm::map_range(kPresets, [](const Preset &each) { return each.name; }),
      ", ");
  return names;
}

std::optional<LayerSchemes> qdq::lookupPreset(MLIRContext *context,
                                              StringRef name) {
  const Preset *preset = llvm::find_if(kPresets, [&](const Preset &each) {
    return each.name.equals_insensitive(name);
  });
  if (preset == std::end(kPresets))
    return std::nullopt;
  LayerSchemes schemes;
  schemes.weights.format =
      lookupFormat(preset->weights, UnknownLoc::get(context));
  schemes.weights.symmetric = true;
  schemes.weights.perRow = true;
  schemes.weights.groupSize = preset->groupSize;
  if (preset->activations != Preset::Float)
    schemes.activations.format =
        lookupFormat(preset->activationFormat, UnknownLoc::get(context));
  schemes.activations.calibrated = preset->activations == Preset::Calibrated;
  schemes.activations.perRow = !schemes.activations.calibrated;
  schemes.activations.observer = Observer::MovingAverage;
  schemes.weights.isOpen = schemes.activations.isOpen = true;
  // Other runtimes know no methods that change a layer's input or bias.
  if (preset->name.ends_with("-portable")) {
    schemes.activations.symmetric = true;
    schemes.activations.methods.equalizes = false;
    schemes.activations.methods.rotation = 0;
    schemes.weights.methods.correctsBias = false;
  }
  return schemes;
}

FailureOr<Recipe> qdq::loadRecipe(MLIRContext *context,
                                  StringRef presetOrPath) {
  if (std::optional<LayerSchemes> preset = lookupPreset(context, presetOrPath))
    return Recipe{*preset, {}};
  // A pipe or a device tells no size beforehand.
  std::string text(kLargestRecipe + 1, '\0');
  std::ifstream file(presetOrPath.str(), std::ios::binary);
  if (!file || file.read(text.data(), kLargestRecipe + 1).bad())
    return emitError(UnknownLoc::get(context))
           << "recipe '" << presetOrPath << "' is neither a preset ("
           << listPresets()
           << ") nor a readable file: " << std::strerror(errno);
  text.resize(file.gcount());
  if (text.size() > kLargestRecipe)
    return emitError(FileLineColLoc::get(context, presetOrPath, 0, 0))
           << "a recipe may hold " << (kLargestRecipe >> 20) << " MiB";
  std::string extension = llvm::sys::path::extension(presetOrPath).lower();
  auto read = llvm::is_contained({".md", ".yaml", ".yml"}, extension)
                  ? readSparseMLRecipe
                  : readTomlRecipe;
  return read(context, text, presetOrPath);
}

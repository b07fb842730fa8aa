//===- Recipe.cpp - Presets, and how rules apply --------------------------===//

#include "qdq/Recipe/Recipe.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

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
  }
  llvm_unreachable("unknown layer kind");
}

void SchemeEdit::applyTo(Scheme &scheme) const {
  scheme.format = format.value_or(scheme.format);
  scheme.symmetric = symmetric.value_or(scheme.symmetric);
  scheme.perRow = perRow.value_or(scheme.perRow);
  scheme.calibrated = calibrated.value_or(scheme.calibrated);
  scheme.observer = observer.value_or(scheme.observer);
  scheme.momentum = momentum.value_or(scheme.momentum);
  scheme.keepsZeros = keepsZeros.value_or(scheme.keepsZeros);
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
                   StringRef moduleClass) const {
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
                                StringRef moduleClass) const {
  LayerSchemes schemes = defaults;
  for (const Rule &rule : rules) {
    if (!rule.matches(kind, modulePath, moduleClass))
      continue;
    rule.weights.applyTo(schemes.weights);
    rule.activations.applyTo(schemes.activations);
  }
  return schemes;
}

StringRef qdq::listPresets() { return "w8a8, w8a8-dynamic"; }

std::optional<LayerSchemes> qdq::lookupPreset(MLIRContext *context,
                                              StringRef name) {
  bool isDynamic = name.equals_insensitive("w8a8-dynamic");
  if (!isDynamic && !name.equals_insensitive("w8a8"))
    return std::nullopt;
  LayerSchemes schemes;
  schemes.weights.format = IntFormatAttr::get(context, 8, /*isUnsigned=*/false);
  schemes.weights.symmetric = true;
  schemes.weights.perRow = true;
  schemes.activations.format =
      IntFormatAttr::get(context, 8, /*isUnsigned=*/true);
  schemes.activations.perRow = isDynamic;
  schemes.activations.calibrated = !isDynamic;
  schemes.activations.observer = Observer::MovingAverage;
  return schemes;
}

FailureOr<Recipe> qdq::loadRecipe(MLIRContext *context,
                                  StringRef presetOrPath) {
  if (std::optional<LayerSchemes> preset = lookupPreset(context, presetOrPath))
    return Recipe{*preset, {}};
  auto file = llvm::MemoryBuffer::getFile(presetOrPath);
  if (!file)
    return emitError(UnknownLoc::get(context))
           << "recipe '" << presetOrPath << "' is neither a preset ("
           << listPresets()
           << ") nor a readable file: " << file.getError().message();
  std::string extension = llvm::sys::path::extension(presetOrPath).lower();
  auto read = llvm::is_contained({".md", ".yaml", ".yml"}, extension)
                  ? readSparseMLRecipe
                  : readTomlRecipe;
  return read(context, (*file)->getBuffer(), presetOrPath);
}

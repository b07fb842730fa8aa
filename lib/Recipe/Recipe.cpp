//===- Recipe.cpp - Presets, and how rules apply --------------------------===//

#include "qdq/Recipe/Recipe.h"

#include "llvm/Support/MemoryBuffer.h"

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
  }
  llvm_unreachable("unknown layer kind");
}

void SchemeEdit::applyTo(Scheme &scheme) const {
  scheme.format = format.value_or(scheme.format);
  scheme.symmetric = symmetric.value_or(scheme.symmetric);
  scheme.perRow = perRow.value_or(scheme.perRow);
  scheme.calibrated = calibrated.value_or(scheme.calibrated);
}

/// Whether `path` is the module `parent` or lies inside it.
static bool isWithin(StringRef path, StringRef parent) {
  return parent.empty() || (path.consume_front(parent) &&
                            (path.empty() || path.starts_with('.')));
}

bool Rule::matches(LayerKind layerKind, StringRef modulePath) const {
  return (!kind || kind == layerKind) &&
         (!module || isWithin(modulePath, *module)) &&
         (!pattern || pattern->match(modulePath));
}

LayerSchemes Recipe::getSchemes(LayerKind kind, StringRef modulePath) const {
  LayerSchemes schemes = defaults;
  for (const Rule &rule : rules) {
    if (!rule.matches(kind, modulePath))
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
  return readTomlRecipe(context, (*file)->getBuffer(), presetOrPath);
}

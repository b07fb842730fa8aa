//===- Methods.cpp - Where SmoothQuant and GPTQ apply ---------------------===//

#include "Methods.h"
#include "qdq/Interfaces/Roles.h"

using namespace mlir;
using namespace mlir::qdq;

std::optional<int64_t> qdq::getFeatureAxis(const Layer &layer,
                                           const Site &site) {
  auto isConstant = [](const Site &each) {
    return each.origin.isWeight && each.origin.isConstant &&
           getTensorType(each.source).hasStaticShape();
  };
  auto isActivation = [](const Site &each) { return !each.origin.isWeight; };
  if (layer.kind != LayerKind::Linear ||
      llvm::none_of(layer.sites, isConstant) ||
      llvm::none_of(layer.sites, isActivation))
    return std::nullopt;
  std::optional<Contraction> product =
      cast<ContractionRole>(layer.op).getContraction();
  if (!product)
    return std::nullopt;
  std::optional<int64_t> lhs = product->getSummedAxis(product->lhs),
                         rhs = product->getSummedAxis(product->rhs);
  if (!lhs || !rhs)
    return std::nullopt;
  return site.operand == product->lhs.operand ? lhs : rhs;
}

bool qdq::isSmoothed(const Layer &layer) {
  return layer.schemes.activations.smoothing > 0 && !layer.sites.empty() &&
         llvm::all_of(layer.sites, [&](const Site &site) {
           return layer.getScheme(site).format && !site.isRounded() &&
                  getFeatureAxis(layer, site);
         });
}

bool qdq::takesGPTQ(const Layer &layer, const Site &site) {
  const Scheme &scheme = layer.getScheme(site);
  // It rounds one element at a time, and chooses scales group by group.
  return scheme.methods.usesGPTQ == true && scheme.format &&
         hasCodes(scheme.format) && !hasTensorScale(scheme.format) &&
         scheme.format.getDigits().radices.empty() &&
         getFeatureAxis(layer, site);
}

static LogicalResult verifyMethodsOfWeights(const Layer &layer) {
  const Scheme &scheme = layer.schemes.weights;
  auto refuse = [&](StringRef what) {
    return emitError(layer.op->getLoc())
           << "cannot " << what << describeModule(layer.op) << ": ";
  };
  if (layer.kind == LayerKind::Matmul)
    return success();
  if (llvm::any_of(layer.sites, [&](const Site &site) {
        return layer.getScheme(site).isBF16;
      }))
    return refuse("use bf16")
           << "that is for op = \"matmul\"; for other layers, use autocast";
  if (scheme.format && scheme.methods.searchesScales == true &&
      !canSearchScales(scheme.format, scheme.symmetric))
    return refuse("search for scales")
           << "that needs a format with free scales and no zero point";
  if (scheme.methods.correctsBias != true)
    return success();
  if (isSmoothed(layer))
    return refuse("correct the bias")
           << "that does not go with 'smoothing'; use 'equalize'";
  if (!layer.op->hasAttr(kChoiceAttrName))
    return refuse("correct the bias")
           << "there is no calibration data; pass some batches";
  return success();
}

LogicalResult qdq::verifyMethods(ArrayRef<Layer> layers) {
  bool wantsSmoothing = false, wantsGPTQ = false, hasGPTQ = false;
  for (const Layer &layer : layers) {
    wantsSmoothing |= layer.schemes.activations.smoothing > 0;
    wantsGPTQ |= layer.schemes.weights.methods.usesGPTQ == true;
    if (failed(verifyMethodsOfWeights(layer)))
      return failure();
    for (const Site &site : layer.sites) {
      hasGPTQ |= takesGPTQ(layer, site);
      const Scheme &scheme = layer.getScheme(site);
      if (scheme.clipping && !scheme.clipping.getPercentile() &&
          !scheme.format.getAffineRange())
        return emitError(layer.op->getLoc())
               << "cannot calibrate " << scheme.format.getUserName() << " by "
               << stringifyClippingMethod(scheme.clipping.getMethod())
               << describeModule(layer.op)
               << ": that needs integers; use a percentile";
    }
  }
  if (wantsSmoothing && llvm::none_of(layers, isSmoothed))
    emitWarning(UnknownLoc::get(layers[0].op->getContext()))
        << "smoothing reaches no layer: it needs a linear one, with quantized "
           "weights and activations";
  if (wantsGPTQ && !hasGPTQ)
    emitWarning(UnknownLoc::get(layers[0].op->getContext()))
        << "GPTQ reaches no layer: it needs a linear one, whose weights have a "
           "code for each element";
  return success();
}

//===- MaseOperators.cpp - What MASE rounds in each operator --------------===//

#include "MaseOperators.h"

using namespace mlir;
using namespace mlir::qdq;

ArrayRef<StringLiteral> qdq::getMaseOperators() {
  static constexpr StringLiteral names[] = {
      "add",        "batch_norm2d", "bmm",
      "conv1d",     "conv2d",       "convtranspose2d",
      "gelu",       "group_norm",   "instance_norm2d",
      "layer_norm", "linear",       "matmul",
      "mul",        "relu",         "rms_norm",
      "selu",       "softplus",     "sub",
      "tanh"};
  return names;
}

static bool isActivationFunction(StringRef op) {
  return llvm::is_contained({"gelu", "relu", "selu", "softplus", "tanh"}, op);
}

static bool keepsOnlySigns(StringRef quantizer) {
  return quantizer == "binary" || quantizer == "ternary";
}

bool qdq::roundsOnlyWeights(StringRef op, StringRef quantizer) {
  return keepsOnlySigns(quantizer) && (op == "linear" || op == "conv2d");
}

static void roundDown(Scheme &scheme) {
  if (auto fixed = dyn_cast_if_present<FixedFormatAttr>(scheme.format))
    scheme.format = FixedFormatAttr::get(
        fixed.getContext(), fixed.getSignBits(), fixed.getIntegerBits(),
        fixed.getFractionBits(), Rounding::Floor, fixed.getOverflow(), true);
}

/// Outside a linear layer, MASE cuts tiles from each matrix of a batch. Only a
/// module takes the rows of a lone matrix for a batch.
static void tileEachMatrix(Scheme &scheme, bool isModule) {
  if (!scheme.tiles)
    return;
  scheme.tiles->splitsBatchAxes = true;
  scheme.tiles->splitsFirstAxis = isModule;
}

LayerSchemes MaseNodeConfig::getSchemes(StringRef op, bool isModule) const {
  LayerSchemes schemes = stated;
  if (roundsOnlyWeights(op, quantizer))
    return {schemes.weights, {}};
  if (op == "linear") {
    if (floors)
      for (Scheme *each : {&schemes.activations, &schemes.weights,
                           &schemes.biases, &schemes.outputs})
        roundDown(*each);
    return schemes;
  }

  schemes.outputs = {};
  if (keepsOnlySigns(quantizer) &&
      (op == "batch_norm2d" || (isActivationFunction(op) && isModule)))
    return {};
  if (op.contains("_norm"))
    return {{}, schemes.activations};
  if (op == "conv1d" && quantizer == "binary" && schemes.activations.format)
    schemes.weights = schemes.biases = schemes.activations;
  if (unsignedInput &&
      (op == "relu" || (isActivationFunction(op) && quantizer == "integer")))
    schemes.activations.format = unsignedInput;
  // MASE builds that quantizer, but never calls it.
  if (quantizer == "block_log" && (op == "matmul" || op == "bmm"))
    schemes.weights = {};
  if (StringRef(quantizer).starts_with("block_") && op != "convtranspose2d") {
    bool hasRows = isModule && isActivationFunction(op);
    tileEachMatrix(schemes.activations, hasRows);
    tileEachMatrix(schemes.weights, hasRows);
  }
  return schemes;
}

LayerSchemes MaseNodeConfig::getVersion1Schemes(StringRef op) const {
  LayerSchemes schemes = stated;
  schemes.outputs = {};
  if (unsignedInput && op == "relu")
    schemes.activations.format = unsignedInput;
  return schemes;
}

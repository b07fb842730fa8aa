//===- Passes.td - Passes that compute the weights ---------*- tablegen -*-===//

#ifndef QDQ_COMPILER_PASSES_TD
#define QDQ_COMPILER_PASSES_TD

include "mlir/Pass/PassBase.td"

def EmbedWeightsPass : Pass<"qdq-embed-weights", "::mlir::ModuleOp"> {
  let summary = "Quantizes the weights, and writes all of them into the IR";
  let description = [{
    Computes each `qdq.quantize`, `qdq.fake_quant` and `qdq.choose_params` of
    constants, and gives every global its value. After `qdq-convert`, the module then
    holds codes in the place of float weights, and needs no other file. That is the
    form for `mlir-runner` and for other compilers.
  }];
  let options = [
    Option<"weights", "weights", "std::string", "",
           "The weights; by default `qdq.weights`, in the current folder">
  ];
}

def ToQuantPass : Pass<"qdq-to-quant", "::mlir::ModuleOp"> {
  let summary = "Writes quantizers in the upstream `quant` dialect";
  let description = [{
    `qdq.quantize` becomes `quant.qcast`, `qdq.dequantize` becomes `quant.dcast`, and
    `qdq.fake_quant` both. The type is per layer, per axis or sub-channel, as the block
    demands. Weights are embedded first, so their codes are QDQ's own.

    A `quant` type holds constant parameters of affine integers, in blocks of one
    size. So a dynamic or uncalibrated quantizer, another format, and a short last
    group are errors.
  }];
  let options = [
    Option<"weights", "weights", "std::string", "",
           "The weights; by default `qdq.weights`, in the current folder">
  ];
}

#endif // QDQ_COMPILER_PASSES_TD

//===- Passes.td - Passes that run the model ---------------*- tablegen -*-===//

#ifndef QDQ_COMPILER_PASSES_TD
#define QDQ_COMPILER_PASSES_TD

include "mlir/Pass/PassBase.td"

def CalibratePass : Pass<"qdq-calibrate", "::mlir::ModuleOp"> {
  let summary = "Records the ranges of activations on sample inputs";
  let description = [{
    Compiles the module without its fake quantization, and runs it on one batch
    after another. The ranges become the values of their globals, and each
    `qdq.observe` is removed.
  }];
  let options = [
    Option<"batches", "batches", "std::string", "",
           "A safetensors file, or a folder with one for each batch">,
    Option<"weights", "weights", "std::string", "",
           "The weights; by default `qdq.weights`, in the current folder">
  ];
}

#endif // QDQ_COMPILER_PASSES_TD

//===- Passes.td - Passes that quantize --------------------*- tablegen -*-===//

#ifndef QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_TD
#define QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def InsertFakeQuantPass : Pass<"qdq-insert-fake-quant", "::mlir::ModuleOp"> {
  let summary = "Inserts fake quantization where a recipe asks for it";
  let description = [{
    Puts a `qdq.fake_quant` on both factors of each contraction and on the table
    of each lookup, in any dialect that has the roles. Attention is first taken
    apart into its two products. An outer product stays in float, as does a table
    with one column.

    A weight is a value that depends only on globals, constants and arguments
    marked `qdq.weight`. Its parameters come from `qdq.choose_params`, as do
    those of a dynamic activation. A calibrated activation gets a `qdq.observe`
    and a global for its range, on the activation's device.

    Readers that want a value in the same form share one `qdq.fake_quant`, and
    other readers keep the float value. An operand that is already quantized is
    left alone, so a second run changes nothing. A rule of the recipe that
    matches no op is an error.
  }];
  let options = [
    Option<"recipe", "recipe", "std::string", [{"w8a8"}],
           "A preset, or the path of a recipe file">
  ];
  let dependentDialects = [
    "::mlir::qdq::QDQDialect", "::mlir::arith::ArithDialect",
    "::mlir::math::MathDialect", "::mlir::tensor::TensorDialect"
  ];
}

def ConvertPass : Pass<"qdq-convert", "::mlir::ModuleOp"> {
  let summary = "Turns fake quantization into quantized arithmetic";
  let description = [{
    Freezes the observed ranges and splits each `qdq.fake_quant` into
    `qdq.quantize` and `qdq.dequantize`. A contraction of two dequantized factors
    becomes an exact i32 contraction of their codes, scaled afterwards. A lookup
    reads codes and decodes only the rows that it took.

    A contraction stays in float if its scales vary along the sum, or if the sum
    is so long that it could leave i32: 33,025 terms for two asymmetric 8-bit
    factors, 65,793 with symmetric weights. A dynamic length is checked at run
    time.

    A range that was never calibrated becomes a global without a value, with a
    warning. It has to be supplied like a weight.
  }];
  let dependentDialects = [
    "::mlir::qdq::QDQDialect", "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_TD

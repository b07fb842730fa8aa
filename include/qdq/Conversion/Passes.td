//===- Passes.td - Passes between dialects -----------------*- tablegen -*-===//

#ifndef QDQ_CONVERSION_PASSES_TD
#define QDQ_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def LowerToLinalgPass : Pass<"qdq-lower-to-linalg", "::mlir::ModuleOp"> {
  let summary = "Lowers `qdq`, `aten` and `tosa` to `linalg`";
  let description = [{
    Leaves `linalg` on tensors, with `arith`, `math`, `tensor`, `scf`, `cf.assert`
    and `ml_program` globals. Devices are dropped, and the arithmetic of a format
    comes from its attribute.

    An operator without a lowering becomes a call of a function declaration with
    a `qdq.fallback` attribute, and is warned of once. The call's last operands
    are empty tensors that give the sizes of its results.
  }];
  let options = [
    Option<"keepDevices", "keep-devices", "bool", "false",
           "Keep `qdq.transfer`, and the devices of arguments and results">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::func::FuncDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::ml_program::MLProgramDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"
  ];
}

def FromQuantPass : Pass<"qdq-from-quant", "::mlir::ModuleOp"> {
  let summary = "Reads the upstream `quant` dialect";
  let description = [{
    `quant.qcast` becomes `qdq.quantize` and `quant.dcast` becomes `qdq.dequantize`,
    with the type's parameters as constants. Every value of a quantized type gets its
    storage type, in signatures too. Types are per layer, per axis or sub-channel.

    Codes of more than 8 bits, as of a bias, can only be decoded. Besides the casts,
    only ops of `func`, `cf`, `scf` and `tensor` may hold quantized values, since they
    compute nothing from them.
  }];
  let dependentDialects = [
    "::mlir::cf::ControlFlowDialect",
    "::mlir::qdq::QDQDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::tensor::TensorDialect"
  ];
}

#endif // QDQ_CONVERSION_PASSES_TD

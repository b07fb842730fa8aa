//===- FormatInterface.td - What a number format defines ---*- tablegen -*-===//

#ifndef QDQ_DIALECT_QDQ_IR_FORMATINTERFACE_TD
#define QDQ_DIALECT_QDQ_IR_FORMATINTERFACE_TD

include "mlir/IR/OpBase.td"

def QDQ_FormatAttr : AttrInterface<"FormatAttr"> {
  let cppNamespace = "::mlir::qdq";
  let description = [{
    A number format: how it is stored, and its arithmetic as scalar `arith` and
    `math` ops. Every lowering calls these emitters, so the arithmetic exists
    once. Real values and scales are f32; a zero point is i32, or null for 0.
  }];

  let methods = [
    InterfaceMethod<"The element type of a tensor of codes.",
      "::mlir::Type", "getStorageType">,
    InterfaceMethod<"The shape of the codes for real values of `shape`.",
      "::llvm::SmallVector<int64_t>", "getPackedShape",
      (ins "::llvm::ArrayRef<int64_t>":$shape), "",
      "return ::llvm::to_vector(shape);">,
    InterfaceMethod<[{
        The codes' range if a code means `(code - zeroPoint) * scale`, which
        lets a contraction run on the codes themselves.
      }], "::std::optional<::mlir::qdq::CodeRange>", "getAffineRange", (ins),
      "", "return std::nullopt;">,
    InterfaceMethod<"Emits the code of `real`.",
      "::mlir::Value", "emitEncode",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$real,
           "::mlir::qdq::QuantParams":$params)>,
    InterfaceMethod<"Emits the real value of `code`.",
      "::mlir::Value", "emitDecode",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$code,
           "::mlir::qdq::QuantParams":$params)>,
    InterfaceMethod<[{
        Emits a shorter form of `decode(encode(real))` that keeps NaN. Null if
        there is none.
      }], "::mlir::Value", "emitRounding",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$real,
           "::mlir::qdq::QuantParams":$params), "", "return nullptr;">,
    InterfaceMethod<[{
        Emits the gradient of `real`, given that of `decode(encode(real))`.
      }], "::mlir::Value", "emitGradient",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$gradient,
           "::mlir::Value":$real, "::mlir::qdq::QuantParams":$params)>,
    InterfaceMethod<[{
        Emits the derivative of `decode(encode(real))` by the scale. Null if the
        scale cannot be learned.
      }], "::mlir::Value", "emitScaleDerivative",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$real,
           "::mlir::qdq::QuantParams":$params), "", "return nullptr;">,
    InterfaceMethod<"The name that `lookupFormat` knows it by; empty if none.",
      "::std::string", "getUserName", (ins), "", "return {};">,
    InterfaceMethod<"Emits the parameters that cover `min <= 0 <= max`.",
      "::mlir::qdq::QuantParams", "emitParams",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$min,
           "::mlir::Value":$max, "bool":$symmetric)>,
    InterfaceMethod<"Whether `emitParams` gives a zero point.",
      "bool", "needsZeroPoint", (ins "bool":$symmetric)>,
  ];
}

#endif // QDQ_DIALECT_QDQ_IR_FORMATINTERFACE_TD

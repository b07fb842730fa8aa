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
    A format without codes defines `emitRounding`, and its storage type, encoding
    and decoding are null.
  }];

  let methods = [
    InterfaceMethod<"What passes and front ends have to know of the format.",
      "::mlir::qdq::FormatTraits", "getTraits", (ins), "", "return {};">,
    InterfaceMethod<"The element type of a tensor of codes.",
      "::mlir::Type", "getStorageType">,
    InterfaceMethod<"The shape of the codes for real values of `shape`.",
      "::llvm::SmallVector<int64_t>", "getPackedShape",
      (ins "::llvm::ArrayRef<int64_t>":$shape), "",
      "return ::llvm::to_vector(shape);">,
    InterfaceMethod<[{
        The codes' range if a code means `(code - zeroPoint) * unit * scale`,
        which lets a contraction run on the codes themselves.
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
      "::std::string", "getUserName", (ins), "",
      "return ::mlir::qdq::nameFormat($_attr);">,
    InterfaceMethod<"Emits the parameters that cover `min <= 0 <= max`.",
      "::mlir::qdq::QuantParams", "emitParams",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$min,
           "::mlir::Value":$max, "bool":$symmetric)>,
    InterfaceMethod<"Whether `emitParams` gives a zero point.",
      "bool", "needsZeroPoint", (ins "bool":$symmetric)>,
    InterfaceMethod<[{
        Emits what the next of the format's means averages over a block, given the
        means before it.
      }], "::mlir::Value", "emitMeanTerm",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$real,
           "::mlir::ValueRange":$means), "", "return nullptr;">,
    InterfaceMethod<"Emits the parameters for a block with these means.",
      "::mlir::qdq::QuantParams", "emitParamsOfMeans",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::ValueRange":$means),
      "", "return {};">,
    InterfaceMethod<[{
        Emits the derivatives of the rounded value by the integer and the fraction
        bits, if the format takes widths.
      }], "::mlir::qdq::Widths", "emitWidthDerivatives",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Value":$real,
           "::mlir::qdq::QuantParams":$params), "", "return {};">,
    InterfaceMethod<"How codes make an index; empty unless it quantizes vectors.",
      "::mlir::qdq::Digits", "getDigits", (ins), "", "return {};">,
    InterfaceMethod<"The format in which a weight's scales are stored, or null.",
      "::mlir::qdq::FormatAttr", "getScaleFormat", (ins), "", "return nullptr;">,
    InterfaceMethod<"What stands in for the format in training; null for itself.",
      "::mlir::qdq::FormatAttr", "getTrainingFormat", (ins), "",
      "return nullptr;">,
  ];
}

#endif // QDQ_DIALECT_QDQ_IR_FORMATINTERFACE_TD

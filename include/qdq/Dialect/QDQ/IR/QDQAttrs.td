//===- QDQAttrs.td - Devices and calibration ---------------*- tablegen -*-===//

#ifndef QDQ_DIALECT_QDQ_IR_QDQATTRS_TD
#define QDQ_DIALECT_QDQ_IR_QDQATTRS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "qdq/Dialect/QDQ/IR/QDQBase.td"

// The case values are part of the bytecode format.
def QDQ_DeviceKind : I32EnumAttr<"DeviceKind", "kind of device", [
    I32EnumAttrCase<"CPU", 0, "cpu">,
    I32EnumAttrCase<"CUDA", 1, "cuda">,
    I32EnumAttrCase<"Meta", 2, "meta">]> {
  let cppNamespace = "::mlir::qdq";
}

def QDQ_DeviceAttr : AttrDef<QDQ_Dialect, "Device"> {
  let mnemonic = "device";
  let summary = "The device that holds a tensor";
  let description = [{
    `#qdq.device<cpu>`, `#qdq.device<cuda:0>` or `#qdq.device<meta>`.

    Constraints:

    - (C1) Only `cuda` has an ordinal.
  }];
  let parameters = (ins "DeviceKind":$kind, "unsigned":$ordinal);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The device as PyTorch spells it.
    std::string str() const;
    /// Reads that spelling in any letter case, with `cuda` for `cuda:0`. Null
    /// if it names no device.
    static DeviceAttr fromString(MLIRContext *context, StringRef text);
  }];
}

// The case values are part of the C API.
def QDQ_ClippingMethod : I32EnumAttr<"ClippingMethod", "way to choose a range", [
    I32EnumAttrCase<"Percentile", 0, "percentile">,
    I32EnumAttrCase<"MSE", 1, "mse">,
    I32EnumAttrCase<"Entropy", 2, "entropy">]> {
  let cppNamespace = "::mlir::qdq";
}

def QDQ_ClippingAttr : AttrDef<QDQ_Dialect, "Clipping"> {
  let mnemonic = "clipping";
  let summary = "How calibration narrows a range";
  let description = [{
    `#qdq.clipping<percentile, 99.99>`, `#qdq.clipping<mse>` or
    `#qdq.clipping<entropy>`.

    Constraints:

    - (C1) `percentile`, and no other method, has a number, above 50 and at most 100.
  }];
  let parameters = (ins EnumParameter<QDQ_ClippingMethod>:$method,
                        OptionalParameter<"FloatAttr">:$percentile);
  let assemblyFormat = "`<` $method (`,` $percentile^)? `>`";
  let genVerifyDecl = 1;
}

def QDQ_StateAttr : AttrDef<QDQ_Dialect, "State"> {
  let mnemonic = "state";
  let summary = "A tensor that the runtime keeps from call to call";
  let description = [{
    `#qdq.state<"keys", axis 2>`, as the `qdq.state` of an argument or a result. The
    tensor's first axis counts sequences, and it grows along `axis`, as a KV cache does.

    An argument gets all that the runtime holds. That may be longer than what was appended
    so far, and the rest is undefined. A result is appended.

    Constraints:

    - (C1) `axis` is an axis of the tensor, other than the first.
    - (C2) All other axes but the first are static.
  }];
  let parameters = (ins StringRefParameter<>:$name, "unsigned":$axis);
  let assemblyFormat = "`<` $name `,` `axis` $axis `>`";
}

def QDQ_SmoothingAttr : AttrDef<QDQ_Dialect, "Smoothing"> {
  let mnemonic = "smoothing";
  let summary = "A quantizer's part in SmoothQuant";
  let description = [{
    `#qdq.smoothing<"fc", axis 1, strength 0.5>`. The quantizers of one activation and of
    the weights that it meets have the same name. Each states its own axis of the sum.

    Constraints:

    - (C1) The strength is above 0, and at most 1.
  }];
  let parameters = (ins "StringAttr":$group, "unsigned":$axis, "FloatAttr":$strength);
  let assemblyFormat = "`<` $group `,` `axis` $axis `,` `strength` $strength `>`";
  let genVerifyDecl = 1;
}

def QDQ_Rung : I32EnumAttr<"Rung", "way to treat the input of a layer", [
    I32EnumAttrCase<"Calibrated", 0, "calibrated">,
    I32EnumAttrCase<"CalibratedEqualized", 1, "calibrated_equalized">,
    I32EnumAttrCase<"Plain", 2, "plain">,
    I32EnumAttrCase<"Equalized", 3, "equalized">,
    I32EnumAttrCase<"Rotated", 4, "rotated">,
    I32EnumAttrCase<"Wide", 5, "wide">]> {
  let cppNamespace = "::mlir::qdq";
  let genSpecializedAttr = 0;
}

def QDQ_ChoiceAttr : AttrDef<QDQ_Dialect, "Choice"> {
  let mnemonic = "choice";
  let summary = "What calibration data says of one layer";
  let description = [{
    `#qdq.choice<rotated, factors [2.0, 0.5], means [0.1, 3.0]>` has a rung of the ladder,
    and for each feature of the layer's input a factor for equalization and a mean for bias
    correction. The rungs, from the cheapest:

    | Rung | The input has |
    |---|---|
    | `calibrated` | One calibrated range |
    | `calibrated_equalized` | That, once it is divided by the factors |
    | `plain` | A range for each row |
    | `equalized` | That, once it is divided by the factors |
    | `rotated` | That, once it is also rotated |
    | `wide` | Its float type, and is divided by the factors |

    With `synthetic true`, the model wrote the data itself, and GPTQ is not chosen.

    Constraints:

    - (C1) There are as many factors as means. All are finite, and the factors are positive.
  }];
  let parameters = (ins EnumParameter<QDQ_Rung>:$rung, "DenseF32ArrayAttr":$factors,
                        "DenseF32ArrayAttr":$means,
                        DefaultValuedParameter<"bool", "false">:$isSynthetic);
  let assemblyFormat = [{
    `<` $rung `,` `factors` $factors `,` `means` $means (`,` `synthetic` $isSynthetic^)? `>`
  }];
  let genVerifyDecl = 1;
}

#endif // QDQ_DIALECT_QDQ_IR_QDQATTRS_TD

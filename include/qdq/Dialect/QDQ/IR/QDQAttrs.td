//===- QDQAttrs.td - Devices and number formats ------------*- tablegen -*-===//

#ifndef QDQ_DIALECT_QDQ_IR_QDQATTRS_TD
#define QDQ_DIALECT_QDQ_IR_QDQATTRS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "qdq/Dialect/QDQ/IR/FormatInterface.td"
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

def QDQ_IntFormatAttr : AttrDef<QDQ_Dialect, "IntFormat",
    [DeclareAttrInterfaceMethods<QDQ_FormatAttr,
        ["emitRounding", "emitScaleDerivative", "getAffineRange", "getUserName"]>]> {
  let mnemonic = "int";
  let summary = "Affine integer format";
  let description = [{
    `#qdq.int<8>` holds the codes `[lo, hi]` = [-128, 127], and
    `#qdq.int<8, unsigned>` holds [0, 255]. Each code takes one `i8`. All
    arithmetic is f32, with one rounding per operation:

    ```
    encode(x) = clamp(round_half_even(x * (1 / scale)) + zero_point, lo, hi)
    decode(q) = (q - zero_point) * scale
    ```

    NaN encodes as `lo`. The gradient passes where the clamp changes nothing.
    The derivative by the scale is `code - zero_point - x * (1 / scale)` there, and
    `code - zero_point` elsewhere.
    A range `[min, max]` gives these parameters, with `scale >= 2^-23`:

    | | Scale | Zero point |
    |---|---|---|
    | asymmetric | `(max - min) / (hi - lo)` | `clamp(lo - round_half_even(min / scale))` |
    | symmetric | `max(-min, max) / ((hi - lo) / 2)` | 0 if signed, else `(hi + 1) / 2` |

    Constraints:

    - (C1) The width is from 2 to 8.
  }];
  let parameters = (ins "unsigned":$width, "bool":$isUnsigned);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

#endif // QDQ_DIALECT_QDQ_IR_QDQATTRS_TD

//===- QDQAttrs.td - Devices -------------------------------*- tablegen -*-===//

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

#endif // QDQ_DIALECT_QDQ_IR_QDQATTRS_TD

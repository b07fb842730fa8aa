//===- QDQBase.td - The qdq dialect ------------------------*- tablegen -*-===//

#ifndef QDQ_DIALECT_QDQ_IR_QDQBASE_TD
#define QDQ_DIALECT_QDQ_IR_QDQBASE_TD

include "mlir/IR/DialectBase.td"

def QDQ_Dialect : Dialect {
  let name = "qdq";
  let cppNamespace = "::mlir::qdq";
  let summary = "Quantization with explicit device placement";
  let description = [{
    Scales and zero points are SSA operands, so one op serves static, dynamic
    and learned parameters. A number format is an attribute.

    **Blocks.** The elements of a block share a scale and a zero point.
    `block` gives its length along each axis, with -1 for the whole axis:
    `[1, -1]` is one scale per row, and `[1, 32]` one per group of 32, of which
    a row's last may be shorter. The scale has one element per block. Without
    `block` the tensor is one block, and the scale has rank 0.

    **Attributes on other ops.** The dialect verifies these:

    | Name | Stands on | Value |
    |---|---|---|
    | `qdq.device` | arguments, results, ops | `#qdq.device`: where the tensor lives |
    | `qdq.weight` | arguments | the name of a weight that is passed at run time |
    | `qdq.name` | arguments | the input's name in tensor files and errors |
    | `qdq.state` | arguments, results | `#qdq.state`: the state that it reads, or appends to |
    | `qdq.role` | arguments, results | in a step of generation: `tokens`, `positions` or `mask`, and `logits` |
    | `qdq.module` | ops | the path of the module that made the op |
    | `qdq.call` | ops | the name by which a front end knows the call in training |
    | `qdq.classes` | the module | for each class of module, the paths of those that have it |
    | `qdq.implicit_cast` | casts between floats | nothing: QDQ put the cast there, so a quantizer may go before it |
    | `qdq.clipping` | `qdq.observe` | `#qdq.clipping`: `qdq-calibrate` is to narrow the range |
    | `qdq.smoothing` | `qdq.fake_quant` | `#qdq.smoothing`: `qdq-smooth` is to scale the input, along an axis of static size |
    | `qdq.gptq` | `qdq.fake_quant` | nothing: `qdq-gptq` is to round the input |
    | `qdq.choice` | ops | `#qdq.choice`: what `qdq-choose-schemes` found for the layer |
    | `qdq.methods` | ops | what was done to the layer whose result this is, besides rounding |
    | `qdq.folded` | ops | the name under which its result is stored, if that is a constant |
    | `qdq.recipe` | the module | TOML that states the scheme of each layer |
    | `qdq.skipped` | ops | why the recipe left the layer in float |
    | `qdq.layer` | ops | what `qdq-label-layers` says of the layer whose result this is |
    | `qdq.autocast_dtype` | functions | bf16 or f16: the autocast that its casts already spell out |
    | `qdq.variant_of` | functions | the function that this one stands in for, on other input sizes |
    | `qdq.weights` | the module | the safetensors file of its globals, relative to the IR file |
    | `qdq.call_spec` | the module | JSON: how Python arguments map to inputs and outputs |
    | `qdq.fallback` | function declarations | JSON: the PyTorch operator that implements it |
  }];

  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

#endif // QDQ_DIALECT_QDQ_IR_QDQBASE_TD

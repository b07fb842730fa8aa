//===- Passes.td - Passes that quantize --------------------*- tablegen -*-===//

#ifndef QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_TD
#define QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def PlacePass : Pass<"qdq-place", "::mlir::ModuleOp"> {
  let summary = "Puts every tensor on a device, and inserts transfers";
  let description = [{
    With `device`, everything goes there: inputs, weights, state, and the tensors
    that ops make. No transfer is left.

    Without it, what is pinned stays. An input, a weight or state that has no
    device goes beside the tensor that it serves, else on the CPU. Where devices
    meet, a `qdq.transfer` moves a weight rather than an activation, and codes
    rather than floats. There is one per value and destination, outside any loop
    in which the value does not change.

    Arguments, results, globals and `qdq` ops then state their device, and a
    second run changes nothing.
  }];
  let options = [
    Option<"device", "device", "std::string", "",
           "Where to put everything: cpu, meta, cuda or cuda:N">
  ];
  let dependentDialects = ["::mlir::qdq::QDQDialect"];
}

def VerifyPlacementPass : Pass<"qdq-verify-placement", "::mlir::ModuleOp"> {
  let summary = "Reports each op at which devices meet";
  let description = [{
    Follows devices through calls, control flow and globals. An error has a note
    at the origin of each operand, and one on how to mend it. A tensor without a
    device goes with any other, and so does a 0-d tensor on the CPU. A transfer
    out of `meta` gets a warning.
  }];
}

def AutocastPass : Pass<"qdq-autocast", "::mlir::ModuleOp"> {
  let summary = "Inserts the casts of PyTorch's autocast";
  let description = [{
    Casts the inputs of each op as PyTorch does on the op's device, which is the
    CPU if it has none. Within a `qdq.autocast` region, the region's setting holds
    instead of `dtype`; the region is then turned off. A value is cast once per
    type. Scales and quantizer state stay f32.

    Loops and calls keep their types. A function that nothing calls may return
    other types than before, and one that is called with autocast both on and off
    is copied. The function gets `qdq.autocast_dtype`, so a second run changes
    nothing.
  }];
  let options = [
    Option<"dtype", "dtype", "std::string", [{"bf16"}],
           "bf16, f16, or none for autocast in regions alone">,
    Option<"repair", "repair", "bool", "true",
           "Widen the inputs that still disagree outside autocast">
  ];
  let dependentDialects = [
    "::mlir::qdq::QDQDialect", "::mlir::arith::ArithDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def VerifyDTypesPass : Pass<"qdq-verify-dtypes", "::mlir::ModuleOp"> {
  let summary = "Reports each op whose float types do not go together";
  let description = [{
    Applies PyTorch's rules for the op's device: the factors of a product have to
    agree, for example, while a sum promotes. An op that a `qdq.autocast` region
    will cast is in order. Quantizer state must not be 16-bit. An error has a note
    at the origin of each operand's type, and one on how to mend it.

    An op without a device passes if any device would take it. So does one in a
    function with `qdq.autocast_dtype`, which may have moved since it was cast.
  }];
  let options = [
    Option<"lenient", "lenient", "bool", "false",
           "Only warn of faults in IR that has a meaning: linalg ops and state">
  ];
}

def AbsorbBroadcastsPass : Pass<"qdq-absorb-broadcasts", "::mlir::ModuleOp"> {
  let summary = "Lets matmuls read a weight, and not copies of it";
  let description = [{
    Front ends repeat a weight for each element of a batch, to fit a batched
    product. Where ops with the `ViewRole` do so, the contraction becomes a
    `linalg.generic` that reads the weight itself. `qdq-insert-fake-quant` does this
    first.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def InsertFakeQuantPass : Pass<"qdq-insert-fake-quant", "::mlir::ModuleOp"> {
  let summary = "Inserts fake quantization where a recipe asks for it";
  let description = [{
    Puts a `qdq.fake_quant` on both factors of each contraction and convolution
    and on the table of each lookup, in any dialect that has the roles. Attention
    is first taken apart into its two products. An outer product stays in float, as
    does a table with one column. A MASE config instead selects ops by their
    `OperatorRole`, and reaches biases too.

    A weight is a value that depends only on globals, constants and arguments
    marked `qdq.weight`. Its parameters come from `qdq.choose_params`, as do
    those of a dynamic activation. A calibrated activation gets a `qdq.observe`
    and a global for its range, on the activation's device. A quantizer goes before
    the transfers and the casts of autocast that lead to its reader, so the sites
    are the same whether those passes run before this one or after it.

    Readers that want a value in the same form share one `qdq.fake_quant`, and
    other readers keep the float value. The exception is a shortcut: where a
    convolution reads a ReLU or a pool at 8 calibrated bits, an `add` reads that
    quantizer too. An operand that is already quantized is
    left alone, so a second run changes nothing. A rule of the recipe that
    matches no op is an error.

    Where only a preset speaks of a layer, the pass follows its `qdq.choice`. Without
    one it takes the scheme that is safe for that kind of layer, and needs no data.
    Equalization and rotation come before the quantizers, and a bias correction after
    the layer. A table that is tied to a head shares its codes, and the rows that are
    looked up are transformed back.

    What the recipe asks of calibration becomes `qdq.clipping`, `qdq.smoothing` and
    `qdq.gptq`, which `qdq-calibrate` carries out.

    The plan for training holds the recipe's schedule, the quantizers, and for each
    `qdq.call` the quantizers of its operands. Of ops with one such name, the
    first decides. A layer without one is warned of.
  }];
  let options = [
    Option<"recipe", "recipe", "std::string", [{"w8a8"}],
           "A preset, or the path of a recipe file">,
    Option<"printPlan", "print-plan", "bool", "false",
           "Insert for training, and print the plan for that as JSON">,
    Option<"warmStart", "warm-start", "bool", "false",
           "Plan to start from what `qdq-choose-schemes` and calibration give">,
    Option<"checkpointVersion", "checkpoint-version", "unsigned", "2",
           "Plan the quantizers that a checkpoint of this version holds">,
    Option<"recordRecipe", "record-recipe", "bool", "false",
           "State the scheme of each layer in `qdq.recipe`">,
    Option<"preview", "preview", "bool", "false",
           "Leave out, rather than refuse, a bias correction that has no data yet">
  ];
  let dependentDialects = [
    "::mlir::qdq::QDQDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def LabelLayersPass : Pass<"qdq-label-layers", "::mlir::ModuleOp"> {
  let summary = "Says of each layer how it is quantized, or why it is not";
  let description = [{
    Gives a `qdq.layer` to each product, convolution, lookup and attention, and to any
    other op that reads a matrix of weights. `qdq-convert` keeps it on the layer's result,
    and so an artifact can be compared with its model. IR with labels stays as it is.

    | Entry | Holds |
    |---|---|
    | `name`, `module`, `kind` | Such as `fc.linear0`, `fc` and `linear` |
    | `status`, `note` | `quantized`, `skipped` by the recipe or `refused` by QDQ, and why |
    | `weights`, `activations` | Their formats or float types |
    | `weight`, `bytes`, `float_bytes` | The weight's name, and its size with and without quantization |
  }];
  let dependentDialects = ["::mlir::qdq::QDQDialect"];
}

def QuantizeStatePass : Pass<"qdq-quantize-state", "::mlir::ModuleOp"> {
  let summary = "Keeps a KV cache in int8";
  let description = [{
    Each float `qdq.state` becomes symmetric int8 codes, with a further state for the scale
    of each run along its last axis. A step dequantizes what it reads, and quantizes what it
    appends. A recipe asks for this with `kv_cache = "int8"`.
  }];
  let dependentDialects = ["::mlir::qdq::QDQDialect"];
}

def WidenQuantizedPass : Pass<"qdq-widen-quantized", "::mlir::ModuleOp"> {
  let summary = "Leaves out the roundings of autocast between quantized layers";
  let description = [{
    A product of codes gains nothing from a 16-bit type, and each rounding before
    the next quantizer moves some codes. So in a function with
    `qdq.autocast_dtype`, such a product takes its bias and gives its result in
    f32. The result stays f32 up to the first op that needs the 16-bit type: a
    float product, a loop, a call or the return. Run it before calibration.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::tensor::TensorDialect"
  ];
}

def ConvertPass : Pass<"qdq-convert", "::mlir::ModuleOp"> {
  let summary = "Turns fake quantization into quantized arithmetic";
  let description = [{
    Freezes the observed ranges and splits each `qdq.fake_quant` into
    `qdq.quantize` and `qdq.dequantize`. A contraction of two dequantized factors
    becomes an exact i32 contraction of their codes, scaled afterwards, and so does
    a convolution. A lookup reads codes and decodes only the rows that it took. A
    transfer moves the codes, and max pooling right before a quantizer with one
    scale compares them.

    A weight's codes of fewer than 8 bits go through `qdq.pack` and `qdq.unpack`, and
    its scales through their own format if they have one. A format without codes
    stays a `qdq.fake_quant`.

    Codes hold no NaN, so an activation is decoded with a scale for each row of the sum,
    or each sample of a convolution, which is NaN where that held NaN or infinity. Rows
    are searched only where no earlier layer's rows tell. A quantizer of an activation
    that no layer reads stays a `qdq.fake_quant`, unless it has dynamic blocks.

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
    "::mlir::math::MathDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_TD

//===- QDQOps.td - Ops of the qdq dialect ------------------*- tablegen -*-===//

#ifndef QDQ_DIALECT_QDQ_IR_QDQOPS_TD
#define QDQ_DIALECT_QDQ_IR_QDQOPS_TD

include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "qdq/Dialect/QDQ/IR/QDQAttrs.td"
include "qdq/Dialect/QDQ/IR/QDQFormats.td"

class QDQ_Op<string mnemonic, list<Trait> traits = []>
    : Op<QDQ_Dialect, mnemonic, traits>;

def QDQ_RealTensor : RankedTensorOf<[F32, BF16, F16]>;
def QDQ_CodeTensor : RankedTensorOf<[AnySignlessInteger]>;
def QDQ_ScaleTensor : RankedTensorOf<[F32]>;
def QDQ_ZeroPointTensor : RankedTensorOf<[I32]>;

//===----------------------------------------------------------------------===//
// Quantization
//===----------------------------------------------------------------------===//

// An op that applies a format to its input, with parameters per block.
class QDQ_FormatOp<string mnemonic, list<Trait> traits = []>
    : QDQ_Op<mnemonic, !listconcat(traits, [Pure,
        OptionalTypesMatchWith<"the zero point has the shape of the scale",
          "scale", "zeroPoint", "::mlir::qdq::getZeroPointType($_self)">])> {
  dag formatArguments = (ins
    QDQ_ScaleTensor:$scale,
    Optional<QDQ_ZeroPointTensor>:$zeroPoint,
    QDQ_FormatAttr:$format,
    OptionalAttr<DenseI64ArrayAttr>:$block
  );
  string formatSyntax = [{
    $input `,` $scale (`,` $zeroPoint^)? `format` `(` $format `)`
    (`block` $block^)? attr-dict `:` type($input) `,` type($scale)
  }];
  let hasVerifier = 1;
  let hasCanonicalizer = 1;
}

def QDQ_QuantizeOp : QDQ_FormatOp<"quantize"> {
  let summary = "Encodes real values in a format";
  let description = [{
    `result = encode(input)`, computed in f32. `qdq-convert` creates it and
    `qdq-lower-to-linalg` removes it.

    Constraints:

    - (C1) `block` has one entry per axis of the real tensor.
    - (C2) Each entry of `block` is positive or -1.
    - (C3) `scale` has one element per block.
    - (C4) The codes have the format's storage type and packed shape.
    - (C6) There is no zero point unless the format has one.
    - (C7) The last axis holds whole runs of the format's digits, if it has any.

    ```mlir
    %q = qdq.quantize %w, %scale format(#qdq.int<8>) block [1, -1]
        : tensor<4x8xf32>, tensor<4x1xf32> -> tensor<4x8xi8>
    ```
  }];
  let arguments = !con((ins QDQ_RealTensor:$input), formatArguments);
  let results = (outs QDQ_CodeTensor:$result);
  let assemblyFormat = formatSyntax # "`->` type($result)";
  let hasFolder = 1;
}

def QDQ_DequantizeOp : QDQ_FormatOp<"dequantize"> {
  let summary = "Decodes the codes of a format";
  let description = [{
    `result = decode(input)`, computed in f32 and rounded to the result's type.
    `qdq-convert` creates it and `qdq-lower-to-linalg` removes it.

    Constraints: those of `qdq.quantize`.

    ```mlir
    %x = qdq.dequantize %q, %scale, %zero format(#qdq.int<8, unsigned>)
        : tensor<?x8xi8>, tensor<f32> -> tensor<?x8xf32>
    ```
  }];
  let arguments = !con((ins QDQ_CodeTensor:$input), formatArguments);
  let results = (outs QDQ_RealTensor:$result);
  let assemblyFormat = formatSyntax # "`->` type($result)";
}

def QDQ_FakeQuantOp : QDQ_FormatOp<"fake_quant",
    [AllTypesMatch<["input", "result"]>]> {
  let summary = "Rounds real values to those that a format can hold";
  let description = [{
    `result = decode(encode(input))`, except that NaN stays NaN, so that a
    gradient scaler sees an overflow. `qdq-insert-fake-quant` creates it;
    `qdq-convert` or `qdq-lower-to-linalg` removes it.

    In this op and the others, a format that has no scale of its own takes
    `input / scale`, and its result is multiplied by `scale`.

    Constraints: those of `qdq.quantize` but (C4).

    ```mlir
    %y = qdq.fake_quant %x, %scale, %zero format(#qdq.int<8, unsigned>)
        : tensor<?x8xbf16>, tensor<f32>
    ```
  }];
  let arguments = !con((ins QDQ_RealTensor:$input), formatArguments);
  let results = (outs QDQ_RealTensor:$result);
  let assemblyFormat = formatSyntax;
  let hasFolder = 1;
}

def QDQ_FakeQuantGradOp : QDQ_FormatOp<"fake_quant_grad",
    [AllTypesMatch<["input", "gradient", "result"]>]> {
  let summary = "The gradient of the input of `qdq.fake_quant`";
  let description = [{
    Given the `gradient` of the result of `qdq.fake_quant`, gives that of its
    `input` by the format's rule. `qdq-lower-to-linalg` removes it.

    Constraints: those of `qdq.quantize` but (C4).

    ```mlir
    %dx = qdq.fake_quant_grad %dy at %x, %scale format(#qdq.int<4>)
        : tensor<8xf32>, tensor<f32>
    ```
  }];
  let arguments = !con((ins QDQ_RealTensor:$gradient, QDQ_RealTensor:$input),
                       formatArguments);
  let results = (outs QDQ_RealTensor:$result);
  let assemblyFormat = "$gradient `at`" # formatSyntax;
}

def QDQ_FakeQuantWidthsOp : QDQ_Op<"fake_quant_widths", [Pure,
    AllTypesMatch<["input", "result"]>,
    AllTypesMatch<["signBits", "integerBits", "fractionBits"]>]> {
  let summary = "Rounds each element to fixed point of its own widths";
  let description = [{
    As `qdq.fake_quant`, with these widths in the place of the format's. They are
    rounded to whole numbers, ties to even, and limited to [-63, 63]. The importer
    creates the op and `qdq-lower-to-linalg` removes it.

    Constraints:

    - (C1) The format takes widths.
    - (C2) The widths broadcast to the input, along their axes of static size 1.

    ```mlir
    %y = qdq.fake_quant_widths %x, %k, %i, %f format(#qdq.hgq<1, 0, 7>)
        : tensor<?x8xf32>, tensor<1x8xf32>
    ```
  }];
  let arguments = (ins
    QDQ_RealTensor:$input,
    QDQ_ScaleTensor:$signBits,
    QDQ_ScaleTensor:$integerBits,
    QDQ_ScaleTensor:$fractionBits,
    QDQ_FormatAttr:$format
  );
  let results = (outs QDQ_RealTensor:$result);
  let assemblyFormat = [{
    $input `,` $signBits `,` $integerBits `,` $fractionBits `format` `(` $format `)`
    attr-dict `:` type($input) `,` type($signBits)
  }];
  let hasVerifier = 1;
}

class QDQ_PackingOp<string mnemonic> : QDQ_Op<mnemonic, [Pure]> {
  let arguments = (ins RankedTensorOf<[I8]>:$input, QDQ_FormatAttr:$format,
                       I64Attr:$axis);
  let results = (outs RankedTensorOf<[I8]>:$result);
  let assemblyFormat = [{
    $input `format` `(` $format `)` `axis` $axis attr-dict `:` type($input)
    `->` type($result)
  }];
  let hasVerifier = 1;
}

def QDQ_PackOp : QDQ_PackingOp<"pack"> {
  let summary = "Joins codes at their true width";
  let description = [{
    Along `axis`, the codes become one stream of bits, in which the earlier code and
    its higher bits come first. The last byte is filled with the code of 0.
    `qdq-convert` creates the op for weights, and `qdq-lower-to-linalg` removes it.

    Constraints:

    - (C1) The format's codes have 1 to 7 bits.
    - (C2) `axis` is an axis of static size.
    - (C3) The bytes have the shape of the codes, but along `axis` only as many as the
      bits need.

    ```mlir
    %bytes = qdq.pack %q format(#qdq.int<4>) axis 1 : tensor<4x7xi8> -> tensor<4x4xi8>
    ```
  }];
  let builders = [
    OpBuilder<(ins "Value":$codes, "FormatAttr":$format, "int64_t":$axis)>
  ];
}

def QDQ_UnpackOp : QDQ_PackingOp<"unpack"> {
  let summary = "Gives each packed code a byte again";
  let description = [{
    The inverse of `qdq.pack`, with its constraints.

    ```mlir
    %q = qdq.unpack %bytes format(#qdq.int<4>) axis 1 : tensor<4x4xi8> -> tensor<4x7xi8>
    ```
  }];
}

def QDQ_ChooseParamsOp : QDQ_Op<"choose_params", [Pure]> {
  let summary = "Chooses the scale and zero point that cover each block";
  let description = [{
    Takes the range of each block, widens it to hold 0, and applies the format's
    rule. On a weight or an activation this is min-max quantization; on the state of
    `qdq.observe` it gives calibrated parameters. Some formats take means instead,
    and one without a scale gets 1. A block that holds NaN or infinity gets the scale
    NaN, and so decodes as NaN. Without `block`, such values are skipped instead,
    unless the format has a scale of its own.
    `qdq-insert-fake-quant` creates it and `qdq-lower-to-linalg` removes it.

    With `search`, it tries that scale times `7.5 / n`, for `n` from 7 to 9.25 in
    quarters, and keeps the first with the least squared error. Each is rounded to
    bf16, in which `qdq-convert` stores it. Signed integers have one more negative
    code, so the scale is negative where the greatest magnitude is positive. A format
    whose scales are powers of two tries the next one up instead.

    Constraints: (C1) to (C3) of `qdq.quantize`, and

    - (C5) There is a zero point, of the scale's shape, if and only if the format
      needs one.
    - (C8) A format that takes means has no groups: each entry of `block` is 1 or -1.
    - (C9) `search` needs a format that takes any scale or any power of two, and no
      zero point.

    ```mlir
    %scale, %zero = qdq.choose_params %x format(#qdq.int<8, unsigned>) block [1, -1]
        : tensor<?x8xf32> -> tensor<?x1xf32>, tensor<?x1xi32>
    ```
  }];
  let arguments = (ins
    QDQ_RealTensor:$input,
    QDQ_FormatAttr:$format,
    UnitAttr:$symmetric,
    OptionalAttr<DenseI64ArrayAttr>:$block,
    UnitAttr:$search
  );
  let results = (outs QDQ_ScaleTensor:$scale,
                      Optional<QDQ_ZeroPointTensor>:$zeroPoint);
  let builders = [
    OpBuilder<(ins "Value":$input, "FormatAttr":$format, "bool":$symmetric,
                   "DenseI64ArrayAttr":$block, CArg<"bool", "false">:$search)>
  ];
  let assemblyFormat = [{
    $input `format` `(` $format `)` (`symmetric` $symmetric^)?
    (`search` $search^)? (`block` $block^)? attr-dict `:` type($input)
    `->` type($scale) (`,` type($zeroPoint)^)?
  }];
  let useCustomPropertiesEncoding = 1;
  let hasVerifier = 1;
}

def QDQ_RotateOp : QDQ_Op<"rotate", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Multiplies each run of elements by a Hadamard matrix";
  let description = [{
    Spreads an outlier over the `size` elements of its run along `axis`. The matrix is
    orthogonal and its own inverse, so a product whose factors are both rotated along
    the sum keeps its value. Its rows sum to 1: unlike Sylvester's matrix, it does not
    gather a common offset into one element.

    For each `d` from `size / 4` down to 1, in steps of a factor of 4,

    ```
    x[i] = (x[i ^ d] + x[i ^ 2d]) + (x[i ^ 3d] - x[i])
    ```

    and then all is divided by the root of `size`. `qdq-insert-fake-quant` creates the
    op and `qdq-lower-to-linalg` removes it.

    Constraints:

    - (C1) `size` is 4, 16, 64 or 256.
    - (C2) `axis` has a static size, which is a multiple of `size`.

    ```mlir
    %y = qdq.rotate %x axis 1 size 64 : tensor<?x768xf32>
    ```
  }];
  let arguments = (ins RankedTensorOf<[F32]>:$input, I64Attr:$axis, I64Attr:$size);
  let results = (outs RankedTensorOf<[F32]>:$result);
  let assemblyFormat = "$input `axis` $axis `size` $size attr-dict `:` type($input)";
  let extraClassDeclaration = [{
    static bool isValidSize(int64_t size) {
      return size == 4 || size == 16 || size == 64 || size == 256;
    }
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Weights and state
//===----------------------------------------------------------------------===//

def QDQ_GlobalOp : QDQ_Op<"global", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "A weight, or the state of a quantizer";
  let description = [{
    A global without a value lives outside the IR, under its name, in the file
    that `qdq.weights` names. A `mutable` global is quantizer state.
    `qdq-lower-to-linalg` turns it into an `ml_program.global`.

    Constraints:

    - (C1) The type is a tensor of static shape.
    - (C2) The value, if any, has that type.

    ```mlir
    qdq.global @fc.weight : tensor<4x8xf32> {qdq.device = #qdq.device<cpu>}
    qdq.global mutable @fc.range : tensor<2xf32> = dense<[-1.0, 3.0]> : tensor<2xf32>
    ```
  }];
  let arguments = (ins
    SymbolNameAttr:$sym_name,
    TypeAttrOf<AnyRankedTensor>:$type,
    UnitAttr:$isMutable,
    OptionalAttr<ElementsAttr>:$value
  );
  let assemblyFormat = [{
    (`mutable` $isMutable^)? $sym_name `:` $type (`=` $value^)? attr-dict
  }];
  let hasVerifier = 1;
}

def QDQ_LoadOp : QDQ_Op<"load", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Reads a global";
  let description = [{
    Reading a weight has no effect. Reading state is marked `mutable`, and keeps
    its order with `qdq.observe`.

    Constraints:

    - (C1) `global` names a `qdq.global` of the result's type.
    - (C2) The load is `mutable` if and only if the global is.

    ```mlir
    %w = qdq.load @fc.weight : tensor<4x8xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$global, UnitAttr:$isMutable);
  let results = (outs AnyRankedTensor:$result);
  let builders = [OpBuilder<(ins "GlobalOp":$global)>];
  let assemblyFormat = [{
    (`mutable` $isMutable^)? $global attr-dict `:` type($result)
  }];
}

def QDQ_ObserveOp : QDQ_Op<"observe", [MemoryEffects<[MemRead, MemWrite]>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Widens a recorded range to hold a tensor's finite values";
  let description = [{
    The state is `[min, max]`, and starts as the empty range `[inf, -inf]`.
    `qdq-insert-fake-quant` creates the op; `qdq-calibrate` and `qdq-convert`
    remove it.

    Constraints:

    - (C1) `global` names a mutable `qdq.global` of type `tensor<2xf32>`.

    ```mlir
    qdq.observe %x into @fc.range : tensor<?x8xf32>
    ```
  }];
  let arguments = (ins QDQ_RealTensor:$input, FlatSymbolRefAttr:$global);
  let assemblyFormat = "$input `into` $global attr-dict `:` type($input)";
  let extraClassDeclaration = [{
    /// The state before anything was observed.
    static DenseElementsAttr getEmptyRange(MLIRContext *context);
  }];
}

//===----------------------------------------------------------------------===//
// Devices and precision
//===----------------------------------------------------------------------===//

def QDQ_TransferOp : QDQ_Op<"transfer",
    [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Copies a tensor to a device";
  let description = [{
    The only op that changes a tensor's device. The importer and `qdq-place`
    create it. `qdq-lower-to-linalg` removes it, since upstream dialects have
    one address space. For CUDA it stays, and becomes a copy.

    Constraints:

    - (C1) A `qdq.device` attribute on the op equals `target`.

    ```mlir
    %y = qdq.transfer %x : tensor<8xf32> to #qdq.device<cuda:0>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, QDQ_DeviceAttr:$target);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $input attr-dict `:` type($input) `to` qualified($target)
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

def QDQ_AutocastOp : QDQ_Op<"autocast", [RecursiveMemoryEffects,
    NoRegionArguments, SingleBlockImplicitTerminator<"YieldOp">,
    DeclareOpInterfaceMethods<RegionBranchOpInterface>]> {
  let summary = "A region under PyTorch's autocast";
  let description = [{
    Runs its body once, with autocast for one kind of device set to `dtype`, or
    turned off if there is no `dtype`. The importer creates it.
    `qdq-autocast` spells out the casts inside and turns the region off.
    `qdq-lower-to-linalg` inlines a region that is off, and refuses the others.

    Constraints:

    - (C1) `dtype` is bf16 or f16.
    - (C2) The body yields the result types.

    ```mlir
    %y = qdq.autocast cpu to bf16 -> tensor<8xf32> {
      qdq.yield %x : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins QDQ_DeviceKind:$deviceKind,
                       OptionalAttr<TypeAttr>:$dtype);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $deviceKind (`to` $dtype^):(`off`)? (`->` type($results)^)? $region attr-dict
  }];
  let hasRegionVerifier = 1;
}

def QDQ_YieldOp : QDQ_Op<"yield",
    [Pure, ReturnLike, Terminator, HasParent<"AutocastOp">]> {
  let summary = "Gives the results of a `qdq.autocast` region";
  let arguments = (ins Variadic<AnyType>:$values);
  let builders = [OpBuilder<(ins), [{ /* Nothing to yield. */ }]>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif // QDQ_DIALECT_QDQ_IR_QDQOPS_TD

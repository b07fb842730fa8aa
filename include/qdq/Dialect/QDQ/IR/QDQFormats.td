//===- QDQFormats.td - Number formats ----------------------*- tablegen -*-===//

#ifndef QDQ_DIALECT_QDQ_IR_QDQFORMATS_TD
#define QDQ_DIALECT_QDQ_IR_QDQFORMATS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "qdq/Dialect/QDQ/IR/FormatInterface.td"
include "qdq/Dialect/QDQ/IR/QDQBase.td"

//===----------------------------------------------------------------------===//
// What formats have in common
//===----------------------------------------------------------------------===//

// Definitions of interface methods that a format need not write itself.
class QDQ_FormatPart<code text> {
  code definitions = text;
}

// A code takes the whole bytes that `FormatTraits::codeWidth` needs.
def QDQ_IntegerCodes : QDQ_FormatPart<[{
  Type $cppClass::getStorageType() const {
    unsigned width = getTraits().codeWidth;
    return width ? IntegerType::get(getContext(), llvm::alignTo(width, 8))
                 : nullptr;
  }
}]>;

def QDQ_NoCodes : QDQ_FormatPart<[{
  Type $cppClass::getStorageType() const { return nullptr; }
  Value $cppClass::emitEncode(ImplicitLocOpBuilder &, Value, QuantParams) const {
    return nullptr;
  }
  Value $cppClass::emitDecode(ImplicitLocOpBuilder &, Value, QuantParams) const {
    return nullptr;
  }
}]>;

def QDQ_NoZeroPoint : QDQ_FormatPart<[{
  bool $cppClass::needsZeroPoint(bool) const { return false; }
}]>;

// For a format that has no scale, or takes it from means.
def QDQ_NoRange : QDQ_FormatPart<[{
  QuantParams $cppClass::emitParams(ImplicitLocOpBuilder &b, Value, Value,
                                    bool) const {
    return {Scalar::real(b, 1), nullptr};
  }
}]>;

def QDQ_StraightThrough : QDQ_FormatPart<[{
  Value $cppClass::emitGradient(ImplicitLocOpBuilder &, Value gradient, Value,
                                QuantParams) const {
    return gradient;
  }
}]>;

// `methods` lists the optional methods that the format's file defines.
class QDQ_Format<string name, string keyword, list<string> methods,
                 list<QDQ_FormatPart> parts>
    : AttrDef<QDQ_Dialect, name # "Format", [DeclareAttrInterfaceMethods<
        QDQ_FormatAttr, !listconcat(["getTraits"], methods)>]> {
  let mnemonic = keyword;
  let extraClassDefinition =
      !interleave(!foreach(part, parts, part.definitions), "\n");
}

class QDQ_Choice<string name, string summary, list<list<string>> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
        I32EnumAttrCase<cases[i][0], i, cases[i][1]>)> {
  let cppNamespace = "::mlir::qdq";
  let genSpecializedAttr = 0;
}

class QDQ_ChoiceParameter<QDQ_Choice choice, string default>
    : EnumParameter<choice> {
  let defaultValue = choice.cppType # "::" # default;
}

defvar QDQ_Flag = DefaultValuedParameter<"bool", "false">;
defvar QDQ_Bias = OptionalParameter<"std::optional<int>">;

//===----------------------------------------------------------------------===//
// Scaled formats
//===----------------------------------------------------------------------===//

def QDQ_IntFormatAttr : QDQ_Format<"Int", "int",
    ["emitRounding", "emitScaleDerivative", "getAffineRange", "getUserName"],
    [QDQ_IntegerCodes]> {
  let summary = "Affine integer format";
  let description = [{
    `#qdq.int<8>` holds the codes `[lo, hi]` = [-128, 127], and
    `#qdq.int<8, unsigned>` holds [0, 255]. Each code takes one `i8`, until
    `qdq.pack` joins them. All arithmetic is f32, with one rounding per operation:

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

def QDQ_FloatKind : QDQ_Choice<"FloatKind", "small float",
    [["E4M3", "e4m3"], ["E5M2", "e5m2"], ["E2M1", "e2m1"]]>;

def QDQ_FloatFormatAttr : QDQ_Format<"Float", "float",
    ["emitRounding", "emitScaleDerivative"],
    [QDQ_IntegerCodes, QDQ_NoZeroPoint]> {
  let summary = "Scaled float of 8 or 4 bits";
  let description = [{
    A code is the float's bits. `cast` saturates, infinities too, and rounds ties
    to even.

    | | Name | Largest | NaN encodes as |
    |---|---|---|---|
    | `#qdq.float<e4m3>` | `fp8_e4m3` | 448 | NaN |
    | `#qdq.float<e5m2>` | `fp8_e5m2` | 57344 | NaN |
    | `#qdq.float<e2m1>` | `fp4_e2m1` | 6 | 6 or -6 |

    ```
    decode(encode(x)) = cast(x / scale) * scale
    ```

    The gradient passes where `|x / scale| <= largest`. The derivative by the scale
    is `cast(x / scale) - x / scale` there, and `cast(x / scale)` elsewhere. A range
    gives the scale `max(-min, max) / largest`, or at least 2^-126.
  }];
  let parameters = (ins EnumParameter<QDQ_FloatKind>:$kind);
  let assemblyFormat = "`<` $kind `>`";
}

def QDQ_TableKind : QDQ_Choice<"TableKind", "table of 16 values",
    [["NF4", "nf4"], ["FP4", "fp4"]]>;

def QDQ_TableFormatAttr : QDQ_Format<"Table", "table", ["emitScaleDerivative"],
    [QDQ_IntegerCodes, QDQ_NoZeroPoint]> {
  let summary = "The 4-bit tables of bitsandbytes";
  let description = [{
    `#qdq.table<nf4>` and `#qdq.table<fp4>` each have 16 values in [-1, 1]. The
    latter is not `#qdq.float<e2m1>`.

    ```
    encode(x) = the code nearest to x * (1 / max(scale, 1e-38)); the lower of two
    decode(q) = table[q] * scale
    ```

    The gradient passes where `|x| <= scale`. A range gives the scale
    `max(-min, max)`. Groups are 64 long by default.
  }];
  let parameters = (ins EnumParameter<QDQ_TableKind>:$kind);
  let extraClassDeclaration = "ArrayRef<float> getValues() const;";
  let assemblyFormat = "`<` $kind `>`";
}

def QDQ_MXKind : QDQ_Choice<"MXKind", "element of an MX format",
    [["E2M1", "e2m1"], ["E4M3", "e4m3"], ["Int8", "int8"]]>;

def QDQ_MXFormatAttr : QDQ_Format<"MX", "mx", ["emitRounding", "getScaleFormat"],
    [QDQ_IntegerCodes, QDQ_NoZeroPoint, QDQ_StraightThrough]> {
  let summary = "OCP microscaling format";
  let description = [{
    Groups of 32 share a power of two, which a weight stores as `#qdq.e8m0`.

    | | Name | `emax` | `cast` |
    |---|---|---|---|
    | `#qdq.mx<e2m1>` | `mxfp4` | 2 | that of `#qdq.float<e2m1>` |
    | `#qdq.mx<e4m3>` | `mxfp8` | 8 | that of `#qdq.float<e4m3>` |
    | `#qdq.mx<int8>` | `mxint8` | 0 | `clamp(round_half_even(64 v), -127, 127) / 64` |

    ```
    scale = 2^max(floor(log2(max(-min, max))) - emax, -127)
    decode(encode(x)) = cast(x / scale) * scale
    ```

    The gradient passes everywhere.
  }];
  let parameters = (ins EnumParameter<QDQ_MXKind>:$kind);
  let assemblyFormat = "`<` $kind `>`";
}

def QDQ_NVFP4FormatAttr : QDQ_Format<"NVFP4", "nvfp4",
    ["emitRounding", "getScaleFormat"],
    [QDQ_IntegerCodes, QDQ_NoZeroPoint, QDQ_StraightThrough]> {
  let summary = "4-bit float with two levels of scales";
  let description = [{
    The codes are those of `#qdq.float<e2m1>`. Groups of 16 share a scale, which is a
    `#qdq.float<e4m3>` times one f32 for the whole tensor.

    ```
    wanted = max(-min, max) / 6
    unit = (the greatest `wanted` of the tensor) / 448, cut to 20 bits
    scale = max(e4m3(wanted / unit), 2^-9) * unit
    ```

    With 20 bits that product is exact, so the scales give their codes and `unit` back.
    The gradient passes everywhere.
  }];
}

def QDQ_ExponentFormatAttr : QDQ_Format<"Exponent", "e8m0", [],
    [QDQ_IntegerCodes, QDQ_NoZeroPoint, QDQ_NoRange, QDQ_StraightThrough]> {
  let summary = "Power of two in one byte";
  let description = [{
    The scale of the MX formats. `encode(x)` is the exponent field of `x` as an f32,
    and `decode(q) = 2^(q - 127)`.
  }];
}

//===----------------------------------------------------------------------===//
// Fixed point
//===----------------------------------------------------------------------===//

def QDQ_Rounding : QDQ_Choice<"Rounding", "rounding mode", [
    ["Floor", "trn"], ["HalfUp", "rnd"], ["HalfEven", "rnd_conv"],
    ["ToZero", "trn_zero"], ["HalfToZero", "rnd_zero"],
    ["HalfDown", "rnd_min_inf"], ["HalfAway", "rnd_inf"]]>;

def QDQ_Overflow : QDQ_Choice<"Overflow", "overflow mode", [
    ["Saturate", "sat"], ["SaturateSymmetric", "sat_sym"], ["Wrap", "wrap"],
    ["WrapSignMagnitude", "wrap_sm"], ["Ignore", "ignore"]]>;

defvar QDQ_FixedParameters = (ins
  "int":$signBits, "int":$integerBits, "int":$fractionBits,
  QDQ_ChoiceParameter<QDQ_Rounding, "HalfUp">:$round,
  QDQ_ChoiceParameter<QDQ_Overflow, "Saturate">:$overflow);

def QDQ_FixedFormatAttr : QDQ_Format<"Fixed", "fixed",
    ["emitRounding", "emitWidthDerivatives", "getAffineRange", "getTrainingFormat"],
    [QDQ_IntegerCodes, QDQ_NoZeroPoint, QDQ_NoRange]> {
  let summary = "Fixed point";
  let description = [{
    `#qdq.fixed<k, i, f, round = rnd, overflow = sat>` has `k` sign bits, `i` integer
    bits and `f` fraction bits, as `ap_fixed<k+i+f, k+i>` has. `i` is first raised to
    `-f`. With the step `s = 2^-f`, let `R(x) = r(x / s) * s`:

    | `round` | `r(v)` | `round` | `r(v)` |
    |---|---|---|---|
    | `trn` | `floor(v)` | `trn_zero` | `trunc(v)` |
    | `rnd` | `floor(v + 0.5)` | `rnd_min_inf` | `ceil(v - 0.5)` |
    | `rnd_zero` | `sign(v) ceil(abs(v) - 0.5)` | `rnd_inf` | `sign(v) floor(abs(v) + 0.5)` |
    | `rnd_conv` | `round_half_even(v)` | | |

    | `overflow` | Result | Gradient |
    |---|---|---|
    | `sat` | `R(clamp(x, -k 2^i, 2^i - s))` | 1 within the bounds, else 0 |
    | `sat_sym` | The same, from `-k (2^i - s)` | The same |
    | `wrap` | `(R(x) + k 2^i) mod 2^(i+k) - k 2^i`; in training, `R(x)` | 1 |
    | `wrap_sm` | Wraps sign and magnitude, as `AP_WRAP_SM` does | -1 where it reflects, else 1 |
    | `ignore` | `R(x)` | 1 |

    With `straight = true` the gradient is 1 everywhere. A code is the result in steps.
    There are codes for 1 to 16 bits, if the overflow mode keeps the result within them.

    Constraints:

    - (C1) `k` is 0 or 1.
    - (C2) `i` and `f` are from -63 to 63.
    - (C3) `wrap_sm` goes with `rnd` or `rnd_conv`.
  }];
  let parameters = !con(QDQ_FixedParameters, (ins QDQ_Flag:$straight));
  let assemblyFormat = [{
    `<` $signBits `,` $integerBits `,` $fractionBits
    (`,` struct($round, $overflow, $straight)^)? `>`
  }];
  let genVerifyDecl = 1;
}

def QDQ_HGQFormatAttr : QDQ_Format<"HGQ", "hgq",
    ["emitRounding", "emitWidthDerivatives", "getTrainingFormat"],
    [QDQ_NoCodes, QDQ_NoZeroPoint, QDQ_NoRange]> {
  let summary = "Fixed point with widths that training learns";
  let description = [{
    `#qdq.hgq<k, i, f, round = rnd, overflow = sat>` is the `#qdq.fixed` of the same
    parameters, but outside training an element with `k + i + f <= 0` is 0. These widths
    are where learning starts; `qdq.fake_quant_widths` takes those of each element.

    Constraints: those of `#qdq.fixed`.
  }];
  let parameters = QDQ_FixedParameters;
  let assemblyFormat = [{
    `<` $signBits `,` $integerBits `,` $fractionBits
    (`,` struct($round, $overflow)^)? `>`
  }];
  let genVerifyDecl = 1;
}

//===----------------------------------------------------------------------===//
// Vectors
//===----------------------------------------------------------------------===//

def QDQ_FSQFormatAttr : QDQ_Format<"FSQ", "fsq", ["getDigits"],
    [QDQ_IntegerCodes, QDQ_NoZeroPoint, QDQ_NoRange]> {
  let summary = "Finite scalar quantization";
  let description = [{
    `#qdq.fsq<[8, 5, 5]>` gives the elements along the last axis these numbers of levels
    `L` in turn. With `h = (L - 1) * 1.001 / 2`, and `o` = 0.5 for an even `L`, else 0:

    ```
    encode(x) = round_half_even(tanh(x + atanh(o / h)) * h - o) + floor(L / 2)
    decode(q) = (q - floor(L / 2)) / floor(L / 2)
    ```

    With `symmetric = true`:

    ```
    encode(x) = floor((L - 1) * (tanh(x) + 1) / 2 + 0.5)
    decode(q) = 2 / (L - 1) * q - 1
    ```

    With `clamps = true`, `clamp(x, -1, 1)` takes the place of `tanh`, and `atanh` drops out.

    The gradient is that of these formulas without their rounding. A run of codes makes
    an i32 index, with the first as its lowest digit.

    Constraints:

    - (C1) There are levels, each from 3 to 1000, or from 2 if `symmetric`.
    - (C2) Their product is at most 2^31.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$levels, QDQ_Flag:$symmetric,
                        QDQ_Flag:$clamps);
  let assemblyFormat = "`<` `[` $levels `]` (`,` struct($symmetric, $clamps)^)? `>`";
  let genVerifyDecl = 1;
}

def QDQ_LFQFormatAttr : QDQ_Format<"LFQ", "lfq", ["getDigits"],
    [QDQ_IntegerCodes, QDQ_NoZeroPoint, QDQ_NoRange, QDQ_StraightThrough]> {
  let summary = "Lookup-free quantization";
  let description = [{
    `#qdq.lfq<d, m>` encodes an element as 1 if it is above 0, else as 0, and decodes
    those as `m` and `-m`. The magnitude `m` is 1.0 by default. The gradient passes
    everywhere. A run of `d` codes makes an i64 index, with the first as its highest bit.

    Constraints:

    - (C1) `d` is from 1 to 62.
    - (C2) `m` is above 0 and finite in f32.
  }];
  let parameters = (ins "int":$length, OptionalParameter<"FloatAttr">:$magnitude);
  let assemblyFormat = "`<` $length (`,` $magnitude^)? `>`";
  let genVerifyDecl = 1;
}

//===----------------------------------------------------------------------===//
// MASE
//===----------------------------------------------------------------------===//

def QDQ_MinifloatKind : QDQ_Choice<"MinifloatKind", "kind of minifloat",
    [["IEEE", "ieee"], ["Denormal", "denorm"]]>;

def QDQ_MinifloatFormatAttr : QDQ_Format<"Minifloat", "minifloat", ["emitRounding"],
    [QDQ_NoCodes, QDQ_NoZeroPoint, QDQ_NoRange, QDQ_StraightThrough]> {
  let summary = "MASE's minifloats";
  let description = [{
    `#qdq.minifloat<ieee, width, E, bias>` has `M = width - E - 1` mantissa bits. The bias
    is `2^(E-1) - 1` by default, and `C` clamps to `[-bias, 2^E - 1 - bias]`. The result
    has the sign of `x`. With `a = |x|`, and `r` rounding ties to even, its magnitude is:

    | Kind | Exponent `e` | Magnitude |
    |---|---|---|
    | `denorm` | `C(ceil(log2(a + 1e-9)))` | `2^(e-M) min(r(a 2^(M-e)), 2^M - 1)` |
    | `ieee`, `e > -bias` | `C(floor(log2(a + 1e-9)))` | `2^(e-M) clamp(r(a 2^(M-e)), 2^M, 2^(M+1) - 1)` |
    | `ieee`, otherwise | The same | As for `denorm`, with `e + 1` |

    Where `a <= 1e-8` the result is `x`, which no code could hold. `log2` is rounded to
    f32 here and in MASE's other formats, and their gradient passes everywhere.

    Constraints:

    - (C1) `E` is from 1 to 16.
    - (C2) `M` is from 0 to 23.
  }];
  let parameters = (ins EnumParameter<QDQ_MinifloatKind>:$kind, "int":$width,
                        "int":$exponentWidth, QDQ_Bias:$bias);
  let assemblyFormat = "`<` $kind `,` $width `,` $exponentWidth (`,` $bias^)? `>`";
  let genVerifyDecl = 1;
}

def QDQ_LogFormatAttr : QDQ_Format<"Log", "log", ["emitRounding"],
    [QDQ_NoCodes, QDQ_NoZeroPoint, QDQ_NoRange, QDQ_StraightThrough]> {
  let summary = "MASE's signed powers of two";
  let description = [{
    `#qdq.log<width, bias>` has `E = width - 1` exponent bits, with the bias and `C` of
    `#qdq.minifloat`. With `t = 0.1 * 2^-bias`, the result is
    `sign(x + t) 2^C(round_half_even(log2(|x| + t)))`.

    Constraints:

    - (C1) `E` is from 1 to 16.
  }];
  let parameters = (ins "int":$width, QDQ_Bias:$bias);
  let assemblyFormat = "`<` $width (`,` $bias^)? `>`";
  let genVerifyDecl = 1;
}

def QDQ_BlockKind : QDQ_Choice<"BlockKind", "kind of mantissa",
    [["Float", "fp"], ["Integer", "int"]]>;

def QDQ_BlockFormatAttr : QDQ_Format<"Block", "block", ["emitRounding"],
    [QDQ_NoCodes, QDQ_NoZeroPoint, QDQ_StraightThrough]> {
  let summary = "MASE's mantissas with a shared exponent";
  let description = [{
    `#qdq.block<fp, width, E, bias>` is MASE's `block_fp`, and `#qdq.block<int, ...>` its
    `mxint`, which is not `#qdq.mx<int8>`. With the bias and `C` of `#qdq.minifloat`, a
    block's scale is `2^C(ceil(log2(max(-min, max))))`. With `s = scale / 2^(width-1)`:

    | Kind | Result |
    |---|---|
    | `fp` | `sign(x) s min(round_half_even((abs(x) + 1e-9) / s), 2^(width-1) - 1)`, or `x` where `abs(x) <= 1e-8` |
    | `int` | `s clamp(round_half_even(x / s), -2^(width-1), 2^(width-1) - 1)` |

    Groups are 16 long by default.

    Constraints:

    - (C1) `E` is from 1 to 16.
    - (C2) The width is from 1 to 32.
  }];
  let parameters = (ins EnumParameter<QDQ_BlockKind>:$kind, "int":$width,
                        "int":$exponentWidth, QDQ_Bias:$bias);
  let assemblyFormat = "`<` $kind `,` $width `,` $exponentWidth (`,` $bias^)? `>`";
  let genVerifyDecl = 1;
}

def QDQ_BlockMinifloatFormatAttr : QDQ_Format<"BlockMinifloat", "block_minifloat",
    ["emitRounding"], [QDQ_NoCodes, QDQ_NoZeroPoint, QDQ_StraightThrough]> {
  let summary = "MASE's minifloats with a shared bias";
  let description = [{
    `#qdq.block_minifloat<width, E, B>` rounds as `#qdq.minifloat<ieee, width, E, bias>`.
    A block's bias is `clamp(floor(log2(max(-min, max))), 0, 2^B - 1)`, and stands in the
    place of its scale. Groups are 16 long by default.

    Constraints: those of `#qdq.minifloat`, and

    - (C3) `B` is from 1 to 16.
  }];
  let parameters = (ins "int":$width, "int":$exponentWidth, "int":$biasWidth);
  let assemblyFormat = "`<` $width `,` $exponentWidth `,` $biasWidth `>`";
  let genVerifyDecl = 1;
}

def QDQ_BlockLogFormatAttr : QDQ_Format<"BlockLog", "block_log", ["emitRounding"],
    [QDQ_NoCodes, QDQ_NoZeroPoint, QDQ_StraightThrough]> {
  let summary = "MASE's signed powers of two with a shared bias";
  let description = [{
    `#qdq.block_log<width, B>` rounds as `#qdq.log<width, bias>`. A block's bias is
    `clamp(2^(width-1) - 1 - ceil(log2(max(-min, max))), 0, 2^B - 1)`, and stands in the
    place of its scale. Groups are 16 long by default.

    Constraints: that of `#qdq.log`, and

    - (C2) `B` is from 1 to 16.
  }];
  let parameters = (ins "int":$width, "int":$biasWidth);
  let assemblyFormat = "`<` $width `,` $biasWidth `>`";
  let genVerifyDecl = 1;
}

def QDQ_BinaryFormatAttr : QDQ_Format<"Binary", "binary",
    ["emitMeanTerm", "emitParamsOfMeans"],
    [QDQ_IntegerCodes, QDQ_NoZeroPoint, QDQ_NoRange, QDQ_StraightThrough]> {
  let summary = "MASE's two values";
  let description = [{
    `#qdq.binary` gives the block's mean magnitude where `x > 0`, else 0.
    `#qdq.binary<bipolar = true>` gives 1 where `x >= 0`, else -1.
  }];
  let parameters = (ins QDQ_Flag:$bipolar);
  let assemblyFormat = "(`<` struct(params)^ `>`)?";
}

def QDQ_TernaryFormatAttr : QDQ_Format<"Ternary", "ternary",
    ["emitMeanTerm", "emitParamsOfMeans"],
    [QDQ_IntegerCodes, QDQ_NoRange, QDQ_StraightThrough]> {
  let summary = "MASE's three values";
  let description = [{
    `#qdq.ternary` gives the sign of `x` where `|x|` is above 0.75 of the block's mean
    magnitude, else 0. The zero point holds the bits of that threshold. The scale is 1,
    or with `scaled = true` the mean of the magnitudes above the threshold.
  }];
  let parameters = (ins QDQ_Flag:$scaled);
  let assemblyFormat = "(`<` struct(params)^ `>`)?";
}

#endif // QDQ_DIALECT_QDQ_IR_QDQFORMATS_TD

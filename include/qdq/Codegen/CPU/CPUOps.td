//===- CPUOps.td - Ops between kernels and LLVM ------------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_CPU_CPUOPS_TD
#define QDQ_CODEGEN_CPU_CPUOPS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def CPU_Dialect : Dialect {
  let name = "qdq_cpu";
  let cppNamespace = "::mlir::qdq::cpu";
  let summary = "Steps inside `qdq-lower-to-cpu`";
  let description = [{
    These ops exist only between the passes of the CPU pipeline, which also
    makes the host's side of CUDA code. No artifact stores them.
  }];
  let useDefaultAttributePrinterParser = 1;
}

class CPU_Op<string mnemonic, list<Trait> traits = []>
    : Op<CPU_Dialect, mnemonic, traits>;

def CPU_PackedAttr : AttrDef<CPU_Dialect, "Packed"> {
  let mnemonic = "packed";
  let summary = "Encoding of a matrix that is laid out for the tile loop";
  let description = [{
    The last axes are `columns x depth`. Unsigned codes are stored shifted by -128,
    because the dot product takes a signed right side. `narrow` terms may take half
    the room: they are signed codes of 4 bits, or bf16 that is multiplied by bf16.
  }];
  let parameters = (ins "bool":$isUnsigned,
                        DefaultValuedParameter<"bool", "false">:$isNarrow);
  let assemblyFormat = [{
    `<` `unsigned` `=` $isUnsigned (`,` `narrow` `=` $isNarrow^)? `>`
  }];
}

def CPU_DotOp : CPU_Op<"dot", [Pure, AllTypesMatch<["sums", "result"]>,
                               AllTypesMatch<["lhs", "rhs"]>]> {
  let summary = "Adds a short dot product to each lane, exactly";
  let description = [{
    Each i32 lane takes the products of four unsigned by signed bytes, or of two
    signed 16-bit integers. Nothing saturates. `qdq-cpu-lower-dot` removes it.

    Constraints:

    - (C1) The factors have as many bits as the sums.

    ```mlir
    %r = qdq_cpu.dot %sums, %a, %b : vector<16xi32>, vector<64xi8>
    ```
  }];
  let arguments = (ins FixedVectorOfRankAndType<[1], [I32]>:$sums,
                       FixedVectorOfRankAndType<[1], [I8, I16]>:$lhs,
                       FixedVectorOfRankAndType<[1], [I8, I16]>:$rhs);
  let results = (outs FixedVectorOfRankAndType<[1], [I32]>:$result);
  let assemblyFormat = [{
    $sums `,` $lhs `,` $rhs attr-dict `:` type($sums) `,` type($lhs)
  }];
  let hasVerifier = 1;
}

class CPU_Lanes<Type element>
    : ConfinedType<FixedVectorOfLengthAndType<[16], [element]>, [HasAnyRankOfPred<[1]>],
                   "vector of 16 " # element.summary # "s", "::mlir::VectorType">,
      BuildableType<"::mlir::VectorType::get({16}, " # element.builderCall # ")">;

def CPU_PairDotOp : CPU_Op<"pair_dot", [Pure, AllTypesMatch<["sums", "result"]>,
                                        AllTypesMatch<["lhs", "rhs"]>]> {
  let summary = "Adds two products of bf16 to each lane";
  let description = [{
    A lane of a factor holds the bits of two numbers. The product of the upper ones
    is added first, and then that of the lower ones, each by a fused multiply-add.
    With `native` the CPU has `vdpbf16ps`, which also takes subnormal numbers for 0.
    `qdq-cpu-lower-dot` removes the op.

    ```mlir
    %r = qdq_cpu.pair_dot native %sums, %a, %b
    ```
  }];
  let arguments = (ins CPU_Lanes<F32>:$sums, CPU_Lanes<I32>:$lhs, CPU_Lanes<I32>:$rhs,
                       UnitAttr:$native);
  let results = (outs CPU_Lanes<F32>:$result);
  let assemblyFormat = "(`native` $native^)? $sums `,` $lhs `,` $rhs attr-dict";
}

def CPU_PermuteOp : CPU_Op<"permute", [Pure, AllTypesMatch<["table", "result"]>]> {
  let summary = "Looks each lane up in a table that fits a vector";
  let description = [{
    Only the four lowest bits of an index count. `qdq-cpu-lower-dot` removes the op.

    ```mlir
    %values = qdq_cpu.permute %table[%indices]
    ```
  }];
  let arguments = (ins CPU_Lanes<F32>:$table, CPU_Lanes<I32>:$indices);
  let results = (outs CPU_Lanes<F32>:$result);
  let assemblyFormat = "$table `[` $indices `]` attr-dict";
}

// The values are those of qdqrt::ServiceId.
def CPU_Service : I32EnumAttr<"Service", "service of the runtime", [
    I32EnumAttrCase<"Input", 0, "input">,
    I32EnumAttrCase<"InputSize", 1, "input_size">,
    I32EnumAttrCase<"Weight", 2, "weight">,
    I32EnumAttrCase<"Buffer", 3, "buffer">,
    I32EnumAttrCase<"Arena", 4, "arena">,
    I32EnumAttrCase<"Output", 5, "output">,
    I32EnumAttrCase<"Launch", 6, "launch">,
    I32EnumAttrCase<"Scratch", 7, "scratch">,
    I32EnumAttrCase<"NextTask", 8, "next_task">,
    I32EnumAttrCase<"Fail", 9, "fail">,
    I32EnumAttrCase<"Reject", 10, "reject">,
    I32EnumAttrCase<"Fallback", 11, "fallback">,
    I32EnumAttrCase<"DeviceBuffer", 12, "device_buffer">,
    I32EnumAttrCase<"DeviceArena", 13, "device_arena">,
    I32EnumAttrCase<"Copy", 14, "copy">,
    I32EnumAttrCase<"LaunchGrid", 15, "launch_grid">,
    I32EnumAttrCase<"HasHopperKernels", 16, "has_hopper_kernels">,
    I32EnumAttrCase<"HasBFloatDot", 17, "has_bfloat_dot">]> {
  let cppNamespace = "::mlir::qdq::cpu";
}

def CPU_Word : AnyTypeOf<[AnySignlessInteger, Index, AnyFloat,
                          MemRefRankOf<[I8], [1]>]>;

def CPU_ServiceOp : CPU_Op<"service",
    [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Calls the runtime";
  let description = [{
    `qdq/Runtime/ABI.h` lists the services and their words. The address of
    `symbol`, a kernel or a message, goes before the operands.
    `qdq-cpu-lower-services` removes the op.

    Constraints:

    - (C1) `symbol` is defined.

    ```mlir
    %size = qdq_cpu.service input_size(%c0, %c1) : (index, index) -> index
    ```
  }];
  let arguments = (ins CPU_Service:$service,
                       OptionalAttr<FlatSymbolRefAttr>:$symbol,
                       Variadic<CPU_Word>:$words);
  let results = (outs Optional<CPU_Word>:$result);
  let assemblyFormat = [{
    $service ($symbol^)? `(` $words `)` attr-dict `:`
    functional-type($words, results)
  }];
}

#endif // QDQ_CODEGEN_CPU_CPUOPS_TD

//===- CPUOps.td - Instructions of the CPU's kernels -------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_CPU_CPUOPS_TD
#define QDQ_CODEGEN_CPU_CPUOPS_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "qdq/Codegen/IR/KernelBase.td"

def CPU_Dialect : Dialect {
  let name = "qdq_cpu";
  let cppNamespace = "::mlir::qdq::cpu";
  let summary = "Layouts and instructions of the CPU's kernels";
  let description = [{
    These exist only between the passes of `qdq-lower-to-cpu`. No artifact stores them.
    Each op has a portable definition, which `qdq-cpu-expand-dots` writes out unless the
    target's own pass has an instruction for it.
  }];
  let useDefaultAttributePrinterParser = 1;
}

class CPU_Op<string mnemonic, list<Trait> traits = []>
    : Op<CPU_Dialect, mnemonic, traits>;

def CPU_PackedAttr : AttrDef<CPU_Dialect, "Packed",
    [DeclareAttrInterfaceMethods<Kernel_LayoutAttrInterface>]> {
  let mnemonic = "packed";
  let summary = "Encoding of a matrix that is laid out for the microkernel";
  let description = [{
    The last axes are `N x K`. Unsigned codes are stored shifted by -128,
    because the dot product takes a signed right side. `narrow` elements may take half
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
    signed 16-bit integers. Nothing saturates.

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
    With `native` the CPU has an instruction, which also takes subnormal numbers for 0.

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
    Only the four lowest bits of an index count.

    ```mlir
    %values = qdq_cpu.permute %table[%indices]
    ```
  }];
  let arguments = (ins CPU_Lanes<F32>:$table, CPU_Lanes<I32>:$indices);
  let results = (outs CPU_Lanes<F32>:$result);
  let assemblyFormat = "$table `[` $indices `]` attr-dict";
}

#endif // QDQ_CODEGEN_CPU_CPUOPS_TD

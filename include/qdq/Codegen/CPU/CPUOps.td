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
    Each i32 lane takes the products of some unsigned by signed bytes, or of two
    signed 16-bit integers. With `unsigned`, both sides are. Nothing saturates.

    Constraints:

    - (C1) A lane has 2, 4 or 8 bytes of each factor, or two 16-bit integers.
    - (C2) Only bytes may be `unsigned`.

    ```mlir
    %r = qdq_cpu.dot %sums, %a, %b : vector<16xi32>, vector<64xi8>
    ```
  }];
  let arguments = (ins FixedVectorOfRankAndType<[1], [I32]>:$sums,
                       FixedVectorOfRankAndType<[1], [I8, I16]>:$lhs,
                       FixedVectorOfRankAndType<[1], [I8, I16]>:$rhs, UnitAttr:$isUnsigned);
  let results = (outs FixedVectorOfRankAndType<[1], [I32]>:$result);
  let assemblyFormat = [{
    (`unsigned` $isUnsigned^)? $sums `,` $lhs `,` $rhs attr-dict `:` type($sums) `,` type($lhs)
  }];
  let hasVerifier = 1;
}

class CPU_Vector<int length, Type element>
    : ConfinedType<FixedVectorOfLengthAndType<[length], [element]>, [HasAnyRankOfPred<[1]>],
                   "vector of " # length # " " # element.summary # "s", "::mlir::VectorType">,
      BuildableType<"::mlir::VectorType::get({" # length # "}, " # element.builderCall # ")">;

def CPU_ShortDotOp : CPU_Op<"short_dot", [Pure, AllTypesMatch<["lhs", "rhs"]>]> {
  let summary = "Adds two products of bytes in 16 bits";
  let description = [{
    The left bytes are unsigned, and the right ones signed. A sum that does not fit
    saturates, so kernels use it only on weights for which none can.

    ```mlir
    %sums = qdq_cpu.short_dot %a, %b
    ```
  }];
  let arguments = (ins CPU_Vector<32, I8>:$lhs, CPU_Vector<32, I8>:$rhs);
  let results = (outs CPU_Vector<16, I16>:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict";
}

def CPU_BlockDotOp : CPU_Op<"block_dot", [Pure, AllTypesMatch<["sums", "result"]>,
                                          AllTypesMatch<["lhs", "rhs"]>]> {
  let summary = "Adds a product of 2x8 by 8x2 bytes, exactly";
  let description = [{
    `lhs` has two rows of unsigned bytes, and `rhs` two columns of signed ones. The sums
    are 2x2, row by row.

    ```mlir
    %r = qdq_cpu.block_dot %sums, %a, %b
    ```
  }];
  let arguments = (ins CPU_Vector<4, I32>:$sums, CPU_Vector<16, I8>:$lhs,
                       CPU_Vector<16, I8>:$rhs);
  let results = (outs CPU_Vector<4, I32>:$result);
  let assemblyFormat = "$sums `,` $lhs `,` $rhs attr-dict";
}

class CPU_Lanes<Type element> : CPU_Vector<16, element>;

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

//===----------------------------------------------------------------------===//
// Tile registers
//===----------------------------------------------------------------------===//

def CPU_Tile : ConfinedAttr<I8Attr, [IntNonNegative, IntMaxValue<7>]>;
def CPU_Memory : MemRefRankOf<[I8, I16, I32, F32], [1]>;

def CPU_TileConfigureOp : CPU_Op<"tile_configure"> {
  let summary = "Gives this thread eight tile registers of 16 rows and 64 bytes";
  let description = [{
    The other tile ops may run from here on, up to a `tile_release`. A tile keeps its
    contents only within one function.

    ```mlir
    qdq_cpu.tile_configure
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def CPU_TileReleaseOp : CPU_Op<"tile_release"> {
  let summary = "Spares the system from saving the tile registers";
  let description = [{
    ```mlir
    qdq_cpu.tile_release
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def CPU_TileZeroOp : CPU_Op<"tile_zero"> {
  let summary = "Clears a tile register";
  let description = [{
    ```mlir
    qdq_cpu.tile_zero 0
    ```
  }];
  let arguments = (ins CPU_Tile:$tile);
  let assemblyFormat = "$tile attr-dict";
}

class CPU_TileTransferOp<string mnemonic> : CPU_Op<mnemonic> {
  let description = [{
    The rows lie `stride` elements apart, from the element `first` on.

    ```mlir
    qdq_cpu.}] # mnemonic # [{ 4, %memory[%first] stride %stride : memref<?xi8>
    ```
  }];
  let arguments = (ins CPU_Tile:$tile, CPU_Memory:$memory, Index:$first, Index:$stride);
  let assemblyFormat = [{
    $tile `,` $memory `[` $first `]` `stride` $stride attr-dict `:` type($memory)
  }];
}

def CPU_TileLoadOp : CPU_TileTransferOp<"tile_load"> {
  let summary = "Reads a tile register from memory";
}

def CPU_TileStoreOp : CPU_TileTransferOp<"tile_store"> {
  let summary = "Writes a tile register to memory";
}

def CPU_TileDotOp : CPU_Op<"tile_dot"> {
  let summary = "Adds the product of two tiles to a third";
  let description = [{
    Take each tile as 16x16 words. The sum at `(m, n)` gains, for each `k`, the dot product of the
    words `(m, k)` of `lhs` and `(k, n)` of `rhs`: four unsigned by signed bytes, in i32.

    With `bf16`, a word is two numbers. The products of the lower ones and those of the upper
    ones are summed apart in f32, and the sum of both is added last. The instruction also
    takes subnormal numbers for 0.

    Constraints:

    - (C1) The three tiles differ.

    ```mlir
    qdq_cpu.tile_dot 0, 4, 6
    ```
  }];
  let arguments = (ins CPU_Tile:$sums, CPU_Tile:$lhs, CPU_Tile:$rhs, UnitAttr:$bf16);
  let assemblyFormat = "(`bf16` $bf16^)? $sums `,` $lhs `,` $rhs attr-dict";
  let hasVerifier = 1;
}

#endif // QDQ_CODEGEN_CPU_CPUOPS_TD

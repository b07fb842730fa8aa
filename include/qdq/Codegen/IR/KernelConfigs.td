//===- KernelConfigs.td - How a kernel is scheduled --------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_IR_KERNELCONFIGS_TD
#define QDQ_CODEGEN_IR_KERNELCONFIGS_TD

include "qdq/Codegen/IR/KernelBase.td"

class Kernel_Config<string name, string attrMnemonic> : AttrDef<Kernel_Dialect, name> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

//===----------------------------------------------------------------------===//
// CPU
//===----------------------------------------------------------------------===//

def Kernel_CpuGemmAttr : Kernel_Config<"CpuGemm", "cpu_gemm"> {
  let summary = "The blocking of a kernel's matmuls on one CPU target";
  let description = [{
    The microkernel keeps `m` x `n` accumulators in registers. A task multiplies a block
    of rows by one panel of 64 columns. The block has about `block_rows` rows or
    `block_bytes` bytes at most, and the epilogue runs after each `chunk_rows` of them.
    A block of up to `gemv_rows` rows dequantizes its weight in registers, as a GEMV.

    If the tile spans the panel of an int8 weight, its epilogue may run between the steps of
    the next tile, in at most `overlap_parts`: `4 * m` single vectors, or else 4 columns of
    them. With fewer, it runs after its chunk.

    `n` is a whole number of the target's vectors, and divides its micro-panel.

    ```mlir
    #qdq_kernel.cpu_gemm<isa = "generic", m = 2, n = 16, block_rows = 132,
                         block_bytes = 262144, chunk_rows = 24, gemv_rows = 3>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$isa, "int64_t":$m, "int64_t":$n,
                        "int64_t":$block_rows, "int64_t":$block_bytes,
                        "int64_t":$chunk_rows, "int64_t":$gemv_rows,
                        DefaultValuedParameter<"int64_t", "0">:$overlap_parts);
}

def Kernel_CpuAttentionAttr : Kernel_Config<"CpuAttention", "cpu_attention"> {
  let summary = "The blocking of attention on one CPU target";
  let description = [{
    A task takes up to `queries` rows of one head through all three stages. `m` and `n` are as
    in `cpu_gemm`.
  }];
  let parameters = (ins StringRefParameter<>:$isa, "int64_t":$m, "int64_t":$n,
                        "int64_t":$queries);
}

def Kernel_CpuRowsAttr : Kernel_Config<"CpuRows", "cpu_rows"> {
  let summary = "Vectors run along each row";
  let description = [{
    A task has about `task_elements` elements: several short rows or, if nothing is
    reduced, a part of a long one.
  }];
  let parameters = (ins "int64_t":$task_elements);
}

def Kernel_CpuColumnsAttr : Kernel_Config<"CpuColumns", "cpu_columns"> {
  let summary = "Vectors run across the rows of a reduction";
  let description = [{
    The lanes are neighbors along `loop`, which is not reduced. The bits are those of
    `cpu_rows`.
  }];
  let parameters = (ins "unsigned":$loop);
  let genVerifyDecl = 0;
}

def Kernel_CpuStencilAttr : Kernel_Config<"CpuStencil", "cpu_stencil"> {
  let summary = "Each vector of a row goes along a line of rows, on one CPU target";
  let description = [{
    For elementwise ops that read windows, such as a depthwise convolution. Away from the
    borders, they run without their branches. The bits are those of `cpu_rows`.
  }];
  let parameters = (ins StringRefParameter<>:$isa);
}

def Kernel_CpuScatterAttr : Kernel_Config<"CpuScatter", "cpu_scatter"> {
  let summary = "The tasks of a scatter";
  let description = [{
    A task has about `task_updates` updates, and `task_columns` steps of the last loop if
    those are independent.
  }];
  let parameters = (ins "int64_t":$task_updates, "int64_t":$task_columns);
}

//===----------------------------------------------------------------------===//
// GPU
//===----------------------------------------------------------------------===//

def Kernel_GpuGemmAttr : Kernel_Config<"GpuGemm", "gpu_gemm"> {
  let summary = "A matmul by tiles in shared memory";
  let description = [{
    It runs if the results have at least `min_tiles` tiles, and at most any `max_tiles` tiles and
    `max_m` rows. With an `arch`, it runs only where that target's code does, and may use its
    `wgmma` or its FP8.

    | Part | Parameters |
    |---|---|
    | Scheduler | A block takes a tile of `m` x `n`. Neighboring blocks take `group_m` tiles along M in turn. With `split_k`, that many blocks share a tile's K, and a second launch adds their sums and runs the epilogue. |
    | Loader | `stages` slices, each of `k_bytes` bytes along K, are on their way to shared memory. |
    | MMA | Each warp accumulates `warp_m` x `warp_n`, by `mma.sync` or, with `warpgroup`, by `wgmma`. |
    | Epilogue | A thread finishes `lanes` adjacent columns, with `unroll` such steps written out. |

    ```mlir
    #qdq_kernel.gpu_gemm<name = "small", m = 64, n = 64, group_m = 8, k_bytes = 64, stages = 4,
                         warp_m = 32, warp_n = 32, lanes = 4, unroll = 1>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$name, "int64_t":$m, "int64_t":$n,
                        "int64_t":$group_m, "int64_t":$k_bytes, "int64_t":$stages,
                        "int64_t":$warp_m, "int64_t":$warp_n,
                        "int64_t":$lanes, "int64_t":$unroll,
                        DefaultValuedParameter<"int64_t", "0">:$min_tiles,
                        DefaultValuedParameter<"int64_t", "0">:$max_m,
                        DefaultValuedParameter<"int64_t", "0">:$max_tiles,
                        DefaultValuedParameter<"int64_t", "1">:$split_k,
                        DefaultValuedParameter<"bool", "false">:$warpgroup,
                        OptionalParameter<"::mlir::StringAttr">:$arch);
  let extraClassDeclaration = [{
    int64_t getNumThreads() const;
    /// Of one stage of the loader, which has the tile's rows and its columns.
    int64_t getStageBytes() const { return (getM() + getN()) * getKBytes(); }
    /// Of one row of a warp's accumulators, on their way to the epilogue.
    int64_t getEpilogueRowBytes() const;
    int64_t getSharedBytes() const;
  }];
}

def Kernel_GpuGemvAttr : Kernel_Config<"GpuGemv", "gpu_gemv"> {
  let summary = "A weight times a few rows, with split-K";
  let description = [{
    It runs for up to `max_m` rows. A block takes 16 columns, and its `split_k` warps share
    K. A thread reads `run` elements at once, and has `runs_in_flight` such reads on their
    way. `resident_blocks` fit a multiprocessor, which bounds the registers.

    With `prologue_lanes` it takes one row, and each block first runs the prologue on that,
    in vectors of this length, into shared memory. There are then at most `max_blocks`
    blocks, which take the columns in turn.

    With `overlaps_on`, it runs only on that target, where it starts to fetch its weights
    before the kernel ahead of it has ended.
  }];
  let parameters = (ins StringRefParameter<>:$name, "int64_t":$max_m, "int64_t":$split_k,
                        "int64_t":$run, "int64_t":$runs_in_flight,
                        "int64_t":$resident_blocks,
                        DefaultValuedParameter<"int64_t", "0">:$prologue_lanes,
                        DefaultValuedParameter<"int64_t", "0">:$max_blocks,
                        OptionalParameter<"::mlir::StringAttr">:$overlaps_on);
}

def Kernel_GpuAttentionAttr : Kernel_Config<"GpuAttention", "gpu_attention"> {
  let summary = "Flash attention";
  let description = [{
    A block takes `rows` queries, from all heads that share their keys, and goes through
    those keys in tiles. Each of its `key_warps` warps for 16 rows takes `keys` of a tile. A
    thread finishes `lanes` adjacent columns. With `max_queries`, it runs for up to that many.

    With `split_blocks`, about that many blocks share out the keys, and a second launch
    merges what their warps found. With `prologue_lanes`, the prologue is computed where
    it is read, and further blocks store it, in vectors of this length.

    With `overlaps_on`, it runs only on that target, where its launches overlap their neighbors.
  }];
  let parameters = (ins StringRefParameter<>:$name, "int64_t":$rows, "int64_t":$keys,
                        "int64_t":$lanes,
                        DefaultValuedParameter<"int64_t", "1">:$key_warps,
                        DefaultValuedParameter<"int64_t", "0">:$max_queries,
                        DefaultValuedParameter<"int64_t", "0">:$split_blocks,
                        DefaultValuedParameter<"int64_t", "0">:$prologue_lanes,
                        OptionalParameter<"::mlir::StringAttr">:$overlaps_on);
}

def Kernel_GpuRowsAttr : Kernel_Config<"GpuRows", "gpu_rows"> {
  let summary = "Elementwise ops and reductions, in vectors";
  let description = [{
    It runs if `lanes` divides the row's length, and the row has at least `min_length`
    elements and, with a `max_length`, from 1 to that many. A block has `threads` threads.
    Without reductions each takes one vector; with them, `team` threads take a row: part of
    a warp, or the whole block. An `unrolled` row stays in registers. `stage` counts the
    stages of a prologue.
  }];
  let parameters = (ins StringRefParameter<>:$name, "int64_t":$threads, "int64_t":$lanes,
                        DefaultValuedParameter<"int64_t", "0">:$team,
                        DefaultValuedParameter<"int64_t", "0">:$min_length,
                        DefaultValuedParameter<"int64_t", "0">:$max_length,
                        DefaultValuedParameter<"bool", "false">:$unrolled,
                        DefaultValuedParameter<"unsigned", "0">:$stage);
}

def Kernel_GpuScatterAttr : Kernel_Config<"GpuScatter", "gpu_scatter"> {
  let summary = "A thread for each point of a scatter's independent loops";
  let parameters = (ins StringRefParameter<>:$name, "int64_t":$threads);
}

#endif // QDQ_CODEGEN_IR_KERNELCONFIGS_TD

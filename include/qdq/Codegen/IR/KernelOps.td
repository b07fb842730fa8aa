//===- KernelOps.td - Kernels, stages and callers ----------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_IR_KERNELOPS_TD
#define QDQ_CODEGEN_IR_KERNELOPS_TD

include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/FunctionInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "qdq/Codegen/IR/KernelConfigs.td"

class Kernel_Op<string mnemonic, list<Trait> traits = []>
    : Op<Kernel_Dialect, mnemonic, traits>;

def Kernel_FuncOp : Kernel_Op<"func", [FunctionOpInterface, IsolatedFromAbove]> {
  let summary = "One kernel";
  let description = [{
    Its last arguments are the destinations of its results. A kernel with several matmuls
    runs them on the same rows, which is horizontal fusion. If one's results are read by
    the epilogue of the next, both finish each tile together, as in a gated MLP.

    On a GPU, stages of rows may come first, as the *prologue* of the matmuls or of
    attention. What one stage leaves for another there is a result of the kernel.

    `configs` says how it is scheduled. A CPU's library takes the first that is for its
    target, or for any. On a GPU each is a variant. A launch runs the first whose condition
    holds for each stage of the prologue, and then for the rest; or one variant for all.

    Constraints:

    - (C1) It has a destination of each result's type, and yields those types.
    - (C2) After any prologue, it holds one stage, or several matmuls.
    - (C3) Each configuration suits its stages and its device, and comes in their order.
    - (C4) On a GPU, it yields what one of its stages reads of another.

    ```mlir
    qdq_kernel.func private @rows_0(%x: tensor<8xf32>, %out: tensor<8xf32>) -> tensor<8xf32>
        attributes {configs = [#qdq_kernel.cpu_rows<task_elements = 4096>]} {
      %y = qdq_kernel.rows -> tensor<8xf32> { ... }
      qdq_kernel.yield %y : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttrOf<FunctionType>:$function_type,
                       OptionalAttr<StrAttr>:$sym_visibility,
                       OptionalAttr<DictArrayAttr>:$arg_attrs,
                       OptionalAttr<DictArrayAttr>:$res_attrs,
                       OptionalAttr<ArrayAttr>:$configs);
  let regions = (region SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ArrayRef<Type> getArgumentTypes() { return getFunctionType().getInputs(); }
    ArrayRef<Type> getResultTypes() { return getFunctionType().getResults(); }
    Region *getCallableRegion() { return &getBody(); }

    SmallVector<Operation *> getStages();
    SmallVector<RowsOp, 2> getPrologue();
    /// The first stage after the prologue.
    Operation *getMainStage();
    /// That attribute of the member that gives a result, or null.
    Attribute getMemberAttr(unsigned result, StringRef name);
    /// The one for that CPU target, or null.
    Attribute findCpuConfig(StringRef isa);
  }];
}

def Kernel_YieldOp : Kernel_Op<"yield", [Terminator,
    ParentOneOf<["FuncOp", "MatmulOp", "AttentionOp", "RowsOp", "PackOp", "ScatterOp"]>]> {
  let summary = "Ends a kernel, or a region of a stage";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Kernel_ExchangeOp : Kernel_Op<"exchange", [Pure, SameOperandsAndResultType]> {
  let summary = "A neighbor's value, in a butterfly";
  let description = [{
    In the body of a generic op, gives the `value` at the position `i xor distance` of the
    last loop. On a GPU that is a shuffle, so a rotation needs no memory between its steps.

    Constraints:

    - (C1) It is directly in an elementwise `linalg.generic`.
    - (C2) The last loop has a static length, in which each position has that neighbor.

    ```mlir
    %neighbor = qdq_kernel.exchange %x by 4 : f32
    ```
  }];
  let arguments = (ins AnyFloat:$value, ConfinedAttr<I64Attr, [IntPositive]>:$distance);
  let results = (outs AnyFloat:$result);
  let assemblyFormat = "$value `by` $distance attr-dict `:` type($value)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Stages
//===----------------------------------------------------------------------===//

def Kernel_MatmulOp : Kernel_Op<"matmul", [AttrSizedOperandSegments,
    ParentOneOf<["FuncOp", "AttentionOp"]>]> {
  let summary = "A GEMM with its producers and its epilogue";
  let description = [{
    At each point of the `batch`, `m` and `n` loops, the accumulator is

        init + sum over the k loops of (lhs - lhs_zero_point) * (rhs - rhs_zero_point)

    in i32 for bytes, and in f32 for floats. With `group_scales`, each group of integer
    products is summed exactly and scaled, and the groups are added in f32. Each operand
    has a map from the loops to its axes. The two types say how the elements are read.

    The `lhs` and `rhs` regions yield the operands, which their producers compute as they
    are packed. A convolution's `lhs` is an im2col producer, over several `k` loops. The
    `epilogue` gets the accumulators, and yields the results.

    Constraints:

    - (C1) `batch`, `m`, `n` and `k` name each loop once, and `k` at least one.
    - (C2) Each map leads from all loops to its operand's axes.
    - (C3) Both types are `si8` or `ui8`, or both are floats, and each is that of its
      operand but for the sign. On a GPU, both may read bytes as `f8E4M3FN`. Only
      integers have zero points or group scales.
    - (C4) `lhs` does not vary along `n`, nor `rhs` along `m`, nor a zero point or `init`
      along `k`.
    - (C5) The epilogue takes the type of `init`, holds no reduction, and yields the results.
    - (C6) Group scales need a packed `rhs`, and several `k` loops a packed or dequantized one.

    ```mlir
    %y = qdq_kernel.matmul ui8 x si8 batch [] m [0] n 1 k [2]
        init(%zeros : tensor<?x64xi32>, affine_map<(m, n, k) -> (m, n)>)
        lhs_zero_point(%z : tensor<i32>, affine_map<(m, n, k) -> ()>) -> tensor<?x64xi32>
      lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : tensor<?x32xi8> }
      rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %w : tensor<64x32xi8> }
      epilogue {
      ^bb0(%acc: tensor<?x64xi32>):
        qdq_kernel.yield %acc : tensor<?x64xi32>
      }
    ```
  }];
  let arguments = (ins TypeAttr:$lhs_type, TypeAttr:$rhs_type,
                       DenseI32ArrayAttr:$batch, DenseI32ArrayAttr:$m, I32Attr:$n,
                       DenseI32ArrayAttr:$k,
                       AffineMapAttr:$lhs_map, AffineMapAttr:$rhs_map,
                       AnyRankedTensor:$init, AffineMapAttr:$init_map,
                       Optional<AnyType>:$lhs_zero_point,
                       OptionalAttr<AffineMapAttr>:$lhs_zero_point_map,
                       Optional<AnyType>:$rhs_zero_point,
                       OptionalAttr<AffineMapAttr>:$rhs_zero_point_map,
                       Optional<AnyRankedTensor>:$group_scales,
                       OptionalAttr<AffineMapAttr>:$group_scales_map);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$lhs_region, SizedRegion<1>:$rhs_region,
                        SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    $lhs_type `x` $rhs_type `batch` $batch `m` $m `n` $n `k` $k
    `init` `(` $init `:` type($init) `,` $init_map `)`
    (`lhs_zero_point` `(` $lhs_zero_point^ `:` type($lhs_zero_point) `,` $lhs_zero_point_map `)`)?
    (`rhs_zero_point` `(` $rhs_zero_point^ `:` type($rhs_zero_point) `,` $rhs_zero_point_map `)`)?
    (`group_scales` `(` $group_scales^ `:` type($group_scales) `,` $group_scales_map `)`)?
    attr-dict `->` type($results)
    `lhs` $lhs_map $lhs_region `rhs` $rhs_map $rhs_region `epilogue` $epilogue
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    MatmulLoops getLoops();
    MatmulOperand getLhs();
    MatmulOperand getRhs();
    IndexedTensor getIndexedInit() { return {getInit(), getInitMap()}; }
    IndexedTensor getAccumulators() { return {getEpilogue().getArgument(0), getInitMap()}; }
    /// The tensor is null if there are none.
    IndexedTensor getIndexedGroupScales();

    bool isInteger() { return getLhsType().isInteger(); }
    bool isFloat8() { return isa<Float8E4M3FNType>(getLhsType()); }
    /// Whether `rhs` is in a back end's layout, made at load time.
    bool hasPackedRhs();
    /// Whether producers compute `rhs` from codes that were laid out at load time.
    bool dequantizesRhs();
    /// That producer, if it has `qdq_kernel.fragments`.
    linalg::GenericOp getFragments();
    /// What a GPU multiplies: the operands' type, or f32 if they differ.
    Type getCommonType();
    /// Whether `operand` is in memory, in aligned chunks along K.
    bool hasChunks(const MatmulOperand &operand);
    /// Whether the next matmul's epilogue reads the results.
    bool feedsNextEpilogue();
  }];
}

class Kernel_StageOp<string mnemonic, list<Trait> traits> : Kernel_Op<mnemonic,
    traits # [SingleBlock, NoRegionArguments]> {
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict `->` type($results) $region";
  let hasRegionVerifier = 1;
}

def Kernel_RowsOp : Kernel_StageOp<"rows", [ParentOneOf<["FuncOp", "AttentionOp"]>]> {
  let summary = "Elementwise ops, and reductions over the same rows";
  let description = [{
    The loops are those of the first member. Layer norm with the quantization of its
    result is one such stage.

    Constraints:

    - (C1) It yields results of its members, of which it has at least one.
    - (C2) The members name only loops of the stage, and each reduction is a sum, a
      product, an extreme or a bitwise one.
  }];
  let extraClassDeclaration = [{
    RowLoops getLoops();
    bool hasReductions();
    /// The length of the lane loop, if that is static.
    std::optional<int64_t> getStaticLength();
  }];
}

def Kernel_AttentionOp : Kernel_StageOp<"attention", [HasParent<"FuncOp">]> {
  let summary = "Two matmuls and the softmax between them";
  let description = [{
    A few queries at a time go through all three stages, so the scores are never in
    memory. The first loops of each stage are the heads, and the next one the queries.
    Masks are producers or members like any other. `kv_group` neighboring heads have the
    same keys and values, as in grouped-query attention.

    Constraints:

    - (C1) It holds a matmul, rows and a matmul, and yields results of the last.
    - (C2) The last matmul's `lhs` is a result of the rows.
    - (C3) All three have the same leading loops, of which the last is an `m` loop.
    - (C4) The producers of keys and values repeat them for each group of heads.

    ```mlir
    %y = qdq_kernel.attention kv_group 3 -> tensor<?x6x?x64xf32> {
      %scores = qdq_kernel.matmul ...
      %weights = qdq_kernel.rows ...
      %mixed = qdq_kernel.matmul ...
      qdq_kernel.yield %mixed : tensor<?x6x?x64xf32>
    }
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$kv_group);
  let assemblyFormat = "`kv_group` $kv_group attr-dict `->` type($results) $region";
  let extraClassDeclaration = [{
    MatmulOp getScores();
    RowsOp getSoftmax();
    MatmulOp getOutput();
    /// The loops before it are those of the heads.
    unsigned getQueryLoop();
    /// The greatest `kv_group` that the producers bear out.
    int64_t inferKvGroup();
    /// The lengths of a key and of a value; 0 if not static.
    int64_t getKeyWidth();
    int64_t getValueWidth();
  }];
}

def Kernel_PackOp : Kernel_StageOp<"pack", [HasParent<"FuncOp">]> {
  let summary = "Copies a weight to a back end's layout";
  let description = [{
    Constraints:

    - (C1) It yields its one member, whose result has a layout as its encoding.
  }];
}

def Kernel_ScatterOp : Kernel_StageOp<"scatter", [HasParent<"FuncOp">]> {
  let summary = "Updates the kernel's destination in place, in order";
  let description = [{
    Constraints:

    - (C1) It yields a perfect nest of `scf.for` that carries the kernel's destination and
      ends in a `tensor.insert`.
  }];
  let extraClassDeclaration = "ScatterNest getNest();";
}

//===----------------------------------------------------------------------===//
// Callers
//===----------------------------------------------------------------------===//

class Kernel_CallerOp<string mnemonic> : Kernel_Op<mnemonic, [
    AttrSizedOperandSegments, DestinationStyleOpInterface,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>,
    TypesMatchWith<"results have the types of the outputs", "outputs", "results", "$_self",
                   "::llvm::equal">]> {
  dag tensors = (ins Variadic<AnyType>:$inputs, Variadic<AnyRankedTensor>:$outputs);
  string tensorsFormat = [{
    (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    (`outs` `(` $outputs^ `:` type($outputs) `)`)? attr-dict
  }];
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let extraClassDeclaration = [{
    MutableOperandRange getDpsInitsMutable() { return getOutputsMutable(); }
  }];
}

def Kernel_LaunchOp : Kernel_CallerOp<"launch"> {
  let summary = "Runs a kernel";
  let description = [{
    The outputs give only the results' sizes, except `in_place`, where the one result
    takes over the memory of its output. Nothing else reads that output.

    Constraints:

    - (C1) `kernel` is a kernel that takes the inputs and the outputs, on the same device.
    - (C2) A launch is `in_place` if and only if the kernel is a scatter.

    ```mlir
    %y = qdq_kernel.launch @rows_0 ins(%x : tensor<8xf32>) outs(%empty : tensor<8xf32>)
    ```
  }];
  let arguments = !con((ins FlatSymbolRefAttr:$kernel, UnitAttr:$in_place), tensors);
  let assemblyFormat = "$kernel (`in_place` $in_place^)?" # tensorsFormat;
}

def Kernel_RepeatOp : Kernel_CallerOp<"repeat"> {
  let summary = "A loop around kernels";
  let description = [{
    Calls `body` `count` times, with the step's number, the inputs, and the tensors that
    the last step gave, which are at first the outputs. Those have to keep their sizes.
    `qdq-outline-control-flow` makes it of an `scf.for`. A `count` that is a tensor is data,
    for which the host waits.

    Constraints:

    - (C1) `body` is marked as one, and has those arguments and results.

    ```mlir
    %h = qdq_kernel.repeat @step count(%n : index) ins(%x : tensor<?x8xf32>) outs(%h0 : tensor<8xf32>)
    ```
  }];
  let arguments = !con((ins FlatSymbolRefAttr:$body,
                            AnyTypeOf<[Index, 0DTensorOf<[Index]>]>:$count), tensors);
  let assemblyFormat = "$body `count` `(` $count `:` type($count) `)`" # tensorsFormat;
}

def Kernel_BranchOp : Kernel_CallerOp<"branch"> {
  let summary = "A choice between kernels";
  let description = [{
    Calls one of two functions with the inputs, and the outputs, which give only the
    results' sizes. `qdq-outline-control-flow` makes it of an `scf.if`.

    Constraints:

    - (C1) Both are marked as bodies, and have those arguments and results.

    ```mlir
    %y = qdq_kernel.branch if(%c : tensor<i1>) @then else @other
        ins(%x : tensor<8xf32>) outs(%empty : tensor<8xf32>)
    ```
  }];
  let arguments = !con((ins FlatSymbolRefAttr:$then_body, FlatSymbolRefAttr:$else_body,
                            AnyTypeOf<[I1, 0DTensorOf<[I1]>]>:$condition), tensors);
  let assemblyFormat =
      "`if` `(` $condition `:` type($condition) `)` $then_body `else` $else_body" # tensorsFormat;
}

#endif // QDQ_CODEGEN_IR_KERNELOPS_TD

//===- AtenOps.td - PyTorch's operators as one op ----------*- tablegen -*-===//

#ifndef QDQ_DIALECT_ATEN_ATENOPS_TD
#define QDQ_DIALECT_ATEN_ATENOPS_TD

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Aten_Dialect : Dialect {
  let name = "aten";
  let cppNamespace = "::mlir::qdq::aten";
  let summary = "Calls of PyTorch operators";
  let description = [{
    One op holds the name of any operator. Tables elsewhere give an operator its
    roles and its lowering, so a new operator needs no new op.
  }];
  let dependentDialects = ["::mlir::qdq::QDQDialect"];
}

def Aten_CallOp : Op<Aten_Dialect, "call", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Calls a PyTorch operator that mutates nothing";
  let description = [{
    `target` is the operator under `torch.ops`, without `aten.` and `.default`;
    another namespace is written `namespace::name`. Arguments go by the names in
    the operator's schema. Each is an SSA value, a literal, or a list of those.
    A dtype is a type, and `None` is `none`.

    `sizes` holds the dynamic sizes of the results, in order, so that no pass has
    to infer a shape. As in `torch.export`, a dynamic size never broadcasts.

    The importer creates the op and `qdq-lower-to-linalg` removes it.

    Constraints:

    - (C1) Each argument has a name of its own, and each operand an argument.
    - (C2) There is one size per dynamic dimension of the results.

    ```mlir
    %y = aten.call "view"(self = %x, size = [%n, 2, -1]) sizes(%n)
        : (tensor<?x8xf32>, index) -> tensor<?x2x4xf32>
    ```
  }];
  // In `values`, a unit attribute stands for the next operand.
  let arguments = (ins
    StrAttr:$target,
    StrArrayAttr:$names,
    ArrayAttr:$values,
    Variadic<AnyTypeOf<[AnyRankedTensor, Index, F64, I1]>>:$inputs,
    Variadic<Index>:$sizes
  );
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let builders = [
    OpBuilder<(ins "TypeRange":$resultTypes, "StringRef":$target,
                   "ArrayRef<NamedArgument>":$arguments, "ValueRange":$sizes)>
  ];
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The operator without its overload: `add` for `add.Tensor`.
    StringRef getBaseName() { return getTarget().split('.').first; }

    /// Every argument, in order.
    SmallVector<NamedArgument> getArguments();
    /// The argument `name`; null if it is absent, `none` or a list.
    OpFoldResult getArgument(StringRef name);
    /// The items of a list, or a single value as a list of one.
    SmallVector<OpFoldResult> getList(StringRef name);
    /// The operand that argument `name` is, if it is a tensor.
    OpOperand *getTensorOperand(StringRef name);
    TypedValue<RankedTensorType> getTensor(StringRef name);
    /// The argument that `operand` is, or is an item of; empty for a size.
    StringRef getArgumentName(OpOperand &operand);
    /// Literal arguments; nothing if absent or of another kind.
    std::optional<int64_t> getInt(StringRef name);
    std::optional<double> getFloat(StringRef name);
    std::optional<bool> getBool(StringRef name);

    /// The static and dynamic sizes of one result.
    SmallVector<OpFoldResult> getResultSizes(unsigned index = 0);
  }];
}

#endif // QDQ_DIALECT_ATEN_ATENOPS_TD

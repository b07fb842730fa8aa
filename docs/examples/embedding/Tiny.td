//===- Tiny.td - A dialect that QDQ has never seen ---------*- tablegen -*-===//

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tiny_Dialect : Dialect {
  let name = "tiny";
  let cppNamespace = "::tiny";
}

class Tiny_Op<string mnemonic> : Op<Tiny_Dialect, mnemonic, [Pure]> {
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Tiny_DenseOp : Tiny_Op<"dense"> {
  let summary = "result[m, n] = sum over k of input[m, k] * weight[n, k]";
  let arguments = (ins AnyRankedTensor:$input, AnyRankedTensor:$weight);
}

def Tiny_ReluOp : Tiny_Op<"relu"> {
  let arguments = (ins AnyRankedTensor:$input);
}

//===- KernelBase.td - The dialect of kernels --------------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_IR_KERNELBASE_TD
#define QDQ_CODEGEN_IR_KERNELBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Kernel_Dialect : Dialect {
  let name = "qdq_kernel";
  let cppNamespace = "::mlir::qdq::kernel";
  let summary = "Fused kernels on tensors, and how each is scheduled";
  let description = [{
    `qdq-form-kernels` creates these ops, `qdq-configure-kernels` gives each kernel
    its configurations, and the back ends turn them into loops. No artifact stores them.

    A kernel consists of *stages*: matmuls, attention, rows, a packing or a scatter. The
    `linalg.generic` ops in it are of two kinds. A *member* has `qdq_kernel.loops`, and is
    computed once at each point of its stage's loops. Any other is a *producer*, which has
    no memory and is computed wherever it is read.

    | Attribute | On | Says |
    |---|---|---|
    | `qdq_kernel.loops` | A member | For each of its loops that of the stage, or -1 for a loop of length 1 |
    | `qdq_kernel.gpu` | Any op | The GPU on which it runs, or has its result |
    | `qdq_kernel.stored` | A generic op | Its result is in memory, even if the reader could compute it |
    | `qdq_kernel.repacks` | A generic op | It copies a weight to another layout, at load time |
    | `qdq_kernel.dequantizes` | A generic op | It is a producer of a matmul's weight, from such copies |
    | `qdq_kernel.fragments` | Such a producer | Its inputs are 4-bit codes and their scales, in the order of the tensor cores' fragments |
    | `qdq_kernel.ragged` | A matmul on a GPU | Its operands may not come in aligned chunks of 16 bytes along K |
    | `qdq_kernel.flags` | A generic op on a GPU | It is an `or` of truth values that are seldom true. Its result starts cleared, and any thread that meets one sets it. |
    | `qdq_kernel.uniform` | A generic op on a GPU | It reduces one or more equal terms to that term, so the first one is stored |
    | `qdq_kernel.appends` | A generic op on a GPU | Its result goes straight into the state that grows along this axis |
    | `qdq_kernel.body` | A `func.func` | It is the body of a `repeat` or a `branch` |
    | `qdq_kernel.independent_samples` | A public `func.func` | The first axis of its arguments and results counts samples, none of which affects another |
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let dependentDialects = ["::mlir::linalg::LinalgDialect", "::mlir::qdq::QDQDialect"];
}

def Kernel_LayoutAttrInterface : AttrInterface<"LayoutAttrInterface"> {
  let cppNamespace = "::mlir::qdq::kernel";
  let description = "The encoding of a tensor in a layout that a back end defines.";
  let methods = [
    InterfaceMethod<"The memory that such a tensor needs, on any target.",
                    "int64_t", "countBytes", (ins "::mlir::RankedTensorType":$type)>
  ];
}

#endif // QDQ_CODEGEN_IR_KERNELBASE_TD

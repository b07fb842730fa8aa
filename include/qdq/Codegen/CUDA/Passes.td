//===- Passes.td - Passes of the CUDA back end -------------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_CUDA_PASSES_TD
#define QDQ_CODEGEN_CUDA_PASSES_TD

include "mlir/Pass/PassBase.td"

def ChooseDevicesPass : Pass<"qdq-cuda-choose-devices", "::mlir::ModuleOp"> {
  let summary = "States a device for every argument, and a GPU for some";
  let description = [{
    A module that names no GPU moves to `cuda:0` as a whole. Any other keeps its
    devices, and so may be split over the CPU and several GPUs.
  }];
  let dependentDialects = ["::mlir::qdq::QDQDialect"];
}

def AssignDevicesPass : Pass<"qdq-cuda-assign-devices", "::mlir::ModuleOp"> {
  let summary = "Marks the generic ops that run on a GPU, and brings them their data";
  let description = [{
    An op runs where its inputs are, which `qdq_kernel.gpu` records. Weights, constants
    and state are in the host's memory, and reach a GPU by `qdq.transfer`. What is
    computed from those alone is computed on each device that needs it. A fallback
    runs on the CPU, and its results go back to where its operands were.
  }];
  let dependentDialects = ["::mlir::qdq::QDQDialect"];
}

def PrepareMatmulsPass
    : Pass<"qdq-cuda-prepare-matmuls", "::mlir::ModuleOp"> {
  let summary = "Gives a GPU's matmuls the operands that tensor cores read";
  let description = [{
    Both sides end up in memory, of one type, with K last and padded
    with zeros to a multiple of 16 bytes. Only a side that is not so already is
    copied. These are not stored:

    - The windows of a convolution, which makes it an implicit GEMM.
    - A float weight that is dequantized from smaller tensors. Signed 4-bit codes for 16-bit
      floats are copied into fragment order, at load time.
    - The operands of attention, which only get their 16-bit types back. Its integer
      codes become f16, less their zero points, and its sums i32 again.

    Zero points leave the sum. They come back in an elementwise op after it, from
    the sums of the rows and the columns. So do the scales, where both sides are
    `fp8_e4m3`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::tensor::TensorDialect"
  ];
}

def ShuffleButterfliesPass
    : Pass<"qdq-cuda-shuffle-butterflies", "::mlir::ModuleOp"> {
  let summary = "Lets the steps of a rotation pass values between threads";
  let description = [{
    A generic op that reads its neighbors within 128 elements of the last axis becomes an
    elementwise one, with `qdq_kernel.exchange`. A norm, a rotation and a quantizer are then
    one kernel.
  }];
  let dependentDialects = [
    "::mlir::qdq::kernel::KernelDialect", "::mlir::arith::ArithDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def RaiseFlagsPass : Pass<"qdq-cuda-raise-flags", "::mlir::ModuleOp"> {
  let summary = "Searches for NaN and infinity without a reduction";
  let description = [{
    Such a search becomes `qdq_kernel.flags`, which the kernel that makes the tensor raises.
  }];
  let dependentDialects = [
    "::mlir::qdq::kernel::KernelDialect", "::mlir::arith::ArithDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def KeepStatePass : Pass<"qdq-cuda-keep-state", "::mlir::ModuleOp"> {
  let summary = "Keeps generation on the GPU";
  let description = [{
    If the steps of a language model are on one GPU, each result for the state gets
    `qdq_kernel.appends`. The module also gets the functions that extend the mask and choose
    a token, which `qdq/Runtime/ABI.h` lists.
  }];
  let dependentDialects = [
    "::mlir::qdq::kernel::KernelDialect", "::mlir::arith::ArithDialect",
    "::mlir::math::MathDialect", "::mlir::tensor::TensorDialect"
  ];
}

def EmitKernelsPass : Pass<"qdq-cuda-emit-kernels", "::mlir::ModuleOp"> {
  let summary = "Turns each kernel of a GPU into `gpu.func`s and their launcher";
  let description = [{
    Runs after `qdq-host-plan-memory`. Each configuration of a kernel becomes a variant.
    The kernel becomes host code that picks one by the sizes of the call, and asks the
    runtime to launch it.

    The variants go into a `gpu.module` for `arch`, or for the specific target that their
    configuration names.
  }];
  let options = [
    Option<"arch", "arch", "std::string", "", "The oldest GPU to run on">
  ];
  let dependentDialects = [
    "::mlir::qdq::host::HostDialect", "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::func::FuncDialect", "::mlir::gpu::GPUDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::math::MathDialect",
    "::mlir::memref::MemRefDialect", "::mlir::nvgpu::NVGPUDialect",
    "::mlir::NVVM::NVVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}

def ExpandMathPass : Pass<"qdq-cuda-expand-math", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Replaces the functions for which PTX has no exact instruction";
  let description = [{
    Users have no toolkit, and so no `libdevice`. Up to f32, `exp`, `erf`, `log` and
    `tanh` are the CPU's polynomials. `sin`, `cos`, `atan2`, `powf`, the other
    logarithms, `remf` and the f64 functions are computed in f64. A function without an expansion is an error.
    A quantizer rounds by an addition, which gives the same bits as two slower conversions.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}

def LowerToNVVMPass
    : Pass<"qdq-cuda-lower-to-nvvm", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Converts kernels to the LLVM and NVVM dialects";
  let description = [{
    Unlike `convert-gpu-to-nvvm`, this makes LLVM intrinsics of `math` ops, and no
    calls of `libdevice`. A kernel takes its buffers as bare pointers.
  }];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect"
  ];
}

def EmitPTXPass : Pass<"qdq-cuda-emit-ptx", "::mlir::ModuleOp"> {
  let summary = "Compiles each `gpu.module` to a `gpu.binary` of PTX";
  let description = [{
    The module has to be in the LLVM and NVVM dialects, and have one target. Unlike
    `gpu-module-to-binary`, this fuses no multiply-add that the IR does not ask for,
    and turns narrow codes into floats without a conversion instruction.
  }];
}

#endif // QDQ_CODEGEN_CUDA_PASSES_TD

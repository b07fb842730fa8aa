//===- Passes.td - Passes that every back end shares -------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_TRANSFORMS_PASSES_TD
#define QDQ_CODEGEN_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def CheckDevicesPass : Pass<"qdq-check-devices", "::mlir::ModuleOp"> {
  let summary = "Fails if anything is placed on another device than the CPU";
  let options = [
    Option<"allowCUDA", "allow-cuda", "bool", "false", "Accept CUDA devices too">
  ];
}

def OutlineControlFlowPass : Pass<"qdq-outline-control-flow", "::mlir::ModuleOp"> {
  let summary = "Makes a function of each region of an `scf.for` or `scf.if`";
  let description = [{
    The loop becomes a `qdq_kernel.repeat`, and the branch a `qdq_kernel.branch`. Work on
    weights is copied into the functions, and a scalar that they give becomes a tensor.
    The sizes of a branch's results have to follow from those of the inputs. A scatter
    stays as it is, and so does control flow inside a generic op.
  }];
  let dependentDialects = [
    "::mlir::qdq::kernel::KernelDialect", "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::tensor::TensorDialect"
  ];
}

def NormalizeLinalgPass : Pass<"qdq-normalize-linalg", "::mlir::ModuleOp"> {
  let summary = "Reduces tensor code to `linalg.generic` and `tensor.reshape`";
  let description = [{
    Named ops, slices, joins and pads become generic ops. Each size is traced to
    the inputs, and where two sizes have to agree but are not the same value, a
    `cf.assert` compares them. A scatter stays: a perfect nest of `scf.for` that
    carries one tensor and ends in a `tensor.insert`. An op that cannot become part
    of a kernel is an error.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"
  ];
}

def MarkIndependentSamplesPass : Pass<"qdq-mark-independent-samples", "::mlir::ModuleOp"> {
  let summary = "Finds the functions whose batch may run in parts";
  let description = [{
    A function gets `qdq_kernel.independent_samples` if each sample of its results depends
    only on that sample of its arguments: not on another, on its place, or on their number.
    The runtime then runs a large batch in parts. It takes the output of
    `qdq-normalize-linalg`.
  }];
  let dependentDialects = ["::mlir::qdq::kernel::KernelDialect"];
}

def NarrowToSlicesPass : Pass<"qdq-narrow-to-slices", "::mlir::ModuleOp"> {
  let summary = "Computes only the one row of a tensor that is read";
  let description = [{
    A classifier reads one token of its encoder's output, so the last layer needs
    its queries and its feed-forward network for that token alone. The row's numbers
    do not change. It takes the output of `qdq-normalize-linalg`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def FoldBatchNormPass : Pass<"qdq-fold-batch-norm", "::mlir::ModuleOp"> {
  let summary = "Merges batch norm into the rescaling of an integer sum";
  let description = [{
    `(sum * (s * w) + bias) * gain + shift` becomes one multiply-add,
    `sum * (s * (w * gain)) + (bias * gain + shift)`, whose constants are made at load.
    That changes the rounding in f32, but no code of a weight. All but the input's scale
    `s` have to be constants, for each channel.

    It takes the output of `qdq-sink-views`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::tensor::TensorDialect"
  ];
}

def SinkViewsPass : Pass<"qdq-sink-views", "::mlir::ModuleOp"> {
  let summary = "Moves transposes and reshapes behind the ops that read them";
  let description = [{
    An elementwise op takes over the layout of its input, so a network of
    convolutions keeps its channels last from end to end. An op that reads a
    reshape moves before it, where it can join the kernel that made the tensor.
    A reshape of a slice or of a broadcast becomes a view, and copies nothing.

    It takes the output of `qdq-normalize-linalg`, and leaves weights alone.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def SplitReductionsPass : Pass<"qdq-split-reductions", "::mlir::ModuleOp"> {
  let summary = "Gives many threads a share in reductions whose order is free";
  let description = [{
    The range of a sample gets two levels, and on a GPU so does any other long reduction.
    Float sums keep their order, and so their bits.
  }];
  let dependentDialects = [
    "::mlir::qdq::kernel::KernelDialect", "::mlir::arith::ArithDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def HoistConstantsPass : Pass<"qdq-hoist-constants", "::mlir::ModuleOp"> {
  let summary = "Moves work on weights into a function that runs at load time";
  let description = [{
    Creates `@qdq_initialize`, which stores each result in a global. Functions
    that need the same result share it. Views, and ops whose result is larger than
    their inputs, stay where they are, to be fused into their readers. A weight's
    transfer to a GPU is such work too.
  }];
  let dependentDialects = [
    "::mlir::func::FuncDialect", "::mlir::ml_program::MLProgramDialect"
  ];
}

def FormKernelsPass : Pass<"qdq-form-kernels", "::mlir::ModuleOp"> {
  let summary = "Fuses generic ops into kernels";
  let description = [{
    A kernel is a matmul with the elementwise ops after it as its epilogue, or elementwise
    ops and reductions over the same rows. Views, and ops with one reader, are producers.
    On the CPU, attention, gated MLPs and matmuls with one input are each one kernel.
    `--remarks-filter=qdq-fusion` says why a fusion was refused.

    A scatter is a kernel of its own, which updates a copy of its initial value.

    Equal kernels become one. Scales and weights are arguments, so the layers of a model
    share their code.
  }];
  let dependentDialects = [
    "::mlir::qdq::kernel::KernelDialect", "::mlir::arith::ArithDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def ConfigureKernelsPass : Pass<"qdq-configure-kernels", "::mlir::ModuleOp"> {
  let summary = "Chooses the tiles and variants of each kernel";
  let description = [{
    Writes the `configs` of each kernel, from its shapes and the table of targets. A
    kernel on the CPU gets one for each target that it has none for. One on a GPU gets its
    variants, unless it has any. So what was set by hand stays.
  }];
  let options = [
    Option<"arch", "arch", "std::string", "", "The oldest GPU to run on">,
    Option<"tiles", "gpu-tiles", "std::string", "",
           "A JSON file with the tiles of a GPU's GEMM; by default QDQ_GPU_TILES, or the built-in ones">
  ];
  let dependentDialects = ["::mlir::qdq::kernel::KernelDialect"];
}

#endif // QDQ_CODEGEN_TRANSFORMS_PASSES_TD

//===- Passes.td - Passes that every back end shares -------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_COMMON_PASSES_TD
#define QDQ_CODEGEN_COMMON_PASSES_TD

include "mlir/Pass/PassBase.td"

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
  let summary = "Groups generic ops into kernel functions";
  let description = [{
    A kernel is a contraction with the elementwise ops after it, or elementwise
    ops and reductions over the same rows. Its members share the loops of the
    first; `kernel.loops` maps each member's loops to those, with -1 for a loop of
    length 1. Ops without that attribute are computed where they are read.

    On the CPU, a kernel may have several stages, each of which starts at a
    `kernel.stage`: the three parts of attention, or layers with one input. Two
    layers whose results only meet, such as the halves of a gated unit, share a stage.

    A scatter is a kernel of its own. It updates a copy of its initial value, and its
    call is marked `kernel.in_place`.

    Equal kernels become one function. Scales and weights are arguments, so the
    layers of a model share their code.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // QDQ_CODEGEN_COMMON_PASSES_TD

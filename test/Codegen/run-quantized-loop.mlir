// A layer in a called function in a loop is calibrated on all steps, and its weight packed once.

// RUN: %tensors write %t.in 'x=F32:[[1,2]]'
// RUN: quant-compile %s --recipe %stated/w8a8.toml --calibration %t.in -o %t.qdq
// RUN: quant-run %t.qdq --input %t.in --output %t.out && %tensors print %t.out | FileCheck %s
// RUN: quant-opt %t.qdq/model.mlirbc --qdq-to-cpu-kernels | FileCheck %s --check-prefix=IR

// Exactly, [1, 2] becomes [4, 2], [4, 8] and [16, 8].
// CHECK: output0 F32[1, 2]: {{15\.[89][0-9]*|16(\.[01][0-9]*)?}} {{7\.9[0-9]*|8(\.[01][0-9]*)?}}

// IR: qdq_kernel.repeat
// IR-LABEL: func @qdq_initialize
// IR: qdq_kernel.launch @pack
// IR: qdq_kernel.matmul {{.i8}} x si8

!x = tensor<1x2xf32>
!w = tensor<2x2xf32>

func.func private @layer(%x: !x, %w: !w) -> !x {
  %y = aten.call "linear"(input = %x, weight = %w) : (!x, !w) -> !x
  return %y : !x
}

func.func @main(%x: !x {qdq.name = "x"}) -> !x {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %w = arith.constant dense<[[0.0, 2.0], [2.0, 0.0]]> : !w
  %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%now = %x) -> !x {
    %next = func.call @layer(%now, %w) : (!x, !w) -> !x
    scf.yield %next : !x
  }
  return %y : !x
}

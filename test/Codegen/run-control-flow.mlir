// Loops, branches, calls and several functions, on the CPU and on a GPU.

// RUN: quant-compile %s -o %t.cpu
// RUN: quant-compile %s --target cuda -o %t.gpu
// RUN: %tensors write %t.x 'x=F32:[[1,2],[3,4],[5,6]]'
// RUN: %tensors write %t.low 'x=F32:[[-1,2]]'
// RUN: %tensors write %t.n 'n=I64:5'
// RUN: %tensors write %t.none 'n=I64:-2'

// DEFINE: %{name} =
// DEFINE: %{in} = x
// DEFINE: %{prefix} =
// DEFINE: %{on} = --function %{name} --input %t.%{in} --output %t.out && %tensors print %t.out | FileCheck %s --check-prefix=%{prefix}
// DEFINE: %{run} = quant-run %t.cpu %{on} && quant-run %t.gpu %{on}

!x = tensor<?x2xf32>
!row = tensor<2xf32>

func.func private @add(%a: !row, %b: !row) -> !row {
  %sum = arith.addf %a, %b : !row
  return %sum : !row
}

// REDEFINE: %{name} = running_sums
// REDEFINE: %{prefix} = SUMS
// RUN: %{run}
// SUMS: output0 F32[3, 2]: 1 2 4 6 9 12
// SUMS: output1 F32[2]: 9 12
func.func @running_sums(%x: !x {qdq.name = "x"}) -> (!x, !row) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : !x
  %zeros = arith.constant dense<0.0> : !row
  %all, %last = scf.for %i = %c0 to %rows step %c1 iter_args(%sums = %x, %sum = %zeros) -> (!x, !row) {
    %row = tensor.extract_slice %x[%i, 0] [1, 2] [1, 1] : !x to !row
    %next = func.call @add(%sum, %row) : (!row, !row) -> !row
    %more = tensor.insert_slice %next into %sums[%i, 0] [1, 2] [1, 1] : !row into !x
    scf.yield %more, %next : !x, !row
  }
  return %all, %last : !x, !row
}

// The count is data, the tensors change places, and a scalar is carried too.
// REDEFINE: %{name} = fibonacci
// REDEFINE: %{in} = n
// REDEFINE: %{prefix} = FIVE
// RUN: %{run}
// FIVE: output0 F32[2]: 5 11
// FIVE: output1 I64[]: 10
// REDEFINE: %{in} = none
// REDEFINE: %{prefix} = NONE
// RUN: %{run}
// NONE: output0 F32[2]: 0 2
// NONE: output1 I64[]: 0
func.func @fibonacci(%n: tensor<i64> {qdq.name = "n"}) -> (!row, tensor<i64>) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %count = tensor.extract %n[] : tensor<i64>
  %first = arith.constant dense<[0.0, 2.0]> : !row
  %second = arith.constant dense<1.0> : !row
  %r:3 = scf.for %i = %zero to %count step %one iter_args(%a = %first, %b = %second, %sum = %zero) -> (!row, !row, i64) : i64 {
    %c = func.call @add(%a, %b) : (!row, !row) -> !row
    %more = arith.addi %sum, %i : i64
    scf.yield %b, %c, %more : !row, !row, i64
  }
  %total = tensor.from_elements %r#2 : tensor<i64>
  return %r#0, %total : !row, tensor<i64>
}

// A branch on data, in a loop with a start and a stride: x doubles while its first is below 3.
// REDEFINE: %{name} = nested
// REDEFINE: %{in} = x
// REDEFINE: %{prefix} = TWICE
// RUN: %{run}
// TWICE: output0 F32[3, 2]: 4 8 12 16 20 24
// REDEFINE: %{in} = low
// REDEFINE: %{prefix} = ALWAYS
// RUN: %{run}
// ALWAYS: output0 F32[1, 2]: -16 32
func.func @nested(%x: !x {qdq.name = "x"}) -> !x {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c12 = arith.constant 12 : index
  %three = arith.constant 3.0 : f32
  %y = scf.for %i = %c2 to %c12 step %c3 iter_args(%now = %x) -> !x {
    %first = tensor.extract %now[%c0, %c0] : !x
    %isSmall = arith.cmpf olt, %first, %three : f32
    %next = scf.if %isSmall -> !x {
      %doubled = arith.addf %now, %now : !x
      scf.yield %doubled : !x
    } else {
      scf.yield %now : !x
    }
    scf.yield %next : !x
  }
  return %y : !x
}

// The inputs' names choose a function, if only one takes them.
// RUN: quant-run %t.cpu --input %t.n --output %t.out && %tensors print %t.out | FileCheck %s --check-prefix=FIVE
// RUN: not quant-run %t.cpu --input %t.x --output %t.out 2>&1 | FileCheck %s --check-prefix=WHICH
// WHICH: the functions 'running_sums', 'nested' all take these inputs; name the one to run
// RUN: not quant-run %t.cpu --function sums --input %t.x --output %t.out 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: there is no function 'sums'; the model has 'running_sums', 'fibonacci', 'nested'

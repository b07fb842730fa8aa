// Where the two dialects round differently, as the manual tells.
// RUN: quant-opt %s --qdq-from-quant --qdq-lower-to-linalg | %run_upstream | FileCheck %s
// RUN: quant-opt %s --qdq-from-quant --qdq-to-quant --qdq-from-quant --qdq-lower-to-linalg | %run_upstream | FileCheck %s
// RUN: mlir-opt %s --lower-quant-ops --strip-func-quant-types --canonicalize \
// RUN:   | %run_upstream | FileCheck %s --check-prefix=UPSTREAM

!full = !quant.uniform<i8:f32, 1.0>
!narrow = !quant.uniform<i8<-3:3>:f32, 1.0:1>
!bias = !quant.uniform<i32:f32:0, {0.5:1, 2.0, 1.0, 1.0}>

func.func private @printMemrefF32(tensor<*xf32>)

func.func private @show(%x: tensor<4xf32>) {
  %any = tensor.cast %x : tensor<4xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}

// Apart from its qcast, with which upstream would fold it away.
func.func private @decode(%q: tensor<4x!full>) -> tensor<4xf32> {
  %y = quant.dcast %q : tensor<4x!full> to tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func private @decode_narrow(%q: tensor<4x!narrow>) -> tensor<4xf32> {
  %y = quant.dcast %q : tensor<4x!narrow> to tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func @main() {
  // CHECK: [3, -3, 2, 4]
  // UPSTREAM: [2, -2, 2, 3]
  %x = arith.constant dense<[2.7, -2.7, 2.5, 3.5]> : tensor<4xf32>
  %q = quant.qcast %x : tensor<4xf32> to tensor<4x!full>
  %y = call @decode(%q) : (tensor<4x!full>) -> tensor<4xf32>
  call @show(%y) : (tensor<4xf32>) -> ()

  // CHECK: [-4, -4, 0, 2]
  // UPSTREAM: [-4, -4, 0, 2]
  %far = arith.constant dense<[-50.0, -5.0, 0.0, 50.0]> : tensor<4xf32>
  %n = quant.qcast %far : tensor<4xf32> to tensor<4x!narrow>
  %z = call @decode_narrow(%n) : (tensor<4x!narrow>) -> tensor<4xf32>
  call @show(%z) : (tensor<4xf32>) -> ()

  // CHECK: [50000, -600, 0, 1]
  // UPSTREAM: [50000, -600, 0, 1]
  %codes = arith.constant dense<[100001, -300, 0, 1]> : tensor<4xi32>
  %wide = quant.scast %codes : tensor<4xi32> to tensor<4x!bias>
  %b = quant.dcast %wide : tensor<4x!bias> to tensor<4xf32>
  call @show(%b) : (tensor<4xf32>) -> ()
  return
}

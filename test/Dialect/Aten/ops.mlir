// RUN: quant-opt %s | quant-opt --emit-bytecode | quant-opt --cse | FileCheck %s

// CHECK-LABEL: func @arguments
// CHECK-SAME: (%[[X:.*]]: tensor<?x8xf32>, %[[N:.*]]: index)
func.func @arguments(%x: tensor<?x8xf32>, %n: index) -> tensor<?x2x4xf32> {
  // CHECK: aten.call "view"(self = %[[X]], size = [%[[N]], 2, -1]) sizes(%[[N]]) : (tensor<?x8xf32>, index) -> tensor<?x2x4xf32>
  %y = aten.call "view"(self = %x, size = [%n, 2, -1]) sizes(%n) : (tensor<?x8xf32>, index) -> tensor<?x2x4xf32>
  // CHECK: aten.call "mine::op"(a = none, b = [none, %[[X]]], c = [], d = true, e = 5.000000e-01 : f64, f = "text", g = f16, h = #qdq.device<cpu>) {qdq.module = "a.b"}
  aten.call "mine::op"(a = none, b = [none, %x], c = [], d = true, e = 0.5, f = "text", g = f16, h = #qdq.device<cpu>) {qdq.module = "a.b"} : (tensor<?x8xf32>) -> ()
  return %y : tensor<?x2x4xf32>
}

// CHECK-LABEL: func @only_random_calls_stay_apart
// CHECK-COUNT-1: "ones"
// CHECK-NOT: "ones"
// CHECK-COUNT-2: "rand"
func.func @only_random_calls_stay_apart() -> (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %a = aten.call "ones"(size = [2]) : () -> tensor<2xf32>
  %b = aten.call "ones"(size = [2]) : () -> tensor<2xf32>
  %c = aten.call "rand"(size = [2]) : () -> tensor<2xf32>
  %d = aten.call "rand"(size = [2]) : () -> tensor<2xf32>
  return %a, %b, %c, %d : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
}

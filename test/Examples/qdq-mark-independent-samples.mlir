// RUN: quant-opt %s --qdq-lower-to-linalg --qdq-normalize-linalg \
// RUN:   --qdq-mark-independent-samples | FileCheck %s

// CHECK: func @along_rows{{.*}}qdq_kernel.independent_samples
func.func @along_rows(%x: tensor<?x8xf32>, %init: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<?x8xf32>) outs(%init : tensor<?xf32>) dimensions = [1]
  return %y : tensor<?xf32>
}

// CHECK: func @across_rows
// CHECK-NOT: qdq_kernel.independent_samples
func.func @across_rows(%x: tensor<?x?xf32>, %init: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<?x?xf32>) outs(%init : tensor<?xf32>) dimensions = [0]
  return %y : tensor<?xf32>
}

// RUN: quant-opt %s --qdq-cuda-choose-devices --qdq-lower-to-linalg=keep-devices \
// RUN:   --qdq-normalize-linalg --qdq-cuda-assign-devices \
// RUN:   --qdq-cuda-keep-state | FileCheck %s

// CHECK: linalg.generic {{.*}}qdq_kernel.appends = 1
// CHECK: func.func @qdq_argmax(
func.func @step(%logits: tensor<?x16xf32>, %key: tensor<?x1x4xf32>)
    -> (tensor<?x16xf32>, tensor<?x1x4xf32> {qdq.state = #qdq.state<"keys", axis 1>}) {
  %0 = math.tanh %logits : tensor<?x16xf32>
  return %0, %key : tensor<?x16xf32>, tensor<?x1x4xf32>
}

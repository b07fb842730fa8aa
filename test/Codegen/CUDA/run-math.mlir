// The expected values are Python's.

// RUN: quant-compile %s --target cuda -o %t.qdq
// RUN: %tensors write %t.in 'input0=F64:[0.5,3,100]'
// RUN: quant-run %t.qdq --input %t.in --output %t.out && %tensors print %t.out | FileCheck %s

// CHECK: output0 F64[3]: 1.64872127 20.0855369 2.68811714e+43
// CHECK: output1 F64[3]: -0.693147181 1.09861229 4.60517019
// CHECK: output2 F64[3]: 0.877582562 -0.989992497 0.862318872
// CHECK: output3 F64[3]: 0.707106781 27 1e+200

!row = tensor<?xf64>
func.func @main(%x: !row) -> (!row, !row, !row, !row) {
  %0 = math.exp %x : !row
  %1 = math.log %x : !row
  %2 = math.cos %x : !row
  %3 = math.powf %x, %x : !row
  return %0, %1, %2, %3 : !row, !row, !row, !row
}

// RUN: rm -rf %t && mkdir %t && cd %t && %python %S/Inputs/write_features.py
// DEFINE: %{choose} = quant-opt %s --qdq-choose-schemes='weights=weights.safetensors batches=batch.safetensors
// RUN: %{choose}' | FileCheck %s

// What a recipe states needs no choice.
// RUN: %{choose} recipe=%stated/w8a8.toml' | not grep qdq.choice
// RUN: not quant-opt %s --qdq-choose-schemes 2>&1 | FileCheck %s --check-prefix=NO-DATA
// NO-DATA: there is no calibration data

qdq.global @a.weight : tensor<8x64xf32>
qdq.global @b.weight : tensor<8x64xf32>
qdq.global @c.weight : tensor<8x64xf32>
qdq.global @d.weight : tensor<8x64xf32>
qdq.global @e.weight : tensor<8x64xf32>

func.func @forward(%even: tensor<200x64xf32> {qdq.name = "even"},
                   %uneven_rows: tensor<200x64xf32> {qdq.name = "uneven_rows"},
                   %moving_outliers: tensor<200x64xf32> {qdq.name = "moving_outliers"},
                   %growing: tensor<200x64xf32> {qdq.name = "growing"},
                   %silent: tensor<200x64xf32> {qdq.name = "silent"})
    -> (tensor<200x8xf32>, tensor<200x8xf32>, tensor<200x8xf32>, tensor<200x8xf32>, tensor<200x8xf32>) {
  // One range serves rows that are all alike.
  // CHECK: input = %arg0, {{.*}} #qdq.choice<calibrated,
  %wa = qdq.load @a.weight : tensor<8x64xf32>
  %a = aten.call "linear"(input = %even, weight = %wa) : (tensor<200x64xf32>, tensor<8x64xf32>) -> tensor<200x8xf32>
  // Rows of unlike size need their own.
  // CHECK: input = %arg1, {{.*}} #qdq.choice<plain,
  %wb = qdq.load @b.weight : tensor<8x64xf32>
  %b = aten.call "linear"(input = %uneven_rows, weight = %wb) : (tensor<200x64xf32>, tensor<8x64xf32>) -> tensor<200x8xf32>
  // No factor catches an outlier that moves.
  // CHECK: input = %arg2, {{.*}} #qdq.choice<rotated,
  %wc = qdq.load @c.weight : tensor<8x64xf32>
  %c = aten.call "linear"(input = %moving_outliers, weight = %wc) : (tensor<200x64xf32>, tensor<8x64xf32>) -> tensor<200x8xf32>
  // The rows that were held out show what a calibrated range would clip.
  // CHECK: input = %arg3, {{.*}} #qdq.choice<plain,
  %wd = qdq.load @d.weight : tensor<8x64xf32>
  %d = aten.call "linear"(input = %growing, weight = %wd) : (tensor<200x64xf32>, tensor<8x64xf32>) -> tensor<200x8xf32>
  // Without evidence, the safest.
  // CHECK: input = %arg4, {{.*}} #qdq.choice<rotated,
  %we = qdq.load @e.weight : tensor<8x64xf32>
  %e = aten.call "linear"(input = %silent, weight = %we) : (tensor<200x64xf32>, tensor<8x64xf32>) -> tensor<200x8xf32>
  return %a, %b, %c, %d, %e : tensor<200x8xf32>, tensor<200x8xf32>, tensor<200x8xf32>, tensor<200x8xf32>, tensor<200x8xf32>
}

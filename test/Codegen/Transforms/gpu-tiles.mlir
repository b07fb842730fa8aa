// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: echo '[{"name": "mine", "m": 32, "n": 64, "k_bytes": 128, "stages": 5, "warp_m": 16, "warp_n": 32, "min_tiles": 7}]' > good.json
// RUN: env QDQ_GPU_TILES=good.json quant-opt %s --qdq-to-cuda-kernels | FileCheck %s --implicit-check-not=warpgroup
// CHECK: gpu_gemm<name = "mine", m = 32, n = 64, group_m = 8, k_bytes = 128, stages = 5, {{[^>]*}}min_tiles = 7>
// CHECK-SAME: gpu_gemm<name = "small"

// RUN: sed s/stages/Stages/ good.json > key.json
// RUN: not env QDQ_GPU_TILES=key.json quant-opt %s --qdq-to-cuda-kernels 2>&1 | FileCheck %s --check-prefix=KEY
// KEY: cannot read the tiles in 'key.json': unknown key at tiles[0].Stages

// RUN: sed s/64/65/ good.json > odd.json
// RUN: not env QDQ_GPU_TILES=odd.json quant-opt %s --qdq-to-cuda-kernels 2>&1 | FileCheck %s --check-prefix=ODD
// ODD: the tile 'mine' is not valid: 'n' has to be

// RUN: not env QDQ_GPU_TILES=absent.json quant-opt %s --qdq-to-cuda-kernels 2>&1 | FileCheck %s --check-prefix=ABSENT
// ABSENT: cannot read the tiles in 'absent.json': No such file

func.func @gemm(%x: tensor<?x256xi8>, %w: tensor<256x256xi8> {qdq.weight = "w"}, %init: tensor<?x256xi32>) -> tensor<?x256xi32> {
  %y = linalg.matmul ins(%x, %w : tensor<?x256xi8>, tensor<256x256xi8>) outs(%init : tensor<?x256xi32>) -> tensor<?x256xi32>
  return %y : tensor<?x256xi32>
}

// Kernels whose threads work together, and ones that get it wrong.

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda_pipeline_primitives.h>

#define KERNEL extern "C" __global__ void

KERNEL scanAndSum(int *scans, float *sums, const int *in) {
  using Scan = cub::BlockScan<int, 96>;
  using Reduce = cub::BlockReduce<float, 96>;
  __shared__ Scan::TempStorage scanStorage;
  __shared__ Reduce::TempStorage reduceStorage;
  int i = blockIdx.x * 96 + threadIdx.x;
  Scan(scanStorage).InclusiveSum(in[i], scans[i]);
  float sum = Reduce(reduceStorage).Sum(float(in[i]));
  if (threadIdx.x == 0)
    sums[blockIdx.x] = sum;
}

__constant__ int kPrimes[8] = {2, 3, 5, 7, 11, 13, 17, -19};

// Lanes leave the loop at different times, and some never reach the barrier.
KERNEL collatz(int *out, int *total, int count) {
  __shared__ int steps[64];
  int i = threadIdx.x, residues[8] = {}, taken = 0;
  if (i >= count)
    return;
  for (int n = i + 1; n != 1; n = n % 2 ? 3 * n + 1 : n / 2)
    ++taken, ++residues[n % 8];
  steps[i] = taken;
  atomicAdd(total, taken);
  __syncthreads();
  out[i] = steps[count - 1 - i] * kPrimes[i % 8] + residues[i % 8];
}

// One thread of each residue finds its slot empty.
KERNEL claims(unsigned long long *slots, int *winners) {
  int residue = threadIdx.x % 4;
  if (atomicCAS(slots + residue, 0, (residue + 1ull) << 40) == 0)
    atomicAdd(winners, 1);
}

// The halves of the warp shuffle apart, in segments of eight.
KERNEL shuffles(int *out) {
  int lane = threadIdx.x, value = lane * lane;
  if (lane < 16)
    value = __shfl_up_sync(0xffff, value, 3, 8);
  else
    value = __shfl_sync(0xffff0000, value, 5, 8);
  out[lane] = __shfl_xor_sync(~0u, value, 17);
  out[32 + lane] = __ballot_sync(~0u, value % 3 == 0);
  out[64 + lane] = __reduce_max_sync(lane < 8 ? 0xff : ~0xff, value);
}

KERNEL gather(int *out, const int *in, int stride) {
  out[threadIdx.x] = in[threadIdx.x * stride];
}

template <typename T>
__device__ void strideShared(T *out, int stride) {
  extern __shared__ int4 storage[];
  T *items = reinterpret_cast<T *>(storage);
  items[threadIdx.x * stride] = out[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = items[(threadIdx.x ^ 1) * stride];
}
KERNEL stride4(int *out, int stride) { strideShared(out, stride); }
KERNEL stride8(int2 *out, int stride) { strideShared(out, stride); }
KERNEL stride16(int4 *out, int stride) { strideShared(out, stride); }

// Each thread reads what thread `i ^ partner` wrote, then overwrites its own.
// The bits of `guards` choose the synchronization.
KERNEL exchange(int *out, int partner, int guards) {
  __shared__ volatile int values[128];
  int i = threadIdx.x;
  values[i] = i;
  if (guards & 1)
    __syncwarp();
  if (guards & 2)
    __syncthreads();
  out[i] = values[i ^ partner];
  if (guards & 4)
    __syncthreads();
  values[i] = 0;
}

// The second warp writes what the first has just read, or written.
KERNEL overwrite(int *out, int bothWrite) {
  __shared__ volatile int values[32];
  int i = threadIdx.x;
  if (i < 32)
    values[i] = i;
  __syncthreads();
  if (i < 32 && !bothWrite)
    out[i] = values[i];
  else
    values[i % 32] = 0;
}

// Copies in two groups, waits for the first, and reads `group`.
KERNEL pipeline(int4 *out, const int4 *in, int group) {
  __shared__ int4 stages[2][32];
  int i = threadIdx.x;
  __pipeline_memcpy_async(&stages[0][i], in + i, 16, 4);
  __pipeline_commit();
  __pipeline_memcpy_async(&stages[1][i], in + i, 16);
  __pipeline_commit();
  __pipeline_wait_prior(1);
  out[i] = stages[group][i];
  __pipeline_wait_prior(0);
}

KERNEL deadlock(int *out) {
  if (threadIdx.x < 16)
    out[threadIdx.x] = __shfl_xor_sync(~0u, threadIdx.x, 1);
  else
    __syncthreads();
}

KERNEL trap(int *out) { __trap(); }

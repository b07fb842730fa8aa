// Kernels of one warp, in which CuTe's layouts alone say which lane holds what.
// Its tensors and algorithms would take ten times as long to compile.

#include <cute/arch/copy_sm80.hpp>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cutlass/functional.h>

using namespace cute;

// Adds A times the transpose of B to C. All three are stored by column.
template <typename Op, typename Traits = MMA_Traits<Op>>
__device__ void multiply(void *c, const void *a, const void *b) {
  int lane = threadIdx.x;
  auto gather = [&](auto &registers, auto layout, const void *from) {
    int bytes = sizeof(registers) / size<1>(layout);
    for (int i = 0; i < size<1>(layout); ++i)
      memcpy(reinterpret_cast<char *>(registers) + i * bytes,
             static_cast<const char *>(from) + layout(lane, i) * bytes, bytes);
  };
  typename Op::ARegisters x;
  typename Op::BRegisters y;
  typename Op::CRegisters z;
  typename Traits::CLayout layoutC;
  gather(x, typename Traits::ALayout(), a);
  gather(y, typename Traits::BLayout(), b);
  gather(z, layoutC, c);
  Op::fma(z[0], z[1], z[2], z[3], x[0], x[1], x[2], x[3], y[0], y[1], z[0],
          z[1], z[2], z[3]);
  for (int i = 0; i < 4; ++i)
    memcpy(static_cast<int *>(c) + layoutC(lane, i), &z[i], 4);
}

#define PRODUCT(name, Op)                                                      \
  extern "C" __global__ void name(void *c, const void *a, const void *b) {     \
    multiply<Op>(c, a, b);                                                     \
  }

PRODUCT(s8s8, SM80_16x8x32_S32S8S8S32_TN)
PRODUCT(u8s8, SM80_16x8x32_S32U8S8S32_TN)
PRODUCT(s8u8Saturating, SM80_16x8x32_S32S8U8S32_TN_SATURATE)
PRODUCT(f16, SM80_16x8x16_F32F16F16F32_TN)
PRODUCT(bf16, SM80_16x8x16_F32BF16BF16F32_TN)

// Copies rows of 16 bytes by way of shared memory, where they are `stride` rows
// apart, and of ldmatrix. The layouts count bits.
template <typename Op, int... Registers>
__device__ void copyRows(uint16_t *out, const uint128_t *in, int stride) {
  __shared__ uint128_t rows[256];
  int lane = threadIdx.x;
  SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>::copy(in[lane], rows[lane * stride]);
  cp_async_wait<0>();
  __syncwarp();
  typename Copy_Traits<Op>::SrcLayout source;
  typename Copy_Traits<Op>::DstLayout destination;
  uint32_t words[sizeof...(Registers)];
  Op::copy(rows[source(lane, 0) / 128 * stride], words[Registers]...);
  for (int i = 0; i < 2 * sizeof...(Registers); ++i)
    out[destination(lane, 16 * i) / 16] = words[i / 2] >> i % 2 * 16;
}

#define COPY(name, ...)                                                        \
  extern "C" __global__ void name(uint16_t *out, const uint128_t *in,          \
                                  int stride) {                                \
    copyRows<__VA_ARGS__>(out, in, stride);                                    \
  }

COPY(x1, SM75_U32x1_LDSM_N, 0)
COPY(x2, SM75_U32x2_LDSM_N, 0, 1)
COPY(x4, SM75_U32x4_LDSM_N, 0, 1, 2, 3)
COPY(x1Transposed, SM75_U16x2_LDSM_T, 0)
COPY(x4Transposed, SM75_U16x8_LDSM_T, 0, 1, 2, 3)

// What a softmax and a range take, as CUTLASS and CUDA spell it.
extern "C" __global__ void extremes(float *x) {
  float a = x[threadIdx.x], b = x[threadIdx.x + 32];
  x[threadIdx.x] = cutlass::maximum<float, true>()(a, b);
  x[threadIdx.x + 32] = cutlass::minimum<float, true>()(a, b);
  x[threadIdx.x + 64] = __frcp_rn(a);
  x[threadIdx.x + 96] = __any_sync(~0u, isnan(a)) + 2 * __any_sync(~0u, isinf(a));
  reinterpret_cast<__half2 *>(x)[threadIdx.x + 128] = __floats2half2_rn(a, b);
}

// Kernels that apply one expression to each element of up to three arrays.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#define MAP(name, T, ...)                                                      \
  extern "C" __global__ void name(void *out, const T *as, const T *bs,         \
                                  const T *cs, int count) {                    \
    int i = blockIdx.x * blockDim.x + threadIdx.x;                             \
    if (i >= count)                                                            \
      return;                                                                  \
    [[maybe_unused]] T a = as[i], b = bs[i], c = cs[i];                        \
    auto result = __VA_ARGS__;                                                 \
    static_cast<decltype(result) *>(out)[i] = result;                          \
  }

// For the instructions that no intrinsic reaches.
#define PTX(text)                                                              \
  [&] {                                                                        \
    uint32_t d;                                                                \
    asm(text : "=r"(d) : "r"(a), "r"(b), "r"(c));                              \
    return d;                                                                  \
  }()

MAP(floatChain, float, __fmul_rn(a, b) / c - sqrtf(fabsf(a)))
MAP(floatFma, float, fmaf(a, b, c))
MAP(floatFmaDown, float, __fmaf_rd(a, b, c))
MAP(floatPick, float, fmaxf(fminf(a, b), c))
MAP(floatCompare, float, (a < b) + 2 * !(a >= c) + 4 * isnan(b) + 8 * (b == c))
MAP(floatSign, float, copysignf(a, b))
MAP(floatNearest, float, rintf(a))
MAP(floatFloor, float, floorf(a))
MAP(floatToInt, float, __float2int_rn(a))
MAP(floatToUnsigned, float, __float2uint_ru(a))
MAP(floatToHalf, float, __float2half_rn(a))
MAP(floatToBfloats, float, __floats2bfloat162_rn(a, b))
MAP(doubleChain, double, __dmul_rn(a, b) / c - sqrt(fabs(a)))
MAP(doubleToFloat, double, float(a))
MAP(halfToFloat, __half, __half2float(a))
MAP(halfFma, __half, __hfma(a, b, c))
MAP(halfPairs, __half2, __hsub2_rn(__hmul2_rn(a, b), c))
MAP(bfloatFma, __nv_bfloat16, __hfma(a, b, c))

MAP(intChain, int, (a * b + c) ^ (a >> (b & 31)) ^ min(a, c) ^ abs(b))
MAP(intDivide, int, a / (b >> 20 | 1) + c % 1000)
MAP(intToFloat, int, float(a))
MAP(intBits, int, __popc(a) + 64 * __clz(b) + 4096 * __ffs(c))
MAP(intDot, int, __dp4a(a, b, c))
MAP(intFunnel, uint32_t, __funnelshift_l(a, b, c))
MAP(intPermute, uint32_t, __byte_perm(a, b, c))
MAP(intChoose, uint32_t, PTX("lop3.b32 %0, %1, %2, %3, 0xca;"))
MAP(intInsert, uint32_t, PTX("bfi.b32 %0, %1, %2, 5, 9;"))
MAP(intExtract, int, PTX("bfe.s32 %0, %1, 5, 9;"))
MAP(intPack, int, PTX("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;"))
MAP(intSwitch, uint32_t,
    PTX("{.reg .b32 i; and.b32 i, %3, 1; mov.b32 %0, %1;"
        "table: .branchtargets first, second;"
        "brx.idx i, table;"
        "second: mov.b32 %0, %2; first: }"))
MAP(byteProduct, int8_t, int16_t(a *b - c))
MAP(longHigh, long long, __mul64hi(a, b))
MAP(longDivide, uint64_t, a / (b >> 40 | 1) + (c >> (a & 63)))
MAP(longToFloat, long long, float(a))

// Products of one warp, in which CuTe alone decides which lane holds what.

#include <cute/tensor.hpp>

using namespace cute;

// Adds A (16 by K) times the transpose of B (8 by K) to C, through shared
// memory. B's layout and the two forms of ldmatrix vary.
template <typename Op, typename LoadB, typename MajorB = LayoutRight,
          typename Atom = MMA_Atom<Op>, typename A = typename Atom::ValTypeA,
          typename B = typename Atom::ValTypeB>
__device__ void multiply(void *c, const uint4 *a, const uint4 *b) {
  __shared__ uint4 storage[48];
  int lane = threadIdx.x;
  SM80_CP_ASYNC_CACHEGLOBAL<uint4>::copy(a[lane], storage[lane]);
  SM80_CP_ASYNC_CACHEALWAYS<uint2>::copy(
      reinterpret_cast<const uint2 *>(b)[lane],
      reinterpret_cast<uint2 *>(storage + 32)[lane]);
  cp_async_fence();
  cp_async_wait<0>();
  __syncwarp();

  using K = Int<32 / sizeof(A)>;
  auto tileA =
      make_tensor(make_smem_ptr<A>(storage), Shape<_16, K>{}, LayoutRight{});
  auto tileB =
      make_tensor(make_smem_ptr<B>(storage + 32), Shape<_8, K>{}, MajorB{});
  auto tileC = make_tensor(make_gmem_ptr<typename Atom::ValTypeC>(c),
                           Shape<_16, _8>{}, LayoutRight{});
  auto mma = make_tiled_mma(Op{});
  auto mine = mma.get_slice(lane);
  auto fragmentA = mine.partition_fragment_A(tileA);
  auto fragmentB = mine.partition_fragment_B(tileB);
  auto load = [&](auto tiled, auto &tile, auto &fragment) {
    auto slice = tiled.get_slice(lane);
    copy(tiled, slice.partition_S(tile), slice.retile_D(fragment));
  };
  load(make_tiled_copy_A(Copy_Atom<SM75_U32x4_LDSM_N, A>{}, mma), tileA,
       fragmentA);
  load(make_tiled_copy_B(Copy_Atom<LoadB, B>{}, mma), tileB, fragmentB);
  auto partC = mine.partition_C(tileC);
  auto sums = mine.make_fragment_C(partC);
  copy(partC, sums);
  gemm(mma, fragmentA, fragmentB, sums);
  copy(sums, partC);
}

#define PRODUCT(name, ...)                                                     \
  extern "C" __global__ void name(void *c, const uint4 *a, const uint4 *b) {   \
    multiply<__VA_ARGS__>(c, a, b);                                            \
  }

PRODUCT(s8s8, SM80_16x8x32_S32S8S8S32_TN, SM75_U32x2_LDSM_N)
PRODUCT(u8s8, SM80_16x8x32_S32U8S8S32_TN, SM75_U32x2_LDSM_N)
PRODUCT(s8u8Saturating, SM80_16x8x32_S32S8U8S32_TN_SATURATE, SM75_U32x1_LDSM_N)
PRODUCT(f16, SM80_16x8x16_F32F16F16F32_TN, SM75_U32x2_LDSM_N)
PRODUCT(bf16Transposed, SM80_16x8x16_F32BF16BF16F32_TN, SM75_U16x4_LDSM_T,
        LayoutLeft)

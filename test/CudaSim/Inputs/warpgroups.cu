// Kernels of one warpgroup. CuTe lays out shared memory, builds the matrix
// descriptors, and says which thread holds which sum.

#include <cute/tensor.hpp>

using namespace cute;

enum Omission { None, Fence, Wait };

// Gives A times the transpose of B. Both are stored by row, and C by column.
template <typename Op, template <typename> typename Swizzled>
__device__ void multiply(uint32_t *c, const void *a, const void *b,
                         Omission omission) {
  using Traits = MMA_Traits<Op>;
  using A = typename Traits::ValTypeA;
  using B = typename Traits::ValTypeB;
  constexpr int kDepth = 128 / sizeof(A);
  __shared__ __align__(1024) A left[64 * kDepth];
  __shared__ __align__(1024) B right[16 * kDepth];
  auto x = make_tensor(make_smem_ptr(left),
                       tile_to_shape(Swizzled<A>(), Shape<_64, Int<kDepth>>()));
  auto y = make_tensor(make_smem_ptr(right),
                       tile_to_shape(Swizzled<B>(), Shape<_16, Int<kDepth>>()));
  for (int i = threadIdx.x; i < 64 * kDepth; i += 128)
    x(i / kDepth, i % kDepth) = static_cast<const A *>(a)[i];
  for (int i = threadIdx.x; i < 16 * kDepth; i += 128)
    y(i / kDepth, i % kDepth) = static_cast<const B *>(b)[i];
  if (omission != Fence)
    asm volatile("fence.proxy.async.shared::cta;");
  __syncthreads();

  auto product = make_tiled_mma(Op());
  auto own = product.get_slice(threadIdx.x);
  auto out = own.partition_C(
      make_tensor(reinterpret_cast<typename Traits::ValTypeC *>(c),
                  Layout<Shape<_64, _16>>()));
  auto sums = make_fragment_like(out);
  clear(sums);
  warpgroup_arrive();
  gemm(product, own.make_fragment_A(own.partition_A(x)),
       own.make_fragment_B(own.partition_B(y)), sums);
  warpgroup_commit_batch();
  if (omission == Wait) {
    __syncthreads();
    if (threadIdx.x == 0)
      *static_cast<volatile uint8_t *>(static_cast<void *>(right)) = 0;
    __syncthreads();
  }
  warpgroup_wait<0>();
  warpgroup_fence_operand(sums);
  copy(sums, out);
}

#define PRODUCT(name, ...)                                                     \
  extern "C" __global__ void name(uint32_t *c, const void *a, const void *b,   \
                                  Omission omission) {                         \
    multiply<__VA_ARGS__>(c, a, b, omission);                                  \
  }

constexpr auto kRows = GMMA::Major::K;
PRODUCT(u8s8, SM90_64x16x32_S32U8S8_SS_TN, GMMA::Layout_K_SW128_Atom)
PRODUCT(s8s8, SM90_64x16x32_S32S8S8_SS_TN, GMMA::Layout_K_SW64_Atom)
PRODUCT(f16, SM90_64x16x16_F32F16F16_SS<kRows, kRows>,
        GMMA::Layout_K_SW128_Atom)
PRODUCT(e4m3, SM90_64x16x32_F32E4M3E4M3_SS_TN<>, GMMA::Layout_K_SW128_Atom)

// The product of one warp, which sm_89 has too.
extern "C" __global__ void e4m3OfAWarp(float *c, const uint8_t *a,
                                       const uint8_t *b) {
  using Op = SM89_16x8x32_F32E4M3E4M3F32_TN;
  using Traits = MMA_Traits<Op>;
  int lane = threadIdx.x;
  uint32_t x[4] = {}, y[2] = {};
  for (int i = 0; i < 16; ++i)
    x[i / 4] |= a[Traits::ALayout()(lane, i)] << i % 4 * 8;
  for (int i = 0; i < 8; ++i)
    y[i / 4] |= b[Traits::BLayout()(lane, i)] << i % 4 * 8;
  float z[4];
  Op::fma(z[0], z[1], z[2], z[3], x[0], x[1], x[2], x[3], y[0], y[1], 0, 0, 0,
          0);
  for (int i = 0; i < 4; ++i)
    c[Traits::CLayout()(lane, i)] = z[i];
}

//===- Constants.h - Sizes that kernels and schedules share -----*- C++ -*-===//

#ifndef QDQ_CODEGEN_IR_CONSTANTS_H
#define QDQ_CODEGEN_IR_CONSTANTS_H

#include <cstdint>

namespace mlir::qdq {

/// On every target, a float sum along a row deals its elements out to this many
/// partial sums in turn, and then adds those in a fixed tree.
inline constexpr int64_t kPartialSums = 16;
/// After this many elements, each partial sum moves into an f64 total and
/// starts again, so that the error does not grow with the length of the row.
inline constexpr int64_t kSegmentElements = 2048;
/// A table up to this size is looked up in registers.
inline constexpr int64_t kMostTableEntries = 16;

namespace cpu {
/// The length of the vectors in all loops but the microkernel's, on every CPU.
inline constexpr int64_t kLanes = kPartialSums;
/// A packed matrix is a series of panels of this many columns.
inline constexpr int64_t kPanelColumns = 64;
} // namespace cpu

namespace cuda {
inline constexpr int64_t kWarpThreads = 32;
/// The most that a thread loads or stores at once. Every buffer is so aligned.
inline constexpr int64_t kChunkBytes = 16;
/// The accumulators of one `mma.sync`. Lane `p` of the warp has those in the
/// rows `p / 4` and `p / 4 + 8`, and the columns `p % 4 * 2` and the next.
inline constexpr int64_t kMmaM = 16, kMmaN = 8;
/// So many bytes cover all banks of shared memory once.
inline constexpr int64_t kSwizzleBytes = 128;
/// The rows of one `wgmma`, which four warps share.
inline constexpr int64_t kWarpgroupM = 4 * kMmaM;
/// In a GEMV, the four threads of a quad read adjacent runs of a column.
inline constexpr int64_t kQuadThreads = 4;
/// K is a multiple of this if a kernel dequantizes the weight.
inline constexpr int64_t kLeastDequantizedRun = 8;
/// 4-bit codes in fragment order come in lines of `kMmaM` columns by this much
/// of K, of which each thread of a warp reads one chunk.
inline constexpr int64_t kLineElements = 64;
/// So many neighbors along K fill a word, and four words a group's least size.
inline constexpr int64_t kWordCodes = 8, kLeastCodeGroup = 32;
/// The longest row that a block keeps in its registers.
inline constexpr int64_t kMostBlockElements = 16384;
/// The longest key or value of flash attention.
inline constexpr int64_t kMostHeadWidth = 256;
} // namespace cuda

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_IR_CONSTANTS_H

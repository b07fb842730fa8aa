//===- GpuTiles.h - The tiles of a GPU's GEMM -------------------*- C++ -*-===//

#ifndef QDQ_TARGET_GPUTILES_H
#define QDQ_TARGET_GPUTILES_H

#include <cstdint>
#include <string>
#include <vector>

namespace qdqrt {

/// The weights for which a tile is meant.
enum class TileWeights : uint8_t {
  /// Tensor cores read them as they are stored.
  Plain,
  /// The kernel dequantizes them.
  Quantized,
};

/// The fields are those of `#qdq_kernel.gpu_gemm`.
struct GpuTile {
  std::string name;
  TileWeights weights;
  /// It is then used on the targets that have `wgmma`, and else on all.
  bool warpgroup;
  int64_t m, n, kBytes, stages, warpM, warpN;
  int64_t minTiles, maxM;
};

/// For layers that are not tiny. A call takes the first whose condition holds.
const std::vector<GpuTile> &getGpuTiles();
/// For what none of those takes.
const GpuTile &getFallbackTile(TileWeights weights);

} // namespace qdqrt

#endif // QDQ_TARGET_GPUTILES_H

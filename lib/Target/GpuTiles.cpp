//===- GpuTiles.cpp - The tiles of a GPU's GEMM ---------------------------===//

#include "qdq/Target/GpuTiles.h"

using namespace qdqrt;

static constexpr TileWeights kPlain = TileWeights::Plain,
                             kQuantized = TileWeights::Quantized;

/// The plain tiles with `warpgroup`, and `skinny`, are fitted to timings of 20
/// int8 shapes on an H100, which has 132 multiprocessors. Three stages let one
/// more block run there, which pays when there are over two for each. Few rows
/// want narrow tiles and deep slices, so that each has a block.
const std::vector<GpuTile> &qdqrt::getGpuTiles() {
  // clang-format off
  static const std::vector<GpuTile> tiles = {
      // name     weights     wgmma    m    n    k  stages warp   tiles rows
      {"skinny",  kPlain,     false,  32,  32, 256, 4, 16,  16,    0, 32},
      {"square",  kPlain,     true,  128, 128, 128, 3, 32, 128,  265,  0},
      {"wide",    kPlain,     true,   64, 128, 128, 3, 16, 128,  265,  0},
      {"deep",    kPlain,     true,   64, 128, 128, 4, 16, 128,   96,  0},
      {"narrow",  kPlain,     true,   64,  32, 256, 4, 16,  32,    0,  0},
      {"large",   kPlain,     false, 128, 128,  64, 4, 64,  64,   96,  0},
      {"small",   kPlain,     false,  64,  64,  64, 4, 32,  32,   54,  0},
      {"tiny",    kPlain,     false,  32,  32, 256, 4, 16,  16,    0,  0},
      // A block dequantizes its columns once, so many rows share that work.
      {"square",  kQuantized, true,  128, 128, 128, 3, 32, 128,   96,  0},
      {"large",   kQuantized, false, 128, 128, 128, 3, 64,  32,   96,  0},
      {"small",   kQuantized, false,  64,  64, 128, 3, 32,  32,   66,  0},
      {"skinny",  kQuantized, false,  32,  32, 256, 3, 16,  16,    0,  0}};
  // clang-format on
  return tiles;
}

const GpuTile &qdqrt::getFallbackTile(TileWeights weights) {
  // clang-format off
  static const GpuTile
      plain =     {"small", kPlain,     false, 64, 64,  64, 4, 32, 32, 0, 0},
      quantized = {"small", kQuantized, false, 64, 64, 128, 3, 32, 32, 0, 0};
  // clang-format on
  return weights == kPlain ? plain : quantized;
}

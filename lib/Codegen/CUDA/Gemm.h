//===- Gemm.h - A matmul by tiles in shared memory --------------*- C++ -*-===//
//
// A GEMM is a scheduler, a loader, an MMA and an epilogue. `gpu_gemm` has the
// parameters of each.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_LIB_CODEGEN_CUDA_GEMM_H
#define QDQ_LIB_CODEGEN_CUDA_GEMM_H

#include "Fragments.h"
#include "MatmulBuilder.h"

namespace mlir::qdq::cuda {

/// The part of the result that a block and a thread compute.
struct Tile {
  /// Of the warp, within the block's tile.
  Index warpRow, warpColumn;
  /// Of the block's tile.
  Index firstRow, firstColumn;
  /// From one 16 of the warp's rows to its next.
  int64_t rowStep;
  /// The block's share of K: which it is, and its slices.
  Index share, firstSlice, numSlices;
};

/// The scheduler. It also takes `matmul` to the batch of that tile.
Tile scheduleTile(MatmulBuilder &matmul, kernel::GpuGemmAttr config,
                  Index number);

/// The loader goes along K in slices, which `cp.async` brings ahead of time
/// into a ring of stages. A stage has a part for each 128 bytes of a slice, and
/// a part the tile's rows and then its columns. A quantized weight is
/// dequantized in registers on its way there, once for the block.
class TileLoader {
public:
  TileLoader(MatmulBuilder &matmul, kernel::GpuGemmAttr config,
             const Tile &tile);

  /// Slices count from the first of the block's share.
  Index countSlices() const { return tile.numSlices; }
  /// The bytes of shared memory at which a slice's row or column starts, in
  /// the part that has `chunk`.
  Index locateRow(Index slice, Index row, int64_t chunk) const;
  Index locateColumn(Index slice, Index column, int64_t chunk) const;
  /// The byte of a chunk, from the start of row 0, or of any eighth row. The
  /// same chunk of eight rows is in eight groups of banks.
  Index swizzle(Index row, Index chunk) const;

  /// Starts to fill the first stages.
  void prefetch(int64_t numSlices);
  /// As one group of copies.
  void startCopies(Index slice);
  /// These do nothing unless the kernel dequantizes its right side. The first
  /// gives the registers that the second takes.
  SmallVector<Value> fetchWeights(Index slice);
  void storeWeights(Index slice, ValueRange fetched);

private:
  /// A row or a column of which this thread fills a chunk in each part.
  struct Source {
    const MatmulOperand *operand;
    SmallVector<Value> point;
    Index sharedByte;
    /// Of the chunk in the first slice; none if producers give the operand.
    std::optional<Index> globalByte;
  };

  Index getStage(Index slice) const;
  Index getOwnChunk(Index slice, int64_t part) const;
  void goToLine(const MatmulOperand &operand, Index line);
  /// Calls `visit` at each row or column of which this thread fills a chunk,
  /// with the byte of that chunk in a part.
  void forEachChunk(const MatmulOperand &operand,
                    function_ref<void(Index)> visit);
  void copyChunk(const Source &source, Index slice, int64_t part);
  void copyByWords(const MatmulOperand &operand, Index slice);
  /// Calls `visit` for each chunk of codes in fragment order that this thread
  /// takes, with its tile of 16 columns in the block's, its part, and its lane.
  void forEachFragment(function_ref<void(Index, Index, Index)> visit);

  MatmulBuilder &matmul;
  DeviceKernel &k;
  kernel::GpuGemmAttr config;
  const Tile &tile;
  /// Of one row in a part.
  int64_t rowBytes, rowChunks;
  int64_t numParts, partBytes, chunkElements;
  SmallVector<Source> sources;
  /// Those that do not come in chunks.
  SmallVector<const MatmulOperand *, 2> raggedOperands;
  std::optional<FragmentReader> fragments;
};

/// The MMA: a main loop over the loader's slices.
class Mma {
public:
  Mma(MatmulBuilder &matmul, kernel::GpuGemmAttr config, const Tile &tile,
      TileLoader &loader)
      : matmul(matmul), k(matmul.k), b(matmul.b), config(config), tile(tile),
        loader(loader) {}
  virtual ~Mma() = default;

  /// Returns the thread's accumulators: those of each 16 x 8 part of its warp's
  /// tile as `mma.sync` has them, with the parts in row-major order.
  virtual SmallVector<Value> emitMainLoop() = 0;

protected:
  int64_t countAccumulators() const {
    return config.getWarpM() * config.getWarpN() / kWarpThreads;
  }

  MatmulBuilder &matmul;
  DeviceKernel &k;
  ImplicitLocOpBuilder &b;
  kernel::GpuGemmAttr config;
  const Tile &tile;
  TileLoader &loader;
};

std::unique_ptr<Mma> createWarpMma(MatmulBuilder &matmul,
                                   kernel::GpuGemmAttr config, const Tile &tile,
                                   TileLoader &loader);
std::unique_ptr<Mma> createWarpgroupMma(MatmulBuilder &matmul,
                                        kernel::GpuGemmAttr config,
                                        const Tile &tile, TileLoader &loader);

/// The epilogue. It takes over the shared memory, which the loader has left.
/// With split-K, it only leaves the sums in the scratch.
void emitTileEpilogue(MatmulBuilder &matmul, kernel::GpuGemmAttr config,
                      const Tile &tile, ArrayRef<Value> accumulators);

/// The second launch of split-K, with a thread for each vector of the result.
void emitSplitEpilogue(MatmulBuilder &matmul, kernel::GpuGemmAttr config);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_GEMM_H

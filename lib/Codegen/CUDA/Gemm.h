//===- Gemm.h - A matmul by tiles in shared memory --------------*- C++ -*-===//
//
// A GEMM is a scheduler, a loader, an MMA and an epilogue. `gpu_gemm` has the
// parameters of each.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_LIB_CODEGEN_CUDA_GEMM_H
#define QDQ_LIB_CODEGEN_CUDA_GEMM_H

#include "MatmulBuilder.h"

namespace mlir::qdq::cuda {

/// The part of the result that a block and a thread compute.
struct Tile {
  /// Of the warp, within the block's tile.
  Index warpRow, warpColumn;
  /// Of the block's tile.
  Index firstRow, firstColumn;
};

/// The scheduler. It also takes `matmul` to the block's batch.
Tile scheduleTile(MatmulBuilder &matmul, kernel::GpuGemmAttr config);

/// The loader goes along K in slices, which `cp.async` brings ahead of time
/// into a ring of stages. A stage has the tile's rows and then its columns. A
/// quantized weight is dequantized in registers on its way there, once for the
/// block.
class TileLoader {
public:
  TileLoader(MatmulBuilder &matmul, kernel::GpuGemmAttr config,
             const Tile &tile);

  Index countSlices() const;
  /// The bytes of shared memory at which a slice's row or column starts.
  Index locateRow(Index slice, Index row) const;
  Index locateColumn(Index slice, Index column) const;
  /// The byte of a chunk, from the start of row 0, or of any eighth row. The
  /// same chunk of eight rows is in eight groups of banks.
  Index swizzle(Index row, Index chunk) const;

  /// Starts to fill the first stages.
  void prefetch(int64_t numSlices);
  /// As one group of copies.
  void startCopies(Index slice);
  /// For this thread's copies, but for its last groups.
  void waitForCopies(int64_t numPending);
  /// These do nothing unless the kernel dequantizes its right side.
  SmallVector<Value> dequantizeSlice(Index slice);
  void storeSlice(Index slice, ValueRange chunks);

private:
  struct Source {
    Value tensor;
    /// Of the thread's chunk of the first slice.
    Index globalByte, sharedByte;
  };

  Index getStage(Index slice) const;
  /// Calls `visit` at each row or column of which this thread fills a chunk,
  /// with the byte of that chunk in a stage.
  void forEachChunk(const MatmulOperand &operand,
                    function_ref<void(Index)> visit);

  MatmulBuilder &matmul;
  DeviceKernel &k;
  kernel::GpuGemmAttr config;
  const Tile &tile;
  int64_t sliceChunks;
  /// The chunk of each slice that this thread fills.
  Index ownChunk;
  SmallVector<Source> sources;
  Value token;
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
void emitTileEpilogue(MatmulBuilder &matmul, kernel::GpuGemmAttr config,
                      const Tile &tile, ArrayRef<Value> accumulators);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_GEMM_H

//===- TiledKernel.h - A product by tiles in shared memory ------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_TILEDKERNEL_H
#define QDQ_LIB_CODEGEN_CUDA_TILEDKERNEL_H

#include "Contraction.h"

namespace mlir::qdq::cuda {

/// About what keeps a large GPU busy.
inline constexpr int64_t kLeastLargeTiles = 96;

struct Tile {
  int64_t getNumThreads() const {
    return rows / warpRows * (columns / warpColumns) * kWarpThreads;
  }
  int64_t getSliceBytes() const { return sliceChunks * kChunkBytes; }
  int64_t getStageBytes() const { return (rows + columns) * getSliceBytes(); }
  /// Of one thread.
  int64_t countSums() const { return warpRows * warpColumns / kWarpThreads; }

  StringRef name;
  int64_t rows, columns, warpRows, warpColumns;
  /// How much of the depth a stage holds: 4 or 8.
  int64_t sliceChunks;
  int64_t numStages;
  /// The steps of the epilogue that are written out, to overlap their loads.
  int64_t unrolling;
};

/// A block takes a tile of the result, and goes down the depth in slices, which
/// `cp.async` brings ahead of time into a ring of stages. A stage has the
/// tile's rows and then its columns. A packed weight is decoded in registers,
/// once for the block, on its way there.
class TiledKernel : protected ProductBuilder {
public:
  TiledKernel(DeviceKernel &k, const TiledContraction &loops, const Tile &tile);
  virtual ~TiledKernel() = default;

  void emit();

protected:
  /// Returns the thread's sums: those of each `mma.sync` in its warp's part of
  /// the tile, in row-major order.
  virtual SmallVector<Value> multiplySlices(Index numSlices) = 0;

  Index getStage(Index slice) const {
    return slice % tile.numStages * tile.getStageBytes();
  }
  /// The byte in a stage. Any chunk of eight rows is in eight groups of banks.
  Index swizzle(Index row, Index chunk) const;

  /// Starts to fill the first stages.
  void prefetch(int64_t numSlices);
  /// As one group of copies.
  void startCopies(Index slice);
  /// For this thread's copies, but for its last groups.
  void waitForCopies(int64_t numPending);
  /// These do nothing unless the kernel decodes its right side.
  SmallVector<Value> decodeSlice(Index slice);
  void storeSlice(Index slice, ValueRange chunks);

  const Tile &tile;
  /// Within the tile.
  Index warpRow, warpColumn;
  Index quad, inQuad;

private:
  void locateTile();
  /// Calls `visit` at each row or column of which this thread fills a chunk,
  /// with the place of that chunk in a stage.
  void forEachChunk(const Side &side, function_ref<void(Index)> visit);
  void findSources();
  void finishTile(ArrayRef<Value> sums);

  struct Source {
    Value tensor;
    /// Of the thread's chunk of the first slice.
    Index globalByte, sharedByte;
  };

  Index firstRow, firstColumn;
  /// The chunk of each slice that this thread fills.
  Index ownChunk;
  SmallVector<Source> sources;
  Value token;
};

/// Describes a variant for when there are at least so many tiles.
Variant describeTiles(Launcher &launcher, const Product &product,
                      const Tile &tile, int64_t leastTiles);

/// Whether tensor cores can take the product, and it fills a large tile.
bool isLarge(const Product &product);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_TILEDKERNEL_H

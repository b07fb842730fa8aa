//===- Microkernel.h - The inner loop of a GEMM -----------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_MICROKERNEL_H
#define QDQ_LIB_CODEGEN_CPU_MICROKERNEL_H

#include "PanelLayout.h"
#include "Routines.h"
#include "qdq/Codegen/Emit/KernelBuilder.h"

namespace mlir::qdq::cpu {

/// The accumulators that stay in registers for all of K.
struct RegisterTile {
  int64_t m, n;
};

/// Rows of the left side, `stride` apart from `first` in a typed buffer.
struct PackedRows {
  Value elements;
  Index first, stride;
  /// If this is not null, `first` and `stride` count in it. It has an i64 for
  /// each `lineLength` elements of a row: where those start.
  Value lineStarts = nullptr;
  int64_t lineLength = 0;
};

/// Some rows by one panel.
struct PanelProduct {
  PackedRows lhs;
  Index numRows;
  /// The bytes of the panel, and how much of it counts.
  Value panel;
  Index numColumns, sizeK;
  Index microPanelBytes;
  /// `numRows x kPanelColumns`, which is overwritten.
  Value accumulators;
  /// From the byte `prefetch` on, this is prefetched: `prefetchStride` bytes
  /// further in each step of each tile.
  Value upcoming;
  Index prefetch, prefetchStride;
  /// For `Int4`: from `firstScale` on, `kPanelColumns` f32 or bf16 for each
  /// group of `groupLength` elements. Each group is summed exactly, and the
  /// accumulators are those sums times their scales, added in order. Without
  /// `groupScales`, they are the sums themselves: a row of i32 for each group.
  Index firstScale;
  Value groupScales = nullptr;
  int64_t groupLength = 0;
  /// If the nibbles are stored unsigned: the i32 that each group of each row
  /// starts from, which takes their offset out again.
  Value groupOffsets = nullptr;
  /// The columns of all panels together, if that is static.
  std::optional<int64_t> sizeN = std::nullopt;
  /// Whether `panel` is a copy without its excess, and so may be summed in 16
  /// bits.
  bool isClipped = false;
  /// Whether `panel` is a copy that has each nibble in a byte of its own.
  bool isUnpacked = false;
  /// If it is not null, the columns before it are left out.
  Value firstColumn = nullptr;
};

/// Builds code at `k` that computes the product, with the instructions for
/// `layout`. Packing, zero points and epilogues are the caller's. Except in
/// tile registers, floats are added in the order of K.
void emitMicrokernel(LoopBuilder &k, Routines &routines,
                     const PanelLayout &layout, RegisterTile tile,
                     const PanelProduct &product);

/// The same for one row, in tiles of up to `width` columns.
void emitRowProduct(LoopBuilder &k, Routines &routines,
                    const PanelLayout &layout, int64_t width,
                    const PanelProduct &product);

/// The kinds that they choose from. In the first, each step broadcasts a few
/// elements of a row, and multiplies them with a vector of columns.
void emitOuterProduct(LoopBuilder &k, Routines &routines,
                      const PanelLayout &layout, RegisterTile tile,
                      const PanelProduct &product);
void emitBlockProduct(LoopBuilder &k, Routines &routines,
                      const PanelLayout &layout, RegisterTile tile,
                      const PanelProduct &product);
void emitTileProduct(LoopBuilder &k, Routines &routines,
                     const PanelLayout &layout, RegisterTile tile,
                     const PanelProduct &product);

/// Builds other work, and calls its argument wherever a part of a tile's steps
/// is to run.
using InterleavedWork = function_ref<void(function_ref<void()>)>;

/// Builds the outer product of one tile, which spans the panel, in place. Its
/// steps run in `numParts` parts between those of `work`, which may read the
/// former accumulators.
void emitInterleavedTile(LoopBuilder &k, const PanelLayout &layout,
                         RegisterTile tile, const PanelProduct &product,
                         int64_t numParts, InterleavedWork work);

/// For `emitBlockProduct`: makes each two rows take turns every 8 bytes, in
/// place. Each 16 bytes of the first row then have the first half of both.
void interleaveRowPairs(LoopBuilder &k, const PackedRows &rows, Index numRows,
                        Index sizeK);

/// Adds a public function that runs the microkernel of `target`, and fails
/// unless scalar loops give the same.
void defineSelfCheck(SymbolTable &symbols, Routines &routines,
                     const qdqrt::CpuTarget &target);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_MICROKERNEL_H

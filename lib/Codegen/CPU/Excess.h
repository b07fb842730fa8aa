//===- Excess.h - What sums of 16 bits cannot hold --------------*- C++ -*-===//
//
// AVX2's quick product of bytes sums in 16 bits. The microkernel adds four
// products there: the first or the second two of each of two steps. That is
// exact if the positive weights of such a quad come to at most 128, and the
// negative ones to at least -128. What goes beyond is the excess, which about
// 3% of a bell-shaped weight's elements have. It is listed at load. A task
// takes it out of a copy of the panel, and multiplies it as a sparse matrix.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_LIB_CODEGEN_CPU_EXCESS_H
#define QDQ_LIB_CODEGEN_CPU_EXCESS_H

#include "CpuKernel.h"

namespace mlir::qdq::cpu {

/// The list of a panel's excess is a run of these, each of `kBytes`.
struct ExcessRecord {
  /// Its entries are for one column, and unused ones have the amount 0.
  static constexpr int64_t kEntries = 4;
  /// Where it has the positions along K as u16, the amounts as i8, and the
  /// column as u8.
  static constexpr int64_t kPositions = 0, kAmounts = 8, kColumn = 12;
  static constexpr int64_t kBytes = 14;
  /// Two of these cannot saturate either.
  static constexpr int64_t kMostAmount = 64;
};

/// The last line of a panel: the address of its list, and the list's bytes.
Value getExcessHeader(LoopBuilder &k, const PanelLayout &layout, Value panel,
                      Index sizeK);

/// Makes the list for a packed panel, in memory that the runtime keeps.
class ExcessLister {
public:
  /// Reserves its scratch.
  ExcessLister(CpuKernel &k, const PanelLayout &layout, Index sizeK);
  void list(Value panel, Index numColumns);

private:
  CpuKernel &k;
  PanelLayout layout;
  Index sizeK;
  Value records;
};

/// Lets a GEMM multiply by panels without their excess, and adds that later.
class ExcessCorrector {
public:
  /// For up to this many rows, it is quicker to leave the excess in the panel.
  static constexpr int64_t kMostUnclippedRows = 7;
  /// The rows that the correction takes at once, one in each byte of a vector.
  static constexpr int64_t kRows = 32;

  /// Reserves scratch, for a block of rows that is multiplied in chunks.
  ExcessCorrector(CpuKernel &k, const PanelLayout &layout, Index sizeK,
                  Index blockRows, int64_t chunkRows);

  /// Transposes a block, so that one load has an element of many rows.
  void prepareRows(const PackedRows &rows, Index numRows);
  void shareRows(const ExcessCorrector &other) { columns = other.columns; }
  /// Fills `clipped`.
  void preparePanel(Value panel);
  /// For a chunk of the block.
  void correct(Value panel, const Rows &chunk, Value accumulators);

  /// A copy of the panel without its excess.
  Value clipped;

private:
  Index locateColumns(Index chunkSlot, Index row);
  SmallVector<Value> findList(Value panel);

  CpuKernel &k;
  PanelLayout layout;
  Index sizeK;
  int64_t chunkRows;
  /// Scratch: `kRows` bytes for each element along K, for each so many rows.
  Value columns;
};

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_EXCESS_H

//===- Gemm.h - The accumulators of one matmul ------------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_GEMM_H
#define QDQ_LIB_CODEGEN_CPU_GEMM_H

#include "Excess.h"
#include "Indirection.h"
#include "Packing.h"
#include "qdq/Codegen/Emit/LaneEmitter.h"

namespace mlir::qdq::cpu {

/// What `cpu_gemm` and `cpu_attention` have in common.
struct GemmSchedule {
  RegisterTile tile;
  int64_t chunkRows, gemvRows;
  int64_t overlapParts = 0;
};

/// One panel of a matmul, for a block of rows.
struct GemmTask {
  Rows rows;
  Index panel;
  /// Which of the panels in scratch it is.
  Index slot;
  /// If these are not null, only so many of all columns, and so much of K,
  /// count. Each is the whole, or a multiple of `kLanes`.
  Value usedColumns = nullptr, usedK = nullptr;
  /// If this is not null and holds, there is one row, and the task is only the
  /// `kLanes` columns of the panel from `stripColumn` on.
  Value isStrip = nullptr, stripColumn = nullptr;
  /// The same for a strip whose products are done already, by `multiplyPart`.
  Value isSplit = nullptr;
};

/// The accumulators of a matmul. A kernel packs a block of rows and a panel of
/// columns, and then multiplies them.
class Gemm {
public:
  Gemm(CpuKernel &k, kernel::MatmulOp op, const GemmSchedule &schedule);

  /// Of one packed row.
  Index getRowBytes();
  /// A block of a multiple of this many rows wastes no work.
  int64_t getRowUnit() const;
  Index countColumns(const GemmTask &task) const {
    return task.usedColumns ? k.index(task.usedColumns) : sizeN;
  }
  /// Whether a task may be a strip.
  bool hasStrips() { return op.hasPackedRhs() || op.dequantizesRhs(); }
  /// After `reserve`. Only exact sums may be split, or the bits would depend on
  /// the threads.
  bool canSplitK() {
    return op.hasPackedRhs() && layout.isInteger() && !indirection &&
           loops.batchLoops.empty();
  }
  /// Reserves scratch, which holds `numKeptPanels` unless they come packed.
  void reserve(Index blockRows, Index numKeptPanels);

  /// For split-K of one row, in parts of about `length`; none if that is 0.
  /// Returns their number.
  Index reserveParts(Index length);
  void multiplyPart(const GemmTask &task, Index part);

  /// Packs the left side unless the microkernel can read it where it is.
  void prepareRows(const Rows &rows);
  /// Whether `prepareRows` of `other` serves this matmul too, which it then
  /// does.
  bool tryToShareRows(const Gemm &other);
  /// Packs a panel of the right side into scratch, unless it comes packed.
  void preparePanel(const GemmTask &task);
  /// For the rows in `chunk`, which are a few of the task's.
  void multiply(const GemmTask &task, const Rows &chunk);
  /// Whether it can multiply a tile of rows in `numParts`, between `work`.
  bool canInterleave() {
    return op.hasPackedRhs() && sizeK.getConstant() > 0 &&
           layout.operands == Operands::Int8 &&
           layout.weightDot == qdqrt::WeightDot::None &&
           schedule.tile.n == kPanelColumns;
  }
  void multiplyBetween(const GemmTask &task, const Rows &tile, int64_t numParts,
                       InterleavedWork work) {
    emitInterleavedTile(k, layout, schedule.tile, describeProduct(task, tile),
                        numParts, work);
  }
  /// Those of the row at `slot`, for a vector of the panel's columns, and
  /// without the op's `init`.
  Value readAccumulators(LaneEmitter &lanes, const GemmTask &task,
                         const Rows &chunk, Index slot, Index column);

  kernel::MatmulOp op;
  LoopNest nest;
  MatmulLoops loops;
  GemmSchedule schedule;
  Index sizeN, sizeK, numPanels;

private:
  OperandLines getLines(const MatmulOperand &operand,
                        bool wantsUnsigned) const {
    return {nest, operand.values, loops.kLoop,
            operand.isUnsigned != wantsUnsigned, layout.hasPairs()};
  }
  bool readsRowsInPlace();
  PackedRows locateRows(const Rows &rows);
  void copyRows(const Rows &run, ArrayRef<unsigned> outerLoops, Index offset);
  void copyLine(ArrayRef<Value> point, Index slot, Index number);
  Value sumElements(Value elements, Index first, Index length);
  void findGroupOffsets(Value elements, Index first, Index slot);
  Index countGroups() const { return sizeK.ceilDiv(groupLength); }

  Value findPanel(const GemmTask &task);
  PanelProduct describeProduct(const GemmTask &task, const Rows &chunk,
                               bool isClipped = false);
  void callMicrokernel(const GemmTask &task, const Rows &chunk,
                       bool isClipped = false) {
    emitMicrokernel(k, k.routines, layout, schedule.tile,
                    describeProduct(task, chunk, isClipped));
  }
  void multiplyStrip(const GemmTask &task, const Rows &chunk);
  void addParts(const GemmTask &task);
  void multiplyNibbles(const GemmTask &task, const Rows &chunk);
  void multiplyPanel(const GemmTask &task, const Rows &chunk);
  Value clips(const Rows &block) const {
    return k.index(ExcessCorrector::kMostUnclippedRows) < block.count;
  }
  Value readZeroPoint(LaneEmitter &lanes, const MatmulOperand &operand,
                      int64_t shift);

  CpuKernel &k;
  ImplicitLocOpBuilder &b;
  MatmulOperand lhs, rhs;
  PanelLayout layout;
  Index rowElements;
  bool needsRowSums;
  /// Of a weight with a scale for each group, or 0.
  int64_t groupLength = 0;

  /// Scratch. Without a `block`, the rows are read in place.
  Value block, rowSums, groupOffsets, panels, unpacked, accumulators;
  /// For split-K. The shared `partSums` have a row of `kPanelColumns` for each
  /// part of each panel, or for each of its groups.
  Value partLength, numPartRows, partSums;
  std::optional<Indirection> indirection;
  std::optional<PanelPacker> packer;
  std::optional<ExcessCorrector> excess;
};

/// Multiplies a prepared task, and runs the epilogues, a chunk of rows at a
/// time. Each of `gemms` but the last feeds the epilogue of the next. The next
/// task lies `lookahead` elements further in the epilogues' tensors, if that is
/// not null.
void emitGemmTask(CpuKernel &k, MutableArrayRef<Gemm> gemms,
                  const GemmTask &task, Value lookahead);

/// Sets `numColumns` of `accumulators`, from `offset` on, to the product of one
/// row and the weight, which is dequantized in registers.
void emitGemv(CpuKernel &k, const OperandLines &weight, unsigned nLoop,
              ArrayRef<Value> point, Index firstColumn, int64_t numColumns,
              const PackedRows &row, Value accumulators, Index offset);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_GEMM_H

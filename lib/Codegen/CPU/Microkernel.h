//===- Microkernel.h - The inner loop of a GEMM -----------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_MICROKERNEL_H
#define QDQ_LIB_CODEGEN_CPU_MICROKERNEL_H

#include "PanelLayout.h"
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
  /// From this byte of `panel` on, memory is prefetched: `prefetchStride` bytes
  /// further in each step of each tile.
  Index prefetch, prefetchStride;
  /// For `Int4`: from `firstScale` on, `kPanelColumns` f32 or bf16 for each
  /// group of `groupLength` elements. Each group is summed exactly, and the
  /// accumulators are those sums times their scales, added in order.
  Index firstScale;
  Value groupScales = nullptr;
  int64_t groupLength = 0;
  /// The columns of all panels together, if that is static.
  std::optional<int64_t> sizeN = std::nullopt;
};

/// Multiplies packed operands with the instructions of a target. Packing, zero
/// points and epilogues are the caller's. One serves all kernels of a module.
class Microkernel {
public:
  virtual ~Microkernel() = default;

  /// Builds code at `k` that computes the product. Float accumulators add their
  /// elements in the order of K.
  virtual void multiply(LoopBuilder &k, const PanelLayout &layout,
                        RegisterTile tile, const PanelProduct &product) = 0;
};

/// For targets with vectors: each step broadcasts 32 bits of a row, and
/// multiplies them with a vector of columns. Its functions go into `symbols`.
std::unique_ptr<Microkernel>
createOuterProductMicrokernel(SymbolTable &symbols);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_MICROKERNEL_H

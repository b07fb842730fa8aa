//===- Multiply.h - The register tiles --------------------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_MULTIPLY_H
#define QDQ_LIB_CODEGEN_CPU_MULTIPLY_H

#include "Layout.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

namespace mlir::qdq::cpu {

/// Rows of terms, `stride` apart from `first` in `terms`, a typed buffer.
struct TermRows {
  Value terms;
  Index first, stride;
};

/// Some rows by one strip.
struct Multiplication {
  TermRows lhs;
  Index numRows;
  /// The bytes of the strip, and how much of it counts.
  Value strip;
  Index numColumns, depth;
  /// From one of its panels to the next.
  Index panelStride;
  /// `numRows x kStripColumns`, which is overwritten.
  Value sums;
  /// From this byte of `strip` on, memory is prefetched: `prefetchStride` bytes
  /// further in each step of each tile.
  Index prefetch, prefetchStride;
  /// For nibbles: from `firstScale` on, `kStripColumns` f32 or bf16 for each
  /// group of `groupLength` terms. Each group is summed exactly, and `sums` are
  /// those sums times their scales, added in order.
  Index firstScale;
  Value groupScales = nullptr;
  int64_t groupLength = 0;
};

/// The functions that hold the tiles' loops, which all kernels of a module
/// share.
class TileLibrary {
public:
  TileLibrary(SymbolTable &symbols, qdqrt::InstructionSet isa)
      : symbols(symbols), isa(isa) {}

  Tile getTile(Terms terms) const { return cpu::getTile(isa, terms); }
  /// Builds the call. `tile` may be narrower than the instruction set's.
  void multiply(ImplicitLocOpBuilder &b, const Tile &tile,
                const Multiplication &what);

private:
  SymbolTable &symbols;
  qdqrt::InstructionSet isa;
  /// A static stride is part of a function, so that one register addresses all
  /// rows of a tile.
  std::map<std::tuple<Terms, bool, int64_t, std::optional<int64_t>, int64_t,
                      const void *>,
           func::FuncOp>
      functions;
};

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_MULTIPLY_H

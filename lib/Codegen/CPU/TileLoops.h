//===- TileLoops.h - The loops around a register tile -----------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_TILELOOPS_H
#define QDQ_LIB_CODEGEN_CPU_TILELOOPS_H

#include "Microkernel.h"

namespace mlir::qdq::cpu {

/// Builds a microkernel's function, of which a subclass gives the tile.
class TileLoops : protected LoopBuilder {
public:
  /// Calls the function that a `Subclass` builds, whose constructor also gets
  /// `more`. `variant` has what it depends on in `more`.
  template <typename Subclass, typename... More>
  static void call(LoopBuilder &k, Routines &routines,
                   const PanelLayout &layout, RegisterTile tile,
                   const PanelProduct &product, SmallVector<int64_t> variant,
                   const More &...more) {
    llvm::append_range(variant, describe(layout, tile, product));
    routines.call(
        k.b, getName(layout), variant, toArguments(product), [&](Block &block) {
          Subclass(block, block.getArguments(), layout, tile, product, more...)
              .emit();
        });
  }

  static SmallVector<Value> toArguments(PanelProduct product);

  virtual ~TileLoops() = default;
  void emit();

protected:
  /// Of the caller's `product`, only what is static counts. `arguments` stand
  /// for the rest in `block`.
  TileLoops(Block &block, ValueRange arguments, const PanelLayout &layout,
            RegisterTile tile, const PanelProduct &product);

  /// Where one tile lies, and which bytes it prefetches.
  struct Position {
    int64_t height;
    Index row, column;
    Value microPanel;
    Index prefetch;
  };

  virtual void emitTile(const Position &tile) = 0;
  void prefetch(Value memory, Index offset, int32_t locality);
  /// For `count` steps from `step` on.
  void prefetchWeights(const Position &tile, Index step, int64_t count);

  const PanelLayout &layout;
  RegisterTile shape;
  /// Made of the function's arguments.
  PanelProduct product;
  Index numSteps;
  /// The rows that are computed together.
  int64_t leastRows = 1;
  int64_t stepElements = layout.microPanelColumns * layout.stepK;

private:
  static SmallVector<int64_t> describe(const PanelLayout &layout,
                                       RegisterTile tile,
                                       const PanelProduct &product);
  static std::string getName(const PanelLayout &layout);
};

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_TILELOOPS_H

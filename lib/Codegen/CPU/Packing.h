//===- Packing.h - The factors of a product, as tiles read them -*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_PACKING_H
#define QDQ_LIB_CODEGEN_CPU_PACKING_H

#include "HostKernel.h"

namespace mlir::qdq::cpu {

/// An operand of a member, as lines of terms along the sum.
struct FactorLines {
  linalg::GenericOp op;
  OpOperand *values;
  unsigned depthLoop;
  /// Whether codes move between the signed and the unsigned range.
  bool shifts;
  /// Whether they are read for `Terms::BFloats`.
  bool keepsBits = false;

  /// Reads a vector of terms along `laneLoop`, with 16-bit floats widened or as
  /// their bits.
  Value read(HostKernel &k, ArrayRef<Value> point, unsigned laneLoop,
             const VectorStep &step) const;
  /// Copies the line at `point` to `terms`, from `offset`. Zeros follow it up
  /// to a whole vector.
  void copy(HostKernel &k, ArrayRef<Value> point, Value terms,
            Index offset) const;
};

/// Lays the right side of a product out in strips.
class StripPacker {
public:
  /// Reserves its scratch. What `isDecoded` has its columns side by side.
  StripPacker(HostKernel &kernel, const Tile &tile, FactorLines factor,
              unsigned columnLoop, bool isDecoded = false);

  /// Fills the bytes `strip`, from `firstColumn`. `point` has the batch loops.
  void pack(ArrayRef<Value> point, Index firstColumn, Value strip);

private:
  Index locate(Index column, Index place);
  void interleave(SmallVector<Value> point, const VectorStep &columns,
                  Index column, Value panels);
  void transpose(SmallVector<Value> point, Index first, Index column,
                 Value panels);
  void sumColumns(Index numUsed, Value panels, Value sums);

  HostKernel &k;
  ImplicitLocOpBuilder &b;
  Tile tile;
  FactorLines factor;
  unsigned columnLoop;
  Index numColumns, depth, stripTerms, lineTerms;
  /// Scratch for `kLanes` lines, if the factor has its terms side by side.
  Value lines;
};

/// The bytes of one of the strips in `packed`.
Value getStrip(HostKernel &k, const Tile &tile, Value packed, Index depth,
               Index number);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_PACKING_H

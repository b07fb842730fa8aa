//===- Product.h - A contraction and its epilogue ---------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_PRODUCT_H
#define QDQ_LIB_CODEGEN_CPU_PRODUCT_H

#include "Packing.h"
#include "qdq/Codegen/Common/LaneEmitter.h"

namespace mlir::qdq::cpu {

/// The pieces of a stage that starts with a contraction. A kernel readies a
/// block of rows and a strip of columns, and then multiplies them.
class Product {
public:
  Product(HostKernel &kernel, ArrayRef<linalg::GenericOp> members);

  /// The rows of a block, for a product that has this many in all.
  Index chooseBlockRows(Index numRows);
  /// Reserves scratch, which holds `numKeptStrips` unless they come packed.
  void reserve(Index blockRows, Index numKeptStrips);

  /// Packs the left side unless the tiles can read it where it is.
  void prepareRows(const Rows &rows);
  /// Whether `prepareRows` of `other`, which has the same left side, does as
  /// well.
  bool tryToShareRows(const Product &other);
  /// Packs a strip of the right side into scratch, unless it comes packed.
  void prepareStrip(ArrayRef<Value> point, Index strip, Index slot);
  void multiply(const Rows &rows, Index strip, Index slot);

  linalg::GenericOp op;
  TiledContraction loops;
  Tile tile;
  Index numStrips;

private:
  FactorLines getLines(const TiledContraction::Side &side,
                       bool wantsUnsigned) const {
    return {op, side.values, loops.depthLoop, side.isUnsigned != wantsUnsigned};
  }
  bool readsRowsInPlace();
  TermRows locateRows(const Rows &rows);
  void copyRows(const Rows &run, ArrayRef<unsigned> outerLoops, Index offset);
  void sumRow(Value terms, Index first, Index slot);

  Value findStrip(ArrayRef<Value> point, Index strip, Index slot);
  void multiplyByTiles(const Rows &rows, Index firstColumn, Value strip,
                       Index prefetch, Index prefetchStride);
  void multiplyWhileDecoding(SmallVector<Value> point, Index first, Index slot,
                             Index firstColumn);

  Value readZeroPoint(LaneEmitter &lanes, const TiledContraction::Side &side,
                      int64_t shift);
  Value correct(LaneEmitter &lanes, Value sum, Value columnSum, Index slot);
  void finish(const Rows &rows, Index firstColumn, Value strip);

  HostKernel &k;
  ImplicitLocOpBuilder &b;
  ArrayRef<linalg::GenericOp> members;
  Index numColumns, depth, rowTerms;
  bool isPacked, decodes, needsRowSums;

  /// Scratch. Without a `block`, the rows are read in place.
  Value block, rowSums, strips, sums;
  std::optional<StripPacker> packer;
};

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_PRODUCT_H

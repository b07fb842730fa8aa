//===- Product.h - The sums of a contraction --------------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_PRODUCT_H
#define QDQ_LIB_CODEGEN_CPU_PRODUCT_H

#include "Packing.h"
#include "qdq/Codegen/Common/LaneEmitter.h"

namespace mlir::qdq::cpu {

/// The sums of this many rows are finished while they are in the first cache.
inline constexpr int64_t kChunkRows = 24;

/// One strip of a product, for a block of rows.
struct ProductTask {
  Rows rows;
  Index strip;
  /// Which of the strips in scratch it is.
  Index slot;
};

/// The sums of a contraction. A kernel readies a block of rows and a strip of
/// columns, and then multiplies them.
class Product {
public:
  Product(HostKernel &kernel, linalg::GenericOp op);

  /// The rows of a block, for a product that has this many in all.
  Index chooseBlockRows(Index numRows);
  /// Reserves scratch, which holds `numKeptStrips` unless they come packed.
  void reserve(Index blockRows, Index numKeptStrips);

  /// Packs the left side unless the tiles can read it where it is.
  void prepareRows(const Rows &rows);
  /// Whether `prepareRows` of `other` serves this product too, which it then
  /// does.
  bool tryToShareRows(const Product &other);
  /// Packs a strip of the right side into scratch, unless it comes packed.
  void prepareStrip(const ProductTask &task);
  /// For the rows in `chunk`, which are a few of the task's.
  void multiply(const ProductTask &task, const Rows &chunk);
  /// The sums of the row at `slot`, for a vector of the strip's columns.
  Value readSums(LaneEmitter &lanes, const ProductTask &task, const Rows &chunk,
                 Index slot, Index column);

  linalg::GenericOp op;
  TiledContraction loops;
  Tile tile;
  Index numColumns, numStrips;

private:
  FactorLines getLines(const TiledContraction::Side &side,
                       bool wantsUnsigned) const {
    return {op, side.values, loops.depthLoop, side.isUnsigned != wantsUnsigned,
            tile.terms == Terms::BFloats};
  }
  bool readsRowsInPlace();
  TermRows locateRows(const Rows &rows);
  void copyRows(const Rows &run, ArrayRef<unsigned> outerLoops, Index offset);
  void sumRow(Value terms, Index first, Index slot);

  Value findStrip(const ProductTask &task);
  void callTiles(const Multiplication &what);
  void multiplyByTiles(const ProductTask &task, const Rows &chunk);

  Value readZeroPoint(LaneEmitter &lanes, const TiledContraction::Side &side,
                      int64_t shift);
  Value correct(LaneEmitter &lanes, Value sum, Value columnSum, Index slot);

  HostKernel &k;
  ImplicitLocOpBuilder &b;
  Index depth, rowTerms;
  bool isPacked, decodes, needsRowSums;

  /// Scratch. Without a `block`, the rows are read in place.
  Value block, rowSums, strips, sums;
  std::optional<StripPacker> packer;
};

/// One or two products, and the elementwise members that finish their sums.
class ProductStage {
public:
  ProductStage(HostKernel &kernel, ArrayRef<linalg::GenericOp> members);

  /// After the products have prepared the task. The next one lies `lookahead`
  /// elements further in the tensors of the epilogue, if that is not null.
  void run(const ProductTask &task, Value lookahead);

  std::vector<Product> products;

private:
  HostKernel &k;
  ArrayRef<linalg::GenericOp> members;
};

/// Sets a strip's worth of `sums` from `offset` on to the product of one row
/// and the weight, which is decoded in registers.
void emitDecodingRow(HostKernel &k, const FactorLines &weight,
                     unsigned columnLoop, ArrayRef<Value> point,
                     Index firstColumn, const TermRows &row, Value sums,
                     Index offset);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_PRODUCT_H

//===- ThinKernel.cpp - A weight times a few rows -------------------------===//
//
// Reading the weight is all that takes time here, so it goes straight from
// memory to registers, where it is decoded. A block takes 16 columns, and its
// warps share the depth. The columns are the tall side of `mma.sync`, and up to
// eight rows the flat one.
//
//===----------------------------------------------------------------------===//

#include "Contraction.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

/// The four threads of a quad read adjacent runs of a column.
static constexpr int64_t kQuad = 4;
/// A run of 4-bit codes is then one chunk.
static constexpr int64_t kDecodedRun = 32;
/// Each group of rows reads the weight again, from the cache.
static constexpr int64_t kMostRowGroups = 4;
/// A block's warps, and the runs that each has on their way at a time.
static constexpr int64_t kLeastWarps = 4, kMostWarps = 8, kMostRuns = 2;
/// Decoding hides the wait for memory only if many small blocks run at once.
static constexpr int32_t kDecodingBlocks = 7;

namespace {
struct ThinShape {
  explicit ThinShape(const Product &product);

  /// Of a block.
  int64_t rows;
  /// The terms that a thread reads at once.
  int64_t run;
  int64_t numWarps;
  /// The runs of a column that a thread has on their way at a time.
  int64_t runsPerStep;
};

class ThinKernel : ProductBuilder {
public:
  ThinKernel(DeviceKernel &k, const TiledContraction &loops)
      : ProductBuilder(k, loops), shape(*this), quad(k.place / kQuad),
        inQuad(k.place % kQuad),
        firstRow(k.block % numRows.ceilDiv(shape.rows) * shape.rows),
        firstColumn(k.block / numRows.ceilDiv(shape.rows) * kMmaRows) {}

  void emit();

private:
  void addRun(Index number, MutableArrayRef<Value> sums);
  void finishBlock(MutableArrayRef<Value> sums);

  ThinShape shape;
  Index quad, inQuad, firstRow, firstColumn;
};
} // namespace

ThinShape::ThinShape(const Product &product)
    : rows(product.termType.isF32() ? 1 : kMmaColumns),
      run(countChunkTerms(product.termType)) {
  int64_t depth = *product.depth.getConstant();
  if (product.decodes)
    run = depth % kDecodedRun == 0 ? kDecodedRun : kLeastDecodedRun;
  int64_t numQuadRuns = llvm::divideCeilSigned(depth, run * kQuad);
  numWarps =
      std::clamp<int64_t>(llvm::bit_floor<uint64_t>(numQuadRuns), kLeastWarps,
                          product.decodes ? kLeastWarps : kMostWarps);
  runsPerStep = std::clamp<int64_t>(numQuadRuns / numWarps, 1, kMostRuns);
}

void ThinKernel::addRun(Index number, MutableArrayRef<Value> sums) {
  int64_t numRuns = *depth.getConstant() / shape.run;
  bool isWhole = numRuns % (kQuad * shape.numWarps * shape.runsPerStep) == 0;
  Index start = (isWhole ? number : number.min(numRuns - 1)) * shape.run;
  goToRow(firstRow + quad % shape.rows);
  Value terms = readWords(lhs, start, shape.run);
  if (!isWhole)
    terms = arith::SelectOp::create(b, number < numRuns, terms,
                                    k.zero(terms.getType()));
  SmallVector<Value> row = k.split(terms), columns[2];
  for (int64_t half : {0, 1}) {
    goToColumn(firstColumn + quad + half * (kMmaRows / 2));
    columns[half] = k.split(readWords(rhs, start, shape.run));
  }

  // Both sides have their terms in the same order, so any order will do.
  for (size_t i = 0; i < row.size() && !termType.isF32(); i += 2)
    multiply(
        rhs,
        {columns[0][i], columns[1][i], columns[0][i + 1], columns[1][i + 1]},
        lhs, {row[i], row[i + 1]}, sums);
  for (size_t i = 0; i < row.size() && termType.isF32(); ++i)
    for (int64_t half : {0, 1})
      multiplyAdd(row[i], columns[half][i], sums[2 * half]);
}

/// Adds up the warps' sums, through `warps x columns x rows` in shared memory.
void ThinKernel::finishBlock(MutableArrayRef<Value> sums) {
  constexpr int64_t kWarpBytes = kMmaRows * kMmaColumns * 4;
  auto add = [&](Value x, Value y) {
    return LaneEmitter(k).apply(matchCombiner(op), {x, y}).value;
  };
  for (int64_t half : {0, 1}) {
    Value &first = sums[2 * half];
    for (int64_t distance = 1; distance < kQuad && termType.isF32();
         distance *= 2)
      first = add(first, k.shuffle(first, k.place ^ distance));
    k.storeShared(k.warp * kWarpBytes + k.place * 8 + half * (kWarpBytes / 2),
                  k.join(ArrayRef<Value>(sums).slice(2 * half, 2)));
  }
  k.waitForBlock();
  k.when(k.thread < kMmaRows * shape.rows, [&] {
    Index row = k.thread % shape.rows, column = k.thread / shape.rows;
    Value total;
    for (int64_t warp : llvm::seq(shape.numWarps)) {
      Value part = k.loadShared(
          (column * kMmaColumns + row) * 4 + warp * kWarpBytes, sumType, 1);
      total = total ? add(total, part) : part;
    }
    finish(firstRow + row, firstColumn + column, total);
  });
}

void ThinKernel::emit() {
  int64_t numQuads = shape.numWarps * kQuad;
  SmallVector<Value> sums(4, k.zero(sumType));
  sums = k.forRange(
      k.index(0), depth / shape.run, numQuads * shape.runsPerStep, sums,
      [&](Index first, ValueRange carried) {
        SmallVector<Value> soFar = carried;
        for (int64_t each : llvm::seq(shape.runsPerStep))
          addRun(first + (k.warp * shape.runsPerStep + each) * kQuad + inQuad,
                 soFar);
        return soFar;
      });
  finishBlock(sums);
}

void cuda::addThinKernel(Launcher &launcher, const Product &product) {
  // A plain f32 product keeps the CPU's order of terms, which only tiles have.
  if (!product.batchLoops.empty() ||
      product.depth.getConstant().value_or(0) == 0 ||
      (product.termType.isF32() && !product.decodes))
    return;
  ThinShape shape(product);
  Index numGroups = product.numRows.ceilDiv(shape.rows);
  Variant variant{"thin",
                  numGroups < kMostRowGroups + 1,
                  numGroups * product.numColumns.ceilDiv(kMmaRows),
                  shape.numWarps * kWarpThreads,
                  /*numLanes=*/1,
                  shape.numWarps * kMmaRows * kMmaColumns * 4};
  if (product.decodes && !product.termType.isF32())
    variant.leastResidentBlocks = kDecodingBlocks;
  launcher.add(variant, [&](DeviceKernel &k) {
    ThinKernel(k, product).emit();
    return Value();
  });
}

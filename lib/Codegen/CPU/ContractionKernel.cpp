//===- ContractionKernel.cpp - Products that share their rows -------------===//
//
// A task multiplies a block of rows by a strip of columns of one of the stages.
//
//===----------------------------------------------------------------------===//

#include "Product.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

void cpu::emitContractionKernel(HostKernel &k) {
  SmallVector<Product, 1> products;
  for (ArrayRef<linalg::GenericOp> stage : k.getStages())
    products.emplace_back(k, stage);
  Product &first = products.front();
  const TiledContraction &loops = first.loops;
  Index numRows = k.countPoints(first.op, loops.rowLoops);
  Index blockRows = first.chooseBlockRows(numRows);
  Index numBlocks = numRows.ceilDiv(blockRows), numStrips = k.index(0);
  SmallVector<Product *> preparers;
  for (Product &product : products) {
    product.reserve(blockRows, k.index(1));
    numStrips = numStrips + product.numStrips;
    if (&product == &first || !product.tryToShareRows(first))
      preparers.push_back(&product);
  }

  Index numTasks =
      k.countPoints(first.op, loops.batchLoops) * numBlocks * numStrips;
  k.forEachTask(numTasks, [&](Index task, Index preparedBlock) {
    Index block = task / numStrips.max(1), strip = task % numStrips.max(1);
    Index firstRow = block % numBlocks.max(1) * blockRows;
    Rows rows{
        first.op, SmallVector<Value>(first.op.getNumLoops()), loops.rowLoops,
        firstRow, blockRows.min(numRows - firstRow),          k.index(0)};
    k.locate(first.op, loops.batchLoops, block / numBlocks.max(1), rows.point);
    k.when(block.differsFrom(preparedBlock), [&] {
      for (Product *product : preparers)
        product->prepareRows(rows);
    });
    for (Product &product : products) {
      k.when(strip < product.numStrips, [&] {
        product.prepareStrip(rows.point, strip, k.index(0));
        product.multiply(rows, strip, k.index(0));
      });
      // It wraps around, and is then in no later product.
      strip = strip - product.numStrips;
    }
    return block;
  });
}

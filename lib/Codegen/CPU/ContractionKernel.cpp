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
  std::vector<ProductStage> stages;
  for (ArrayRef<linalg::GenericOp> members : k.getStages())
    stages.emplace_back(k, members);
  Product &first = stages.front().products.front();
  const TiledContraction &loops = first.loops;
  Index numRows = k.countPoints(first.op, loops.rowLoops);
  Index blockRows = first.chooseBlockRows(numRows);
  Index numBlocks = numRows.ceilDiv(blockRows), numStrips = k.index(0);
  SmallVector<Product *> preparers;
  size_t numLoops = 0;
  for (ProductStage &stage : stages) {
    numStrips = numStrips + stage.products.front().numStrips;
    for (Product &product : stage.products) {
      product.reserve(blockRows, k.index(1));
      numLoops = std::max<size_t>(numLoops, product.op.getNumLoops());
      if (&product == &first || !product.tryToShareRows(first))
        preparers.push_back(&product);
    }
  }

  Index numTasks =
      k.countPoints(first.op, loops.batchLoops) * numBlocks * numStrips;
  k.forEachTask(numTasks, [&](Index task, Index preparedBlock) {
    Index block = task / numStrips.max(1), strip = task % numStrips.max(1);
    Index firstRow = block % numBlocks.max(1) * blockRows;
    Rows rows{first.op, SmallVector<Value>(numLoops),      loops.rowLoops,
              firstRow, blockRows.min(numRows - firstRow), k.index(0)};
    k.locate(first.op, loops.batchLoops, block / numBlocks.max(1), rows.point);
    k.when(block.differsFrom(preparedBlock), [&] {
      for (Product *product : preparers)
        product->prepareRows(rows);
    });
    for (ProductStage &stage : stages) {
      Product &main = stage.products.front();
      k.when(strip < main.numStrips, [&] {
        for (Product &product : stage.products)
          product.prepareStrip({rows, strip, k.index(0)});
        // After the last strip comes the first of the next block.
        Index wraps = (strip + 1) / main.numStrips.max(1);
        stage.run({rows, strip, k.index(0)},
                  wraps * (blockRows * main.numColumns -
                           main.numStrips * kStripColumns) +
                      kStripColumns);
      });
      // It wraps around, and is then in no later stage.
      strip = strip - main.numStrips;
    }
    return block;
  });
}

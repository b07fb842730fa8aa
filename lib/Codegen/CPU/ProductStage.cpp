//===- ProductStage.cpp - The epilogue of a product -----------------------===//

#include "Product.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

ProductStage::ProductStage(HostKernel &kernel, ArrayRef<GenericOp> members)
    : k(kernel), members(members) {
  for (GenericOp member : members)
    if (matchContraction(member))
      products.emplace_back(k, member);
}

void ProductStage::run(const ProductTask &task, Value lookahead) {
  Product &first = products.front();
  Index firstColumn = task.strip * kStripColumns;
  k.forRange(task.rows.count, kChunkRows, [&](Index offset) {
    Rows chunk = task.rows;
    chunk.first = chunk.first + offset;
    chunk.count = (chunk.count - offset).min(kChunkRows);
    chunk.slot = offset;
    for (Product &product : products)
      product.multiply(task, chunk);

    auto finish = [&](const VectorStep &step, ArrayRef<Value> point,
                      Index slot) {
      LaneEmitter lanes(k, {step.start, step.mask, {}});
      lanes.setPoint(point, first.loops.columnLoop);
      Product *product = products.data();
      for (GenericOp member : members) {
        if (member.isAllParallelLoops()) {
          lanes.define(member, lanes.compute(member));
          continue;
        }
        Value sums = product++->readSums(lanes, task, chunk, slot,
                                         step.start - firstColumn);
        Lanes initial = lanes.read(member, *member.getDpsInitOperand(0));
        lanes.define(member,
                     lanes.apply(matchCombiner(member), {sums, initial}));
      }
    };
    // The rows are the inner loop, so a column's scale and bias stay in
    // registers.

    k.forEachRun(chunk, [&](const Rows &run) {
      k.forEachVector(firstColumn,
                      first.numColumns.min(firstColumn + kStripColumns),
                      first.numColumns, [&](const VectorStep &step) {
                        k.forEachRow(
                            run,
                            [&](ArrayRef<Value> point, Index slot) {
                              finish(step, point, slot);
                            },
                            lookahead);
                      });
    });
  });
}

//===- AttentionKernel.cpp - Two products and the rows between ------------===//
//
// A task takes a few queries of one head through all three stages, so only
// their scores ever exist. It has each row whole, and so gives the bits that
// three kernels would. A thread packs a head's keys and values once.
//
//===----------------------------------------------------------------------===//

#include "Product.h"
#include "RowKernel.h"
#include "qdq/Codegen/Common/Reads.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

/// A multiple of every tile's height. At 128 keys, all stays in the first
/// cache.
static constexpr int64_t kQueryRows = 24;

namespace {
/// What one stage leaves for the next.
struct Handover {
  Value tensor, scratch;
  Index rowStride;
};
} // namespace

static SmallVector<Handover> reserveHandovers(HostKernel &k,
                                              ArrayRef<GenericOp> stage) {
  SmallVector<Handover> handovers;
  for (GenericOp member : stage) {
    if (llvm::all_of(member->getUsers(), [&](Operation *user) {
          return llvm::is_contained(stage, user);
        }))
      continue;
    Value tensor = member.getResult(0);
    Index length = k.getSize(tensor, getTensorType(tensor).getRank() - 1);
    // An odd number of vectors keeps the rows out of each other's cache sets.
    Index stride = length.getConstant() == 1
                       ? k.index(kLanes)
                       : length.roundUp(2 * kLanes) + kLanes;
    handovers.push_back(
        {tensor, k.reserve(getElementTypeOrSelf(tensor), stride * kQueryRows),
         stride});
  }
  return handovers;
}

void cpu::emitAttentionKernel(HostKernel &k) {
  SmallVector<ArrayRef<GenericOp>> stages = k.getStages();
  ProductStage first(k, stages[0]), last(k, stages[2]);
  Product &scores = first.products.front(), &mixture = last.products.front();
  RowSweeper softmax(k, stages[1]);
  SmallVector<Handover> handovers = reserveHandovers(k, stages[0]);
  llvm::append_range(handovers, reserveHandovers(k, stages[1]));
  auto placeWindows = [&](Index firstRow) {
    for (const Handover &each : handovers)
      k.setWindow(each.tensor, each.scratch, {firstRow, each.rowStride});
  };
  placeWindows(k.index(0));
  Index blockRows = k.index(kQueryRows);
  scores.reserve(blockRows, scores.numStrips);
  softmax.reserve(blockRows);
  mixture.reserve(blockRows, mixture.numStrips);

  unsigned queryLoop = scores.op.getNumLoops() - 3;
  auto headLoops = llvm::to_vector(llvm::seq(queryLoop));
  // Neighboring heads may have the same keys and values.
  auto countSharers = [&](Product &product) {
    return headLoops.empty()
               ? 1
               : countRepetitions(product.op, *product.loops.rhs.values,
                                  headLoops.back());
  };
  int64_t numSharers = std::gcd(countSharers(scores), countSharers(mixture));
  if (numSharers > 1 &&
      k.getLoopSize(scores.op, headLoops.back()).getConstant().value_or(1) %
              numSharers !=
          0)
    numSharers = 1;
  Index numQueries = k.getLoopSize(scores.op, queryLoop);
  Index numBlocks = numQueries.ceilDiv(kQueryRows);
  k.forEachTask(k.countPoints(scores.op, headLoops) * numBlocks,
                [&](Index task, Index packedHead) {
                  Index head = task / numBlocks.max(1),
                        firstRow = task % numBlocks.max(1) * kQueryRows;
                  SmallVector<Value> point(scores.op.getNumLoops());
                  k.locate(scores.op, headLoops, head, point);
                  auto getRows = [&](GenericOp op) {
                    return Rows{op,
                                point,
                                {queryLoop},
                                firstRow,
                                blockRows.min(numQueries - firstRow),
                                k.index(0)};
                  };
                  auto multiply = [&](ProductStage &stage) {
                    Product &product = stage.products.front();
                    Rows rows = getRows(product.op);
                    product.prepareRows(rows);
                    k.forRange(product.numStrips, 1, [&](Index strip) {
                      k.when((head / numSharers).differsFrom(packedHead), [&] {
                        product.prepareStrip({rows, strip, strip});
                      });
                      stage.run({rows, strip, strip}, /*lookahead=*/nullptr);
                    });
                  };
                  placeWindows(firstRow);
                  multiply(first);
                  softmax.emit(getRows(softmax.root), k.index(0),
                               softmax.getLaneLoopSize(k));
                  multiply(last);
                  return head / numSharers;
                });
}

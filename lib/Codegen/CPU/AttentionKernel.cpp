//===- AttentionKernel.cpp - Two matmuls and the softmax between them -----===//
//
// A task takes a few queries of one head through all three stages, so only
// their scores ever exist. It has each row whole, and so gives the bits that
// three kernels would. It stops at the last key that the mask shows to any of
// them. A thread packs a head's keys and values once.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"
#include "RowKernel.h"
#include "qdq/Codegen/IR/Softmax.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

namespace {
/// What one stage leaves for the next.
struct Handover {
  Value tensor, scratch;
  Index rowStride;
};
} // namespace

static Handover reserveHandover(CpuKernel &k, Value tensor, int64_t numRows) {
  Index length = k.getSize(tensor, getTensorType(tensor).getRank() - 1);
  // An odd number of vectors keeps the rows out of each other's cache sets.
  Index stride = length.getConstant() == 1
                     ? k.index(kLanes)
                     : length.roundUp(2 * kLanes) + kLanes;
  return {tensor, k.reserve(getElementTypeOrSelf(tensor), stride * numRows),
          stride};
}

/// Set if hidden keys add nothing to the result. A quantizer may see them.
static std::optional<Masking> findMasking(kernel::AttentionOp op) {
  std::optional<Softmax> softmax =
      Softmax::match(op.getOutput().getLhs().values.tensor);
  if (!softmax || softmax->isQuantized || op.getOutput().dequantizesRhs() ||
      op.getOutput().hasPackedRhs() ||
      !softmax->isAllOf(getMembers(op.getSoftmax().getRegion())))
    return std::nullopt;
  return Masking::match(softmax->scores);
}

/// Up to the end of the last vector in which a query sees a key, or of the
/// first.
static Index countVisibleKeys(CpuKernel &k, const Masking &masking,
                              const Rows &queries, unsigned keyLoop) {
  ImplicitLocOpBuilder &b = k.b;
  Index numKeys = k.getLoopSize(queries.nest, keyLoop);
  auto seesAny = [&](const VectorStep &step, ValueRange) -> SmallVector<Value> {
    Value seen = k.forRange(
        k.index(0), queries.count, 1, k.zero(getVectorType(b.getI1Type())),
        [&](Index row, ValueRange soFar) -> SmallVector<Value> {
          SmallVector<Value> point = queries.point;
          point[queries.loops[0]] = queries.first + row;
          LaneEmitter lanes(k, {step.start, step.mask, {}});
          lanes.setPoint(point, keyLoop);
          Value mask = lanes.toVector(lanes.read(masking.op, *masking.mask));
          return {arith::OrIOp::create(b, soFar[0], mask)};
        })[0];
    if (step.mask)
      seen = arith::AndIOp::create(b, seen, step.mask);
    return {vector::ReductionOp::create(b, vector::CombiningKind::OR, seen)};
  };
  auto hidesLastVector = [&](ValueRange end) -> Value {
    return k.ifElse(
        k.index(kLanes) < k.index(end[0]),
        [&]() -> SmallVector<Value> {
          Value no = k.zero(b.getI1Type());
          Value sees =
              k.forEachVector((k.index(end[0]) - 1) / kLanes * kLanes,
                              k.index(end[0]), numKeys, no, seesAny)[0];
          return {arith::CmpIOp::create(b, arith::CmpIPredicate::eq, sees, no)};
        },
        [&]() -> SmallVector<Value> { return {k.zero(b.getI1Type())}; })[0];
  };
  return k.index(k.repeatWhile(Value(numKeys), hidesLastVector,
                               [&](ValueRange end) -> SmallVector<Value> {
                                 return {(k.index(end[0]) - 1) / kLanes *
                                         kLanes};
                               })[0]);
}

void cpu::emitAttentionKernel(CpuKernel &k, kernel::AttentionOp op,
                              kernel::CpuAttentionAttr config) {
  int64_t taskQueries = config.getQueries();
  GemmSchedule schedule{{config.getM(), config.getN()}, taskQueries, 0};
  Gemm scores(k, op.getScores(), schedule), output(k, op.getOutput(), schedule);
  RowSweeper softmax(k, op.getSoftmax());
  SmallVector<Handover> handovers;
  for (ValueRange results :
       {op.getScores().getResults(), op.getSoftmax().getResults()})
    for (Value tensor : results)
      handovers.push_back(reserveHandover(k, tensor, taskQueries));
  auto placeWindows = [&](Index firstRow) {
    for (const Handover &each : handovers)
      k.setWindow(each.tensor, each.scratch, {firstRow, each.rowStride});
  };
  placeWindows(k.index(0));
  Index blockRows = k.index(taskQueries);
  scores.reserve(blockRows, scores.numPanels);
  softmax.reserve(blockRows);
  output.reserve(blockRows, output.numPanels);

  unsigned queryLoop = op.getQueryLoop();
  auto headLoops = llvm::to_vector(llvm::seq(queryLoop));
  auto kvGroup = static_cast<int64_t>(op.getKvGroup());
  Index numQueries = k.getLoopSize(scores.nest, queryLoop);
  Index numBlocks = numQueries.ceilDiv(taskQueries);
  std::optional<Masking> masking =
      softmax.laneLoop ? findMasking(op) : std::nullopt;
  auto emitTask = [&](Index task, Index packedKvHead) {
    Index head = task / numBlocks.max(1),
          firstRow = task % numBlocks.max(1) * taskQueries;
    SmallVector<Value> point(scores.nest.getNumLoops());
    k.locate(scores.nest, headLoops, head, point);
    auto getRows = [&](const LoopNest &nest) {
      return Rows{nest,
                  point,
                  {queryLoop},
                  firstRow,
                  blockRows.min(numQueries - firstRow),
                  k.index(0)};
    };
    auto multiply = [&](Gemm &gemm, Value usedColumns, Value usedK) {
      Rows rows = getRows(gemm.nest);
      gemm.prepareRows(rows);
      k.forRange(gemm.numPanels, 1, [&](Index panel) {
        GemmTask part{rows, panel, panel, usedColumns, usedK};
        k.when((head / kvGroup).differsFrom(packedKvHead),
               [&] { gemm.preparePanel(part); });
        k.when(panel * kPanelColumns < gemm.countColumns(part),
               [&] { emitGemmTask(k, gemm, part, /*lookahead=*/nullptr); });
      });
    };
    placeWindows(firstRow);
    Rows queries = getRows(softmax.nest);
    Value numVisible;
    if (masking)
      numVisible = countVisibleKeys(k, *masking, queries, *softmax.laneLoop);
    multiply(scores, numVisible, nullptr);
    softmax.emit(queries, k.index(0),
                 masking ? k.index(numVisible) : softmax.getLaneLoopSize(k));
    multiply(output, nullptr, numVisible);
    return head / kvGroup;
  };
  k.forEachTask(k.countPoints(scores.nest, headLoops) * numBlocks, emitTask);
}

//===- AttentionKernel.cpp - Two matmuls and the softmax between them -----===//
//
// A task takes a few queries of one head through all three stages, so only
// their scores ever exist. It has each row whole, and so gives the bits that
// three kernels would. It stops at the last key that the mask shows to any of
// them. A thread packs a head's keys and values once.
//
// One query of each head may leave threads idle. Then a first phase shares out
// the panels of keys, and a second the strips of values. Each of its tasks
// repeats the softmax of its row.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"
#include "RowKernel.h"
#include "qdq/Codegen/IR/Softmax.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// With fewer keys, a head is done before threads would have passed its scores
/// on.
static constexpr int64_t kLeastSplitKeys = 128;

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

namespace {
class AttentionKernel {
public:
  AttentionKernel(CpuKernel &k, kernel::AttentionOp op,
                  kernel::CpuAttentionAttr config)
      : k(k), op(op), taskQueries(config.getQueries()),
        scores(k, op.getScores(),
               {{config.getM(), config.getN()}, taskQueries, 0}),
        output(k, op.getOutput(), scores.schedule),
        softmax(k, op.getSoftmax()) {}
  void emit();

private:
  /// What one stage leaves for the next.
  struct Handover {
    Value tensor, scratch;
    Index rowStride;
    /// For the scores of split heads: a row for each.
    Value shared;
  };

  void reserveHandover(Value tensor, bool isShared);
  void placeWindows(Index head, Index firstRow);
  void multiply(Gemm &gemm, GemmTask task, Index begin, Index end,
                Value needsPanels);
  Index emitTask(Value isScoring, Index task, Index packedKvHead);

  CpuKernel &k;
  kernel::AttentionOp op;
  int64_t taskQueries;
  Gemm scores, output;
  RowSweeper softmax;
  SmallVector<Handover> handovers;

  unsigned queryLoop = op.getQueryLoop();
  SmallVector<unsigned> headLoops = llvm::to_vector(llvm::seq(queryLoop));
  Index numHeads = k.countPoints(scores.nest, headLoops);
  Index numQueries = k.getLoopSize(scores.nest, queryLoop);
  int64_t tileRows = scores.schedule.tile.m;
  /// Fewer than `taskQueries`, down to one tile, if threads would be idle.
  Index blockQueries =
      ((numHeads * numQueries / k.countThreads() / tileRows).max(1) * tileRows)
          .min(taskQueries);
  Index numBlocks = numQueries.ceilDiv(blockQueries);
  Index numStrips = output.sizeN.ceilDiv(kLanes);
  Value isSplit = arith::AndIOp::create(
      k.b,
      arith::AndIOp::create(k.b, numQueries - 1 < 1,
                            k.index(kLeastSplitKeys - 1) < scores.sizeN),
      numHeads < k.countThreads());
};
} // namespace

void AttentionKernel::reserveHandover(Value tensor, bool isShared) {
  Index length = k.getSize(tensor, getTensorType(tensor).getRank() - 1);
  // An odd number of vectors keeps the rows out of each other's cache sets.
  Index stride = length.getConstant() == 1
                     ? k.index(kLanes)
                     : length.roundUp(2 * kLanes) + kLanes;
  Type element = getElementTypeOrSelf(tensor);
  handovers.push_back(
      {tensor, k.reserve(element, stride * taskQueries), stride, nullptr});
  if (isShared)
    handovers.back().shared =
        k.reserveShared(k.select(isSplit, numHeads, k.index(0)) * stride *
                        getByteWidth(element));
}

void AttentionKernel::placeWindows(Index head, Index firstRow) {
  for (auto [tensor, memory, stride, shared] : handovers) {
    if (shared) {
      Type element = getElementTypeOrSelf(memory);
      memory = arith::SelectOp::create(
          k.b, isSplit,
          k.view(shared, head * stride * getByteWidth(element), element,
                 stride),
          memory);
    }
    k.setWindow(tensor, memory, {firstRow, stride});
  }
}

/// For the panels from `begin` to `end`.
void AttentionKernel::multiply(Gemm &gemm, GemmTask task, Index begin,
                               Index end, Value needsPanels) {
  task.rows.nest = gemm.nest;
  gemm.prepareRows(task.rows);
  k.forRange(end - begin, 1, [&](Index offset) {
    task.panel = begin + offset;
    task.slot = offset;
    k.when(needsPanels, [&] { gemm.preparePanel(task); });
    k.when(task.panel * kPanelColumns < gemm.countColumns(task),
           [&] { emitGemmTask(k, gemm, task, /*lookahead=*/nullptr); });
  });
}

Index AttentionKernel::emitTask(Value isScoring, Index task,
                                Index packedKvHead) {
  Index none = k.index(0);
  Index numPieces =
      k.select(isSplit, k.select(isScoring, scores.numPanels, numStrips),
               numBlocks)
          .max(1);
  Index head = task / numPieces, piece = task % numPieces;
  Index firstRow = k.select(isSplit, none, piece * blockQueries);
  Rows queries{
      softmax.nest, SmallVector<Value>(scores.nest.getNumLoops()), {queryLoop},
      firstRow,     (numQueries - firstRow).min(blockQueries),     none};
  k.locate(scores.nest, headLoops, head, queries.point);
  placeWindows(head, firstRow);
  Index kvHead = head / static_cast<int64_t>(op.getKvGroup());
  Value needsPanels =
      arith::OrIOp::create(k.b, isSplit, kvHead.differsFrom(packedKvHead));
  std::optional<Masking> masking =
      softmax.laneLoop ? findMasking(op) : std::nullopt;
  Value numVisible;
  if (masking)
    numVisible = countVisibleKeys(k, *masking, queries, *softmax.laneLoop);

  Index first = k.select(isScoring, piece, none);
  multiply(
      scores, {queries, none, none, numVisible, nullptr}, first,
      k.select(isSplit, k.select(isScoring, piece + 1, none), scores.numPanels),
      needsPanels);
  k.unless(isScoring, [&] {
    softmax.emit(queries, none,
                 masking ? k.index(numVisible) : softmax.getLaneLoopSize(k));
    Index column = k.select(isSplit, piece * kLanes, none);
    Index panel = column / kPanelColumns;
    multiply(output,
             {queries, none, none, nullptr, numVisible, isSplit,
              column % kPanelColumns},
             panel, k.select(isSplit, panel + 1, output.numPanels),
             needsPanels);
  });
  return kvHead;
}

void AttentionKernel::emit() {
  for (Value tensor : op.getScores().getResults())
    reserveHandover(tensor, /*isShared=*/true);
  for (Value tensor : op.getSoftmax().getResults())
    reserveHandover(tensor, /*isShared=*/false);
  // The matmuls ask only whether their operands have windows.
  for (const Handover &each : handovers)
    k.setWindow(each.tensor, each.scratch, {k.index(0), each.rowStride});
  Index blockRows = k.index(taskQueries);
  scores.reserve(blockRows, scores.numPanels);
  softmax.reserve(blockRows);
  output.reserve(blockRows, output.numPanels);
  k.forEachTask(isSplit, numHeads * scores.numPanels,
                numHeads * k.select(isSplit, numStrips, numBlocks),
                [&](Value isScoring, Index task, Index packedKvHead) {
                  return emitTask(isScoring, task, packedKvHead);
                });
}

void cpu::emitAttentionKernel(CpuKernel &k, kernel::AttentionOp op,
                              kernel::CpuAttentionAttr config) {
  AttentionKernel(k, op, config).emit();
}

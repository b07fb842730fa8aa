//===- GemmEpilogue.cpp - From accumulators to results --------------------===//

#include "Gemm.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

void cpu::emitGemmTask(CpuKernel &k, MutableArrayRef<Gemm> gemms,
                       const GemmTask &task, Value lookahead) {
  const Gemm &first = gemms.front();
  int64_t chunkRows = first.schedule.chunkRows;
  Index firstColumn = task.panel * kPanelColumns;
  Index begin = firstColumn, end = firstColumn + kPanelColumns;
  if (task.isStrip) {
    begin = begin + k.index(task.stripColumn);
    end = k.index(
        arith::SelectOp::create(k.b, task.isStrip, begin + kLanes, end));
  }
  k.forRange(task.rows.count, chunkRows, [&](Index offset) {
    Rows chunk = task.rows;
    chunk.first = chunk.first + offset;
    chunk.count = (chunk.count - offset).min(chunkRows);
    chunk.slot = offset;
    for (Gemm &gemm : gemms)
      gemm.multiply(task, chunk);

    auto finish = [&](const VectorStep &step, ArrayRef<Value> point,
                      Index slot) {
      LaneEmitter lanes(k, {step.start, step.mask, {}});
      lanes.setPoint(point, first.loops.nLoop);
      for (Gemm &gemm : gemms) {
        Value sums = gemm.readAccumulators(lanes, task, chunk, slot,
                                           step.start - firstColumn);
        lanes.define(gemm.op.getAccumulators(),
                     lanes.add(sums, lanes.read(gemm.op.getIndexedInit())));
        for (linalg::GenericOp member : getMembers(gemm.op.getEpilogue()))
          lanes.define(member, lanes.compute(member));
      }
    };
    // The rows are the inner loop, so a column's scale and bias stay in
    // registers.
    k.forEachRun(chunk, [&](const Rows &run) {
      k.forEachVector(begin, first.countColumns(task).min(end), first.sizeN,
                      [&](const VectorStep &step) {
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

//===- Gemv.cpp - A weight times a few rows -------------------------------===//
//
// Reading the weight is all that takes time here, so it goes straight from
// memory to registers, where it is dequantized. A block takes 16 columns, and
// its warps split K. The columns are the A operand of `mma.sync`, and up to
// eight rows the B operand.
//
//===----------------------------------------------------------------------===//

#include "MatmulBuilder.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

/// Of one warp, as they wait in shared memory for the reduction over split-K.
static constexpr int64_t kWarpAccumulatorBytes = kMmaM * kMmaN * 4;

/// f32 takes no tensor cores, and so only one row.
static int64_t countBlockRows(const MatmulShape &shape) {
  return shape.elementType.isF32() ? 1 : kMmaN;
}

namespace {
class Gemv : MatmulBuilder {
public:
  Gemv(DeviceKernel &k, kernel::MatmulOp op, kernel::GpuGemvAttr config)
      : MatmulBuilder(k, op), config(config), blockRows(countBlockRows(*this)),
        quad(k.laneId / kQuadThreads), inQuad(k.laneId % kQuadThreads),
        firstRow(k.block % sizeM.ceilDiv(blockRows) * blockRows),
        firstColumn(k.block / sizeM.ceilDiv(blockRows) * kMmaM) {}

  void emit();

private:
  void addRun(Index number, MutableArrayRef<Value> accumulators);
  void reduceSplitK(MutableArrayRef<Value> accumulators);

  kernel::GpuGemvAttr config;
  int64_t blockRows;
  Index quad, inQuad, firstRow, firstColumn;
};
} // namespace

void Gemv::addRun(Index number, MutableArrayRef<Value> accumulators) {
  int64_t run = config.getRun(), numRuns = *sizeK.getConstant() / run;
  bool isWhole = numRuns % (kQuadThreads * config.getSplitK() *
                            config.getRunsInFlight()) ==
                 0;
  Index start = (isWhole ? number : number.min(numRuns - 1)) * run;
  goToRow(firstRow + quad % blockRows);
  Value words = readWords(lhs, start, run);
  if (!isWhole)
    words = arith::SelectOp::create(b, number < numRuns, words,
                                    k.zero(words.getType()));
  SmallVector<Value> row = k.split(words), columns[2];
  for (int64_t half : {0, 1}) {
    goToColumn(firstColumn + quad + half * (kMmaM / 2));
    columns[half] = k.split(readWords(rhs, start, run));
  }

  // Both operands have K in the same order, so any order will do.
  for (size_t i = 0; i < row.size() && !elementType.isF32(); i += 2)
    mma(rhs,
        {columns[0][i], columns[1][i], columns[0][i + 1], columns[1][i + 1]},
        lhs, {row[i], row[i + 1]}, accumulators);
  for (size_t i = 0; i < row.size() && elementType.isF32(); ++i)
    for (int64_t half : {0, 1})
      fma(row[i], columns[half][i], accumulators[2 * half]);
}

/// Adds up the warps, through `warps x columns x rows` in shared memory.
void Gemv::reduceSplitK(MutableArrayRef<Value> accumulators) {
  auto add = [&](Value x, Value y) { return LaneEmitter(k).add(x, y).value; };
  for (int64_t half : {0, 1}) {
    Value &first = accumulators[2 * half];
    for (int64_t distance = 1; distance < kQuadThreads && elementType.isF32();
         distance *= 2)
      first = add(first, k.shuffle(first, k.laneId ^ distance));
    k.storeShared(k.warp * kWarpAccumulatorBytes + k.laneId * 8 +
                      half * (kWarpAccumulatorBytes / 2),
                  k.join(ArrayRef<Value>(accumulators).slice(2 * half, 2)));
  }
  k.waitForBlock();
  k.when(k.thread < kMmaM * blockRows, [&] {
    Index row = k.thread % blockRows, column = k.thread / blockRows;
    Value total;
    for (int64_t warp : llvm::seq(config.getSplitK())) {
      Value part = k.loadShared((column * kMmaN + row) * 4 +
                                    warp * kWarpAccumulatorBytes,
                                accumulatorType, 1);
      total = total ? add(total, part) : part;
    }
    finish(firstRow + row, firstColumn + column, total);
  });
}

void Gemv::emit() {
  int64_t inFlight = config.getRunsInFlight();
  SmallVector<Value> accumulators(4, k.zero(accumulatorType));
  accumulators = k.forRange(
      k.index(0), sizeK / config.getRun(),
      config.getSplitK() * kQuadThreads * inFlight, accumulators,
      [&](Index first, ValueRange carried) {
        SmallVector<Value> soFar = carried;
        for (int64_t each : llvm::seq(inFlight))
          addRun(first + (k.warp * inFlight + each) * kQuadThreads + inQuad,
                 soFar);
        return soFar;
      });
  reduceSplitK(accumulators);
}

LogicalResult cuda::addGemv(Launcher &launcher, kernel::MatmulOp op,
                            kernel::GpuGemvAttr config) {
  MatmulShape shape(launcher, op);
  return launcher.add(
      {config.getName(), shape.sizeM < config.getMaxM() + 1,
       shape.sizeM.ceilDiv(countBlockRows(shape)) * shape.sizeN.ceilDiv(kMmaM),
       config.getSplitK() * kWarpThreads, /*numLanes=*/1,
       config.getSplitK() * kWarpAccumulatorBytes, /*specific=*/nullptr,
       config.getResidentBlocks()},
      [&](DeviceKernel &k) {
        Gemv(k, op, config).emit();
        return Value();
      });
}

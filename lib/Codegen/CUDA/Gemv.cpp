//===- Gemv.cpp - A weight times a few rows -------------------------------===//
//
// Reading the weight is all that takes time here, so it goes straight from
// memory to registers, where it is dequantized. A block takes 16 columns, and
// its warps split K. The columns are the A operand of `mma.sync`, and up to
// eight rows the B operand.
//
//===----------------------------------------------------------------------===//

#include "Fragments.h"
#include "MatmulBuilder.h"
#include "RowKernel.h"
#include "qdq/Codegen/IR/Prologue.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

/// Of one warp, as they wait in shared memory for the reduction over split-K.
static constexpr int64_t kWarpAccumulatorBytes = kMmaM * kMmaN * 4;

/// f32 takes no tensor cores, and so only one row.
static int64_t countBlockRows(const MatmulShape &shape) {
  return shape.elementType.isF32() ? 1 : kMmaN;
}

static Index countGemvTiles(KernelBuilder &k, kernel::MatmulOp op,
                            kernel::GpuGemvAttr config) {
  MatmulShape shape(k, op);
  Index numRows = config.getPrologueLanes() > 0 ? k.index(1) : shape.sizeM;
  return numRows.ceilDiv(countBlockRows(shape)) * shape.sizeN.ceilDiv(kMmaM);
}

namespace {
/// One tile of one matmul.
class Gemv : MatmulBuilder {
public:
  /// Its accumulators meet in shared memory from `sharedByte` on.
  Gemv(DeviceKernel &k, kernel::MatmulOp op, kernel::GpuGemvAttr config,
       Index tile, int64_t sharedByte)
      : MatmulBuilder(k, op), config(config), blockRows(countBlockRows(*this)),
        sharedByte(sharedByte), quad(k.laneId / kQuadThreads),
        inQuad(k.laneId % kQuadThreads), firstRow(k.index(0)),
        firstColumn(tile * kMmaM) {
    if (config.getPrologueLanes() > 0) {
      sizeM = k.index(1);
      return;
    }
    firstRow = tile % sizeM.ceilDiv(blockRows) * blockRows;
    firstColumn = tile / sizeM.ceilDiv(blockRows) * kMmaM;
  }

  /// Leaves each warp's accumulators in shared memory.
  void multiply();
  /// Adds those up, after a barrier, and runs the epilogue.
  void reduceSplitK(Handover &handover);
  Value finishesElement() const { return k.thread < kMmaM * blockRows; }

private:
  Value readRow(Index start, int64_t count, Value exists);
  void addRun(Index number, MutableArrayRef<Value> accumulators);
  void addLine(Index number, MutableArrayRef<Value> accumulators);
  bool hasWholeSteps() const {
    return *sizeK.getConstant() %
               (config.getRun() * kQuadThreads * config.getSplitK() *
                config.getRunsInFlight()) ==
           0;
  }
  Value add(Value x, Value y) { return LaneEmitter(k).add(x, y).value; }

  kernel::GpuGemvAttr config;
  int64_t blockRows, sharedByte;
  Index quad, inQuad, firstRow, firstColumn;
};
} // namespace

/// The thread's words of its row, or zeros unless they exist.
Value Gemv::readRow(Index start, int64_t count, Value exists) {
  if (config.getPrologueLanes() == 0)
    goToRow(firstRow + quad % blockRows);
  Value words = readWords(lhs, start, count);
  return hasWholeSteps() ? words
                         : arith::SelectOp::create(b, exists, words,
                                                   k.zero(words.getType()));
}

void Gemv::addRun(Index number, MutableArrayRef<Value> accumulators) {
  int64_t run = config.getRun(), numRuns = *sizeK.getConstant() / run;
  Index start = (hasWholeSteps() ? number : number.min(numRuns - 1)) * run;
  SmallVector<Value> row = k.split(readRow(start, run, number < numRuns)),
                     columns[2];
  for (int64_t half : {0, 1}) {
    goToColumn(firstColumn + quad + half * (kMmaM / 2));
    columns[half] = k.split(readWords(rhs, start, run));
  }

  // Both operands have K in the same order, so any order will do.
  for (size_t i = 0; i < row.size() && !elementType.isF32(); i += 2)
    k.mma(op.getRhsType(),
          {columns[0][i], columns[1][i], columns[0][i + 1], columns[1][i + 1]},
          op.getLhsType(), {row[i], row[i + 1]}, accumulators);
  for (size_t i = 0; i < row.size() && elementType.isF32(); ++i)
    for (int64_t half : {0, 1})
      k.fma(row[i], columns[half][i], accumulators[2 * half]);
}

/// The tensor cores get the codes themselves, and a scale meets a group's sum.
void Gemv::addLine(Index number, MutableArrayRef<Value> accumulators) {
  FragmentReader weights(k, op.getFragments());
  Index line = hasWholeSteps() ? number : number.min(weights.numLines - 1);
  Index tile = firstColumn / kMmaM;
  SmallVector<Value> codes = k.split(weights.readCodes(tile, line, k.laneId));
  SmallVector<Value> sums(4, k.zero(accumulatorType));
  for (int64_t half : {0, 1}) {
    Index start =
        line * kLineElements + inQuad * kWordCodes + half * kLeastCodeGroup;
    SmallVector<Value> row =
        k.split(readRow(start, kWordCodes, number < weights.numLines));
    SmallVector<Value> lower = weights.decode(codes[half * 2]),
                       upper = weights.decode(codes[half * 2 + 1]);
    for (size_t i = 0; i < row.size(); i += 2)
      k.mma(elementType, {lower[i], upper[i], lower[i + 1], upper[i + 1]},
            elementType, {row[i], row[i + 1]}, sums);
    if (half == 0 && weights.hasWholeLines())
      continue;
    SmallVector<Value> scales =
        k.split(weights.readScales(tile, line, half, k.laneId));
    // With a single row, the odd accumulators only repeat the even ones.
    for (size_t i = 0; i < sums.size(); i += config.getMaxM() > 1 ? 1 : 2)
      k.fma(sums[i], buildCast(b, scales[i / 2], accumulatorType),
            accumulators[i]);
    sums.assign(4, k.zero(accumulatorType));
  }
}

void Gemv::multiply() {
  int64_t inFlight = config.getRunsInFlight();
  SmallVector<Value> accumulators(4, k.zero(accumulatorType));
  accumulators =
      k.forRange(k.index(0), sizeK.ceilDiv(config.getRun() * kQuadThreads),
                 config.getSplitK() * inFlight, accumulators,
                 [&](Index first, ValueRange carried) {
                   SmallVector<Value> soFar = carried;
                   for (int64_t each : llvm::seq(inFlight)) {
                     Index line = first + k.warp * inFlight + each;
                     if (op.getFragments())
                       addLine(line, soFar);
                     else
                       addRun(line * kQuadThreads + inQuad, soFar);
                   }
                   return soFar;
                 });
  // As `warps x columns x rows`.
  for (int64_t half : {0, 1}) {
    Value &first = accumulators[2 * half];
    for (int64_t distance = 1; distance < kQuadThreads && elementType.isF32();
         distance *= 2)
      first = add(first, k.exchange(first, distance));
    k.storeShared(k.warp * kWarpAccumulatorBytes + k.laneId * 8 +
                      (sharedByte + half * (kWarpAccumulatorBytes / 2)),
                  k.join(ArrayRef<Value>(accumulators).slice(2 * half, 2)));
  }
}

void Gemv::reduceSplitK(Handover &handover) {
  Index row = k.thread % blockRows, column = k.thread / blockRows;
  Value total;
  for (int64_t warp : llvm::seq(config.getSplitK())) {
    Value part = k.loadShared((column * kMmaN + row) * 4 +
                                  (sharedByte + warp * kWarpAccumulatorBytes),
                              accumulatorType, 1);
    total = total ? add(total, part) : part;
  }
  finish(firstRow + row, firstColumn + column, total, &handover);
}

static void emitChain(DeviceKernel &k, ArrayRef<kernel::MatmulOp> chain,
                      kernel::GpuGemvAttr config, Index tile) {
  std::vector<Gemv> gemvs;
  for (auto [number, op] : llvm::enumerate(chain))
    gemvs
        .emplace_back(k, op, config, tile,
                      number * config.getSplitK() * kWarpAccumulatorBytes)
        .multiply();
  k.waitForBlock();
  k.when(gemvs.front().finishesElement(), [&] {
    MatmulBuilder::Handover handover;
    for (Gemv &gemv : gemvs)
      gemv.reduceSplitK(handover);
  });
}

/// Brings a tile's share of `weight`, or of what that is dequantized from, into
/// the cache. A tile's codes lie together, and so do its scales.
static void prefetchColumns(DeviceKernel &k, Value weight, Index tile,
                            int64_t numTiles, int64_t numThreads) {
  constexpr int64_t kCacheLineBytes = 128;
  if (!k.getBuffer(weight)) {
    if (auto producer = weight.getDefiningOp<linalg::GenericOp>())
      for (Value input : producer.getDpsInputs())
        prefetchColumns(k, input, tile, numTiles, numThreads);
    return;
  }
  if (!cast<ShapedType>(weight.getType()).hasStaticShape())
    return;
  int64_t share = countTensorBytes(weight) / numTiles;
  if (share < kCacheLineBytes)
    return;
  k.forRange(k.thread * kCacheLineBytes, k.index(share),
             numThreads * kCacheLineBytes, {}, [&](Index byte, ValueRange) {
               k.prefetch(weight, tile.min(numTiles - 1) * share + byte);
               return SmallVector<Value>();
             });
}

/// Leaves the results for the one row in shared memory, from `byte` on.
static void emitPrologue(DeviceKernel &k, kernel::RowsOp rows, int64_t numLanes,
                         RowSchedule schedule, int64_t byte) {
  for (Value result : rows.getResults()) {
    Type type = getStorageType(getElementTypeOrSelf(result));
    k.setBuffer(result,
                k.viewShared(k.index(byte), type,
                             countRowBytes(result) / getByteWidth(type)));
    byte += countRowBytes(result);
  }
  llvm::SaveAndRestore width(k.numLanes, numLanes);
  emitRows(k, rows, schedule, /*block=*/k.index(0));
  k.waitForBlock();
  for (Value result : rows.getResults())
    k.markStored(result);
}

LogicalResult cuda::addGemv(Launcher &launcher, kernel::FuncOp function,
                            kernel::GpuGemvAttr config) {
  SmallVector<SmallVector<kernel::MatmulOp>> chains = findChains(function);
  int64_t threads = config.getSplitK() * kWarpThreads, accumulatorBytes = 0;
  Index numTiles = launcher.index(0);
  for (ArrayRef<kernel::MatmulOp> chain : chains) {
    numTiles = numTiles + countGemvTiles(launcher, chain.front(), config);
    accumulatorBytes =
        std::max<int64_t>(accumulatorBytes, chain.size() * config.getSplitK() *
                                                kWarpAccumulatorBytes);
  }
  auto emitTile = [&](DeviceKernel &k, Index tile) {
    shareOutChains(
        k, chains, tile,
        [&](kernel::MatmulOp op) { return countGemvTiles(k, op, config); },
        [&](ArrayRef<kernel::MatmulOp> chain, Index number) {
          emitChain(k, chain, config, number);
        });
  };
  Index sizeM = MatmulShape(launcher, chains[0][0]).sizeM;
  Variant variant{config.getName(), sizeM < config.getMaxM() + 1,
                  numTiles,         threads,
                  /*numLanes=*/1,   accumulatorBytes,
                  /*arch=*/nullptr, config.getResidentBlocks()};
  // Memory is then busy while the block waits, and runs the prologue.
  auto prefetchTile = [&](DeviceKernel &k) {
    shareOutChains(
        k, chains, k.block,
        [&](kernel::MatmulOp op) { return countGemvTiles(k, op, config); },
        [&](ArrayRef<kernel::MatmulOp> chain, Index tile) {
          for (kernel::MatmulOp op : chain)
            if (auto sizeN = MatmulShape(k, op).sizeN.getConstant())
              prefetchColumns(k, op.getRhs().values.tensor, tile,
                              llvm::divideCeilSigned(*sizeN, kMmaM), threads);
        });
  };
  variant.overlapOn(findTarget(config.getOverlapsOn()));
  if (variant.overlaps || config.getPrologueLanes() > 0)
    variant.prefetch = prefetchTile;
  if (config.getPrologueLanes() == 0)
    return launcher.add(variant, [&](DeviceKernel &k) {
      emitTile(k, k.block);
      return Value();
    });

  kernel::RowsOp rows = function.getPrologue().front();
  RowPlan plan(rows);
  RowSchedule schedule{threads, threads, /*maxLength=*/0, /*isUnrolled=*/true};
  // The reductions have ended before any accumulator takes their memory.
  int64_t firstResultByte =
      std::max(accumulatorBytes,
               countSharedBytes(rows, schedule, config.getPrologueLanes()));
  variant.sharedBytes = firstResultByte;
  for (Value result : rows.getResults())
    variant.sharedBytes += countRowBytes(result);
  variant.condition = launcher.b.createOrFold<arith::AndIOp>(
      sizeM - 1 < 1, launcher.countPoints(plan.nest, plan.rowLoops) - 1 < 1);
  // All take equally many tiles, as nearly as can be.
  int64_t total = *numTiles.getConstant();
  int64_t numBlocks = llvm::divideCeilSigned(
      total, std::max<int64_t>(
                 llvm::divideCeilSigned(total, config.getMaxBlocks()), 1));
  variant.numBlocks = launcher.index(numBlocks);
  return launcher.add(variant, [&](DeviceKernel &k) {
    emitPrologue(k, rows, config.getPrologueLanes(), schedule, firstResultByte);
    k.forRange(k.block, k.index(total), std::max<int64_t>(numBlocks, 1), {},
               [&](Index tile, ValueRange) {
                 emitTile(k, tile);
                 k.waitForBlock();
                 return SmallVector<Value>();
               });
    return Value();
  });
}

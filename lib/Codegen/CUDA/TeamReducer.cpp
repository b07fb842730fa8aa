//===- TeamReducer.cpp - Reductions among the threads of a row ------------===//

#include "TeamReducer.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;
using linalg::GenericOp;

/// For a value of each warp. Reductions take two such slots by turns, so one
/// barrier for each keeps them apart. Staged rows come after the slots.
static constexpr int64_t kSlotBytes = kWarpThreads * 8, kNumSlots = 2;

static bool stagesSums(RowSchedule schedule) {
  return schedule.isUnrolled && schedule.team >= kWarpThreads &&
         schedule.maxLength == 0;
}

/// The bytes of the widest element that is staged, or 0.
static int64_t getStagedWidth(kernel::RowsOp op, RowSchedule schedule) {
  int64_t width = 0;
  for (GenericOp member : getMembers(op.getRegion()))
    if (stagesSums(schedule) && isReduction(member) && isOrdered(member))
      width = std::max(width,
                       getByteWidth(getElementTypeOrSelf(member.getResult(0))));
  return width;
}

/// Where a byte of a staged row lies. A thread with several chunks stores them
/// one by one, so each line of the banks has them in another order.
static Index swizzle(Index byte, int64_t vectorBytes) {
  constexpr int64_t kBankLineBytes = 128;
  int64_t numChunks = vectorBytes / kChunkBytes;
  if (numChunks <= 1)
    return byte;
  return byte ^ (byte / kBankLineBytes % numChunks * kChunkBytes);
}

TeamReducer::TeamReducer(DeviceKernel &k, kernel::RowsOp op,
                         RowSchedule schedule, int64_t numSteps)
    : k(k), b(k.b), schedule(schedule),
      numElements(numSteps * schedule.team * k.numLanes),
      stagedWidth(getStagedWidth(op, schedule)),
      rank(k.thread % schedule.team) {}

int64_t TeamReducer::countSharedBytes(kernel::RowsOp op, RowSchedule schedule,
                                      int64_t numElements) {
  int64_t width = getStagedWidth(op, schedule);
  if (width == 0 && schedule.team <= kWarpThreads)
    return 0;
  return kNumSlots * kSlotBytes +
         schedule.threads / schedule.team * numElements * width;
}

bool TeamReducer::isStaged(GenericOp reduction) const {
  return stagesSums(schedule) && isOrdered(reduction) && numElements > 0;
}

Value TeamReducer::combine(GenericOp reduction, Value lhs, Value rhs) {
  return LaneEmitter(k).apply(matchCombiner(reduction), {lhs, rhs}).value;
}

Value TeamReducer::accumulate(GenericOp reduction, Value soFar,
                              Value elements) {
  // This many threads hold one set of partial sums. Each set takes all
  // elements.
  int64_t holders = kPartialSums / k.numLanes;
  if (!isOrdered(reduction) || holders == schedule.team)
    return combine(reduction, soFar, elements);
  Index first = k.laneId - rank + rank % holders;
  for (int64_t offset = 0; offset < schedule.team; offset += holders)
    soFar = combine(reduction, soFar, k.shuffle(elements, first + offset));
  return soFar;
}

Value TeamReducer::foldThreads(GenericOp reduction, Value partial,
                               int64_t count) {
  for (int64_t distance = count / 2; distance > 0; distance /= 2)
    partial = combine(reduction, partial, k.exchange(partial, distance));
  return partial;
}

Value TeamReducer::shareAmongWarps(Value value, int64_t count) {
  Type type = getStorageType(value.getType());
  int64_t base = numShared++ % kNumSlots * kSlotBytes,
          width = getByteWidth(type);
  k.when(arith::AndIOp::create(b, k.laneId < 1, k.warp < count), [&] {
    k.storeShared(k.warp * width + base, k.join(buildCast(b, value, type)));
  });
  k.waitForBlock();
  return buildCast(
      b, k.split(k.loadShared(k.laneId % count * width + base, type, 1))[0],
      value.getType());
}

Value TeamReducer::finish(GenericOp reduction, Value partial) {
  auto foldLanes = [&](Value vector) {
    SmallVector<Value> lanes = k.split(vector);
    for (size_t half = lanes.size() / 2; half > 0; half /= 2)
      for (size_t lane : llvm::seq(half))
        lanes[lane] = combine(reduction, lanes[lane], lanes[lane + half]);
    return lanes[0];
  };
  if (isOrdered(reduction))
    return foldLanes(
        foldThreads(reduction, partial, kPartialSums / k.numLanes));
  // Where the order is free, the lanes come first, which saves shuffles.
  Value total = foldThreads(reduction, foldLanes(partial),
                            std::min(schedule.team, kWarpThreads));
  int64_t numWarps = schedule.team / kWarpThreads;
  return numWarps > 1 ? foldThreads(reduction, shareAmongWarps(total, numWarps),
                                    numWarps)
                      : total;
}

/// Each thread of a warp makes one of the partial sums, and then all the total.
Value TeamReducer::sumColumns(GenericOp reduction, Index base, Type type,
                              bool isLong) {
  int64_t width = getByteWidth(type);
  // Several loads are then on their way at once.
  int64_t step = std::min(8 * kPartialSums, schedule.team * k.numLanes);
  Value neutral = k.join(buildNeutral(b, reduction));
  Value totals = castPartialSums(b, neutral, isLong ? b.getF64Type() : type);
  int64_t segment = isLong ? kSegmentElements : numElements;
  for (int64_t begin = 0; begin < numElements; begin += segment) {
    Value partial = k.forRange(
        k.index(begin), k.index(std::min(begin + segment, numElements)), step,
        neutral, [&](Index first, ValueRange carried) -> SmallVector<Value> {
          Value soFar = carried[0];
          for (int64_t offset = 0; offset < step; offset += kPartialSums) {
            Index element = first + k.laneId % kPartialSums + offset;
            soFar = k.join(
                combine(reduction, k.split(soFar)[0],
                        k.split(k.loadShared(
                            base + swizzle(element * width, k.numLanes * width),
                            type, 1))[0]));
          }
          return {soFar};
        })[0];
    totals = isLong
                 ? arith::AddFOp::create(
                       b, totals, castPartialSums(b, partial, b.getF64Type()))
                 : partial;
  }
  return foldThreads(reduction, k.split(castPartialSums(b, totals, type))[0],
                     kPartialSums);
}

Value TeamReducer::sumStaged(GenericOp reduction, ValueRange steps,
                             bool isLong) {
  Type type = getElementTypeOrSelf(steps[0]);
  int64_t width = getByteWidth(type);
  Index base = k.thread / schedule.team * (numElements * stagedWidth) +
               kNumSlots * kSlotBytes;
  k.waitForWarp();
  int64_t vectorBytes = k.numLanes * width;
  int64_t chunkLanes = std::min(k.numLanes, kChunkBytes / width);
  for (auto [step, elements] : llvm::enumerate(steps)) {
    Index start =
        (rank + static_cast<int64_t>(step) * schedule.team) * vectorBytes;
    SmallVector<Value> lanes = k.split(elements);
    for (int64_t lane = 0; lane < k.numLanes; lane += chunkLanes)
      k.storeShared(base + swizzle(start + lane * width, vectorBytes),
                    k.join(ArrayRef<Value>(lanes).slice(lane, chunkLanes)));
  }
  if (schedule.team == kWarpThreads) {
    k.waitForWarp();
    return sumColumns(reduction, base, type, isLong);
  }
  k.waitForBlock();
  Value total = k.ifElse(
      k.warp < 1,
      [&] {
        return SmallVector<Value>{sumColumns(reduction, base, type, isLong)};
      },
      [&] { return SmallVector<Value>{k.zero(type)}; })[0];
  return shareAmongWarps(total, 1);
}

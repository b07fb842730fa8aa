//===- RowKernel.cpp - Elementwise ops and reductions over rows -----------===//
//
// Without reductions, a thread takes one vector. With them, a team of threads
// in one warp takes a row, and a later sweep computes again what it needs of an
// earlier one. A thread past the end repeats the last vector, and stores
// nothing. Float sums keep the order that they have on the CPU.
//
//===----------------------------------------------------------------------===//

#include "Launcher.h"
#include "qdq/Codegen/Common/RowPlan.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;
using linalg::GenericOp;

static constexpr int64_t kElementwiseThreads = 256;
static constexpr int64_t kRowThreads = 128;
/// A row of up to this many steps is written out, so that it stays in registers
/// from sweep to sweep.
static constexpr int64_t kMostUnrolledSteps = 8;
static_assert(kMostUnrolledSteps * kWarpThreads * kChunkBytes / 2 <=
                  kSegmentTerms,
              "such a row has to be one segment");
/// Variants for rows of up to these lengths, which groups of values often have.
static constexpr std::pair<StringLiteral, int64_t> kBoundedRows[] = {
    {"short", 32}, {"medium", 128}};

namespace {
class RowKernel {
public:
  RowKernel(DeviceKernel &k, const RowPlan &plan, int64_t teamSize,
            std::optional<int64_t> mostVectors)
      : k(k), b(k.b), plan(plan), teamSize(teamSize), mostVectors(mostVectors),
        rank(k.thread % teamSize),
        numVectors(plan.getLaneLoopSize(k) / k.numLanes),
        point(GenericOp(plan.root).getNumLoops()) {}

  void emit();

private:
  LaneEmitter getLanes(std::optional<unsigned> loop, Index start, Value stores);
  LaneEmitter getRowLanes();
  Value combine(GenericOp reduction, Value lhs, Value rhs);
  Value accumulate(GenericOp reduction, Value soFar, Value terms);
  SmallVector<Value> emitStep(const Sweep &sweep, Index first,
                              ValueRange partial);
  Value finishReduction(GenericOp reduction, Value partial);
  void emitSweep(const Sweep &sweep);

  DeviceKernel &k;
  ImplicitLocOpBuilder &b;
  const RowPlan &plan;
  int64_t teamSize;
  /// Of a row, if there is a known bound.
  std::optional<int64_t> mostVectors;
  /// The thread's place in its team.
  Index rank;
  Index numVectors;
  SmallVector<Value> point;
  Value isRealRow;
  DenseMap<Value, Value> rowValues;
};
} // namespace

/// Whether the result depends on the order of the terms.
static bool isOrdered(GenericOp reduction) {
  return isa<arith::AddFOp, arith::MulFOp>(matchCombiner(reduction));
}

LaneEmitter RowKernel::getLanes(std::optional<unsigned> loop, Index start,
                                Value stores) {
  LaneEmitter lanes = k.getLanes(point, loop, start);
  lanes.guardStores(arith::AndIOp::create(b, isRealRow, stores));
  for (auto [tensor, value] : rowValues)
    lanes.bind(tensor, value);
  return lanes;
}

LaneEmitter RowKernel::getRowLanes() {
  return getLanes(std::nullopt, k.index(0), rank < 1);
}

Value RowKernel::combine(GenericOp reduction, Value lhs, Value rhs) {
  return LaneEmitter(k).apply(matchCombiner(reduction), {lhs, rhs}).value;
}

Value RowKernel::accumulate(GenericOp reduction, Value soFar, Value terms) {
  // This many threads hold one set of partial sums. Each set takes all terms.
  int64_t holders = kPartialSums / k.numLanes;
  if (!isOrdered(reduction) || holders == teamSize)
    return combine(reduction, soFar, terms);
  Index first = k.place - rank + rank % holders;
  for (int64_t offset = 0; offset < teamSize; offset += holders)
    soFar = combine(reduction, soFar, k.shuffle(terms, first + offset));
  return soFar;
}

SmallVector<Value> RowKernel::emitStep(const Sweep &sweep, Index first,
                                       ValueRange partial) {
  Index vector = first + rank;
  bool isWhole = numVectors.getConstant().value_or(1) % teamSize == 0;
  Value isInside = isWhole ? k.index(0) < 1 : vector < numVectors;
  LaneEmitter lanes = getLanes(
      plan.laneLoop,
      (isWhole ? vector : vector.min(numVectors - 1)) * k.numLanes, isInside);
  for (const Sweep *earlier = plan.sweeps.data();
       earlier != &sweep && !sweep.reloaded.empty(); ++earlier)
    for (GenericOp member : earlier->perElement)
      lanes.bind(member.getResult(0), lanes.compute(member));
  for (GenericOp member : sweep.perElement)
    lanes.define(member, lanes.compute(member));

  SmallVector<Value> updated;
  for (auto [member, soFar] : llvm::zip_equal(sweep.reductions, partial)) {
    Value terms = lanes.toVector(lanes.compute(member, getTerm(member)));
    terms = b.createOrFold<arith::SelectOp>(
        isInside, terms, lanes.toVector(buildNeutral(b, member)));
    updated.push_back(accumulate(member, soFar, terms));
  }
  return updated;
}

/// Leaves the result in every thread of the team.
Value RowKernel::finishReduction(GenericOp reduction, Value partial) {
  int64_t holders = isOrdered(reduction) ? kPartialSums / k.numLanes : teamSize;
  auto foldLanes = [&] {
    SmallVector<Value> lanes = k.split(partial);
    for (size_t half = lanes.size() / 2; half > 0; half /= 2)
      for (size_t lane : llvm::seq(half))
        lanes[lane] = combine(reduction, lanes[lane], lanes[lane + half]);
    return lanes[0];
  };
  // Where the order is free, that saves shuffles.
  if (!isOrdered(reduction))
    partial = foldLanes();
  for (int64_t distance = holders / 2; distance > 0; distance /= 2)
    partial =
        combine(reduction, partial, k.shuffle(partial, k.place ^ distance));
  return isOrdered(reduction) ? foldLanes() : partial;
}

void RowKernel::emitSweep(const Sweep &sweep) {
  auto defineForRow = [&](LaneEmitter &lanes, GenericOp member, Lanes value) {
    lanes.define(member, value);
    rowValues[member.getResult(0)] =
        value.isVector() ? k.split(value.value)[0] : value.value;
  };
  for (GenericOp member : sweep.perRow) {
    LaneEmitter lanes = getRowLanes();
    defineForRow(lanes, member, lanes.compute(member));
  }
  if (sweep.perElement.empty() && sweep.reductions.empty())
    return;

  SmallVector<Value> partial;
  for (GenericOp member : sweep.reductions)
    partial.push_back(LaneEmitter(k).toVector(buildNeutral(b, member)));
  if (plan.middleLoops.empty() && mostVectors &&
      *mostVectors <= kMostUnrolledSteps * teamSize) {
    for (int64_t first = 0; first < *mostVectors; first += teamSize)
      partial = emitStep(sweep, k.index(first), partial);
  } else {
    auto sweepSegment = [&](const Segment &segment, ValueRange values) {
      return k.forRange(segment.firstLine, segment.endLine, 1, values,
                        [&](Index middle, ValueRange carried) {
                          k.locate(plan.root, plan.middleLoops, middle, point);
                          return k.forRange(
                              segment.begin / k.numLanes,
                              segment.end / k.numLanes, teamSize, carried,
                              [&](Index first, ValueRange soFar) {
                                return emitStep(sweep, first, soFar);
                              });
                        });
    };
    partial = plan.hasLongSums(k, sweep)
                  ? plan.sumSegments(k, sweep, partial, sweepSegment)
                  : sweepSegment(plan.getWholeRow(k), partial);
    for (unsigned loop : plan.middleLoops)
      point[loop] = nullptr;
  }

  for (auto [member, soFar] : llvm::zip_equal(sweep.reductions, partial)) {
    GenericOp op = member;
    Value total = finishReduction(op, soFar);
    LaneEmitter lanes = getRowLanes();
    Lanes initial = lanes.read(op, *op.getDpsInitOperand(0));
    defineForRow(lanes, op, lanes.apply(matchCombiner(op), {initial, total}));
  }
}

void RowKernel::emit() {
  Index numRows = k.countPoints(plan.root, plan.rowLoops);
  Index blockStart = k.block * (kRowThreads / teamSize);
  Index row = blockStart + k.thread / teamSize;
  // Whole warps stay together for the shuffles.
  k.when(blockStart + k.warp * (kWarpThreads / teamSize) < numRows, [&] {
    isRealRow = row < numRows;
    k.locate(plan.root, plan.rowLoops, row.min(numRows - 1), point);
    for (const Sweep &sweep : plan.sweeps)
      emitSweep(sweep);
  });
}

static void emitElementwise(DeviceKernel &k, const RowPlan &plan) {
  GenericOp root = plan.root;
  Index numVectors = plan.getLaneLoopSize(k) / k.numLanes;
  Index vector = k.block * kElementwiseThreads + k.thread;
  k.when(vector < k.countPoints(root, plan.rowLoops) * numVectors, [&] {
    SmallVector<Value> point(root.getNumLoops());
    k.locate(root, plan.rowLoops, vector / numVectors, point);
    LaneEmitter lanes =
        k.getLanes(point, plan.laneLoop, vector % numVectors * k.numLanes);
    for (GenericOp member : k.members)
      lanes.define(member, lanes.compute(member));
  });
}

/// Enough to fill a chunk of the widest tensor that has rows, up to 8.
static int64_t countLanes(GenericOp member) {
  int64_t widest = 2;
  for (Type type : member->getParentOfType<func::FuncOp>().getArgumentTypes())
    if (auto tensor = dyn_cast<RankedTensorType>(type);
        tensor && tensor.getRank() > 0 && tensor.getShape().back() != 1)
      widest = std::max(widest, getByteWidth(tensor.getElementType()));
  return kChunkBytes / std::min<int64_t>(widest, 4);
}

static void addVariant(Launcher &host, const RowPlan &plan, int64_t numLanes) {
  Index length = plan.getLaneLoopSize(host);
  Index numRows = host.countPoints(plan.root, plan.rowLoops);
  StringRef name = numLanes > 1 ? "vector" : "scalar";
  Value divides = length % numLanes < 1;
  if (plan.sweeps[0].reductions.empty()) {
    Index numBlocks =
        (numRows * (length / numLanes)).ceilDiv(kElementwiseThreads);
    return host.add({name, divides, numBlocks, kElementwiseThreads, numLanes},
                    [&](DeviceKernel &k) -> Value {
                      emitElementwise(k, plan);
                      return plan.getLaneLoopSize(k);
                    });
  }

  auto add = [&](StringRef name, Value condition,
                 std::optional<int64_t> mostVectors) {
    int64_t teamSize = std::clamp<int64_t>(
        llvm::PowerOf2Ceil(mostVectors.value_or(kWarpThreads)),
        kPartialSums / numLanes, kWarpThreads);
    host.add({name, condition, numRows.ceilDiv(kRowThreads / teamSize),
              kRowThreads, numLanes},
             [&](DeviceKernel &k) -> Value {
               RowKernel(k, plan, teamSize, mostVectors).emit();
               return plan.getLaneLoopSize(k);
             });
  };
  Index numVectors = length / numLanes;
  if (!length.getConstant() && numLanes > 1 && plan.middleLoops.empty())
    for (auto [bounded, most] : kBoundedRows) {
      Value fits = arith::AndIOp::create(host.b, length.differsFrom(0),
                                         length < most + 1);
      add(bounded, arith::AndIOp::create(host.b, divides, fits),
          most / numLanes);
    }
  add(name, divides, numVectors.getConstant());
}

void cuda::emitRowKernel(Launcher &launcher) {
  RowPlan plan(launcher, launcher.members);
  int64_t numLanes = countLanes(plan.root);
  if (std::optional<int64_t> length =
          plan.getLaneLoopSize(launcher).getConstant())
    return addVariant(launcher, plan, std::gcd(numLanes, *length));
  addVariant(launcher, plan, numLanes);
  addVariant(launcher, plan, 1);
}

//===- RowKernel.cpp - Elementwise ops and reductions over rows -----------===//

#include "HostKernel.h"
#include "qdq/Codegen/Common/LaneEmitter.h"
#include "qdq/Codegen/Common/RowPlan.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

/// About how many elements make a task worth handing out.
static constexpr int64_t kTaskElements = 4096;

namespace {
class RowKernel : RowPlan {
public:
  explicit RowKernel(HostKernel &kernel)
      : RowPlan(kernel), k(kernel), b(kernel.b) {}
  void emit();

private:
  LaneEmitter getRowEmitter();
  SmallVector<Value> emitStep(const Sweep &sweep, const VectorStep &step,
                              Index cacheOffset, ValueRange partial);
  void emitSweep(const Sweep &sweep, Index begin, Index end);

  HostKernel &k;
  ImplicitLocOpBuilder &b;
  /// Scratch for each value that a later sweep reloads.
  llvm::MapVector<Value, Value> caches;

  SmallVector<Value> point;
  DenseMap<Value, Value> rowValues;
};
} // namespace

LaneEmitter RowKernel::getRowEmitter() {
  LaneEmitter lanes(k);
  lanes.setPoint(point, std::nullopt);
  for (auto [tensor, value] : rowValues)
    lanes.bind(tensor, value);
  return lanes;
}

SmallVector<Value> RowKernel::emitStep(const Sweep &sweep,
                                       const VectorStep &step,
                                       Index cacheOffset, ValueRange partial) {
  LaneEmitter lanes(k, step);
  lanes.setPoint(point, laneLoop);
  for (auto [tensor, value] : rowValues)
    lanes.bind(tensor, value);
  // A cache is padded to whole vectors, and so needs no mask.
  Value offset = cacheOffset + step.start;
  for (Value tensor : sweep.reloaded) {
    Type type = getElementTypeOrSelf(tensor);
    Value cached =
        k.loadVector(getStorageType(type), kLanes, caches[tensor], offset);
    if (type.isInteger(1))
      cached = arith::TruncIOp::create(b, getVectorType(type), cached);
    lanes.bind(tensor, cached);
  }

  for (GenericOp member : sweep.perElement) {
    Lanes value = lanes.compute(member);
    lanes.define(member, value);
    if (Value cache = caches.lookup(member.getResult(0))) {
      Value stored = lanes.toVector(value);
      if (getElementTypeOrSelf(stored).isInteger(1))
        stored =
            arith::ExtUIOp::create(b, getVectorType(b.getI8Type()), stored);
      vector::StoreOp::create(b, stored, cache, offset);
    }
  }

  SmallVector<Value> updated;
  for (auto [member, soFar] : llvm::zip_equal(sweep.reductions, partial)) {
    GenericOp op = member;
    Operation *combiner = matchCombiner(op);
    Value next =
        lanes.apply(combiner, {soFar, lanes.compute(op, getTerm(op))}).value;
    updated.push_back(
        step.mask ? arith::SelectOp::create(b, step.mask, next, soFar) : next);
  }
  return updated;
}

void RowKernel::emitSweep(const Sweep &sweep, Index begin, Index end) {
  for (GenericOp member : sweep.perRow) {
    LaneEmitter lanes = getRowEmitter();
    Lanes value = lanes.compute(member);
    lanes.define(member, value);
    rowValues[member.getResult(0)] =
        value.isVector() ? vector::ExtractOp::create(b, value.value, 0)
                         : value.value;
  }
  if (sweep.perElement.empty() && sweep.reductions.empty())
    return;

  SmallVector<Value> partial;
  for (GenericOp member : sweep.reductions)
    partial.push_back(LaneEmitter(k).toVector(buildNeutral(b, member)));
  Index length = getLaneLoopSize(k);
  partial = k.forRange(k.index(0), k.countPoints(root, middleLoops), 1, partial,
                       [&](Index middle, ValueRange carried) {
                         k.locate(root, middleLoops, middle, point);
                         Index cacheOffset = middle * length.roundUp(kLanes);
                         return k.forEachVector(
                             begin, end, length, carried,
                             [&](const VectorStep &step, ValueRange soFar) {
                               return emitStep(sweep, step, cacheOffset, soFar);
                             });
                       });
  for (unsigned loop : middleLoops)
    point[loop] = nullptr;

  for (auto [member, lanesSoFar] : llvm::zip_equal(sweep.reductions, partial)) {
    GenericOp op = member;
    Operation *combiner = matchCombiner(op);
    LaneEmitter lanes = getRowEmitter();
    // A fixed tree, unlike `vector.reduction`, whose order is the target's.
    Value total = lanesSoFar;
    for (int64_t distance = kLanes / 2; distance > 0; distance /= 2) {
      SmallVector<int64_t> partners = llvm::map_to_vector(
          llvm::seq(kLanes), [&](int64_t lane) { return lane ^ distance; });
      Value swapped = vector::ShuffleOp::create(b, total, total, partners);
      total = lanes.apply(combiner, {total, swapped}).value;
    }
    Lanes initial = lanes.read(op, *op.getDpsInitOperand(0));
    total = lanes.apply(combiner, {initial, total}).value;
    Value result = vector::ExtractOp::create(b, total, 0);
    lanes.define(op, result);
    rowValues[op.getResult(0)] = result;
  }
}

void RowKernel::emit() {
  for (const Sweep &sweep : sweeps)
    for (Value tensor : sweep.reloaded)
      caches[tensor] = nullptr;
  point.resize(root.getNumLoops());

  Index length = getLaneLoopSize(k);
  Index rowElements = k.countPoints(root, middleLoops) * length.roundUp(kLanes);
  SmallVector<Index> cacheBytes;
  for (Value tensor : caches.keys())
    cacheBytes.push_back(rowElements *
                         getByteWidth(getElementTypeOrSelf(tensor)));
  for (auto [cache, bytes] : llvm::zip_equal(caches, k.getScratch(cacheBytes)))
    cache.second =
        k.view(bytes, k.index(0),
               getStorageType(getElementTypeOrSelf(cache.first)), rowElements);

  // A task is several short rows, or, if nothing is reduced, part of a long
  // one.
  bool splitsRows = sweeps[0].reductions.empty();
  Index numRows = k.countPoints(root, rowLoops);
  Index rowsPerTask = (k.index(kTaskElements) / rowElements.max(1)).max(1);
  Index numParts = splitsRows ? length.ceilDiv(kTaskElements) : k.index(1);
  k.forEachTask(
      numRows.ceilDiv(rowsPerTask) * numParts, [&](Index task, Index) {
        Index firstRow = task / numParts.max(1) * rowsPerTask;
        Index begin = task % numParts.max(1) * kTaskElements;
        Index end = splitsRows ? length.min(begin + kTaskElements) : length;
        k.forRange(rowsPerTask.min(numRows - firstRow), 1, [&](Index row) {
          k.locate(root, rowLoops, firstRow + row, point);
          for (const Sweep &sweep : sweeps)
            emitSweep(sweep, begin, end);
        });
        return task;
      });
}

void cpu::emitRowKernel(HostKernel &kernel) { RowKernel(kernel).emit(); }

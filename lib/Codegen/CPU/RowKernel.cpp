//===- RowKernel.cpp - Elementwise ops and reductions over rows -----------===//
//
// A row is swept once for each level of reductions that depend on each other:
// softmax takes three sweeps. Elementwise kernels are the case of one sweep.
//
//===----------------------------------------------------------------------===//

#include "LaneEmitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

/// About how many elements make a task worth handing out.
static constexpr int64_t kTaskElements = 4096;

namespace {
/// The members that run in one sweep of a row.
struct Sweep {
  /// Have one value per row, which is computed before the sweep.
  SmallVector<GenericOp> perRow;
  SmallVector<GenericOp> perElement;
  SmallVector<GenericOp> reductions;
  /// Elements of earlier sweeps that this one reads.
  llvm::SetVector<Value> reloaded;
};

class RowKernel {
public:
  explicit RowKernel(KernelBuilder &kernel)
      : k(kernel), b(kernel.b), root(kernel.members.front()) {}
  void emit();

private:
  void splitLoops();
  void planSweeps();
  LaneEmitter getRowEmitter();
  SmallVector<Value> emitStep(const Sweep &sweep, const VectorStep &step,
                              Index cacheOffset, ValueRange partial);
  void emitSweep(const Sweep &sweep, Index begin, Index end);
  Index getLaneLoopSize() {
    return laneLoop ? k.getLoopSize(root, *laneLoop) : k.index(1);
  }

  KernelBuilder &k;
  ImplicitLocOpBuilder &b;
  GenericOp root;
  /// A row is `middleLoops` by `laneLoop`.
  SmallVector<unsigned> rowLoops, middleLoops;
  std::optional<unsigned> laneLoop;
  std::vector<Sweep> sweeps;
  /// Scratch for each value that a later sweep reloads.
  llvm::MapVector<Value, Value> caches;

  SmallVector<Value> point;
  DenseMap<Value, Value> rowValues;
};
} // namespace

static ArrayRef<int64_t> getLoops(GenericOp member) {
  return member->getAttrOfType<DenseI64ArrayAttr>(kLoopsAttrName).asArrayRef();
}

void RowKernel::splitLoops() {
  auto *reduction = llvm::find_if(
      k.members, [](GenericOp op) { return !op.isAllParallelLoops(); });
  if (reduction == k.members.end()) {
    laneLoop = getInnermostLoop(root);
  } else {
    for (auto [loop, iterator] : llvm::zip_equal(
             getLoops(*reduction), reduction->getIteratorTypesArray()))
      if (loop != kUnitLoop && iterator == utils::IteratorType::reduction &&
          k.getLoopSize(root, loop).getConstant() != 1)
        middleLoops.push_back(loop);
    llvm::sort(middleLoops);
    if (!middleLoops.empty())
      laneLoop = middleLoops.pop_back_val();
  }
  for (unsigned loop : llvm::seq(root.getNumLoops()))
    if (loop != laneLoop && !llvm::is_contained(middleLoops, loop))
      rowLoops.push_back(loop);
}

void RowKernel::planSweeps() {
  struct Schedule {
    /// The first sweep that can read the value.
    size_t sweep;
    bool isPerElement;
  };
  DenseMap<Value, Schedule> schedules;
  for (GenericOp member : k.members) {
    size_t index = 0;
    for (Value operand : member->getOperands())
      if (auto found = schedules.find(operand); found != schedules.end())
        index = std::max(index, found->second.sweep);
    sweeps.resize(std::max(sweeps.size(), index + 1));
    Sweep &sweep = sweeps[index];

    bool reduces = !member.isAllParallelLoops();
    bool isPerRow = !reduces && laneLoop &&
                    !llvm::is_contained(getLoops(member), *laneLoop);
    (reduces    ? sweep.reductions
     : isPerRow ? sweep.perRow
                : sweep.perElement)
        .push_back(member);
    for (Value operand : member->getOperands())
      if (auto found = schedules.find(operand); found != schedules.end() &&
                                                found->second.isPerElement &&
                                                found->second.sweep < index) {
        sweep.reloaded.insert(operand);
        caches[operand] = nullptr;
      }
    schedules[member.getResult(0)] = {index + reduces, !reduces && !isPerRow};
  }
}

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
    Value term = combiner->getOperand(combiner->getOperand(0) ==
                                      op.getRegionOutputArgs()[0]);
    Value next = lanes.apply(combiner, {soFar, lanes.compute(op, term)}).value;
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
  for (GenericOp member : sweep.reductions) {
    Operation *combiner = matchCombiner(member);
    Value neutral = arith::ConstantOp::create(
        b, arith::getNeutralElement(combiner).value_or(
               b.getZeroAttr(combiner->getResult(0).getType())));
    partial.push_back(LaneEmitter(k).toVector(neutral));
  }
  Index length = getLaneLoopSize();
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
  splitLoops();
  planSweeps();
  point.resize(root.getNumLoops());

  Index length = getLaneLoopSize();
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

void cpu::emitRowKernel(KernelBuilder &kernel) { RowKernel(kernel).emit(); }

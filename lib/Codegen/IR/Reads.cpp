//===- Reads.cpp - What a generic op reads, and in which order ------------===//

#include "qdq/Codegen/IR/Reads.h"
#include "qdq/Codegen/IR/Kernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

std::optional<unsigned> Read::getInnermostLoop() const {
  ArrayRef<int64_t> shape = getTensorType(tensor).getShape();
  for (size_t axis : llvm::reverse(llvm::seq(shape.size())))
    if (shape[axis] != 1)
      return loops[axis];
  return std::nullopt;
}

/// Adds the loops that `index` depends on. Fails if it depends on data too.
static LogicalResult traceLoops(GenericOp op, Value index,
                                llvm::SmallBitVector &loops) {
  llvm::SmallSetVector<Value, 8> sources;
  sources.insert(index);
  for (size_t next = 0; next < sources.size(); ++next) {
    Value value = sources[next];
    Operation *source = value.getDefiningOp();
    if (!op.getRegion().isAncestor(value.getParentRegion()))
      continue;
    if (auto position = dyn_cast_if_present<linalg::IndexOp>(source))
      loops.set(position.getDim());
    else if (source && isa<arith::ArithDialect>(source->getDialect()))
      sources.insert_range(source->getOperands());
    else
      return failure();
  }
  return success();
}

/// `findLoops` marks those that an axis moves with.
static Read
describeRead(Value tensor, unsigned numLoops,
             function_ref<void(unsigned, llvm::SmallBitVector &)> findLoops) {
  Read read{tensor, {}};
  for (auto [axis, size] : llvm::enumerate(getTensorType(tensor).getShape())) {
    llvm::SmallBitVector loops(numLoops);
    findLoops(axis, loops);
    read.loops.push_back(size != 1 && loops.count() == 1
                             ? std::optional<unsigned>(loops.find_first())
                             : std::nullopt);
  }
  return read;
}

Read qdq::getRead(IndexedTensor operand) {
  return describeRead(operand.tensor, operand.map.getNumDims(),
                      [&](unsigned axis, llvm::SmallBitVector &loops) {
                        operand.map.getResult(axis).walk([&](AffineExpr part) {
                          if (auto loop = dyn_cast<AffineDimExpr>(part))
                            loops.set(loop.getPosition());
                        });
                      });
}

Read qdq::getRead(GenericOp op, OpOperand &operand) {
  auto extract = dyn_cast<tensor::ExtractOp>(operand.getOwner());
  if (!extract)
    return getRead({operand.get(), op.getMatchingIndexingMap(&operand)});
  return describeRead(
      operand.get(), op.getNumLoops(),
      [&](unsigned axis, llvm::SmallBitVector &loops) {
        if (failed(traceLoops(op, extract.getIndices()[axis], loops)))
          loops.reset();
      });
}

SmallVector<Read> qdq::getReads(GenericOp op) {
  SmallVector<Read> reads;
  for (OpOperand *input : op.getDpsInputOperands())
    if (isa<RankedTensorType>(input->get().getType()))
      reads.push_back(getRead(op, *input));
  op.getRegion().walk([&](tensor::ExtractOp extract) {
    reads.push_back(getRead(op, extract.getTensorMutable()));
  });
  return reads;
}

bool qdq::isFullRead(GenericOp op, const Read &read) {
  for (auto [loop, length] : llvm::enumerate(op.getStaticLoopRanges()))
    if (length != 1 && llvm::count(read.loops, loop) != 1)
      return false;
  return true;
}

std::optional<Read> qdq::findFullRead(GenericOp op) {
  for (const Read &read : getReads(op))
    if (isFullRead(op, read))
      return read;
  return std::nullopt;
}

bool qdq::areJoinable(IndexedTensor operand, unsigned outer, unsigned inner) {
  auto isUnused = [&](AffineMap map) {
    return !map.isFunctionOfDim(outer) && !map.isFunctionOfDim(inner);
  };
  auto [tensor, map] = operand;
  if (!tensor || isUnused(map))
    return true;
  auto findAxis = [&, map = map](unsigned loop) {
    return map.getResultPosition(getAffineDimExpr(loop, map.getContext()));
  };
  std::optional<unsigned> axis = findAxis(outer);
  if (!axis || findAxis(inner) != *axis + 1 ||
      !isUnused(map.dropResults({*axis, *axis + 1})))
    return false;
  auto producer = lookThroughStages(tensor).getDefiningOp<GenericOp>();
  if (!producer || producer->hasAttr(kLoopsAttrName))
    return true;
  return producer.getIndexingMapsArray().back().isIdentity() &&
         areJoinable(producer, *axis, *axis + 1);
}

bool qdq::areJoinable(GenericOp op, unsigned outer, unsigned inner) {
  WalkResult positions = op.walk([&](linalg::IndexOp index) {
    return index.getDim() == outer || index.getDim() == inner
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  return !positions.wasInterrupted() &&
         llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
           return areJoinable(
               {operand.get(), op.getMatchingIndexingMap(&operand)}, outer,
               inner);
         });
}

bool qdq::isSlice(GenericOp op) {
  Value element = op.getBody()->getTerminator()->getOperand(0);
  auto extract = element.getDefiningOp<tensor::ExtractOp>();
  return extract && op.getNumDpsInputs() == 0 && op.isAllParallelLoops() &&
         llvm::all_of(op.getBody()->without_terminator(),
                      [&](Operation &inner) {
                        return &inner == extract ||
                               (isa<arith::ArithDialect, linalg::LinalgDialect>(
                                    inner.getDialect()) &&
                                inner.getResult(0).getType().isIndex());
                      });
}

Exchange qdq::matchExchange(tensor::ExtractOp read) {
  if (read.getIndices().empty())
    return {};
  Value last = read.getIndices().back();
  auto flip = last.getDefiningOp<arith::XOrIOp>();
  int64_t distance = flip ? getConstantIntValue(flip.getRhs()).value_or(0) : 0;
  return distance > 0 ? Exchange{flip.getLhs(), distance} : Exchange{last};
}

bool qdq::transposes(GenericOp op) {
  std::optional<unsigned> innermost = getInnermostLoop(op);
  return innermost && llvm::any_of(getReads(op), [&](const Read &read) {
           return llvm::is_contained(read.loops, innermost) &&
                  read.getInnermostLoop() != innermost;
         });
}

Value qdq::getFilling(Value tensor) {
  auto op = tensor.getDefiningOp<GenericOp>();
  if (!op || !isView(op))
    return nullptr;
  Value element = op.getBody()->getTerminator()->getOperand(0);
  if (element.getParentBlock() == op.getBody())
    element = op.getMatchingOpOperand(cast<BlockArgument>(element))->get();
  return isa<TensorType>(element.getType()) ? nullptr : element;
}

std::optional<IndexedTensor> qdq::matchView(Value tensor) {
  auto op = tensor.getDefiningOp<GenericOp>();
  if (!op || !isView(op))
    return std::nullopt;
  auto element =
      dyn_cast<BlockArgument>(op.getBody()->getTerminator()->getOperand(0));
  if (!element || element.getOwner() != op.getBody())
    return std::nullopt;
  OpOperand *source = op.getMatchingOpOperand(element);
  if (!op.isDpsInput(source) || !isa<TensorType>(source->get().getType()))
    return std::nullopt;
  return IndexedTensor{source->get(),
                       op.getMatchingIndexingMap(source).compose(
                           inverseAndBroadcastProjectedPermutation(
                               op.getIndexingMapsArray().back()))};
}

int64_t qdq::countRepetitions(IndexedTensor input, unsigned loop) {
  AffineMap map = input.map;
  std::optional<unsigned> axis =
      map.getResultPosition(getAffineDimExpr(loop, map.getContext()));
  std::optional<IndexedTensor> view = matchView(input.tensor);
  if (!axis || !view || map.dropResult(*axis).isFunctionOfDim(loop))
    return 1;
  return std::max<int64_t>(getGroupLength(view->map, *axis), 1);
}

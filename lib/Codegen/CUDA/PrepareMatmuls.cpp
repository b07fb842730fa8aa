//===- PrepareMatmuls.cpp - Operands that tensor cores can read -----------===//

#include "MatmulBuilder.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Emit/ZeroPoints.h"
#include "qdq/Codegen/Transforms/Dequantizers.h"
#include "qdq/Codegen/Transforms/MatchMatmul.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq::cuda {
#define GEN_PASS_DEF_PREPAREMATMULSPASS
#include "qdq/Codegen/CUDA/Passes.h.inc"
} // namespace mlir::qdq::cuda

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;
using linalg::GenericOp;

namespace {
class MatmulRewriter {
public:
  MatmulRewriter(GenericOp op, const MatchedMatmul &loops)
      : op(op), loops(loops), b(op.getLoc(), op), sizes(getLoopSizes(b, op)),
        loopK(b.getAffineDimExpr(loops.kLoop)) {}

  void run(bool hasConstantRhs);

private:
  IndexedTensor get(OpOperand *operand) {
    return {operand->get(), op.getMatchingIndexingMap(operand)};
  }
  bool needsPadding(Type elementType) const;
  IndexedTensor copy(IndexedTensor side, Type elementType);
  IndexedTensor store(IndexedTensor side, Type elementType);
  Value dequantize(IndexedTensor weight, Type elementType);
  IndexedTensor sumRows(IndexedTensor side, bool isUnsigned);
  Value correct(Value accumulators, IndexedTensor rowSums,
                IndexedTensor columnSums);

  GenericOp op;
  MatchedMatmul loops;
  ImplicitLocOpBuilder b;
  Sizes sizes;
  AffineExpr loopK;
};
} // namespace

/// Reads the source of views instead, and that of widenings too if asked.
static IndexedTensor lookThrough(IndexedTensor side, bool widenings) {
  while (auto op = side.tensor.getDefiningOp<GenericOp>()) {
    Value element = op.getBody()->getTerminator()->getOperand(0);
    if (auto wide = element.getDefiningOp<arith::ExtFOp>(); wide && widenings)
      element = wide.getIn();
    if (op.getNumDpsInputs() != 1 || !op.isAllParallelLoops() ||
        element != op.getRegionInputArgs()[0] ||
        !isa<TensorType>(op.getInputs()[0].getType()))
      break;
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    side = {op.getInputs()[0],
            maps[0]
                .compose(inverseAndBroadcastProjectedPermutation(maps[1]))
                .compose(side.map)};
  }
  return side;
}

static Type getOperandType(IndexedTensor side) {
  return getElementTypeOrSelf(side.tensor);
}

bool MatmulRewriter::needsPadding(Type elementType) const {
  std::optional<int64_t> length = getConstantIntValue(sizes[loops.kLoop]);
  return !length || isa<Value>(sizes[loops.kLoop]) ||
         *length % countChunkElements(elementType) != 0;
}

IndexedTensor MatmulRewriter::copy(IndexedTensor side, Type elementType) {
  SmallVector<unsigned> kept;
  Sizes shape;
  for (auto [loop, size] : llvm::enumerate(sizes))
    if (loop != loops.kLoop && side.map.isFunctionOfDim(loop)) {
      kept.push_back(loop);
      shape.push_back(size);
    }
  kept.push_back(loops.kLoop);
  Index length(b, buildIndex(b, sizes[loops.kLoop]));
  shape.push_back(
      getAsOpFoldResult(length.roundUp(countChunkElements(elementType))));

  Value result = buildIndexed(b, shape, {}, [&](ValueRange) -> Value {
    SmallVector<Value> point(sizes.size());
    for (auto [axis, loop] : llvm::enumerate(kept))
      point[loop] = buildPosition(b, axis);
    Index position(b, point[loops.kLoop]);
    if (needsPadding(elementType))
      point[loops.kLoop] = position.min(length - 1);
    Value element = side.tensor;
    if (isa<TensorType>(element.getType()))
      element = tensor::ExtractOp::create(
          b, element, *affine::expandAffineMap(b, b.getLoc(), side.map, point));
    element = buildCast(b, element, elementType);
    return needsPadding(elementType)
               ? arith::SelectOp::create(b, position < length, element,
                                         buildNumber(b, elementType, 0))
               : element;
  });
  return {result, AffineMap::getMultiDimMapWithTargets(sizes.size(), kept,
                                                       b.getContext())};
}

IndexedTensor MatmulRewriter::store(IndexedTensor side, Type elementType) {
  unsigned rank = side.map.getNumResults();
  if (rank == 0 || side.map.getResult(rank - 1) != loopK ||
      side.map.dropResult(rank - 1).isFunctionOfDim(loops.kLoop) ||
      getTensorType(side.tensor).isDynamicDim(rank - 1) ||
      side.tensor.getDefiningOp<tensor::EmptyOp>() ||
      getOperandType(side) != elementType || needsPadding(elementType))
    side = copy(side, elementType);
  if (auto producer = side.tensor.getDefiningOp<GenericOp>())
    producer->setDiscardableAttr(kStoredAttrName, b.getUnitAttr());
  return side;
}

/// Moves the columns' axis to the front, so that a column's codes are adjacent.
static IndexedTensor putColumnsFirst(ImplicitLocOpBuilder &b,
                                     IndexedTensor source, unsigned axis) {
  if (axis == 0)
    return source;
  SmallVector<unsigned> order =
      llvm::to_vector(llvm::seq(source.map.getNumResults()));
  std::rotate(order.begin(), &order[axis], &order[axis] + 1);
  AffineMap permutation = AffineMap::getPermutationMap(order, b.getContext());
  Sizes sizes = getSizes(b, source.tensor);
  Value moved = buildIndexed(
      b, applyPermutationMap<OpFoldResult>(permutation, sizes),
      IndexedTensor{source.tensor, inversePermutation(permutation)},
      [](ValueRange x) { return x[0]; });
  return {moved, permutation.compose(source.map)};
}

/// Null unless the kernel can dequantize the weight, in runs of
/// `kLeastDequantizedRun`.
Value MatmulRewriter::dequantize(IndexedTensor weight, Type elementType) {
  std::optional<unsigned> axis =
      weight.map.getResultPosition(b.getAffineDimExpr(loops.nLoop));
  int64_t length = getConstantIntValue(sizes[loops.kLoop]).value_or(0);
  if (loops.isInteger || !axis || !loops.batchLoops.empty() ||
      getOperandType(weight) != elementType || needsPadding(elementType) ||
      length == 0 || length % kLeastDequantizedRun != 0)
    return nullptr;
  return cloneDequantizer(b, weight.tensor, *axis, putColumnsFirst);
}

IndexedTensor MatmulRewriter::sumRows(IndexedTensor side, bool isUnsigned) {
  Sizes shape = getSizes(b, side.tensor);
  AffineMap identity = b.getMultiDimIdentityMap(shape.size());
  shape.pop_back();
  // With nothing in its body it is a view, and needs no kernel.
  Value zero = buildNumber(b, b.getI32Type(), 0);
  Value zeros = buildIndexed(b, shape, {}, [&](ValueRange) { return zero; });
  Value sums = buildAccumulation(
      b, IndexedTensor{side.tensor, identity},
      {zeros, identity.dropResult(shape.size())}, [&](ValueRange x) {
        return arith::AddIOp::create(b, x[1],
                                     buildSteps(b, x[0], nullptr, isUnsigned));
      });
  return {sums, side.map.dropResult(shape.size())};
}

Value MatmulRewriter::correct(Value accumulators, IndexedTensor rowSums,
                              IndexedTensor columnSums) {
  SmallVector<IndexedTensor> inputs = {
      {accumulators, op.getIndexingMapsArray().back()}};
  if (loops.lhs.zeroPoint)
    inputs.append({get(loops.lhs.zeroPoint), columnSums});
  if (loops.rhs.zeroPoint)
    inputs.append({get(loops.rhs.zeroPoint), rowSums});
  if (inputs.size() == 1)
    return accumulators;
  AffineMap toLoops = inverseAndBroadcastProjectedPermutation(inputs[0].map);
  for (IndexedTensor &input : inputs)
    input.map = input.map.compose(toLoops);
  Value count = buildCast(b, buildIndex(b, sizes[loops.kLoop]), b.getI32Type());
  return buildIndexed(b, getSizes(b, accumulators), inputs, [&](ValueRange x) {
    ZeroPointTerm left, right;
    if (loops.lhs.zeroPoint)
      left = {x[1], x[2]};
    if (loops.rhs.zeroPoint)
      right = {x[x.size() - 2], x.back()};
    return correctForZeroPoints(b, x[0], left, right, count);
  });
}

void MatmulRewriter::run(bool hasConstantRhs) {
  // Products of 16-bit floats are exact in f32, on tensor cores too.
  bool staysNarrow = getOperandType(lookThrough(get(loops.lhs.values), true)) ==
                     getOperandType(lookThrough(get(loops.rhs.values), true));
  IndexedTensor lhs = lookThrough(get(loops.lhs.values), staysNarrow);
  IndexedTensor rhs = lookThrough(get(loops.rhs.values), staysNarrow);
  Type elementType = getOperandType(lhs) == getOperandType(rhs)
                         ? getOperandType(lhs)
                         : b.getF32Type();
  lhs = store(lhs, elementType);
  if (Value dequantized =
          hasConstantRhs ? dequantize(rhs, elementType) : nullptr)
    rhs.tensor = dequantized;
  else
    rhs = store(rhs, elementType);

  // Before the matmul, so that the correction can join its kernel.
  IndexedTensor rowSums, columnSums;
  if (loops.rhs.zeroPoint)
    rowSums = sumRows(lhs, loops.lhs.isUnsigned);
  if (loops.lhs.zeroPoint)
    columnSums = sumRows(rhs, loops.rhs.isUnsigned);
  Value accumulators = buildAccumulation(
      b, {lhs, rhs}, get(op.getDpsInitOperand(0)), [&](ValueRange x) -> Value {
        if (loops.isInteger) {
          Value left = buildSteps(b, x[0], nullptr, loops.lhs.isUnsigned);
          Value right = buildSteps(b, x[1], nullptr, loops.rhs.isUnsigned);
          return arith::AddIOp::create(b, x[2],
                                       arith::MulIOp::create(b, left, right));
        }
        Value left = buildCast(b, x[0], b.getF32Type());
        Value right = buildCast(b, x[1], b.getF32Type());
        return arith::AddFOp::create(b, x[2],
                                     arith::MulFOp::create(b, left, right));
      });
  op.getResult(0).replaceAllUsesWith(
      correct(accumulators, rowSums, columnSums));
}

namespace {
struct PrepareMatmulsPass
    : cuda::impl::PrepareMatmulsPassBase<PrepareMatmulsPass> {
  void runOnOperation() override {
    OriginAnalysis origins(getOperation());
    getOperation().walk([&](GenericOp op) {
      std::optional<MatchedMatmul> loops = matchMatmul(op);
      if (!loops || !getGPU(op))
        return;
      Operation *previous = op->getPrevNode();
      Block *block = op->getBlock();
      MatmulRewriter(op, *loops)
          .run(origins.lookup(loops->rhs.values->get()).isConstant);
      for (Operation &made : llvm::make_range(
               previous ? std::next(previous->getIterator()) : block->begin(),
               op->getIterator()))
        if (isa<GenericOp>(made))
          setGPU(&made, getGPU(op));
    });
    eraseDeadOps(getOperation());
  }
};
} // namespace

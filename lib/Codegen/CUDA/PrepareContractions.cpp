//===- PrepareContractions.cpp - Operands that tensor cores can read ------===//

#include "Contraction.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Common/Decoders.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Utils/Slices.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq::cuda {
#define GEN_PASS_DEF_PREPARECONTRACTIONSPASS
#include "qdq/Codegen/CUDA/Passes.h.inc"
} // namespace mlir::qdq::cuda

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;
using linalg::GenericOp;

namespace {
class ContractionRewriter {
public:
  ContractionRewriter(GenericOp op, const TiledContraction &loops)
      : op(op), loops(loops), b(op.getLoc(), op), sizes(getLoopSizes(b, op)),
        depth(b.getAffineDimExpr(loops.depthLoop)) {}

  void run(bool hasConstantRhs);

private:
  IndexedTensor get(OpOperand *operand) {
    return {operand->get(), op.getMatchingIndexingMap(operand)};
  }
  bool needsPadding(Type termType) const;
  IndexedTensor copy(IndexedTensor side, Type termType);
  IndexedTensor store(IndexedTensor side, Type termType);
  Value decode(IndexedTensor weight, Type termType);
  IndexedTensor sumRows(IndexedTensor side, bool isUnsigned);
  Value correct(Value product, IndexedTensor rowSums, IndexedTensor columnSums);

  GenericOp op;
  TiledContraction loops;
  ImplicitLocOpBuilder b;
  Sizes sizes;
  AffineExpr depth;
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

static Type getTermType(IndexedTensor side) {
  return getElementTypeOrSelf(side.tensor);
}

bool ContractionRewriter::needsPadding(Type termType) const {
  std::optional<int64_t> length = getConstantIntValue(sizes[loops.depthLoop]);
  return !length || isa<Value>(sizes[loops.depthLoop]) ||
         *length % countChunkTerms(termType) != 0;
}

IndexedTensor ContractionRewriter::copy(IndexedTensor side, Type termType) {
  SmallVector<unsigned> kept;
  Sizes shape;
  for (auto [loop, size] : llvm::enumerate(sizes))
    if (loop != loops.depthLoop && side.map.isFunctionOfDim(loop)) {
      kept.push_back(loop);
      shape.push_back(size);
    }
  kept.push_back(loops.depthLoop);
  Index length(b, buildIndex(b, sizes[loops.depthLoop]));
  shape.push_back(getAsOpFoldResult(length.roundUp(countChunkTerms(termType))));

  Value result = buildIndexed(b, shape, {}, [&](ValueRange) -> Value {
    SmallVector<Value> point(sizes.size());
    for (auto [axis, loop] : llvm::enumerate(kept))
      point[loop] = buildPosition(b, axis);
    Index place(b, point[loops.depthLoop]);
    if (needsPadding(termType))
      point[loops.depthLoop] = place.min(length - 1);
    Value term = side.tensor;
    if (isa<TensorType>(term.getType()))
      term = tensor::ExtractOp::create(
          b, term, *affine::expandAffineMap(b, b.getLoc(), side.map, point));
    term = buildCast(b, term, termType);
    return needsPadding(termType)
               ? arith::SelectOp::create(b, place < length, term,
                                         buildNumber(b, termType, 0))
               : term;
  });
  return {result, AffineMap::getMultiDimMapWithTargets(sizes.size(), kept,
                                                       b.getContext())};
}

IndexedTensor ContractionRewriter::store(IndexedTensor side, Type termType) {
  unsigned rank = side.map.getNumResults();
  if (rank == 0 || side.map.getResult(rank - 1) != depth ||
      side.map.dropResult(rank - 1).isFunctionOfDim(loops.depthLoop) ||
      getTensorType(side.tensor).isDynamicDim(rank - 1) ||
      side.tensor.getDefiningOp<tensor::EmptyOp>() ||
      getTermType(side) != termType || needsPadding(termType))
    side = copy(side, termType);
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

/// Null unless the kernel can decode the weight, in runs of `kLeastDecodedRun`.
Value ContractionRewriter::decode(IndexedTensor weight, Type termType) {
  std::optional<unsigned> axis =
      weight.map.getResultPosition(b.getAffineDimExpr(loops.columnLoop));
  int64_t length = getConstantIntValue(sizes[loops.depthLoop]).value_or(0);
  if (loops.isInteger || !axis || !loops.batchLoops.empty() ||
      getTermType(weight) != termType || needsPadding(termType) ||
      length == 0 || length % kLeastDecodedRun != 0)
    return nullptr;
  return cloneDecoder(b, weight.tensor, *axis, putColumnsFirst);
}

IndexedTensor ContractionRewriter::sumRows(IndexedTensor side,
                                           bool isUnsigned) {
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

/// sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * (sum(a) - n * za)
Value ContractionRewriter::correct(Value product, IndexedTensor rowSums,
                                   IndexedTensor columnSums) {
  SmallVector<IndexedTensor> inputs = {
      {product, op.getIndexingMapsArray().back()}};
  if (loops.lhs.zeroPoint)
    inputs.append({get(loops.lhs.zeroPoint), columnSums});
  if (loops.rhs.zeroPoint)
    inputs.append({get(loops.rhs.zeroPoint), rowSums});
  if (inputs.size() == 1)
    return product;
  AffineMap toLoops = inverseAndBroadcastProjectedPermutation(inputs[0].map);
  for (IndexedTensor &input : inputs)
    input.map = input.map.compose(toLoops);
  Value count =
      buildCast(b, buildIndex(b, sizes[loops.depthLoop]), b.getI32Type());
  return buildIndexed(b, getSizes(b, product), inputs, [&](ValueRange x) {
    auto subtractProduct = [&](Value from, Value lhs, Value rhs) -> Value {
      return arith::SubIOp::create(b, from, arith::MulIOp::create(b, lhs, rhs));
    };
    Value sum = subtractProduct(x[0], x[1], x[2]);
    return x.size() == 3
               ? sum
               : subtractProduct(sum, x[3], subtractProduct(x[4], count, x[1]));
  });
}

void ContractionRewriter::run(bool hasConstantRhs) {
  // Products of 16-bit floats are exact in f32, on tensor cores too.
  bool staysNarrow = getTermType(lookThrough(get(loops.lhs.values), true)) ==
                     getTermType(lookThrough(get(loops.rhs.values), true));
  IndexedTensor lhs = lookThrough(get(loops.lhs.values), staysNarrow);
  IndexedTensor rhs = lookThrough(get(loops.rhs.values), staysNarrow);
  Type termType =
      getTermType(lhs) == getTermType(rhs) ? getTermType(lhs) : b.getF32Type();
  lhs = store(lhs, termType);
  if (Value decoded = hasConstantRhs ? decode(rhs, termType) : nullptr)
    rhs.tensor = decoded;
  else
    rhs = store(rhs, termType);

  // Before the product, so that the correction can join its kernel.
  IndexedTensor rowSums, columnSums;
  if (loops.rhs.zeroPoint)
    rowSums = sumRows(lhs, loops.lhs.isUnsigned);
  if (loops.lhs.zeroPoint)
    columnSums = sumRows(rhs, loops.rhs.isUnsigned);
  Value product = buildAccumulation(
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
  op.getResult(0).replaceAllUsesWith(correct(product, rowSums, columnSums));
}

namespace {
struct PrepareContractionsPass
    : cuda::impl::PrepareContractionsPassBase<PrepareContractionsPass> {
  void runOnOperation() override {
    OriginAnalysis origins(getOperation());
    getOperation().walk([&](GenericOp op) {
      std::optional<TiledContraction> loops = matchContraction(op);
      if (!loops || !getGPU(op))
        return;
      Operation *previous = op->getPrevNode();
      Block *block = op->getBlock();
      ContractionRewriter(op, *loops)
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

//===- PrepareMatmuls.cpp - Operands that tensor cores can read -----------===//

#include "Float8.h"
#include "Fragments.h"
#include "MatmulBuilder.h"
#include "Widenings.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Emit/ZeroPoints.h"
#include "qdq/Codegen/IR/Reads.h"
#include "qdq/Codegen/IR/Softmax.h"
#include "qdq/Codegen/Transforms/Dequantizers.h"
#include "qdq/Codegen/Transforms/GpuBuilder.h"
#include "qdq/Codegen/Transforms/MatchMatmul.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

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
      : op(op), loops(loops), b(op), sizes(getLoopSizes(b, op)),
        loopK(b.getAffineDimExpr(loops.kLoop)) {}

  void run(bool hasConstantRhs);
  /// Flash attention reads its operands wherever they are.
  void prepareForAttention(bool multipliesValues);

private:
  IndexedTensor get(OpOperand *operand) {
    return {operand->get(), op.getMatchingIndexingMap(operand)};
  }
  IndexedTensor lookThrough(IndexedTensor side, bool widenings);
  bool haveSameSourceType();
  bool needsPadding(Type elementType) const;
  IndexedTensor leaveWindowsToLoader(IndexedTensor side, Type elementType);
  IndexedTensor copy(IndexedTensor side, Type elementType);
  IndexedTensor store(IndexedTensor side, Type elementType);
  IndexedTensor dequantize(IndexedTensor weight, Type elementType);
  IndexedTensor sumRows(IndexedTensor side, bool isUnsigned);
  IndexedTensor countSteps(MatchedMatmul::Side side);
  void multiplyCodesAsFloats();
  /// The sums start from `start`, or else from what those of `op` do.
  Value multiply(IndexedTensor lhs, IndexedTensor rhs, Value start = nullptr);
  bool multiplyFloat8(IndexedTensor lhs, IndexedTensor rhs);
  Value correct(Value accumulators, IndexedTensor rowSums,
                IndexedTensor columnSums);

  GenericOp op;
  MatchedMatmul loops;
  GpuBuilder b;
  Sizes sizes;
  AffineExpr loopK;
  bool isRagged = false;
};
} // namespace

static Type getOperandType(IndexedTensor side) {
  return getElementTypeOrSelf(side.tensor);
}

/// What a view reads, or a widening too if asked. The tensor is null if
/// `tensor` is neither.
static IndexedTensor getSource(Value tensor, bool widenings) {
  auto op = tensor.getDefiningOp<GenericOp>();
  if (!op || op.getNumDpsInputs() != 1 || !op.isAllParallelLoops() ||
      !isa<TensorType>(op.getInputs()[0].getType()))
    return {};
  Value element = op.getBody()->getTerminator()->getOperand(0);
  if (auto wide = element.getDefiningOp<arith::ExtFOp>(); wide && widenings)
    element = wide.getIn();
  if (element != op.getRegionInputArgs()[0])
    return {};
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  return {op.getInputs()[0],
          maps[0].compose(inverseAndBroadcastProjectedPermutation(maps[1]))};
}

/// Reads the source of views instead, and that of widenings too if asked.
IndexedTensor MatmulRewriter::lookThrough(IndexedTensor side, bool widenings) {
  while (true) {
    if (IndexedTensor source = getSource(side.tensor, widenings);
        source.tensor) {
      side = {source.tensor, source.map.compose(side.map)};
      continue;
    }
    auto reshape = side.tensor.getDefiningOp<tensor::ReshapeOp>();
    IndexedTensor narrow = reshape && widenings
                               ? getSource(reshape.getSource(), widenings)
                               : IndexedTensor();
    if (!narrow.tensor || !narrow.map.isIdentity())
      return side;
    side.tensor = buildReshape(b, narrow.tensor, getSizes(b, reshape));
  }
}

/// Products of 16-bit floats are exact in f32, on tensor cores too.
bool MatmulRewriter::haveSameSourceType() {
  return getOperandType(lookThrough(get(loops.lhs.values), true)) ==
         getOperandType(lookThrough(get(loops.rhs.values), true));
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

/// Whether `op` only picks elements by their positions, as im2col does.
static bool onlyGathers(GenericOp op) {
  auto picks = [](Operation *inner) {
    bool isArithmetic = isa<arith::ArithDialect>(inner->getDialect()) &&
                        !isa<FloatType>(inner->getResult(0).getType());
    return isArithmetic || isa<linalg::LinalgDialect, scf::SCFDialect,
                               tensor::TensorDialect>(inner->getDialect())
               ? WalkResult::advance()
               : WalkResult::interrupt();
  };
  return op && op->hasOneUse() && op.isAllParallelLoops() &&
         op.hasIndexSemantics() && op.getNumDpsInputs() == 0 &&
         !op->walk(picks).wasInterrupted();
}

/// If `side` is im2col, a producer of it that is not stored, which makes the
/// matmul an implicit GEMM. Else the tensor is null.
IndexedTensor MatmulRewriter::leaveWindowsToLoader(IndexedTensor side,
                                                   Type elementType) {
  auto reshape = side.tensor.getDefiningOp<tensor::ReshapeOp>();
  Value windows = reshape ? reshape.getSource() : side.tensor;
  unsigned rank = side.map.getNumResults();
  if (!onlyGathers(windows.getDefiningOp<GenericOp>()) ||
      getOperandType(side) != elementType || rank == 0 ||
      side.map.getResult(rank - 1) != loopK ||
      side.map.dropResult(rank - 1).isFunctionOfDim(loops.kLoop))
    return {};
  Sizes from = getSizes(b, windows), to = getSizes(b, side.tensor);
  if (from.size() < rank || !llvm::equal(ArrayRef(from).take_front(rank - 1),
                                         ArrayRef(to).drop_back(), isSameSize))
    return {};
  ArrayRef<int64_t> merged =
      getTensorType(windows).getShape().drop_front(rank - 1);
  if (ShapedType::isDynamicShape(merged) || llvm::product_of(merged) == 0 ||
      llvm::product_of(merged) != getTensorType(side.tensor).getShape().back())
    return {};

  if (reshape) {
    SmallVector<AffineExpr> axes(b.getMultiDimIdentityMap(rank).getResults());
    AffineExpr flat = axes.pop_back_val();
    for (auto [size, stride] : llvm::zip_equal(merged, computeStrides(merged)))
      axes.push_back(flat.floorDiv(stride) % size);
    side.tensor = buildIndexed(
        b, to,
        IndexedTensor{windows, AffineMap::get(rank, 0, axes, b.getContext())},
        [](ValueRange x) { return x[0]; });
  }
  isRagged = merged.back() % countChunkElements(elementType) != 0 ||
             transposes(windows.getDefiningOp<GenericOp>());
  return needsPadding(elementType) ? copy(side, elementType) : side;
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

/// The tensor is null unless the kernel can dequantize the weight, in runs of
/// `kLeastDequantizedRun`.
IndexedTensor MatmulRewriter::dequantize(IndexedTensor weight,
                                         Type elementType) {
  std::optional<unsigned> axis =
      weight.map.getResultPosition(b.getAffineDimExpr(loops.nLoop));
  int64_t length = getConstantIntValue(sizes[loops.kLoop]).value_or(0);
  if (loops.isInteger || !axis || !loops.batchLoops.empty() ||
      getOperandType(weight) != elementType || needsPadding(elementType) ||
      length == 0 || length % kLeastDequantizedRun != 0)
    return {};
  AffineMap matrix = b.getMultiDimIdentityMap(sizes.size())
                         .getSubMap({loops.nLoop, loops.kLoop});
  if (Value fragments = buildFragments(
          b,
          {weight.tensor,
           weight.map.compose(inverseAndBroadcastProjectedPermutation(matrix))},
          {getTensorType(weight.tensor).getDimSize(*axis), length}))
    return {fragments, matrix};
  return {cloneDequantizer(b, weight.tensor, *axis, putColumnsFirst),
          weight.map};
}

IndexedTensor MatmulRewriter::sumRows(IndexedTensor side, bool isUnsigned) {
  Sizes shape = getSizes(b, side.tensor);
  AffineMap identity = b.getMultiDimIdentityMap(shape.size());
  shape.pop_back();
  Value zeros = buildUniformTensor(b, shape, buildNumber(b, b.getI32Type(), 0));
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

Value MatmulRewriter::multiply(IndexedTensor lhs, IndexedTensor rhs,
                               Value start) {
  IndexedTensor init = get(op.getDpsInitOperand(0));
  Value accumulators = buildAccumulation(
      b, {lhs, rhs}, {start ? start : init.tensor, init.map},
      [&](ValueRange x) -> Value {
        if (loops.isInteger) {
          Value left = buildSteps(b, x[0], nullptr, loops.lhs.isUnsigned);
          Value right = buildSteps(b, x[1], nullptr, loops.rhs.isUnsigned);
          return arith::AddIOp::create(b, x[2],
                                       arith::MulIOp::create(b, left, right));
        }
        auto widen = [&](Value element) -> Value {
          if (!element.getType().isInteger())
            return buildCast(b, element, b.getF32Type());
          Value float8 = arith::BitcastOp::create(
              b, b.getType<Float8E4M3FNType>(), element);
          return arith::ExtFOp::create(b, b.getF32Type(), float8);
        };
        Value left = widen(x[0]), right = widen(x[1]);
        return arith::AddFOp::create(b, x[2],
                                     arith::MulFOp::create(b, left, right));
      });
  if (isRagged)
    accumulators.getDefiningOp()->setDiscardableAttr(kRaggedAttrName,
                                                     b.getUnitAttr());
  return accumulators;
}

/// If both sides are decoded from FP8, multiplies the codes and scales the
/// sums.
bool MatmulRewriter::multiplyFloat8(IndexedTensor lhs, IndexedTensor rhs) {
  Value start = getFilling(op.getOutputs()[0]);
  if (loops.isInteger || !start || !matchPattern(start, m_AnyZeroFloat()))
    return false;
  std::optional<Float8Factor> left = Float8Factor::match(lhs, loops.kLoop),
                              right = Float8Factor::match(rhs, loops.kLoop);
  if (!left || !right)
    return false;
  lhs = store(lookThrough(left->codes, false), b.getI8Type());
  Value sums =
      multiply(lhs, store(lookThrough(right->codes, false), b.getI8Type()));
  SmallVector<IndexedTensor> inputs = {
      {sums, op.getIndexingMapsArray().back()}, left->scale, right->scale};
  AffineMap toLoops = inverseAndBroadcastProjectedPermutation(inputs[0].map);
  for (IndexedTensor &input : inputs)
    input.map = input.map.compose(toLoops);
  op.getResult(0).replaceAllUsesWith(
      buildIndexed(b, getSizes(b, sums), inputs, [&](ValueRange x) {
        return arith::MulFOp::create(b, arith::MulFOp::create(b, x[0], x[1]),
                                     x[2]);
      }));
  return true;
}

void MatmulRewriter::run(bool hasConstantRhs) {
  bool staysNarrow = haveSameSourceType();
  IndexedTensor lhs = lookThrough(get(loops.lhs.values), staysNarrow);
  IndexedTensor rhs = lookThrough(get(loops.rhs.values), staysNarrow);
  if (multiplyFloat8(lhs, rhs))
    return;
  if (Type narrow = findWidenedType(lhs.tensor);
      narrow && narrow == findWidenedType(rhs.tensor))
    for (IndexedTensor *side : {&lhs, &rhs})
      side->tensor = buildUnwidened(side->tensor, narrow);
  Type elementType = getOperandType(lhs) == getOperandType(rhs)
                         ? getOperandType(lhs)
                         : b.getF32Type();
  // The sums of the rows would read the windows a second time.
  IndexedTensor windows = hasConstantRhs && !loops.rhs.zeroPoint
                              ? leaveWindowsToLoader(lhs, elementType)
                              : IndexedTensor();
  lhs = windows.tensor ? windows : store(lhs, elementType);
  IndexedTensor dequantized =
      hasConstantRhs ? dequantize(rhs, elementType) : IndexedTensor();
  // A weight that is an argument may come with its dequantizer marked.
  if (Operation *producer = rhs.tensor.getDefiningOp();
      producer && producer->hasAttr(kDequantizesAttrName))
    dequantized = rhs;
  rhs = dequantized.tensor ? dequantized : store(rhs, elementType);

  // Before the matmul, so that the correction can join its kernel.
  IndexedTensor rowSums, columnSums;
  if (loops.rhs.zeroPoint)
    rowSums = sumRows(lhs, loops.lhs.isUnsigned);
  if (loops.lhs.zeroPoint)
    columnSums = sumRows(rhs, loops.rhs.isUnsigned);
  op.getResult(0).replaceAllUsesWith(
      correct(multiply(lhs, rhs), rowSums, columnSums));
}

/// The codes less their zero point, in f16, which holds them exactly.
IndexedTensor MatmulRewriter::countSteps(MatchedMatmul::Side side) {
  IndexedTensor codes = get(side.values);
  // The source may have repeated heads once.
  if (!side.zeroPoint || get(side.zeroPoint).map.isConstant())
    codes = lookThrough(codes, /*widenings=*/false);
  SmallVector<IndexedTensor> inputs = {
      {codes.tensor, b.getMultiDimIdentityMap(codes.map.getNumResults())}};
  if (side.zeroPoint) {
    IndexedTensor zero = get(side.zeroPoint);
    zero.map = zero.map.isConstant()
                   ? AffineMap::get(codes.map.getNumResults(), 0,
                                    zero.map.getResults(), b.getContext())
                   : zero.map.compose(
                         inverseAndBroadcastProjectedPermutation(codes.map));
    inputs.push_back(zero);
  }
  Value steps =
      buildIndexed(b, getSizes(b, codes.tensor), inputs, [&](ValueRange x) {
        return arith::SIToFPOp::create(
            b, b.getF16Type(),
            buildSteps(b, x[0], side.zeroPoint ? x[1] : nullptr,
                       side.isUnsigned));
      });
  return {steps, codes.map};
}

/// Sums of whole numbers are exact in f32 up to 2^24, which no score reaches.
void MatmulRewriter::multiplyCodesAsFloats() {
  IndexedTensor lhs = countSteps(loops.lhs), rhs = countSteps(loops.rhs);
  Value start = op.getOutputs()[0];
  Sizes shape = getSizes(b, start);
  loops.isInteger = false;
  Value sums =
      multiply(lhs, rhs,
               buildUniformTensor(b, shape, buildNumber(b, b.getF32Type(), 0)));
  op.getResult(0).replaceAllUsesWith(
      buildElementwise(b, shape, {sums, start}, [&](ValueRange x) {
        return arith::AddIOp::create(
            b, arith::FPToSIOp::create(b, b.getI32Type(), x[0]), x[1]);
      }));
}

void MatmulRewriter::prepareForAttention(bool multipliesValues) {
  // Should the fusion be refused, a GEMM reads them so too.
  isRagged = true;
  if (loops.isInteger)
    return multiplyCodesAsFloats();
  bool staysNarrow = multipliesValues || haveSameSourceType();
  IndexedTensor lhs = lookThrough(get(loops.lhs.values), staysNarrow);
  IndexedTensor rhs = lookThrough(get(loops.rhs.values), staysNarrow);
  op.getResult(0).replaceAllUsesWith(multiply(lhs, rhs));
}

/// The matmul from which elementwise ops compute `scores`, or null.
static GenericOp findScores(Value scores, unsigned depth = 0) {
  constexpr unsigned kMostSteps = 8;
  auto op = scores.getDefiningOp<GenericOp>();
  if (!op || depth > kMostSteps)
    return nullptr;
  if (matchMatmul(op))
    return op;
  for (Value input : op.isAllParallelLoops() ? op.getInputs() : ValueRange())
    if (GenericOp found = findScores(input, depth + 1))
      return found;
  return nullptr;
}

/// Whether only one matmul needs the weights whole. Those that are also a
/// result are in memory anyway.
static bool staysInAttention(const Softmax &softmax, Value weights) {
  auto isGeneric = llvm::IsaPred<GenericOp>;
  return weights.hasOneUse() &&
         (softmax.isQuantized
              ? llvm::all_of(softmax.normalize->getUsers(), isGeneric)
              : softmax.normalize->hasOneUse());
}

/// The two matmuls of each attention, and whether each is the second.
static DenseMap<Operation *, bool>
findAttention(ModuleOp module, const OriginAnalysis &origins) {
  DenseMap<Operation *, bool> found;
  auto fits = [&](GenericOp op, unsigned MatmulLoops::*headLoop) {
    MatchedMatmul matmul = *matchMatmul(op);
    int64_t width = op.getStaticLoopRanges()[matmul.*headLoop];
    return !origins.lookup(matmul.rhs.values->get()).isConstant &&
           (!matmul.isInteger || (width > 0 && width <= kMostHeadWidth));
  };
  module.walk([&](GenericOp op) {
    std::optional<MatchedMatmul> matmul = matchMatmul(op);
    if (!matmul || !fits(op, &MatmulLoops::nLoop))
      return;
    Value weights = matmul->lhs.values->get();
    std::optional<Softmax> softmax = Softmax::match(weights);
    GenericOp scores = softmax ? findScores(softmax->scores) : nullptr;
    if (!scores || !fits(scores, &MatmulLoops::kLoop) ||
        !staysInAttention(*softmax, weights))
      return;
    found[scores] = false;
    found[op] = true;
  });
  return found;
}

namespace {
struct PrepareMatmulsPass
    : cuda::impl::PrepareMatmulsPassBase<PrepareMatmulsPass> {
  void runOnOperation() override {
    OriginAnalysis origins(getOperation());
    DenseMap<Operation *, bool> attention =
        findAttention(getOperation(), origins);
    getOperation().walk([&](GenericOp op) {
      std::optional<MatchedMatmul> loops = matchMatmul(op);
      if (!loops || !getGPU(op))
        return;
      MatmulRewriter rewriter(op, *loops);
      if (attention.contains(op))
        rewriter.prepareForAttention(attention[op]);
      else
        rewriter.run(origins.lookup(loops->rhs.values->get()).isConstant);
    });
    eraseDeadOps(getOperation());
  }
};
} // namespace

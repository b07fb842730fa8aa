//===- NaNRows.cpp - NaN where codes cannot hold it -----------------------===//
//
// The marks of a tensor broadcast to it, and are NaN for its spoiled rows and 0
// for the others. Looking for such rows takes floats in memory, which a chain
// of quantized layers never has. So along a chain, the marks of the first
// layer's input are passed on.
//
//===----------------------------------------------------------------------===//

#include "NaNRows.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

using namespace mlir;
using namespace mlir::qdq;

/// How many ops a trace goes back, which bounds the stack.
static constexpr unsigned kLongestTrace = 32;

namespace {
using Axes = llvm::SmallSetVector<int64_t, 4>;

class RowMarker {
public:
  explicit RowMarker(const OriginAnalysis &origins) : origins(origins) {}

  RowParams buildParams(FakeQuantOp op, const Axes &summed);

private:
  /// The marks of a tensor that is finite elsewhere; null if they are unknown.
  Value trace(Value tensor, unsigned depth);
  Value traceOperands(Operation *op, unsigned depth);
  /// The operands that are tensors, and depend on an input.
  SmallVector<OpOperand *> getActivations(Operation *op) const;

  const OriginAnalysis &origins;
  DenseMap<Value, Value> known;
};
} // namespace

static bool isConstantAlong(Value marks, int64_t axis) {
  return getTensorType(marks).getDimSize(axis) == 1;
}

/// Whether each place of `input` that `marks` tell apart is the same place of
/// the result, and reaches no other.
static bool keepsMarks(Operation *op, OpOperand *input, Value marks) {
  auto holdsForVaryingAxes = [&](function_ref<bool(int64_t)> keeps) {
    return llvm::all_of(llvm::seq(getTensorType(marks).getRank()),
                        [&](int64_t axis) {
                          return isConstantAlong(marks, axis) || keeps(axis);
                        });
  };
  if (auto rotation = dyn_cast<RotateOp>(op))
    return isConstantAlong(marks, rotation.getAxis());
  if (auto role = dyn_cast<ContractionRole>(op))
    if (std::optional<Contraction> product = role.getContraction())
      return product->lhs.operand == input &&
             holdsForVaryingAxes([&](int64_t axis) {
               return product->lhs.map.getResult(axis) ==
                      product->resultMap.getResult(axis);
             });
  if (auto role = dyn_cast<ConvolutionRole>(op))
    if (std::optional<Convolution> conv = role.getConvolution())
      return conv->input == input && holdsForVaryingAxes([&](int64_t axis) {
               return conv->shape.hasBatch() && conv->inputOrder[axis] == 0 &&
                      conv->resultOrder[axis] == 0;
             });
  if (auto role = dyn_cast<PoolingRole>(op))
    if (std::optional<Pooling> pooling = role.getPooling())
      return holdsForVaryingAxes([&](int64_t axis) {
        return axis + pooling->shape.axes.size() <
               pooling->shape.resultSizes.size();
      });
  auto role = dyn_cast<PointwiseRole>(op);
  return isImplicitCast(op) || (role && role.onlyPassesNaN());
}

SmallVector<OpOperand *> RowMarker::getActivations(Operation *op) const {
  auto destined = dyn_cast<DestinationStyleOpInterface>(op);
  SmallVector<OpOperand *> activations;
  for (OpOperand &operand : op->getOpOperands()) {
    // A pointwise op takes only sizes from its destination.
    bool isUnread = destined && destined.isDpsInit(&operand) &&
                    isa<PointwiseRole>(op) &&
                    cast<PointwiseRole>(op).onlyPassesNaN();
    Type type = operand.get().getType();
    if (!isUnread && !type.isIndex() && !origins.lookup(operand.get()).isWeight)
      activations.push_back(&operand);
  }
  return activations;
}

Value RowMarker::traceOperands(Operation *op, unsigned depth) {
  llvm::SmallSetVector<Value, 2> found;
  int64_t rank = getTensorType(op->getResult(0)).getRank();
  for (OpOperand *input : getActivations(op)) {
    Value marks = trace(input->get(), depth + 1);
    if (!marks || getTensorType(marks).getRank() != rank ||
        !keepsMarks(op, input, marks))
      return nullptr;
    found.insert(marks);
  }
  if (found.size() <= 1)
    return found.empty() ? nullptr : found[0];
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Sizes sizes(rank, b.getIndexAttr(1));
  for (Value marks : found)
    for (int64_t axis : llvm::seq(rank))
      if (!isConstantAlong(marks, axis))
        sizes[axis] = getSizes(b, marks)[axis];
  return buildElementwise(b, sizes, found.getArrayRef(), [&](ValueRange x) {
    Scalar sum(b, x[0]);
    for (Value other : x.drop_front())
      sum = sum + Scalar(b, other);
    return sum;
  });
}

Value RowMarker::trace(Value tensor, unsigned depth) {
  if (auto found = known.find(tensor); found != known.end())
    return found->second;
  Operation *op = tensor.getDefiningOp();
  // An f16 overflows at numbers that are quite ordinary.
  Type type = getFloatType(tensor);
  if (!op || op->getResult(0) != tensor || depth == kLongestTrace || !type ||
      type.isF16() || !isa<RankedTensorType>(tensor.getType()))
    return nullptr;
  Value marks = traceOperands(op, depth);
  return known[tensor] = marks;
}

/// A format without a scale saturates by definition, and so takes infinity.
static Value buildMarks(ImplicitLocOpBuilder &b, Value tensor,
                        ArrayRef<int64_t> axes, bool takesInfinity) {
  constexpr double kBitsOfInfinity = 0x7F800000;
  auto keepGreatest = [&](Value terms, ArrayRef<int64_t> along) {
    return buildReduction(b, terms, along, Scalar::integer(b, 0),
                          [&](ValueRange x) {
                            Scalar bits(b, x[0]);
                            if (!x[0].getType().isInteger())
                              bits = bits.toReal().abs().toBits();
                            return arith::MaxSIOp::create(b, x[1], bits);
                          });
  };
  // One axis first, so that threads can share a single image.
  Value greatest = keepGreatest(tensor, axes.take_front());
  if (axes.size() > 1)
    greatest = keepGreatest(greatest, axes.drop_front());
  return buildElementwise(
      b, getSizes(b, greatest), greatest, [&](ValueRange x) {
        return (Scalar(b, x[0]) < kBitsOfInfinity + takesInfinity)
            .select(0, NAN);
      });
}

RowParams RowMarker::buildParams(FakeQuantOp op, const Axes &summed) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value marks = trace(op.getInput(), 0);
  if (!marks || !llvm::all_of(summed, [&](int64_t axis) {
        return isConstantAlong(marks, axis);
      }))
    marks = buildMarks(b, op.getInput(), summed.getArrayRef(),
                       op.getFormat().getTraits().scaling == Scaling::None);
  // A scale that is taken from the data puts no bound on what follows.
  auto chosen = op.getScale().getDefiningOp<ChooseParamsOp>();
  if (!chosen || chosen.getInput() != op.getInput())
    known[op] = marks;

  int64_t rank = op.getType().getRank();
  SmallVector<int64_t> block(rank, kWholeAxis);
  Sizes sizes(rank, b.getIndexAttr(1));
  SmallVector<int64_t> formerLengths;
  if (op.getBlockAttr()) {
    block = formerLengths = llvm::to_vector(op.getBlockAttr().asArrayRef());
    sizes = getSizes(b, op.getScale());
  }
  for (int64_t axis : llvm::seq(rank)) {
    if (!isConstantAlong(marks, axis)) {
      block[axis] = 1;
      sizes[axis] = getSizes(b, op.getInput())[axis];
    } else if (op.getBlockAttr()) {
      formerLengths[axis] = block[axis] == kWholeAxis ? kWholeAxis : 1;
    }
  }
  AffineMap toFormer = getBlockMap(b, rank, ArrayRef(formerLengths));
  IndexedTensor byRow{marks, getBroadcastMap(marks, rank)};
  Value scale = buildIndexed(
      b, sizes, {{op.getScale(), toFormer}, byRow},
      [&](ValueRange x) { return Scalar(b, x[0]) + Scalar(b, x[1]); });
  // The marks only give it their device: a single number may be on the CPU.
  Value zeroPoint = op.getZeroPoint();
  if (zeroPoint)
    zeroPoint = buildIndexed(b, sizes, {{zeroPoint, toFormer}, byRow},
                             [](ValueRange x) { return x[0]; });
  return {scale, zeroPoint, b.getDenseI64ArrayAttr(block)};
}

/// Adds the axes that the layers which read `tensor` sum over. For a
/// convolution those are all but the batch, and for a lookup the row.
static void findSummedAxes(Value tensor, Axes &axes) {
  int64_t rank = getTensorType(tensor).getRank();
  for (OpOperand &use : tensor.getUses()) {
    Operation *user = use.getOwner();
    if (isa<TransferOp>(user) || isImplicitCast(user)) {
      findSummedAxes(user->getResult(0), axes);
      continue;
    }
    if (auto role = dyn_cast<ContractionRole>(user))
      if (std::optional<Contraction> product = role.getContraction())
        for (Factor factor : {product->lhs, product->rhs})
          for (int64_t axis : llvm::seq(factor.operand == &use ? rank : 0))
            if (product->isSummed(factor.map.getResult(axis)))
              axes.insert(axis);
    if (auto role = dyn_cast<LookupRole>(user); role && role.getTable() == &use)
      axes.insert(rank - 1);
    if (auto role = dyn_cast<ConvolutionRole>(user))
      if (std::optional<Convolution> conv = role.getConvolution())
        for (int64_t axis : llvm::seq(rank))
          if (conv->weight == &use ||
              (conv->input == &use &&
               (!conv->shape.hasBatch() || conv->inputOrder[axis] != 0)))
            axes.insert(axis);
  }
}

DenseMap<Operation *, RowParams>
qdq::buildRowParams(ModuleOp module, const OriginAnalysis &origins) {
  DenseMap<Operation *, RowParams> params;
  RowMarker marker(origins);
  module.walk([&](FakeQuantOp op) {
    // Blocks that choose their own scales get NaN for one.
    auto chosen = op.getScale().getDefiningOp<ChooseParamsOp>();
    if (origins.lookup(op.getInput()).isWeight || !hasCodes(op.getFormat()) ||
        (chosen && chosen.getInput() == op.getInput() &&
         chosen.getBlockAttr() &&
         op.getFormat().getTraits().scaling != Scaling::None))
      return;
    Axes summed;
    findSummedAxes(op, summed);
    params[op] = summed.empty() ? RowParams() : marker.buildParams(op, summed);
  });
  return params;
}

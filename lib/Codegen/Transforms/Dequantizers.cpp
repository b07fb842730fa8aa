//===- Dequantizers.cpp - Weights that stay small in memory ---------------===//

#include "qdq/Codegen/Transforms/Dequantizers.h"
#include "qdq/Codegen/IR/Kernel.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

/// More ops than this are no dequantizer.
static constexpr unsigned kMostSteps = 8;

static bool isTable(Value tensor) {
  if (auto transfer = tensor.getDefiningOp<TransferOp>())
    tensor = transfer.getInput();
  return tensor.getDefiningOp<arith::ConstantOp>() &&
         getTensorType(tensor).getNumElements() <= kMostTableEntries;
}

/// The op that makes `tensor`, if it only computes from its operands and from
/// constant tables, and so may run past the last column.
static GenericOp getStep(Value tensor) {
  auto op = tensor.getDefiningOp<GenericOp>();
  if (!op || op.getNumDpsInputs() == 0 ||
      !op.getIndexingMapsArray().back().isIdentity() ||
      op.payloadUsesValueFromOperand(op.getDpsInitOperand(0)))
    return nullptr;
  auto isPlain = [](Operation &inner) {
    if (auto read = dyn_cast<tensor::ExtractOp>(inner))
      return isTable(read.getTensor());
    return inner.getNumRegions() == 0 && isMemoryEffectFree(&inner);
  };
  return llvm::all_of(*op.getBody(), isPlain) ? op : nullptr;
}

/// The axis of an operand that follows `loop`; nothing if none does, and
/// failure if more than that depends on the loop.
static FailureOr<std::optional<unsigned>> findAxis(AffineMap map,
                                                   unsigned loop) {
  std::optional<unsigned> axis =
      map.getResultPosition(getAffineDimExpr(loop, map.getContext()));
  if ((axis ? map.dropResult(*axis) : map).isFunctionOfDim(loop))
    return failure();
  return axis;
}

/// The bytes of the tensors that `tensor` is dequantized from.
static FailureOr<int64_t> countSourceBytes(Value tensor, unsigned axis,
                                           unsigned &numSteps) {
  if (!getTensorType(tensor).hasStaticShape())
    return failure();
  GenericOp op = getStep(tensor);
  if (!op)
    return countTensorBytes(tensor);
  if (++numSteps > kMostSteps)
    return failure();
  int64_t total = 0;
  for (OpOperand *input : op.getDpsInputOperands()) {
    auto inner = findAxis(op.getMatchingIndexingMap(input), axis);
    FailureOr<int64_t> bytes = 0;
    if (succeeded(inner) && *inner)
      bytes = countSourceBytes(input->get(), **inner, numSteps);
    if (failed(inner) || failed(bytes))
      return failure();
    total += *bytes;
  }
  return total;
}

static Value cloneSteps(ImplicitLocOpBuilder &b, GenericOp op, unsigned loop,
                        RearrangeFn rearrange) {
  SmallVector<Value> operands = op->getOperands();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (auto [input, map] : llvm::zip(
           MutableArrayRef(operands).take_front(op.getNumDpsInputs()), maps)) {
    std::optional<unsigned> axis = *findAxis(map, loop);
    if (!axis)
      continue;
    if (GenericOp inner = getStep(input)) {
      input = cloneSteps(b, inner, *axis, rearrange);
      continue;
    }
    IndexedTensor source = rearrange(b, {input, map}, *axis);
    if (source.tensor != input)
      source.tensor.getDefiningOp()->setDiscardableAttr(kRepacksAttrName,
                                                        b.getUnitAttr());
    input = source.tensor;
    map = source.map;
  }
  auto copy = cast<GenericOp>(b.clone(*op));
  copy->setOperands(operands);
  copy.setIndexingMapsAttr(b.getAffineMapArrayAttr(maps));
  copy->setDiscardableAttr(kDequantizesAttrName, b.getUnitAttr());
  return copy.getResult(0);
}

Value qdq::cloneDequantizer(ImplicitLocOpBuilder &b, Value weight,
                            unsigned columnAxis, RearrangeFn rearrange) {
  unsigned numSteps = 0;
  FailureOr<int64_t> bytes = countSourceBytes(weight, columnAxis, numSteps);
  // A 16-bit weight that is only cast is faster as a packed copy.
  if (failed(bytes) || numSteps == 0 ||
      *bytes >= 2 * getTensorType(weight).getNumElements())
    return nullptr;
  return cloneSteps(b, getStep(weight), columnAxis, rearrange);
}

std::optional<Dequantized> qdq::matchDequantized(IndexedTensor factor) {
  auto op = factor.tensor.getDefiningOp<GenericOp>();
  if (!op || !op.getIndexingMapsArray().back().isIdentity() ||
      !op.isAllParallelLoops())
    return std::nullopt;
  auto asInput = [&](Value element) -> IndexedTensor {
    for (OpOperand *input : op.getDpsInputOperands())
      if (op.getMatchingBlockArgument(input) == element &&
          isa<TensorType>(input->get().getType()))
        return {input->get(),
                op.getMatchingIndexingMap(input).compose(factor.map)};
    return {};
  };
  Value real = op.getBody()->getTerminator()->getOperand(0), steps, scale,
        zeroPoint, code;
  if (auto rounded = real.getDefiningOp<arith::TruncFOp>())
    real = rounded.getIn();
  using matchers::m_Any;
  if (!real.getType().isF32() ||
      !matchPattern(real,
                    m_Op<arith::MulFOp>(m_Op<arith::SIToFPOp>(m_Any(&steps)),
                                        m_Any(&scale))))
    return std::nullopt;
  if (auto difference = steps.getDefiningOp<arith::SubIOp>()) {
    steps = difference.getLhs();
    zeroPoint = difference.getRhs();
  }
  bool isUnsigned = matchPattern(steps, m_Op<arith::ExtUIOp>(m_Any(&code)));
  if (!isUnsigned && !matchPattern(steps, m_Op<arith::ExtSIOp>(m_Any(&code))))
    return std::nullopt;
  Dequantized found{asInput(code), asInput(zeroPoint), asInput(scale),
                    isUnsigned};
  if (!code.getType().isInteger(8) || !found.codes.tensor ||
      !found.scale.tensor || (zeroPoint && !found.zeroPoint.tensor))
    return std::nullopt;
  return found;
}

bool qdq::hasSignedNibbles(Value codes) {
  auto op = codes.getDefiningOp<GenericOp>();
  APInt shift;
  Value word;
  return op &&
         matchPattern(op.getBody()->getTerminator()->getOperand(0),
                      m_Op<arith::TruncIOp>(m_Op<arith::ShRSIOp>(
                          matchers::m_Any(&word), m_ConstantInt(&shift)))) &&
         word.getType().isInteger(32) && shift == 28;
}

Value qdq::skipWidening(Value scales) {
  auto op = scales.getDefiningOp<GenericOp>();
  if (!op || op.getNumDpsInputs() != 1 ||
      !getElementTypeOrSelf(op.getInputs()[0]).isBF16() ||
      !llvm::all_of(op.getIndexingMapsArray(),
                    [](AffineMap map) { return map.isIdentity(); }) ||
      !llvm::hasSingleElement(op.getBody()->without_terminator()) ||
      !isa<arith::ExtFOp>(op.getBody()->front()))
    return scales;
  return op.getInputs()[0];
}

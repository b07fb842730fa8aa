//===- Roles.cpp - What quantization asks of an op ------------------------===//

#include "qdq/Interfaces/Roles.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;

#include "qdq/Interfaces/Roles.cpp.inc"

void qdq::registerRoles(DialectRegistry &registry) {
  registerAtenRoles(registry);
  registerCoreRoles(registry);
  registerLinalgRoles(registry);
  registerTosaRoles(registry);
}

void qdq::decomposeComposite(CompositeRole op) {
  Operation *before = op->getPrevNode();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value result = op.decompose(b);
  for (Operation *part = op->getPrevNode(); part != before;
       part = part->getPrevNode())
    if (part->getDialect() == op->getDialect() && !isImplicitCast(part))
      part->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  op->getResult(0).replaceAllUsesWith(result);
  op->erase();
}

Operation *qdq::rebuildContraction(ContractionRole op,
                                   const Contraction &contraction,
                                   ArrayRef<IndexedTensor> factors) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Type type = getFloatType(op->getResult(0));
  Value zeros = buildFilled(b, getResultSizes(b, op, contraction),
                            buildNumber(b, type, 0));
  Value product = buildAccumulation(
      b, factors, {zeros, contraction.resultMap}, [&](ValueRange x) {
        Value lhs = buildFloatCast(b, x[0], type);
        Value rhs = buildFloatCast(b, x[1], type);
        return arith::AddFOp::create(b, x[2],
                                     arith::MulFOp::create(b, lhs, rhs));
      });
  for (StringRef name : {kModuleAttrName, kDeviceAttrName})
    if (Attribute value = op->getDiscardableAttr(name))
      product.getDefiningOp()->setDiscardableAttr(name, value);
  op->getResult(0).replaceAllUsesWith(op.buildFromProduct(b, product));
  op->erase();
  return product.getDefiningOp();
}

Sizes qdq::getResultSizes(ImplicitLocOpBuilder &b, Operation *op,
                          const Contraction &contraction) {
  Sizes sizes = getSizes(b, op->getResult(0));
  // A size that the op does not state can only be read off its factors.
  for (auto [size, loop] :
       llvm::zip_equal(sizes, contraction.resultMap.getResults())) {
    auto value = dyn_cast<Value>(size);
    auto dim = value ? value.getDefiningOp<tensor::DimOp>() : nullptr;
    if (!dim || dim.getSource().getDefiningOp() != op)
      continue;
    for (Factor factor : {contraction.lhs, contraction.rhs})
      if (std::optional<unsigned> axis = factor.map.getResultPosition(loop))
        size = buildIndex(b, getSize(b, factor.operand->get(), *axis));
    dim.erase();
  }
  return sizes;
}

ConvolutionShape qdq::completeShape(ImplicitLocOpBuilder &b, Operation *op,
                                    const Convolution &conv) {
  ConvolutionShape shape = conv.shape;
  for (auto [axis, size] : llvm::enumerate(shape.resultSizes)) {
    if (size)
      continue;
    size = buildIndex(
        b, axis == 0 && shape.hasBatch()
               ? getSize(b, conv.input->get(), conv.inputOrder.find(0))
               : getSize(b, op->getResult(0), conv.resultOrder.find(axis)));
  }
  return shape;
}

Value qdq::buildFromOrderedSums(ImplicitLocOpBuilder &b, ConvolutionRole op,
                                const Convolution &conv, Value sums) {
  return op.buildFromSums(
      b, conv.resultOrder.buildFromStandard(
             b, sums, getTensorType(op->getResult(0)).getShape()));
}

/// The number of elements behind each axis; dynamic if that is not known.
static SmallVector<int64_t> getStrides(ArrayRef<int64_t> shape) {
  SmallVector<int64_t> strides(shape.size());
  SaturatedInteger stride = SaturatedInteger::wrap(1);
  for (size_t axis : llvm::reverse(llvm::seq(shape.size()))) {
    strides[axis] = stride.asInteger();
    stride = stride * SaturatedInteger::wrap(shape[axis]);
  }
  return strides;
}

std::optional<int64_t> Contraction::getSummedAxis(const Factor &factor) const {
  SmallVector<int64_t> axes;
  for (auto [axis, loop] : llvm::enumerate(factor.map.getResults()))
    if (isSummed(loop))
      axes.push_back(axis);
  if (axes.size() != 1 ||
      getTensorType(factor.operand->get()).getDimSize(axes[0]) <= 0)
    return std::nullopt;
  return axes[0];
}

std::optional<View> View::ofReshape(Value source, Value result) {
  auto from = dyn_cast<RankedTensorType>(source.getType());
  auto to = dyn_cast<RankedTensorType>(result.getType());
  if (!from || !to)
    return std::nullopt;
  View view{source, {}};
  SmallVector<int64_t> strides = getStrides(to.getShape());
  for (auto [size, stride] :
       llvm::zip_equal(from.getShape(), getStrides(from.getShape()))) {
    std::optional<unsigned> &found = view.axes.emplace_back();
    for (unsigned axis : llvm::seq<unsigned>(strides.size()))
      if (ShapedType::isStatic(size) && ShapedType::isStatic(stride) &&
          size == to.getDimSize(axis) && stride == strides[axis])
        found = axis;
  }
  return view;
}

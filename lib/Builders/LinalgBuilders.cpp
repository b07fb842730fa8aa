//===- LinalgBuilders.cpp - Short ways to build linalg ops ----------------===//

#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

Value qdq::buildEmpty(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                      Type elementType) {
  return tensor::EmptyOp::create(b, sizes, elementType);
}

Value qdq::buildFilled(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                       Value scalar) {
  Value empty = buildEmpty(b, sizes, scalar.getType());
  return linalg::FillOp::create(b, scalar, empty).getResult(0);
}

Value qdq::buildReshape(ImplicitLocOpBuilder &b, Value tensor,
                        ArrayRef<OpFoldResult> sizes) {
  RankedTensorType source = getTensorType(tensor);
  RankedTensorType type = source.clone(decomposeMixedValues(sizes).first);
  if (type == source && llvm::equal(getSizes(b, tensor), sizes, isSameSize))
    return tensor;
  SmallVector<Value> extents = llvm::map_to_vector(
      sizes, [&](OpFoldResult size) { return buildIndex(b, size); });
  auto shapeType = RankedTensorType::get({type.getRank()}, b.getIndexType());
  Value shape = tensor::FromElementsOp::create(b, shapeType, extents);
  return tensor::ReshapeOp::create(b, type, tensor, shape);
}

Value qdq::buildPosition(ImplicitLocOpBuilder &b, int64_t axis) {
  return linalg::IndexOp::create(b, axis);
}

AffineMap qdq::getBroadcastMap(Value tensor, int64_t rank) {
  MLIRContext *context = tensor.getContext();
  ArrayRef<int64_t> shape = getTensorType(tensor).getShape();
  int64_t loop = rank - static_cast<int64_t>(shape.size());
  assert(loop >= 0 && "broadcast to a lower rank");
  SmallVector<AffineExpr> axes;
  for (int64_t size : shape) {
    axes.push_back(size == 1 ? getAffineConstantExpr(0, context)
                             : getAffineDimExpr(loop, context));
    ++loop;
  }
  return AffineMap::get(rank, 0, axes, context);
}

AffineMap qdq::getBlockMap(Builder &b, int64_t rank,
                           std::optional<ArrayRef<int64_t>> block) {
  SmallVector<AffineExpr> axes;
  for (auto [axis, length] :
       llvm::enumerate(block.value_or(ArrayRef<int64_t>())))
    axes.push_back(length == kWholeAxis
                       ? b.getAffineConstantExpr(0)
                       : b.getAffineDimExpr(axis).floorDiv(length));
  return AffineMap::get(rank, 0, axes, b.getContext());
}

/// Fills a new block of `body` with the ops of `element`; returns their result.
static Value buildBody(ImplicitLocOpBuilder &b, Region &body,
                       ArrayRef<IndexedTensor> operands, ElementFn element) {
  OpBuilder::InsertionGuard guard(b);
  Block *block = b.createBlock(&body);
  for (const IndexedTensor &operand : operands)
    block->addArgument(getElementTypeOrSelf(operand.tensor), b.getLoc());
  Value result = element(block->getArguments());
  linalg::YieldOp::create(b, result);
  return result;
}

static Value buildGeneric(ImplicitLocOpBuilder &b,
                          ArrayRef<IndexedTensor> inputs, IndexedTensor init,
                          Region &body) {
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  for (const IndexedTensor &input : inputs) {
    tensors.push_back(input.tensor);
    maps.push_back(input.map);
  }
  maps.push_back(init.map);
  SmallVector<utils::IteratorType> iterators;
  for (unsigned loop : llvm::seq(init.map.getNumDims()))
    iterators.push_back(init.map.isFunctionOfDim(loop)
                            ? utils::IteratorType::parallel
                            : utils::IteratorType::reduction);
  auto op = linalg::GenericOp::create(b, init.tensor.getType(), tensors,
                                      init.tensor, maps, iterators);
  op.getRegion().takeBody(body);
  return op.getResult(0);
}

Value qdq::buildIndexed(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                        ArrayRef<IndexedTensor> inputs, ElementFn element) {
  // The body comes first, because it decides the element type.
  Region body;
  Type type = buildBody(b, body, inputs, element).getType();
  body.addArgument(type, b.getLoc());
  return buildGeneric(
      b, inputs,
      {buildEmpty(b, sizes, type), b.getMultiDimIdentityMap(sizes.size())},
      body);
}

Value qdq::buildElementwise(ImplicitLocOpBuilder &b,
                            ArrayRef<OpFoldResult> sizes, ValueRange inputs,
                            ElementFn element) {
  auto broadcast = [&](Value input) {
    int64_t rank = getTensorType(input).getRank();
    assert(rank <= static_cast<int64_t>(sizes.size()) &&
           "broadcast to a lower rank");
    size_t loop = sizes.size() - rank;
    SmallVector<AffineExpr> axes;
    for (int64_t axis = 0; axis < rank; ++axis, ++loop)
      axes.push_back(broadcasts(input, axis, sizes[loop])
                         ? b.getAffineConstantExpr(0)
                         : b.getAffineDimExpr(loop));
    return IndexedTensor{input,
                         AffineMap::get(sizes.size(), 0, axes, b.getContext())};
  };
  return buildIndexed(b, sizes, llvm::map_to_vector(inputs, broadcast),
                      element);
}

Value qdq::buildAccumulation(ImplicitLocOpBuilder &b,
                             ArrayRef<IndexedTensor> inputs, IndexedTensor init,
                             ElementFn combine) {
  SmallVector<IndexedTensor> operands(inputs);
  operands.push_back(init);
  Region body;
  buildBody(b, body, operands, combine);
  return buildGeneric(b, inputs, init, body);
}

Value qdq::buildReduction(ImplicitLocOpBuilder &b, Value input,
                          ArrayRef<int64_t> axes, Value neutral,
                          ElementFn combine) {
  Sizes sizes = getSizes(b, input);
  AffineMap identity = b.getMultiDimIdentityMap(sizes.size());
  SmallVector<AffineExpr> kept(identity.getResults());
  for (int64_t axis : axes) {
    sizes[axis] = b.getIndexAttr(1);
    kept[axis] = b.getAffineConstantExpr(0);
  }
  IndexedTensor init{buildFilled(b, sizes, neutral),
                     AffineMap::get(sizes.size(), 0, kept, b.getContext())};
  return buildAccumulation(b, IndexedTensor{input, identity}, init, combine);
}

Value qdq::buildSum(ImplicitLocOpBuilder &b, Value input,
                    ArrayRef<int64_t> axes) {
  return buildReduction(
      b, input, axes, buildNumber(b, b.getF32Type(), 0),
      [&](ValueRange x) { return arith::AddFOp::create(b, x[1], x[0]); });
}

Value qdq::buildSteps(ImplicitLocOpBuilder &b, Value code, Value zeroPoint,
                      bool isUnsigned) {
  Value steps =
      convertScalarToDtype(b, b.getLoc(), code, b.getI32Type(), isUnsigned);
  return zeroPoint ? arith::SubIOp::create(b, steps, zeroPoint) : steps;
}

Value qdq::buildNumber(ImplicitLocOpBuilder &b, Type type, double value) {
  if (isa<FloatType>(type))
    return arith::ConstantOp::create(b, b.getFloatAttr(type, value));
  return arith::ConstantOp::create(
      b, b.getIntegerAttr(type, static_cast<int64_t>(value)));
}

Value qdq::buildCast(ImplicitLocOpBuilder &b, Value scalar, Type type) {
  Type source = scalar.getType();
  if (source == type)
    return scalar;
  if (type.isInteger(1)) {
    Value zero = buildNumber(b, source, 0);
    if (isa<FloatType>(source))
      return arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, scalar, zero);
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, scalar, zero);
  }
  // Index converts only to and from integers; and 16-bit floats go by f32.
  if (source.isIndex())
    return buildCast(b, arith::IndexCastOp::create(b, b.getI64Type(), scalar),
                     type);
  if (type.isIndex())
    return arith::IndexCastOp::create(b, type,
                                      buildCast(b, scalar, b.getI64Type()));
  if ((isHalf(source) && !type.isF32()) || (isHalf(type) && !source.isF32()))
    return buildCast(b, buildCast(b, scalar, b.getF32Type()), type);
  return convertScalarToDtype(b, b.getLoc(), scalar, type,
                              /*isUnsignedCast=*/source.isInteger(1));
}

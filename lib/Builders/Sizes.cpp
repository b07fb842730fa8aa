//===- Sizes.cpp - The sizes of tensors, as SSA values --------------------===//

#include "qdq/Builders/Sizes.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Dialect/Aten/Aten.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;

/// The operand whose axes are those of `result`, or null.
static Value getShapeSource(OpResult result) {
  Operation *owner = result.getOwner();
  if (owner->hasAttr(kDestinationsAttrName))
    return owner->getOperands().take_back(
        owner->getNumResults())[result.getResultNumber()];
  // Generated code checks that a loop keeps the sizes of what it carries.
  if (auto loop = dyn_cast<scf::ForOp>(owner))
    return loop.getTiedLoopInit(result)->get();
  if (isImplicitCast(owner) ||
      isa<arith::ExtFOp, arith::TruncFOp, tensor::BitcastOp>(owner))
    return owner->getOperand(0);
  return TypeSwitch<Operation *, Value>(owner)
      .Case([&](DestinationStyleOpInterface op) {
        return op.getTiedOpOperand(result)->get();
      })
      .Case<QuantizeOp, DequantizeOp, FakeQuantOp, FakeQuantGradOp,
            FakeQuantWidthsOp, PackOp, UnpackOp, TransferOp>(
          [](auto op) { return op.getInput(); })
      .Case([](tensor::CastOp op) {
        return isa<RankedTensorType>(op.getSource().getType())
                   ? Value(op.getSource())
                   : Value();
      })
      .Default(Value());
}

/// The size that the op states for an axis of `result`, or null.
static OpFoldResult getStatedSize(ImplicitLocOpBuilder &b, OpResult result,
                                  int64_t axis) {
  return TypeSwitch<Operation *, OpFoldResult>(result.getOwner())
      .Case([&](aten::CallOp op) {
        return op.getResultSizes(result.getResultNumber())[axis];
      })
      .Case([&](tensor::EmptyOp op) { return op.getMixedSizes()[axis]; })
      .Case([&](tensor::ExtractSliceOp op) {
        llvm::SmallBitVector kept = ~op.getDroppedDims();
        return op.getMixedSizes()[*std::next(kept.set_bits_begin(), axis)];
      })
      .Case([&](tensor::ExpandShapeOp op) {
        return op.getMixedOutputShape()[axis];
      })
      .Case([&](tensor::CollapseShapeOp op) {
        return buildProduct(
            b, llvm::map_to_vector(op.getReassociationIndices()[axis],
                                   [&](int64_t part) {
                                     return getSize(b, op.getSrc(), part);
                                   }));
      })
      .Case([&](tensor::ReshapeOp op) -> OpFoldResult {
        if (DenseIntElementsAttr all;
            matchPattern(op.getShape(), m_Constant(&all)))
          return b.getIndexAttr(all.getValues<APInt>()[axis].getSExtValue());
        auto shape = op.getShape().getDefiningOp<tensor::FromElementsOp>();
        return shape ? buildCast(b, shape.getElements()[axis], b.getIndexType())
                     : OpFoldResult();
      })
      .Default(OpFoldResult());
}

OpFoldResult qdq::getSize(ImplicitLocOpBuilder &b, Value tensor, int64_t axis) {
  while (getTensorType(tensor).isDynamicDim(axis)) {
    auto result = dyn_cast<OpResult>(tensor);
    if (Value source = result ? getShapeSource(result) : Value()) {
      tensor = source;
      continue;
    }
    if (OpFoldResult size = result ? getStatedSize(b, result, axis) : nullptr)
      return size;
    return tensor::DimOp::create(b, tensor, axis).getResult();
  }
  return b.getIndexAttr(getTensorType(tensor).getDimSize(axis));
}

Sizes qdq::getSizes(ImplicitLocOpBuilder &b, Value tensor) {
  RankedTensorType type = getTensorType(tensor);
  Sizes sizes;
  for (int64_t axis : llvm::seq(type.getRank())) {
    // A dynamic axis stays a value, so that the sizes rebuild the same type.
    OpFoldResult size = getSize(b, tensor, axis);
    sizes.push_back(type.isDynamicDim(axis) ? buildIndex(b, size) : size);
  }
  return sizes;
}

bool qdq::isSameSize(OpFoldResult lhs, OpFoldResult rhs) {
  if (isEqualConstantIntOrValue(lhs, rhs))
    return true;
  auto getDim = [](OpFoldResult size) {
    auto value = dyn_cast<Value>(size);
    return value ? value.getDefiningOp<tensor::DimOp>() : nullptr;
  };
  tensor::DimOp left = getDim(lhs), right = getDim(rhs);
  return left && right && left.getSource() == right.getSource() &&
         isEqualConstantIntOrValue(left.getIndex(), right.getIndex());
}

static bool assertsThatItIsOne(Operation *user) {
  auto comparison = dyn_cast<arith::CmpIOp>(user);
  return comparison && comparison.getPredicate() == arith::CmpIPredicate::eq &&
         llvm::any_of(user->getOperands(), isOneInteger) &&
         llvm::any_of(user->getUsers(), [](Operation *check) {
           return isa<cf::AssertOp>(check) &&
                  isa<FunctionOpInterface>(check->getParentOp());
         });
}

static bool isAlwaysOne(OpFoldResult size) {
  auto value = dyn_cast<Value>(size);
  if (!value || isOneInteger(size))
    return isOneInteger(size);
  if (auto product = value.getDefiningOp<arith::MulIOp>();
      product && llvm::all_of(product->getOperands(), isAlwaysOne))
    return true;
  auto dim = value.getDefiningOp<tensor::DimOp>();
  if (!dim)
    return llvm::any_of(value.getUsers(), assertsThatItIsOne);
  return llvm::any_of(dim.getSource().getUsers(), [&](Operation *other) {
    return isa<tensor::DimOp>(other) && isSameSize(other->getResult(0), size) &&
           llvm::any_of(other->getUsers(), assertsThatItIsOne);
  });
}

bool qdq::broadcasts(Value tensor, int64_t axis, OpFoldResult to) {
  RankedTensorType type = getTensorType(tensor);
  if (!type.isDynamicDim(axis))
    return type.getDimSize(axis) == 1;
  // What the trace builds is only looked at.
  Block scratch;
  ImplicitLocOpBuilder b(tensor.getLoc(), tensor.getContext());
  b.setInsertionPointToEnd(&scratch);
  OpFoldResult own = getSize(b, tensor, axis);
  return !isSameSize(own, to) && isAlwaysOne(own) && !isAlwaysOne(to);
}

Value qdq::buildIndex(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIndexOp::create(b, value);
}

Value qdq::buildIndex(ImplicitLocOpBuilder &b, OpFoldResult size) {
  if (auto value = dyn_cast<Value>(size))
    return value;
  return buildIndex(b, cast<IntegerAttr>(cast<Attribute>(size)).getInt());
}

Value qdq::buildProduct(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes) {
  Value product = buildIndex(b, 1);
  for (OpFoldResult size : sizes)
    product = b.createOrFold<arith::MulIOp>(product, buildIndex(b, size));
  return product;
}

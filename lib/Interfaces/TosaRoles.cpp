//===- TosaRoles.cpp - The roles of tosa ops ------------------------------===//

#include "Models.h"
#include "qdq/Interfaces/Precision.h"

#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qdq;

static bool isConvolution(Operation *op) {
  return isa<tosa::Conv2DOp, tosa::Conv3DOp, tosa::DepthwiseConv2DOp,
             tosa::TransposeConv2DOp>(op);
}

/// How many of the last operands are zero points or padding. They follow the
/// type of the input, and have no say in it.
static unsigned countTrailingConstants(Operation *op) {
  if (isConvolution(op) ||
      isa<tosa::AvgPool2dOp, tosa::MatMulOp, tosa::NegateOp>(op))
    return 2;
  return isa<tosa::PadOp>(op);
}

static FloatAttr convert(const APFloat &value, Type type) {
  APFloat converted = value;
  bool losesBits = false;
  converted.convert(cast<FloatType>(type).getFloatSemantics(),
                    APFloat::rmNearestTiesToEven, &losesBits);
  return FloatAttr::get(type, converted);
}

/// Fits the attributes that name or have a type to inputs of `type`.
static void retypeAttributes(Operation *op, Type type) {
  if (op->hasAttr("acc_type"))
    op->setAttr("acc_type", TypeAttr::get(Float32Type::get(op->getContext())));
  for (StringRef name : {"min_val", "max_val"})
    if (auto bound = op->getAttrOfType<FloatAttr>(name))
      op->setAttr(name, convert(bound.getValue(), type));
}

// MLIR's external models override by hiding.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
namespace {
struct TosaPrecisionModel : UniformPrecisionModel<TosaPrecisionModel> {
  /// The policy of the PyTorch operator that computes the same.
  AutocastPolicy getAutocastPolicy(Operation *op, DeviceKind device) const {
    using namespace tosa;
    if (isConvolution(op) || isa<MatMulOp>(op))
      return AutocastPolicy::Lower;
    if (isa<FFT2dOp, RFFT2dOp, ReduceProductOp>(op) ||
        (device == DeviceKind::CUDA &&
         isa<ExpOp, LogOp, PowOp, ReciprocalOp, ReduceSumOp, ResizeOp, RsqrtOp>(
             op)))
      return AutocastPolicy::Float32;
    return AutocastPolicy::None;
  }

  Operands getFloatInputs(Operation *op) const {
    return getFloatTensors(
        op->getOpOperands().drop_back(countTrailingConstants(op)));
  }

  SmallVector<Value> retype(Operation *op, const Retyping &retyping) const {
    std::optional<TypeChange> change =
        unifyInputs(getFloatInputs(op), retyping);
    if (!change || isa<tosa::CastOp>(op))
      return op->getResults();
    for (OpOperand *operand : getFloatTensors(op->getOpOperands()))
      retyping.cast(*operand, change->to);
    retypeAttributes(op, change->to);

    // The result of a matmul is its accumulator.
    Value result = op->getNumResults() == 1 ? op->getResult(0) : Value();
    if (!isa<tosa::MatMulOp>(op) || getFloatType(result) != change->from) {
      retypeResults(op, *change);
      return op->getResults();
    }
    result.setType(withElementType(result, retyping.b.getF32Type()));
    return {buildCast(op, retyping.b, result, change->to)};
  }

  Value buildCast(Operation *, ImplicitLocOpBuilder &b, Value tensor,
                  Type elementType) const {
    auto type = cast<ShapedType>(withElementType(tensor, elementType));
    if (type == tensor.getType())
      return tensor;
    // A zero point has to stay a constant.
    if (APFloat value(0.0); matchPattern(tensor, m_ConstantFloat(&value)))
      return tosa::ConstOp::create(
          b, type, DenseElementsAttr::get(type, convert(value, elementType)));
    // The specification has no cast between bf16 and f16.
    Type wide = promote(getFloatType(tensor), elementType);
    if (wide != elementType && wide != getFloatType(tensor))
      tensor = tosa::CastOp::create(b, withElementType(tensor, wide), tensor);
    return tosa::CastOp::create(b, type, tensor);
  }
};

struct TosaContractionModel
    : ContractionRole::ExternalModel<TosaContractionModel, tosa::MatMulOp> {
  std::optional<Contraction> getContraction(Operation *operation) const {
    auto op = cast<tosa::MatMulOp>(operation);
    if (!getFloatType(op.getResult()) || !isa<RankedTensorType>(op.getType()) ||
        !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>))
      return std::nullopt;
    auto getMap = [&](ArrayRef<unsigned> loops) {
      return AffineMap::getMultiDimMapWithTargets(4, loops, op.getContext());
    };
    return Contraction{{&op.getAMutable(), getMap({0, 1, 3})},
                       {&op.getBMutable(), getMap({0, 3, 2})},
                       getMap({0, 1, 2})};
  }

  Value buildFromProduct(Operation *, ImplicitLocOpBuilder &,
                         Value product) const {
    return product;
  }
};

struct TosaLookupModel
    : LookupRole::ExternalModel<TosaLookupModel, tosa::GatherOp> {
  OpOperand *getTable(Operation *operation) const {
    auto op = cast<tosa::GatherOp>(operation);
    auto table = dyn_cast<RankedTensorType>(op.getValues().getType());
    return table && table.getDimSize(0) == 1 && op.getType().hasRank()
               ? &op.getValuesMutable()
               : nullptr;
  }

  Value buildLookup(Operation *operation, ImplicitLocOpBuilder &b,
                    Value table) const {
    auto op = cast<tosa::GatherOp>(operation);
    RankedTensorType rows = getTensorType(table);
    Type type = rows.clone({1, op.getType().getDimSize(1), rows.getDimSize(2)});
    return tosa::GatherOp::create(b, type, table, op.getIndices());
  }
};

struct TosaTransposeModel
    : ViewRole::ExternalModel<TosaTransposeModel, tosa::TransposeOp> {
  std::optional<View> getView(Operation *operation) const {
    auto op = cast<tosa::TransposeOp>(operation);
    View view{op.getInput1(), {}};
    view.axes.resize(op.getPerms().size());
    for (auto [axis, source] : llvm::enumerate(op.getPerms()))
      view.axes[source] = axis;
    return view;
  }
};

struct TosaTileModel : ViewRole::ExternalModel<TosaTileModel, tosa::TileOp> {
  std::optional<View> getView(Operation *operation) const {
    auto op = cast<tosa::TileOp>(operation);
    SmallVector<int64_t> multiples;
    if (failed(op.getConstantMultiples(multiples)))
      return std::nullopt;
    View view{op.getInput1(), {}};
    for (auto [axis, multiple] : llvm::enumerate(multiples))
      view.axes.push_back(multiple == 1 ? std::optional<unsigned>(axis)
                                        : std::nullopt);
    return view;
  }
};
} // namespace
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

void qdq::registerTosaRoles(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, tosa::TosaDialect *dialect) {
    tosa::MatMulOp::attachInterface<TosaContractionModel>(*context);
    tosa::GatherOp::attachInterface<TosaLookupModel>(*context);
    tosa::ReshapeOp::attachInterface<ReshapeModel>(*context);
    tosa::TileOp::attachInterface<TosaTileModel>(*context);
    tosa::TransposeOp::attachInterface<TosaTransposeModel>(*context);
    attachTosaConvolutionModels(context);
    // The others have types that something else declares.
    attachToOps<TosaPrecisionModel>(dialect, [](OperationName name) {
      return !llvm::is_contained(
          {"cond_if", "custom", "variable_write", "while_loop", "yield"},
          name.stripDialect());
    });
  });
}

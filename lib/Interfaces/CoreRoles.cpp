//===- CoreRoles.cpp - The roles of qdq, arith, math and tensor -----------===//

#include "Models.h"
#include "qdq/Interfaces/Precision.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

bool qdq::isFloat32OnCUDA(Operation *op) {
  return isa<math::AcosOp, math::AsinOp, math::CoshOp, math::ExpOp,
             math::ExpM1Op, math::FPowIOp, math::LogOp, math::Log10Op,
             math::Log1pOp, math::Log2Op, math::PowFOp, math::RsqrtOp,
             math::SinhOp, math::TanOp>(op);
}

// MLIR's external models override by hiding.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
namespace {
struct PlainModel : UniformPrecisionModel<PlainModel> {
  AutocastPolicy getAutocastPolicy(Operation *op, DeviceKind device) const {
    return device == DeviceKind::CUDA && isFloat32OnCUDA(op)
               ? AutocastPolicy::Float32
               : AutocastPolicy::None;
  }
};

/// A quantizer reads any float type, and computes in f32 with f32 scales.
struct QuantizerModel : UniformPrecisionModel<QuantizerModel> {
  Operands getFloatInputs(Operation *op) const {
    return getFloatTensors(
        op->getOpOperands().take_front(isa<FakeQuantGradOp>(op) ? 2 : 1));
  }

  SmallVector<Value> retype(Operation *op, const Retyping &retyping) const {
    if (isa<ChooseParamsOp>(op))
      return op->getResults();
    return UniformPrecisionModel::retype(op, retyping);
  }
};

/// For ops of which the first `NumRead` operands are read.
template <unsigned NumRead>
struct ShapeReaderModel
    : PlacementRole::FallbackModel<ShapeReaderModel<NumRead>> {
  bool readsElements(Operation *, OpOperand &operand) const {
    return operand.getOperandNumber() < NumRead;
  }
  DeviceAttr getStatedDevice(Operation *) const { return nullptr; }
};
} // namespace
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

template <typename Model, typename... OpTys>
static void attach(MLIRContext *context) {
  (OpTys::template attachInterface<Model>(*context), ...);
}

void qdq::registerCoreRoles(DialectRegistry &registry) {
  // The casts that autocast builds.
  registry.insert<arith::ArithDialect>();
  registry.addExtension(+[](MLIRContext *context, QDQDialect *) {
    attach<QuantizerModel, QuantizeOp, FakeQuantOp, FakeQuantGradOp,
           FakeQuantWidthsOp, ChooseParamsOp, ObserveOp>(context);
    attach<PlainModel, TransferOp>(context);
  });
  registry.addExtension(+[](MLIRContext *, arith::ArithDialect *dialect) {
    attachToOps<PlainModel>(dialect, [](OperationName name) {
      return !name.hasInterface<CastOpInterface>();
    });
  });
  registry.addExtension(+[](MLIRContext *, math::MathDialect *dialect) {
    attachToOps<PlainModel>(dialect);
  });
  registry.addExtension(+[](MLIRContext *context, tensor::TensorDialect *) {
    using namespace tensor;
    attach<PlainModel, CastOp, CollapseShapeOp, ConcatOp, DimOp, ExpandShapeOp,
           ExtractSliceOp, GatherOp, InsertSliceOp, ReshapeOp, ScatterOp>(
        context);
    attach<ReshapeModel, CastOp, CollapseShapeOp, ExpandShapeOp, ReshapeOp>(
        context);
    attach<ShapeReaderModel<0>, DimOp, RankOp>(context);
    attach<ShapeReaderModel<1>, ReshapeOp>(context);
  });
}

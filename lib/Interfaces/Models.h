//===- Models.h - What the files of external models share -------*- C++ -*-===//

#ifndef QDQ_LIB_INTERFACES_MODELS_H
#define QDQ_LIB_INTERFACES_MODELS_H

#include "qdq/Dialect/Aten/Aten.h"
#include "qdq/Interfaces/Roles.h"

namespace mlir::qdq {

/// Whether `op` is a `math` function that autocast computes in f32 on CUDA.
bool isFloat32OnCUDA(Operation *op);

/// Whether the body of a linalg op with two inputs and one result is
/// `acc + lhs * rhs`, with at most casts of the factors.
bool sumsFloatProducts(Operation *op);

/// Whether a linalg op does so along some loop, on ranked tensors.
bool sumsTensorProducts(Operation *op);

/// The result of such an op, given its sums, which may have a wider type.
Value buildAccumulated(ImplicitLocOpBuilder &b, Operation *op, Value sums);

/// For an op that reshapes its first operand.
struct ReshapeModel : ViewRole::FallbackModel<ReshapeModel> {
  std::optional<View> getView(Operation *op) const {
    return View::ofReshape(op->getOperand(0), op->getResult(0));
  }
};

/// What PyTorch registers for the operator.
AutocastPolicy lookupAutocastPolicy(aten::CallOp op, DeviceKind device);

void attachAtenOperatorModel(MLIRContext *context);
void attachAtenPrecisionModel(MLIRContext *context);
void attachAtenScalingModel(MLIRContext *context);
void attachAtenWindowModels(MLIRContext *context);
void attachLinalgConvolutionModels(Dialect *dialect);
void attachLinalgPrecisionModels(Dialect *dialect);
void attachTosaConvolutionModels(MLIRContext *context);

} // namespace mlir::qdq

#endif // QDQ_LIB_INTERFACES_MODELS_H

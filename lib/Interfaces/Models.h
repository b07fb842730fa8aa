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

/// What PyTorch registers for the operator.
AutocastPolicy lookupAutocastPolicy(aten::CallOp op, DeviceKind device);

void attachAtenOperatorModel(MLIRContext *context);
void attachAtenPrecisionModel(MLIRContext *context);
void attachAtenWindowModels(MLIRContext *context);
void attachLinalgPrecisionModels(Dialect *dialect);

} // namespace mlir::qdq

#endif // QDQ_LIB_INTERFACES_MODELS_H

//===- Generation.h - The signature of a language model's step --*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_IR_GENERATION_H
#define QDQ_DIALECT_QDQ_IR_GENERATION_H

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::qdq {

/// Gives a step its `qdq.role`s and `qdq.state`s, if its inputs are named as
/// PyTorch's front end names them. It leaves any other function alone.
void declareGenerationStep(FunctionOpInterface function);

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_IR_GENERATION_H

//===- Describe.h - Naming parts of a model in messages ---------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_ANALYSIS_DESCRIBE_H
#define QDQ_DIALECT_QDQ_ANALYSIS_DESCRIBE_H

#include "mlir/IR/Operation.h"

namespace mlir::qdq {

/// Such as `'aten.linear' in module 'fc'`.
std::string describeOp(Operation *op);

/// Such as `operand 'weight'` or `operand #1`.
std::string describeOperand(OpOperand &operand);

/// Such as `the weight 'fc.weight'` or `the state 'fc.range'`.
std::string describeGlobal(Operation *global);

/// Such as `input 'x'` or `argument #0 of 'f'`.
std::string describeArgument(Operation *function, unsigned index);

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_ANALYSIS_DESCRIBE_H

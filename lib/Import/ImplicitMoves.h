//===- ImplicitMoves.h - Operators that copy between devices ----*- C++ -*-===//

#ifndef QDQ_LIB_IMPORT_IMPLICITMOVES_H
#define QDQ_LIB_IMPORT_IMPLICITMOVES_H

#include "qdq/Dialect/Aten/Aten.h"

namespace mlir::qdq {

/// Puts a `qdq.transfer` before each operand that PyTorch itself moves to
/// `device`, where `op` runs. `devices` says where the operands were.
void spellOutMoves(aten::CallOp op, DeviceAttr device,
                   const DenseMap<Value, DeviceAttr> &devices);

} // namespace mlir::qdq

#endif // QDQ_LIB_IMPORT_IMPLICITMOVES_H

//===- Recurrent.h - LSTM, GRU and Elman layers as loops --------*- C++ -*-===//

#ifndef QDQ_LIB_IMPORT_RECURRENT_H
#define QDQ_LIB_IMPORT_RECURRENT_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qdq {

/// Replaces each call of a recurrent layer by an `scf.for` over its steps. Its
/// matmuls are then layers like any other, and it takes any length.
LogicalResult expandRecurrentLayers(ModuleOp module);

/// Turns each `qdq::scan` of a prepared model, and the step that it names, into
/// a loop.
LogicalResult expandScans(ModuleOp module);

} // namespace mlir::qdq

#endif // QDQ_LIB_IMPORT_RECURRENT_H

//===- Globals.h - Globals of qdq and of ml_program -------------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_ANALYSIS_GLOBALS_H
#define QDQ_DIALECT_QDQ_ANALYSIS_GLOBALS_H

#include "mlir/IR/SymbolTable.h"

namespace mlir::qdq {

/// The global that `op` loads, stores or observes into; null for other ops.
Operation *findAccessedGlobal(Operation *op, SymbolTableCollection &symbols);

/// Whether `op` declares a global tensor.
bool isGlobal(Operation *op);
bool isMutableGlobal(Operation *op);

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_ANALYSIS_GLOBALS_H

//===- ExpandTiles.h - The portable definitions of the tile ops -*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_EXPANDTILES_H
#define QDQ_LIB_CODEGEN_CPU_EXPANDTILES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qdq::cpu {

/// Puts the tile registers on the stack. It leaves a `DotOp` for each row.
void expandTiles(func::FuncOp function);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_EXPANDTILES_H

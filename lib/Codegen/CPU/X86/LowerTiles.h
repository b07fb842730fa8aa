//===- LowerTiles.h - The tile ops as AMX -----------------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_X86_LOWERTILES_H
#define QDQ_LIB_CODEGEN_CPU_X86_LOWERTILES_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qdq::cpu {

void lowerTilesToAMX(ModuleOp module);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_X86_LOWERTILES_H

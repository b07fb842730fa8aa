//===- CPUDialect.h - Instructions of the CPU's kernels ---------*- C++ -*-===//

#ifndef QDQ_CODEGEN_CPU_CPUDIALECT_H
#define QDQ_CODEGEN_CPU_CPUDIALECT_H

#include "qdq/Codegen/IR/Kernel.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "qdq/Codegen/CPU/CPUDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "qdq/Codegen/CPU/CPUAttrs.h.inc"

#define GET_OP_CLASSES
#include "qdq/Codegen/CPU/CPUOps.h.inc"

#endif // QDQ_CODEGEN_CPU_CPUDIALECT_H

//===- CPUDialect.h - Ops between kernels and LLVM --------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_CPU_CPUDIALECT_H
#define QDQ_CODEGEN_CPU_CPUDIALECT_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "qdq/Codegen/CPU/CPUDialect.h.inc"
#include "qdq/Codegen/CPU/CPUEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "qdq/Codegen/CPU/CPUAttrs.h.inc"

#define GET_OP_CLASSES
#include "qdq/Codegen/CPU/CPUOps.h.inc"

namespace mlir::qdq::cpu {

/// `memref<?xi8>`, the form in which memory passes between functions.
MemRefType getBytesType(MLIRContext *context);

/// Calls a service; `type` is null if it returns nothing.
Value callService(ImplicitLocOpBuilder &b, Service service, Type type,
                  ValueRange words, FlatSymbolRefAttr symbol = nullptr);

/// The word that stands for a GPU, or for the host if it is null.
Value buildDeviceNumber(ImplicitLocOpBuilder &b, DeviceAttr gpu);

} // namespace mlir::qdq::cpu

#endif // QDQ_CODEGEN_CPU_CPUDIALECT_H

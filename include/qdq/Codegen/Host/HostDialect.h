//===- HostDialect.h - Calls of the runtime ---------------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_HOST_HOSTDIALECT_H
#define QDQ_CODEGEN_HOST_HOSTDIALECT_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/SymbolTable.h"

#include "qdq/Codegen/Host/HostDialect.h.inc"
#include "qdq/Codegen/Host/HostEnums.h.inc"

#define GET_OP_CLASSES
#include "qdq/Codegen/Host/HostOps.h.inc"

namespace mlir::qdq::host {

inline constexpr int64_t kCacheLine = 64;

/// `memref<?xi8>`, the form in which memory passes between functions.
MemRefType getBytesType(MLIRContext *context);

/// Calls a service; `type` is null if it returns nothing.
Value callService(ImplicitLocOpBuilder &b, Service service, Type type,
                  ValueRange words, FlatSymbolRefAttr symbol = nullptr);

/// The word that stands for a GPU, or for the host if it is null.
Value buildDeviceNumber(ImplicitLocOpBuilder &b, DeviceAttr gpu);

} // namespace mlir::qdq::host

#endif // QDQ_CODEGEN_HOST_HOSTDIALECT_H

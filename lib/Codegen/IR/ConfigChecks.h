//===- ConfigChecks.h - Whether a schedule suits its kernel -----*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_IR_CONFIGCHECKS_H
#define QDQ_LIB_CODEGEN_IR_CONFIGCHECKS_H

#include "qdq/Codegen/IR/Kernel.h"

namespace mlir::qdq::kernel {

/// Whether each configuration suits the kernel, and they are in order.
LogicalResult verifyConfigs(FuncOp kernel);

} // namespace mlir::qdq::kernel

#endif // QDQ_LIB_CODEGEN_IR_CONFIGCHECKS_H

//===- ConfigChecks.h - Whether a schedule suits its kernel -----*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_IR_CONFIGCHECKS_H
#define QDQ_LIB_CODEGEN_IR_CONFIGCHECKS_H

#include "qdq/Codegen/IR/Kernel.h"

namespace mlir::qdq::kernel {

/// The kernel's stages are valid.
LogicalResult verifyConfig(FuncOp kernel, Attribute config);

} // namespace mlir::qdq::kernel

#endif // QDQ_LIB_CODEGEN_IR_CONFIGCHECKS_H

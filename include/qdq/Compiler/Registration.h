//===- Registration.h - Everything that QDQ adds to MLIR --------*- C++ -*-===//

#ifndef QDQ_COMPILER_REGISTRATION_H
#define QDQ_COMPILER_REGISTRATION_H

#include "mlir/IR/DialectRegistry.h"

namespace mlir::qdq {

/// QDQ's dialects and roles, and the upstream dialects that it reads and emits.
void registerDialects(DialectRegistry &registry);

/// QDQ's passes and pipelines, for use by name.
void registerPasses();

} // namespace mlir::qdq

#endif // QDQ_COMPILER_REGISTRATION_H

//===- Passes.h - Passes that every back end shares -------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_COMMON_PASSES_H
#define QDQ_CODEGEN_COMMON_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qdq {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Codegen/Common/Passes.h.inc"

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_COMMON_PASSES_H

//===- Configs.h - The schedules that each back end gets --------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_TRANSFORMS_CONFIGS_H
#define QDQ_LIB_CODEGEN_TRANSFORMS_CONFIGS_H

#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Target/Target.h"

namespace mlir::qdq {

/// Null for a kernel that needs none.
Attribute chooseCpuConfig(kernel::FuncOp function,
                          const qdqrt::CpuTarget &target);

/// The variants of a kernel for GPUs from `oldest` on, in the order of trial.
SmallVector<Attribute> chooseGpuConfigs(kernel::FuncOp function,
                                        const qdqrt::GpuTarget &oldest);

} // namespace mlir::qdq

#endif // QDQ_LIB_CODEGEN_TRANSFORMS_CONFIGS_H

//===- Configs.h - The schedules that each back end gets --------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_TRANSFORMS_CONFIGS_H
#define QDQ_LIB_CODEGEN_TRANSFORMS_CONFIGS_H

#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Target/GpuTiles.h"
#include "qdq/Target/Target.h"

namespace mlir::qdq {

/// Null for a kernel that needs none.
Attribute chooseCpuConfig(kernel::FuncOp function,
                          const qdqrt::CpuTarget &target);

/// Gives a kernel its variants for GPUs from `oldest` on, in the order of
/// trial. Fails after an error if one of `tiles` is not valid.
LogicalResult addGpuConfigs(kernel::FuncOp function,
                            const qdqrt::GpuTarget &oldest,
                            ArrayRef<qdqrt::GpuTile> tiles);

} // namespace mlir::qdq

#endif // QDQ_LIB_CODEGEN_TRANSFORMS_CONFIGS_H

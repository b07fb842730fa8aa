//===- Stages.h - Kernels of several groups ---------------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_COMMON_STAGES_H
#define QDQ_LIB_CODEGEN_COMMON_STAGES_H

#include "Grouping.h"

namespace mlir::qdq {

/// Makes one step of those on the CPU that run better as the stages of one
/// kernel: the three of attention, and layers that share their input or whose
/// results meet.
void mergeStages(Grouping &grouping);

} // namespace mlir::qdq

#endif // QDQ_LIB_CODEGEN_COMMON_STAGES_H

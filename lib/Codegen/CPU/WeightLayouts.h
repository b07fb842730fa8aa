//===- WeightLayouts.h - Copies of weights for the kernels ------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_WEIGHTLAYOUTS_H
#define QDQ_LIB_CODEGEN_CPU_WEIGHTLAYOUTS_H

#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

namespace mlir::qdq::cpu {

/// A copy of `source` that the microkernel can read. The last of `sizes` are N
/// and K.
Value buildPackedCopy(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                      IndexedTensor source, PackedAttr encoding);

/// Copies a tensor to `panels x other axes x kPanelColumns`, and returns how to
/// read that. `axis` has the columns. The last panel repeats the last column.
IndexedTensor buildPanels(ImplicitLocOpBuilder &b, IndexedTensor source,
                          unsigned axis);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_WEIGHTLAYOUTS_H

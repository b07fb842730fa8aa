//===- WeightLayouts.h - Copies of weights for the kernels ------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_WEIGHTLAYOUTS_H
#define QDQ_LIB_CODEGEN_CPU_WEIGHTLAYOUTS_H

#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Utils/LinalgBuilders.h"

namespace mlir::qdq::cpu {

/// A copy of `source` that the tiles can read. The last of `sizes` are columns
/// and depth.
Value buildPackedCopy(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                      IndexedTensor source, PackedAttr encoding);

/// Copies a tensor to `strips x other axes x kStripColumns`, and returns how to
/// read that. `axis` has the columns. The last strip repeats the last column.
IndexedTensor buildStrips(ImplicitLocOpBuilder &b, IndexedTensor source,
                          unsigned axis);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_WEIGHTLAYOUTS_H

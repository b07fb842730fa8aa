//===- Dequantizers.h - Weights that stay small in memory -------*- C++ -*-===//

#ifndef QDQ_CODEGEN_TRANSFORMS_DEQUANTIZERS_H
#define QDQ_CODEGEN_TRANSFORMS_DEQUANTIZERS_H

#include "qdq/Builders/LinalgBuilders.h"

namespace mlir::qdq {

/// Lays a source out for a back end, and returns how to read that. `axis` is
/// the one that follows the weight's columns.
using RearrangeFn = function_ref<IndexedTensor(
    ImplicitLocOpBuilder &, IndexedTensor source, unsigned axis)>;

/// If elementwise ops compute `weight` from much smaller tensors, returns a
/// copy of those ops that reads the tensors as `rearrange` has them. Else null.
Value cloneDequantizer(ImplicitLocOpBuilder &b, Value weight,
                       unsigned columnAxis, RearrangeFn rearrange);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_TRANSFORMS_DEQUANTIZERS_H

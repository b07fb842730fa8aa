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

/// `(codes - zeroPoint) * scale` in f32, which may then be rounded to 16 bits,
/// as a matmul's loops read it.
struct Dequantized {
  IndexedTensor codes, zeroPoint, scale;
  bool isUnsigned;
};

std::optional<Dequantized> matchDequantized(IndexedTensor factor);
/// Whether the codes are the four highest bits of a word, as `qdq.unpack` has
/// them.
bool hasSignedNibbles(Value codes);
/// Scales that were stored in bf16 stay so, since a GEMV is bound by memory.
Value skipWidening(Value scales);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_TRANSFORMS_DEQUANTIZERS_H

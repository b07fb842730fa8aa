//===- Packing.h - Codes as bytes and as indices ----------------*- C++ -*-===//

#ifndef QDQ_BUILDERS_PACKING_H
#define QDQ_BUILDERS_PACKING_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq {

/// What `qdq.pack` and `qdq.unpack` do, also along an axis of dynamic size.
Value buildPacked(ImplicitLocOpBuilder &b, Value codes, FormatAttr format,
                  int64_t axis);
Value buildUnpacked(ImplicitLocOpBuilder &b, Value bytes, FormatAttr format,
                    int64_t axis, OpFoldResult length);

/// Replaces the last axis of `codes`, one run of the format's digits, by its
/// index.
Value buildIndices(ImplicitLocOpBuilder &b, Value codes, FormatAttr format);
/// The inverse. An index out of range is an error when the code runs.
Value buildCodesOfIndices(ImplicitLocOpBuilder &b, Value indices,
                          FormatAttr format);

/// A weight in the layout of bitsandbytes: its codes in row-major order, and
/// the greatest magnitude of each `length` of them. Where the blocks end with
/// the rows, a matmul can decode it.
Value buildDecoded4Bit(ImplicitLocOpBuilder &b, Value bytes, Value magnitudes,
                       FormatAttr format, int64_t length,
                       RankedTensorType type);

/// Those magnitudes, where they are stored as bytes too: `table[code]`, times
/// the magnitude of each `length` of them, plus `offset`.
Value buildExpandedScales(ImplicitLocOpBuilder &b, Value codes,
                          Value magnitudes, Value table, Value offset,
                          int64_t length);

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_PACKING_H

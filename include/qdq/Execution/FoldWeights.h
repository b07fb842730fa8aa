//===- FoldWeights.h - Quantizing the weights, once -------------*- C++ -*-===//

#ifndef QDQ_EXECUTION_FOLDWEIGHTS_H
#define QDQ_EXECUTION_FOLDWEIGHTS_H

#include "qdq/Program/Program.h"
#include "qdq/Runtime/Model.h"

namespace mlir::qdq {

/// Only such a weight can be quantized.
bool isFinite(const qdqrt::Tensor &tensor);

/// Replaces each `qdq.quantize` and `qdq.choose_params` of constants by a new
/// weight. Generated code computes it, so the arithmetic is the format's own.
LogicalResult foldWeights(Program &program, const qdqrt::RunOptions &options);

} // namespace mlir::qdq

#endif // QDQ_EXECUTION_FOLDWEIGHTS_H

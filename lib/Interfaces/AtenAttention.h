//===- AtenAttention.h - Attention as two products --------------*- C++ -*-===//

#ifndef QDQ_LIB_INTERFACES_ATENATTENTION_H
#define QDQ_LIB_INTERFACES_ATENATTENTION_H

#include "qdq/Dialect/Aten/Aten.h"

namespace mlir::qdq::aten {

/// Whether `op` is a `scaled_dot_product_attention` that can be taken apart.
bool isDecomposableAttention(CallOp op);

/// Builds such an op from two matmuls and a softmax.
Value decomposeAttention(ImplicitLocOpBuilder &b, CallOp op);

} // namespace mlir::qdq::aten

#endif // QDQ_LIB_INTERFACES_ATENATTENTION_H

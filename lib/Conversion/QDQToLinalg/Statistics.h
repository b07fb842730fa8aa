//===- Statistics.h - Lowers the ops that look at whole blocks --*- C++ -*-===//

#ifndef QDQ_LIB_CONVERSION_QDQTOLINALG_STATISTICS_H
#define QDQ_LIB_CONVERSION_QDQTOLINALG_STATISTICS_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::qdq {

LogicalResult lowerChooseParams(ChooseParamsOp op, PatternRewriter &rewriter);
LogicalResult lowerObserve(ObserveOp op, PatternRewriter &rewriter);

} // namespace mlir::qdq

#endif // QDQ_LIB_CONVERSION_QDQTOLINALG_STATISTICS_H

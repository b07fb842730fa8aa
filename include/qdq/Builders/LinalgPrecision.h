//===- LinalgPrecision.h - The float types inside a linalg op ---*- C++ -*-===//

#ifndef QDQ_BUILDERS_LINALGPRECISION_H
#define QDQ_BUILDERS_LINALGPRECISION_H

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"

namespace mlir::qdq {

/// Fits the body and the results of `op` to the float types that its operands
/// have now. Its 16-bit arithmetic becomes f32, and is rounded once at the end.
void computeInF32(linalg::LinalgOp op);

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_LINALGPRECISION_H

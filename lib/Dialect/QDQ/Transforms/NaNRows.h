//===- NaNRows.h - NaN where codes cannot hold it ---------------*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_TRANSFORMS_NANROWS_H
#define QDQ_LIB_DIALECT_QDQ_TRANSFORMS_NANROWS_H

#include "qdq/Dialect/QDQ/Analysis/Origins.h"

namespace mlir::qdq {

/// What to decode an activation's codes with. The scale is NaN for each row of
/// a layer's sum that held NaN or infinity.
struct RowParams {
  Value scale, zeroPoint;
  DenseI64ArrayAttr block;
};

/// Builds them for each `qdq.fake_quant` of an activation whose own parameters
/// would not do. They are null for one that no layer reads, which has no rows.
DenseMap<Operation *, RowParams> buildRowParams(ModuleOp module,
                                                const OriginAnalysis &origins);

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_TRANSFORMS_NANROWS_H

//===- DTypes.h - Element types, as the runtime numbers them ----*- C++ -*-===//

#ifndef QDQ_BUILDERS_DTYPES_H
#define QDQ_BUILDERS_DTYPES_H

#include "qdq/Runtime/ABI.h"

#include "mlir/IR/Types.h"

namespace mlir::qdq {

Type getElementType(MLIRContext *context, qdqrt::DType dtype);

/// Nothing if the runtime cannot hold the type.
std::optional<qdqrt::DType> getRuntimeDType(Type elementType);

} // namespace mlir::qdq

#endif // QDQ_BUILDERS_DTYPES_H

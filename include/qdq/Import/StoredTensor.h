//===- StoredTensor.h - A tensor as a view of a record ----------*- C++ -*-===//

#ifndef QDQ_IMPORT_STOREDTENSOR_H
#define QDQ_IMPORT_STOREDTENSOR_H

#include "qdq/Import/Allowance.h"
#include "qdq/Program/JsonView.h"
#include "qdq/Runtime/Tensor.h"

namespace mlir::qdq {

/// The dense form of the strided view of `storage` that `meta` describes. It
/// throws as the runtime does.
qdqrt::Tensor readStoredTensor(StringRef name, const JsonView &meta,
                               const qdqrt::Bytes &storage,
                               Allowance &allowance);

} // namespace mlir::qdq

#endif // QDQ_IMPORT_STOREDTENSOR_H

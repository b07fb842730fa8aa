//===- TensorBytes.h - The memory that a tensor takes -----------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_HOST_TENSORBYTES_H
#define QDQ_LIB_CODEGEN_HOST_TENSORBYTES_H

#include "qdq/Codegen/Emit/Index.h"
#include "qdq/Codegen/IR/Kernel.h"

namespace mlir::qdq::host {

/// In its encoding's layout, or else in row-major order.
inline Index getTensorBytes(ImplicitLocOpBuilder &b, Value tensor) {
  RankedTensorType type = getTensorType(tensor);
  if (auto layout =
          dyn_cast_if_present<kernel::LayoutAttrInterface>(type.getEncoding()))
    return {b, layout.countBytes(type)};
  return Index(b, buildProduct(b, getSizes(b, tensor))) *
         getByteWidth(type.getElementType());
}

} // namespace mlir::qdq::host

#endif // QDQ_LIB_CODEGEN_HOST_TENSORBYTES_H

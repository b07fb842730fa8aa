//===- Widenings.h - 16-bit floats behind a tensor of f32 -------*- C++ -*-===//
//
// A convolution widens its operands before it pads them and gathers windows.
// Tensor cores want them as they were.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_LIB_CODEGEN_CUDA_WIDENINGS_H
#define QDQ_LIB_CODEGEN_CUDA_WIDENINGS_H

#include "mlir/IR/Builders.h"

namespace mlir::qdq::cuda {

/// The one 16-bit type whose elements `tensor` only widens, moves about and
/// pads with zeros. Null if there is none.
Type findWidenedType(Value tensor);

/// Builds `tensor` again in that type, each op beside its original.
Value buildUnwidened(Value tensor, Type narrow);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_WIDENINGS_H

//===- ByteFields.h - Narrow codes to floats, without cvt -------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_BYTEFIELDS_H
#define QDQ_LIB_CODEGEN_CUDA_BYTEFIELDS_H

namespace llvm {
class Function;
} // namespace llvm

namespace mlir::qdq::cuda {

/// Rewrites each conversion to f32 of a few bits of a vector of bytes. The bits
/// are masked into the fraction of a power of two, which is then subtracted.
/// That is exact, and several times as fast as `cvt`. Bits that index a table
/// in a warp are only shifted.
void convertByteFields(llvm::Function &function);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_BYTEFIELDS_H

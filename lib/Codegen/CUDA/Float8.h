//===- Float8.h - Products of FP8 codes -------------------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_FLOAT8_H
#define QDQ_LIB_CODEGEN_CUDA_FLOAT8_H

#include "DeviceKernel.h"

namespace mlir::qdq::cuda {

/// `fp8_e4m3` codes and their scales, as a matmul's loops read them.
struct Float8Factor {
  /// If an op decodes `factor` from such codes, with one scale along `kLoop`.
  static std::optional<Float8Factor> match(IndexedTensor factor,
                                           unsigned kLoop);

  IndexedTensor codes, scale;
};

/// `DeviceKernel::mma` for tensor cores without FP8, which take two steps in
/// f16.
void multiplyFloat8AsF16(DeviceKernel &k, ValueRange wordsA, ValueRange wordsB,
                         MutableArrayRef<Value> accumulators);

/// The same with the instruction of sm_89.
void multiplyFloat8(DeviceKernel &k, ValueRange wordsA, ValueRange wordsB,
                    MutableArrayRef<Value> accumulators);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_FLOAT8_H

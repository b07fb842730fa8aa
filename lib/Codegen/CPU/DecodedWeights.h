//===- DecodedWeights.h - Weights that stay small in memory -----*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_DECODEDWEIGHTS_H
#define QDQ_LIB_CODEGEN_CPU_DECODEDWEIGHTS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qdq::cpu {

/// If elementwise ops compute `weight` from much smaller tensors, returns a
/// copy of those ops that reads the tensors in strips along `columnAxis`. Else
/// null.
Value decodeFromStrips(ImplicitLocOpBuilder &b, Value weight,
                       unsigned columnAxis);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_DECODEDWEIGHTS_H

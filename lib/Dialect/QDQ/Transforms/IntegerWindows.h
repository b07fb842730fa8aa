//===- IntegerWindows.h - Convolution and pooling on codes ------*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_TRANSFORMS_INTEGERWINDOWS_H
#define QDQ_LIB_DIALECT_QDQ_TRANSFORMS_INTEGERWINDOWS_H

#include "qdq/Interfaces/Roles.h"

namespace mlir::qdq {

/// Builds `op` on the codes of its dequantized factors. Null if it has to stay
/// in float.
Value buildIntegerConvolution(ImplicitLocOpBuilder &b, ConvolutionRole op);

/// If `op` encodes the maxima of windows, takes the maxima of the codes
/// instead.
void poolCodes(QuantizeOp op);

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_TRANSFORMS_INTEGERWINDOWS_H

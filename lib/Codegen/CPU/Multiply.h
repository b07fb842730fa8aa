//===- Multiply.h - The register tiles --------------------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_MULTIPLY_H
#define QDQ_LIB_CODEGEN_CPU_MULTIPLY_H

#include "Layout.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qdq::cpu {

/// Builds the function that multiplies a packed block of rows by one strip. All
/// contractions of a type and depth share it. Its arguments are:
///
///   lhs, rowStride, numRows: the rows, as 32-bit steps
///   strip, panelStride, numColumns: the panels
///   numSteps
///   sums: `numRows x kStripColumns`, which it overwrites
///
/// A `staticRowStride` replaces the argument, so that one register addresses
/// all rows of a tile.
func::FuncOp buildMultiply(Location loc, const Tile &tile,
                           std::optional<int64_t> staticRowStride);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_MULTIPLY_H

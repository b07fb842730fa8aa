//===- Prologue.h - Rows that come first in a GPU kernel --------*- C++ -*-===//

#ifndef QDQ_CODEGEN_IR_PROLOGUE_H
#define QDQ_CODEGEN_IR_PROLOGUE_H

#include "qdq/Codegen/IR/Kernel.h"

namespace mlir::qdq {

/// The stages that a configuration runs. Those after the prologue count as one.
struct StageRange {
  unsigned first, last;
};

StageRange getConfiguredStages(kernel::FuncOp kernel, Attribute config);

bool hasOrderedReductions(kernel::RowsOp rows);

/// Of a result with one row, whose dynamic sizes are all 1; in whole chunks.
int64_t countRowBytes(Value result);
/// Whether the prologue is one stage that a block can run on a single row, in
/// vectors of `lanes`, and keep in its shared memory.
bool fitsOneBlock(ArrayRef<kernel::RowsOp> prologue, int64_t lanes);
/// Whether any thread can compute any element of the prologue by itself, and
/// `lanes` divides its rows.
bool isComputableAnywhere(ArrayRef<kernel::RowsOp> prologue, int64_t lanes);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_IR_PROLOGUE_H

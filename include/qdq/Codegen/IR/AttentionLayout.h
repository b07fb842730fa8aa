//===- AttentionLayout.h - Attention in shared memory -----------*- C++ -*-===//

#ifndef QDQ_CODEGEN_IR_ATTENTIONLAYOUT_H
#define QDQ_CODEGEN_IR_ATTENTIONLAYOUT_H

#include "qdq/Codegen/IR/Kernel.h"

namespace mlir::qdq::cuda {

/// A block's queries, and then two stages that each hold a tile of keys and one
/// of values. The results take their place in the end.
struct AttentionLayout {
  /// One operand, with a row for each query or key.
  struct Matrix {
    /// Rows are padded with zeros to whole steps of `mma.sync`. One more chunk
    /// keeps eight of them out of each other's banks.
    Matrix(Type type, int64_t width)
        : type(type), width(width), paddedWidth(llvm::alignTo(width, kMmaM)),
          rowBytes(paddedWidth * getByteWidth(type) + kChunkBytes) {}

    Type type;
    int64_t width, paddedWidth, rowBytes;
  };

  AttentionLayout(kernel::AttentionOp op, int64_t numRows, int64_t tileKeys)
      : keys(op.getScores().getCommonType(), op.getKeyWidth()),
        values(getElementTypeOrSelf(op.getOutput().getRhs().values.tensor),
               op.getValueWidth()),
        numRows(numRows), tileKeys(tileKeys) {}

  int64_t getQueryBytes() const { return numRows * keys.rowBytes; }
  int64_t getKeyBytes() const { return tileKeys * keys.rowBytes; }
  int64_t getStageBytes() const {
    return getKeyBytes() + tileKeys * values.rowBytes;
  }
  int64_t getResultRowBytes() const { return (values.paddedWidth + kMmaN) * 4; }
  int64_t countBytes() const {
    return std::max(getQueryBytes() + 2 * getStageBytes(),
                    numRows * getResultRowBytes());
  }

  /// The queries are laid out as the keys are.
  Matrix keys, values;
  int64_t numRows, tileKeys;
};

} // namespace mlir::qdq::cuda

#endif // QDQ_CODEGEN_IR_ATTENTIONLAYOUT_H

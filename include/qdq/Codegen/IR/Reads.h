//===- Reads.h - What a generic op reads, and in which order ----*- C++ -*-===//

#ifndef QDQ_CODEGEN_IR_READS_H
#define QDQ_CODEGEN_IR_READS_H

#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq {

/// An input of a generic op, or a `tensor.extract` in its body.
struct Read {
  Value tensor;
  /// For each axis longer than 1, the loop that alone moves along it, if any.
  SmallVector<std::optional<unsigned>> loops;

  /// The loop that moves from an element to its neighbor in memory.
  std::optional<unsigned> getInnermostLoop() const;
};

Read getRead(linalg::GenericOp op, OpOperand &operand);
Read getRead(IndexedTensor operand);
SmallVector<Read> getReads(linalg::GenericOp op);

/// The read that moves with every loop longer than 1, or else nothing.
std::optional<Read> findFullRead(linalg::GenericOp op);
bool isFullRead(linalg::GenericOp op, const Read &read);

/// Whether two loops may run as one, in which `outer` stays 0 and `inner` goes
/// on past its end: they are either unused, or two axes that follow each other.
bool areJoinable(IndexedTensor operand, unsigned outer, unsigned inner);
bool areJoinable(linalg::GenericOp op, unsigned outer, unsigned inner);

/// Whether `op` only copies one element, whose position follows from its own.
bool isSlice(linalg::GenericOp op);

/// A read as in a butterfly: at `position ^ distance` along the last axis.
struct Exchange {
  Value position;
  /// 0 for any other read.
  int64_t distance = 0;
};

Exchange matchExchange(tensor::ExtractOp read);

/// Whether neighbors in the result come from elements that lie apart.
bool transposes(linalg::GenericOp op);

/// If `tensor` is a view of one other: that, and the map between their axes.
std::optional<IndexedTensor> matchView(Value tensor);

/// For how many steps of `loop` a view gives `input` the same elements, or 1.
int64_t countRepetitions(IndexedTensor input, unsigned loop);

/// The scalar that fills all of `tensor`, or null.
Value getFilling(Value tensor);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_IR_READS_H

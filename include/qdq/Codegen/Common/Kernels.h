//===- Kernels.h - The shapes of ops that kernels hold ----------*- C++ -*-===//

#ifndef QDQ_CODEGEN_COMMON_KERNELS_H
#define QDQ_CODEGEN_COMMON_KERNELS_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Utils/Sizes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qdq {

/// On a member of a kernel: for each of its loops, the first member's loop.
inline constexpr StringLiteral kLoopsAttrName = "kernel.loops";
/// On a member that starts another stage of its kernel. The loops of the
/// members from there on are those of this one.
inline constexpr StringLiteral kStageAttrName = "kernel.stage";
/// On a copy of a weight in another layout, which is always made at load time.
inline constexpr StringLiteral kRearrangesAttrName = "kernel.rearranges";
/// On the ops that decode a contraction's right side from such copies. They are
/// computed where they are read, also past the last column of a strip.
inline constexpr StringLiteral kDecodesAttrName = "kernel.decodes";
/// On an op whose result is in memory, even where its reader could compute it.
inline constexpr StringLiteral kStoredAttrName = "kernel.stored";
/// On a call whose one result is its destination, updated. Nothing else reads
/// that destination.
inline constexpr StringLiteral kInPlaceAttrName = "kernel.in_place";
/// On an op that runs on a GPU, or whose result is there: that device.
inline constexpr StringLiteral kGPUAttrName = "kernel.gpu";
/// The entry for a loop of length 1.
inline constexpr int64_t kUnitLoop = -1;
/// On every target, a float sum along a row deals its terms out to this many
/// partial sums in turn, and then adds those in a fixed tree.
inline constexpr int64_t kPartialSums = 16;
/// After this many terms, each partial sum moves into an f64 total and starts
/// again, so that the error does not grow with the length of the row.
inline constexpr int64_t kSegmentTerms = 2048;
/// A table up to this size is looked up in registers.
inline constexpr int64_t kMostTableEntries = 16;

/// Where an op runs, or a tensor's memory is; null for the CPU.
DeviceAttr getGPU(Operation *op);
DeviceAttr getGPU(Value tensor);
/// Does nothing for another kind of device.
void setGPU(Operation *op, DeviceAttr device);
/// The first GPU that `root` or anything in it names, or null.
DeviceAttr findGPU(Operation *root);

/// A truth value takes a byte, and kernels have no unsigned types.
Type getStorageType(Type elementType);
int64_t getByteWidth(Type elementType);

/// A sum of products that a back end can tile: `rows x depth` by
/// `depth x columns`, for each point of the batch loops.
struct TiledContraction {
  struct Side {
    OpOperand *values = nullptr;
    /// Null for 0.
    OpOperand *zeroPoint = nullptr;
    bool isUnsigned = false;
  };

  /// i8 by i8 into i32, or else floats into f32.
  bool isInteger = false;
  /// The right side is the one that has the result's last axis.
  Side lhs, rhs;
  SmallVector<unsigned> batchLoops, rowLoops;
  unsigned columnLoop = 0, depthLoop = 0;
  /// Around `depthLoop`. Only a packed right side may have them.
  SmallVector<unsigned> outerDepthLoops;

  /// If not null, each integer product is a float term, times this operand. It
  /// is constant for runs of `groupLength` terms. Only for a packed right side.
  OpOperand *groupScales = nullptr;
  int64_t groupLength = 0;

  /// Whether the right side was laid out at load time.
  bool hasPreparedWeight() const;
  bool hasBFloats() const {
    return getElementTypeOrSelf(lhs.values->get()).isBF16() &&
           getElementTypeOrSelf(rhs.values->get()).isBF16();
  }
};

std::optional<TiledContraction> matchContraction(linalg::GenericOp op);

/// `n` if `map` has the loop only as `loop floordiv n`, or else 0.
int64_t getGroupLength(AffineMap map, unsigned loop);

/// For each loop of a kernel's member, that of its stage.
ArrayRef<int64_t> getStageLoops(linalg::GenericOp member);

/// The op that folds each term into a reduction's result; null unless that is
/// the result's only use, and the order of the terms may change.
Operation *matchCombiner(linalg::GenericOp op);

/// Whether `op` only copies, permutes, broadcasts or fills.
bool isView(linalg::GenericOp op);

/// Whether the result has a layout that a back end defines.
bool hasEncodedResult(linalg::GenericOp op);

/// The result's last loop that is longer than 1, along which its elements are
/// adjacent.
std::optional<unsigned> getInnermostLoop(linalg::GenericOp op);

/// An axis that has the length of `loop`: a static one if there is any.
std::pair<Value, int64_t> findLoopAxis(linalg::GenericOp op, unsigned loop);
Sizes getLoopSizes(ImplicitLocOpBuilder &b, linalg::GenericOp op);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_COMMON_KERNELS_H

//===- Kernel.h - The dialect of kernels ------------------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_IR_KERNEL_H
#define QDQ_CODEGEN_IR_KERNEL_H

#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Builders/Scatter.h"
#include "qdq/Codegen/IR/Constants.h"
#include "qdq/Codegen/IR/Devices.h"
#include "qdq/Codegen/IR/Generics.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::qdq {

// The dialect's description explains these.
inline constexpr StringLiteral kLoopsAttrName = "qdq_kernel.loops";
inline constexpr StringLiteral kGPUAttrName = "qdq_kernel.gpu";
inline constexpr StringLiteral kStoredAttrName = "qdq_kernel.stored";
inline constexpr StringLiteral kRepacksAttrName = "qdq_kernel.repacks";
inline constexpr StringLiteral kDequantizesAttrName = "qdq_kernel.dequantizes";
inline constexpr StringLiteral kFragmentsAttrName = "qdq_kernel.fragments";
inline constexpr StringLiteral kRaggedAttrName = "qdq_kernel.ragged";
inline constexpr StringLiteral kFlagsAttrName = "qdq_kernel.flags";
inline constexpr StringLiteral kUniformAttrName = "qdq_kernel.uniform";
inline constexpr StringLiteral kAppendsAttrName = "qdq_kernel.appends";
inline constexpr StringLiteral kBodyAttrName = "qdq_kernel.body";
inline constexpr StringLiteral kIndependentSamplesAttrName =
    "qdq_kernel.independent_samples";
/// The entry in `qdq_kernel.loops` for a loop of length 1.
inline constexpr int64_t kUnitLoop = -1;

/// What each loop of a matmul is: `M x K` by `K x N`, for each point of the
/// batch loops.
struct MatmulLoops {
  SmallVector<unsigned> batchLoops, mLoops;
  /// `nLoop` is the result's last axis.
  unsigned nLoop = 0, kLoop = 0;
  /// Around `kLoop`, such as the height and the width of a convolution's
  /// filter.
  SmallVector<unsigned> outerKLoops;
};

struct MatmulOperand {
  /// Either may be a scalar, and the zero point is null for 0.
  IndexedTensor values, zeroPoint;
  bool isUnsigned = false;
};

/// What each loop of a stage of rows is. A row is `middleLoops` by `laneLoop`,
/// which are reduced if anything is.
struct RowLoops {
  SmallVector<unsigned> rowLoops, middleLoops;
  std::optional<unsigned> laneLoop;
};

} // namespace mlir::qdq

#include "qdq/Codegen/IR/KernelDialect.h.inc"
#include "qdq/Codegen/IR/KernelInterfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "qdq/Codegen/IR/KernelConfigs.h.inc"

#define GET_OP_CLASSES
#include "qdq/Codegen/IR/KernelOps.h.inc"

namespace mlir::qdq {

/// The members in a region of a stage, in order.
SmallVector<linalg::GenericOp> getMembers(Region &region);
/// For each loop of a member, that of its stage.
ArrayRef<int64_t> getStageLoops(linalg::GenericOp member);
/// What a stage yields for its result; any other value stays as it is.
Value lookThroughStages(Value tensor);

/// Cuts the matmuls of a kernel into the runs that finish their tiles together.
SmallVector<SmallVector<kernel::MatmulOp>> findChains(kernel::FuncOp kernel);

/// The argument that has the memory of a result, if `function` is the body of a
/// `repeat` or a `branch`. Else null.
BlockArgument getBodyDestination(Operation *function, unsigned result);
/// Whether `use` is the only reader of such an argument, and its owner gives
/// the result that replaces it. The owner may then change it in place.
bool mayUpdateInPlace(OpOperand &use);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_IR_KERNEL_H

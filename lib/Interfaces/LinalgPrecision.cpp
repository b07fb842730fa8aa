//===- LinalgPrecision.cpp - The float types of linalg ops ----------------===//

#include "qdq/Builders/LinalgPrecision.h"
#include "Models.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Interfaces/Precision.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::LinalgOp;

/// Whether `op` is a product or a convolution of two float tensors.
static bool isProduct(LinalgOp op) {
  return op.getNumDpsInputs() == 2 && op.getNumDpsInits() == 1 &&
         op.getNumReductionLoops() > 0 && sumsFloatProducts(op);
}

/// Whether `op` reduces with a `CombinerOp`.
template <typename CombinerOp>
static bool reducesWith(LinalgOp op) {
  return op.getNumReductionLoops() > 0 &&
         llvm::any_of(op.getRegionOutputArgs(), [](Value soFar) {
           return llvm::any_of(soFar.getUsers(), llvm::IsaPred<CombinerOp>);
         });
}

/// Gives `init` a tensor of its sizes with other elements.
static void replaceByEmpty(OpOperand &init, Type elementType) {
  Operation *op = init.getOwner();
  ImplicitLocOpBuilder b(op->getLoc(), op);
  init.set(buildEmpty(b, getSizes(b, init.get()), elementType));
}

// MLIR's external models override by hiding.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
namespace {
struct StructuredModel : UniformPrecisionModel<StructuredModel> {
  /// The policy of the PyTorch operator that computes the same.
  AutocastPolicy getAutocastPolicy(Operation *operation,
                                   DeviceKind device) const {
    auto op = cast<LinalgOp>(operation);
    if (isProduct(op))
      return AutocastPolicy::Lower;
    bool isSum = reducesWith<arith::AddFOp>(op) &&
                 !isa<linalg::ConvolutionOpInterface>(operation);
    bool needsRange =
        isSum ||
        llvm::any_of(llvm::make_pointer_range(*op.getBlock()), isFloat32OnCUDA);
    if (reducesWith<arith::MulFOp>(op) ||
        (device == DeviceKind::CUDA && needsRange))
      return AutocastPolicy::Float32;
    return AutocastPolicy::None;
  }

  Operands getFloatInputs(Operation *operation) const {
    auto op = cast<LinalgOp>(operation);
    if (!op.hasPureTensorSemantics())
      return {};
    Operands inputs = getFloatTensors(op->getOpOperands());
    llvm::erase_if(inputs, [&](OpOperand *operand) {
      return (op.isDpsInit(operand) && op.getNumReductionLoops() > 0) ||
             operand->getOperandNumber() >= op.getBlock()->getNumArguments() ||
             !op.payloadUsesValueFromOperand(operand);
    });
    return inputs;
  }

  Operands getMatchedInputs(Operation *op, DeviceKind) const {
    // A body that is written out has the casts that it needs.
    if (isa<linalg::GenericOp, linalg::MapOp, linalg::ReduceOp>(op) &&
        !isProduct(cast<LinalgOp>(op)))
      return {};
    return getFloatInputs(op);
  }

  SmallVector<Value> retype(Operation *operation,
                            const Retyping &retyping) const {
    auto op = cast<LinalgOp>(operation);
    SmallVector<Value> results = op->getResults();
    Operands inputs = getFloatInputs(op);
    if (inputs.empty())
      return results;
    std::optional<TypeChange> change;
    if (isProduct(op)) // Its factors may have been a mismatch.
      change =
          TypeChange{promote(retyping.formerTypes[0], retyping.formerTypes[1]),
                     getPromotedType(inputs)};
    else
      change = unifyInputs(inputs, retyping);
    if (!change)
      return results;

    // A reduction accumulates in at least f32, and is rounded afterwards.
    bool reduces = op.getNumReductionLoops() > 0;
    SmallVector<unsigned> followers;
    for (auto [index, init] : llvm::enumerate(op.getDpsInitsMutable())) {
      if (getFloatType(init.get()) != change->from ||
          change->from == change->to)
        continue;
      followers.push_back(index);
      if (reduces)
        retyping.cast(init, promote(change->to, retyping.b.getF32Type()));
      else if (!llvm::is_contained(inputs, &init))
        replaceByEmpty(init, change->to);
    }
    if (!llvm::equal(retyping.formerTypes,
                     llvm::map_range(op->getOperands(), [](Value operand) {
                       return getElementTypeOrSelf(operand);
                     })))
      computeInF32(op);
    for (unsigned index : followers)
      results[index] = buildFloatCast(retyping.b, results[index], change->to);
    return results;
  }
};

struct SoftmaxModel : UniformPrecisionModel<SoftmaxModel> {
  AutocastPolicy getAutocastPolicy(Operation *, DeviceKind device) const {
    return device == DeviceKind::CUDA ? AutocastPolicy::Float32
                                      : AutocastPolicy::None;
  }

  Operands getFloatInputs(Operation *op) const {
    return getFloatTensors(op->getOpOperands().take_front());
  }

  SmallVector<Value> retype(Operation *op, const Retyping &retyping) const {
    if (std::optional<TypeChange> change =
            unifyInputs(getFloatInputs(op), retyping);
        change && getFloatType(op->getOperand(1)) == change->from) {
      replaceByEmpty(op->getOpOperand(1), change->to);
      retypeResults(op, *change);
    }
    return op->getResults();
  }
};
} // namespace
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

void qdq::attachLinalgPrecisionModels(Dialect *dialect) {
  attachToOps<StructuredModel>(dialect, [](OperationName name) {
    return name.hasInterface<LinalgOp>();
  });
  linalg::SoftmaxOp::attachInterface<SoftmaxModel>(*dialect->getContext());
}

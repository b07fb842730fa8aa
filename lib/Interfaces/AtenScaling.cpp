//===- AtenScaling.cpp - Operators that take on a scale -------------------===//

#include "Models.h"
#include "qdq/Builders/Sizes.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// The operand `name`, if it has the result's `axis` when the two are aligned
/// at their ends.
static std::optional<OperandAxis> alignOperand(CallOp op, StringRef name,
                                               int64_t axis) {
  OpOperand *operand = op.getTensorOperand(name);
  if (!operand || !getFloatType(operand->get()))
    return std::nullopt;
  RankedTensorType own = getTensorType(operand->get()),
                   result = getTensorType(op.getResult(0));
  int64_t aligned = axis + own.getRank() - result.getRank();
  if (aligned < 0 || own.getDimSize(aligned) != result.getDimSize(axis))
    return std::nullopt;
  return OperandAxis{operand, aligned};
}

/// The arguments that scale the last axis together.
static SmallVector<StringRef> getScalingArguments(CallOp op) {
  StringRef name = op.getBaseName();
  if (name == "layer_norm" && op.getTensor("bias"))
    return {"weight", "bias"};
  if (name == "layer_norm" || name == "rms_norm")
    return {"weight"};
  if (name == "dropout")
    return {"input"};
  if (op.getTarget() == "mul.Tensor") {
    auto self = op.getTensor("self");
    return {self && self.getType().getRank() == 1 ? "self" : "other"};
  }
  if (op.getTarget() != "view.dtype" &&
      llvm::is_contained({"_to_copy", "_unsafe_view", "clone", "contiguous",
                          "relu", "reshape", "to", "view"},
                         name))
    return {"self"};
  return {};
}

namespace {
struct ScalingModel : ScalingRole::ExternalModel<ScalingModel, CallOp> {
  SmallVector<OperandAxis> getScaledOperands(Operation *operation,
                                             int64_t axis) const {
    auto op = cast<CallOp>(operation);
    if (op.getNumResults() != 1 ||
        axis != getTensorType(op.getResult(0)).getRank() - 1)
      return {};
    SmallVector<OperandAxis> operands;
    for (StringRef name : getScalingArguments(op)) {
      std::optional<OperandAxis> operand = alignOperand(op, name, axis);
      if (!operand)
        return {};
      operands.push_back(*operand);
    }
    return operands;
  }
};
} // namespace

void qdq::attachAtenScalingModel(MLIRContext *context) {
  CallOp::attachInterface<ScalingModel>(*context);
}

//===- AtenOperators.cpp - PyTorch's operators by MASE's names ------------===//

#include "Models.h"

using namespace mlir;
using namespace mlir::qdq;
using aten::CallOp;

/// Of an operator that takes `input`, `weight` and `bias`; empty for others.
static StringRef nameLayer(CallOp op) {
  StringRef target = op.getBaseName();
  auto input = op.getTensor("input");
  int64_t rank = input ? input.getType().getRank() : 0;
  if (target.contains("batch_norm"))
    return rank == 4 ? "batch_norm2d" : "";
  if (target == "instance_norm")
    return rank == 4 ? "instance_norm2d" : "";
  if (target == "convolution" && op.getBool("transposed") == true)
    return rank == 4 ? "convtranspose2d" : "";
  if (target == "convolution")
    return rank == 3 ? "conv1d" : rank == 4 ? "conv2d" : "";
  if (target == "conv_transpose2d")
    return "convtranspose2d";
  target.consume_front("native_");
  return llvm::is_contained({"conv1d", "conv2d", "group_norm", "layer_norm",
                             "linear", "rms_norm"},
                            target)
             ? target
             : "";
}

namespace {
struct OperatorModel : OperatorRole::ExternalModel<OperatorModel, CallOp> {
  std::optional<Operator> getOperator(Operation *operation) const {
    auto op = cast<CallOp>(operation);
    if (StringRef layer = nameLayer(op); !layer.empty())
      return Operator{layer, op.getTensorOperand("input"),
                      op.getTensorOperand("weight"),
                      op.getTensorOperand("bias"),
                      /*isOtherAWeight=*/true};
    StringRef name = op.getBaseName() == "rsub" ? "sub" : op.getBaseName();
    bool isProduct = name == "matmul" || name == "bmm";
    if (!isProduct && !llvm::is_contained({"add", "gelu", "mul", "relu", "selu",
                                           "softplus", "sub", "tanh"},
                                          name))
      return std::nullopt;
    return Operator{name, op.getTensorOperand("self"),
                    op.getTensorOperand(name == "bmm" ? "mat2" : "other"),
                    nullptr, isProduct};
  }
};
} // namespace

void qdq::attachAtenOperatorModel(MLIRContext *context) {
  CallOp::attachInterface<OperatorModel>(*context);
}

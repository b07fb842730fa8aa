//===- Precision.cpp - Helpers for the precision role ---------------------===//

#include "qdq/Interfaces/Precision.h"

using namespace mlir;
using namespace mlir::qdq;

static Type getInputType(OpOperand *input) {
  return getFloatType(input->get());
}

Operands qdq::getFloatTensors(MutableArrayRef<OpOperand> operands) {
  Operands tensors;
  for (OpOperand &operand : operands)
    if (getInputType(&operand))
      tensors.push_back(&operand);
  return tensors;
}

Type qdq::getPromotedType(ArrayRef<OpOperand *> operands) {
  Type promoted;
  for (OpOperand *operand : operands)
    promoted = promote(promoted, getInputType(operand));
  return promoted;
}

bool qdq::areAllFloats(ArrayRef<OpOperand *> operands) {
  return llvm::all_of(operands, getInputType);
}

bool qdq::hasAutocastPolicy(PrecisionRole op) {
  return op.getAutocastPolicy(DeviceKind::CPU) != AutocastPolicy::None ||
         op.getAutocastPolicy(DeviceKind::CUDA) != AutocastPolicy::None;
}

Operands qdq::findMismatchedInputs(PrecisionRole op,
                                   std::optional<DeviceKind> device) {
  Operands inputs = op.getMatchedInputs(device.value_or(DeviceKind::CPU));
  if (llvm::all_equal(llvm::map_range(inputs, getInputType)) ||
      (!device && findMismatchedInputs(op, DeviceKind::CUDA).empty()))
    return {};
  return inputs;
}

std::optional<TypeChange> qdq::unifyInputs(ArrayRef<OpOperand *> inputs,
                                           const Retyping &retyping) {
  auto getFormerType = [&](OpOperand *input) {
    return retyping.formerTypes[input->getOperandNumber()];
  };
  bool wereUniform = llvm::all_equal(llvm::map_range(inputs, getFormerType));
  Type promoted = getPromotedType(inputs);
  for (OpOperand *input : inputs)
    retyping.cast(*input, wereUniform ? promoted : getFormerType(input));
  if (inputs.empty() || !wereUniform || getFormerType(inputs[0]) == promoted)
    return std::nullopt;
  return TypeChange{getFormerType(inputs[0]), promoted};
}

void qdq::retypeResults(Operation *op, TypeChange change) {
  for (Value result : op->getResults())
    if (getFloatType(result) == change.from)
      result.setType(withElementType(result, change.to));
}

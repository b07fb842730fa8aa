//===- WidenQuantized.cpp - No 16-bit stop between quantizers -------------===//

#include "FunctionRetyper.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Interfaces/Precision.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_WIDENQUANTIZEDPASS
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

static bool isQuantized(OpOperand *factor) {
  Operation *op = factor->get().getDefiningOp();
  while (isImplicitCast(op) || isa_and_present<TransferOp>(op))
    op = op->getOperand(0).getDefiningOp();
  return isa_and_present<FakeQuantOp, DequantizeOp>(op);
}

static bool multipliesCodes(Operation *op) {
  if (auto role = dyn_cast<ConvolutionRole>(op))
    if (std::optional<Convolution> conv = role.getConvolution())
      return isQuantized(conv->input) && isQuantized(conv->weight);
  auto role = dyn_cast<ContractionRole>(op);
  std::optional<Contraction> product =
      role ? role.getContraction() : std::nullopt;
  return product && isQuantized(product->lhs.operand) &&
         isQuantized(product->rhs.operand);
}

namespace {
class Widener : public FunctionRetyper {
public:
  explicit Widener(FunctionOpInterface function)
      : FunctionRetyper(function, /*keepsResultTypes=*/true) {}

private:
  bool bypasses(Operation *cast) const override {
    Value source = cast->getOperand(0);
    return isRetyped(source) && getFloatType(source).isF32();
  }

  bool castInputs(PrecisionRole op) override {
    if (multipliesCodes(op)) {
      for (OpOperand *input : op.getFloatInputs())
        widen(*input);
      return true;
    }
    // A float product keeps the dtype that autocast gave it.
    if (op.getAutocastPolicy(DeviceKind::CPU) == AutocastPolicy::Lower ||
        op.getAutocastPolicy(DeviceKind::CUDA) == AutocastPolicy::Lower ||
        !findMismatchedInputs(op, DeviceKind::CPU).empty() ||
        !findMismatchedInputs(op, DeviceKind::CUDA).empty())
      for (OpOperand *input : op.getFloatInputs())
        cast(*input, getFormerType(input->get()));
    return false;
  }

  void widen(OpOperand &input) {
    while (isHalf(getFloatType(input.get())) &&
           isImplicitCast(input.get().getDefiningOp()))
      input.set(input.get().getDefiningOp()->getOperand(0));
    cast(input, Float32Type::get(input.get().getContext()));
  }
};

struct WidenQuantizedPass
    : qdq::impl::WidenQuantizedPassBase<WidenQuantizedPass> {
  void runOnOperation() override {
    for (FunctionOpInterface function : getDefinedFunctions(getOperation())) {
      // Elsewhere, 16-bit types are the model's own.
      if (!function->getDiscardableAttr(kAutocastAttrName))
        continue;
      Widener widener(function);
      widener.run();
      widener.eraseUnusedCasts();
    }
  }
};
} // namespace

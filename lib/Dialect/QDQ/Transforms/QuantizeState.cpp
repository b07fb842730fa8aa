//===- QuantizeState.cpp - A KV cache of int8 -----------------------------===//

#include "qdq/Builders/Sizes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_QUANTIZESTATEPASS
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// One port of a float state, whose last axis is not the one that grows.
struct StatePort {
  static std::optional<StatePort> match(Type type, DictionaryAttr attributes);

  /// The attributes of the port for the scales.
  DictionaryAttr describeScales() const;

  DictionaryAttr attributes;
  IntFormatAttr format;
  DenseI64ArrayAttr block;
  RankedTensorType codes, scales;
};
} // namespace

std::optional<StatePort> StatePort::match(Type type,
                                          DictionaryAttr attributes) {
  auto state =
      attributes ? attributes.getAs<StateAttr>(kStateAttrName) : nullptr;
  auto real = dyn_cast<RankedTensorType>(type);
  if (!state || !real || state.getAxis() + 1 >= real.getRank() ||
      !isa<Float32Type, Float16Type, BFloat16Type>(real.getElementType()))
    return std::nullopt;
  MLIRContext *context = type.getContext();
  SmallVector<int64_t> lengths(real.getRank(), 1);
  lengths.back() = kWholeAxis;
  auto format = IntFormatAttr::get(context, 8, /*isUnsigned=*/false);
  auto block = DenseI64ArrayAttr::get(context, lengths);
  return StatePort{attributes, format, block,
                   real.clone(IntegerType::get(context, 8)),
                   getScaleType(real, block)};
}

DictionaryAttr StatePort::describeScales() const {
  Builder b(attributes.getContext());
  NamedAttrList list(attributes);
  auto state = attributes.getAs<StateAttr>(kStateAttrName);
  list.set(
      kStateAttrName,
      b.getAttr<StateAttr>(state.getName().str() + ".scale", state.getAxis()));
  if (auto name = attributes.getAs<StringAttr>(kNameAttrName))
    list.set(kNameAttrName, b.getStringAttr(name.getValue() + ".scale"));
  return list.getDictionary(b.getContext());
}

static void readCodes(func::FuncOp step, unsigned number) {
  BlockArgument state = step.getArgument(number);
  std::optional<StatePort> port =
      StatePort::match(state.getType(), step.getArgAttrDict(number));
  if (!port ||
      failed(step.insertArgument(step.getNumArguments(), port->scales,
                                 port->describeScales(), state.getLoc())))
    return;
  auto b = ImplicitLocOpBuilder::atBlockBegin(state.getLoc(), &step.front());
  auto real = DequantizeOp::create(b, state.getType(), state,
                                   step.getArguments().back(), nullptr,
                                   port->format, port->block);
  state.replaceUsesWithIf(real, [&](OpOperand &use) {
    return use.getOwner() != real && !isa<tensor::DimOp>(use.getOwner());
  });
  state.setType(port->codes);
}

static void appendCodes(func::FuncOp step, unsigned number) {
  Operation *end = step.front().getTerminator();
  Value addition = end->getOperand(number);
  std::optional<StatePort> port =
      StatePort::match(addition.getType(), step.getResultAttrDict(number));
  if (!port || failed(step.insertResult(step.getNumResults(), port->scales,
                                        port->describeScales())))
    return;
  ImplicitLocOpBuilder b(addition.getLoc(), addition.getContext());
  b.setInsertionPointAfterValue(addition);
  Value scales = ChooseParamsOp::create(b, addition, port->format,
                                        /*symmetric=*/true, port->block)
                     .getScale();
  end->setOperand(number,
                  QuantizeOp::create(b, port->codes, addition, scales, nullptr,
                                     port->format, port->block));
  end->insertOperands(end->getNumOperands(), scales);
}

namespace {
struct QuantizeStatePass : qdq::impl::QuantizeStatePassBase<QuantizeStatePass> {
  void runOnOperation() override {
    for (auto step : getOperation().getOps<func::FuncOp>()) {
      if (!step.getBody().hasOneBlock())
        continue;
      for (unsigned number : llvm::seq(step.getNumArguments()))
        readCodes(step, number);
      for (unsigned number : llvm::seq(step.getNumResults()))
        appendCodes(step, number);
      step.setType(
          FunctionType::get(&getContext(), step.front().getArgumentTypes(),
                            step.front().getTerminator()->getOperandTypes()));
    }
  }
};
} // namespace

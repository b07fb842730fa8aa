//===- Convention.cpp - How a function meets its caller -------------------===//

#include "Convention.h"
#include "qdq/Codegen/Host/HostDialect.h"
#include "qdq/Codegen/IR/Kernel.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::host;

namespace {
class EntryConvention final : public Convention {
  Value getInput(ImplicitLocOpBuilder &b, BlockArgument tensor) override {
    return callService(b, Service::Input, getBytesType(b.getContext()),
                       buildIndex(b, tensor.getArgNumber()));
  }

  Value getInputSize(ImplicitLocOpBuilder &b, BlockArgument tensor,
                     int64_t axis) override {
    return callService(
        b, Service::InputSize, b.getIndexType(),
        {buildIndex(b, tensor.getArgNumber()), buildIndex(b, axis)});
  }

  Value getOutput(ImplicitLocOpBuilder &b, OpOperand &result) override {
    SmallVector<Value> words = {buildIndex(b, result.getOperandNumber())};
    for (OpFoldResult size : getSizes(b, result.get()))
      words.push_back(buildIndex(b, size));
    return callService(b, Service::Output, getBytesType(b.getContext()), words);
  }

  bool isOutputFree(OpOperand &) const override { return true; }

  Value getArena(ImplicitLocOpBuilder &b, Index bytes,
                 DeviceAttr gpu) override {
    Type type = getBytesType(b.getContext());
    return gpu ? callService(b, Service::DeviceArena, type,
                             {bytes, buildDeviceNumber(b, gpu)})
               : callService(b, Service::Arena, type, {bytes});
  }
};

class BodyConvention final : public Convention {
public:
  BodyConvention(func::FuncOp body, int64_t number) : number(number) {
    for (unsigned result : llvm::seq(body.getNumResults()))
      destinations.push_back(getBodyDestination(body, result));
    auto add = [&](Type type) {
      return body.front().addArgument(type, body.getLoc());
    };
    for (BlockArgument argument : llvm::to_vector(body.getArguments())) {
      auto type = dyn_cast<RankedTensorType>(argument.getType());
      if (!type) {
        argument.replaceAllUsesWith(add(argument.getType()));
        continue;
      }
      buffers[argument] = add(getBytesType(body.getContext()));
      for (int64_t axis : llvm::seq(type.getRank()))
        if (type.isDynamicDim(axis))
          sizes[{argument, axis}] = add(IndexType::get(body.getContext()));
    }
  }

private:
  Value getInput(ImplicitLocOpBuilder &, BlockArgument tensor) override {
    return buffers.lookup(tensor);
  }

  Value getInputSize(ImplicitLocOpBuilder &, BlockArgument tensor,
                     int64_t axis) override {
    return sizes.lookup({tensor, axis});
  }

  Value getOutput(ImplicitLocOpBuilder &, OpOperand &result) override {
    return buffers.lookup(destinations[result.getOperandNumber()]);
  }

  bool isOutputFree(OpOperand &result) const override {
    return llvm::all_of(destinations[result.getOperandNumber()].getUsers(),
                        llvm::IsaPred<tensor::DimOp>);
  }

  Value getArena(ImplicitLocOpBuilder &b, Index bytes,
                 DeviceAttr gpu) override {
    return callService(
        b, Service::BodyArena, getBytesType(b.getContext()),
        {buildIndex(b, number), bytes, buildDeviceNumber(b, gpu)});
  }

  int64_t number;
  SmallVector<Value> destinations;
  DenseMap<Value, Value> buffers;
  DenseMap<std::pair<Value, int64_t>, Value> sizes;
};
} // namespace

std::unique_ptr<Convention> host::createEntryConvention() {
  return std::make_unique<EntryConvention>();
}

std::unique_ptr<Convention> host::createBodyConvention(func::FuncOp body,
                                                       int64_t number) {
  return std::make_unique<BodyConvention>(body, number);
}

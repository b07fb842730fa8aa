//===- AtenWindows.cpp - The roles of convolution and pooling -------------===//

#include "Models.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// The setting of one spatial axis, of which a single value stands for all. -1
/// if it is not a constant.
static int64_t readSetting(CallOp op, StringRef name, size_t axis,
                           int64_t byDefault) {
  SmallVector<OpFoldResult> list = op.getList(name);
  if (list.empty())
    return byDefault;
  OpFoldResult item = list[axis < list.size() ? axis : 0];
  return item ? getConstantIntValue(item).value_or(-1) : -1;
}

static LogicalResult readAxes(CallOp op, ArrayRef<int64_t> kernel,
                              ConvolutionShape &shape) {
  using Axis = ConvolutionShape::Axis;
  auto mode = dyn_cast_if_present<StringAttr>(
      dyn_cast_if_present<Attribute>(op.getArgument("padding")));
  for (auto [index, taps] : llvm::enumerate(kernel)) {
    int64_t stride = readSetting(op, "stride", index, 1);
    int64_t dilation = readSetting(op, "dilation", index, 1);
    int64_t padding = readSetting(op, "padding", index, 0);
    int64_t reach = dilation * (taps - 1);
    if (mode)
      padding = mode == "same" ? reach / 2 : 0;
    if (stride <= 0 || dilation <= 0 || padding < 0)
      return failure();
    shape.axes.push_back(shape.isTransposed
                             ? Axis{taps, dilation, reach, stride, padding, 1}
                             : Axis{taps, dilation, padding, 1, 0, stride});
  }
  return success();
}

static LogicalResult readChannels(CallOp op, ArrayRef<int64_t> weight,
                                  int64_t channels, ConvolutionShape &shape) {
  shape.groups = readSetting(op, "groups", 0, 1);
  if (shape.groups <= 0 || weight[0] % shape.groups != 0)
    return failure();
  shape.outputChannels = weight[0] / shape.groups;
  shape.inputChannels = weight[1];
  if (shape.isTransposed)
    std::swap(shape.inputChannels, shape.outputChannels);
  return success(channels == shape.groups * shape.inputChannels ||
                 ShapedType::isDynamic(channels));
}

namespace {
struct ConvolutionModel
    : ConvolutionRole::ExternalModel<ConvolutionModel, CallOp> {
  std::optional<Convolution> getConvolution(Operation *operation) const {
    auto op = cast<CallOp>(operation);
    StringRef name = op.getBaseName();
    if (!llvm::is_contained({"conv1d", "conv2d", "conv3d", "conv_transpose1d",
                             "conv_transpose2d", "conv_transpose3d",
                             "convolution", "_convolution"},
                            name))
      return std::nullopt;
    Convolution conv{
        op.getTensorOperand("input"), op.getTensorOperand("weight"), {}};
    auto bias = op.getTensor("bias");
    if (!conv.input || !conv.weight || op.getNumResults() != 1 ||
        !getFloatType(op.getResult(0)) ||
        (bias && bias.getType().getRank() != 1))
      return std::nullopt;

    RankedTensorType input = getTensorType(conv.input->get());
    RankedTensorType weight = getTensorType(conv.weight->get());
    int64_t channelAxis = input.getRank() - weight.getRank() + 1;
    conv.shape.isTransposed = name.starts_with("conv_transpose") ||
                              op.getBool("transposed").value_or(false);
    conv.shape.resultSizes = op.getResultSizes();
    if (!weight.hasStaticShape() || weight.getNumElements() == 0 ||
        weight.getRank() < 3 || (channelAxis != 0 && channelAxis != 1) ||
        input.getRank() != getTensorType(op.getResult(0)).getRank() ||
        failed(readChannels(op, weight.getShape(),
                            input.getDimSize(channelAxis), conv.shape)) ||
        failed(readAxes(op, weight.getShape().drop_front(2), conv.shape)))
      return std::nullopt;
    return conv;
  }

  Value buildFromSums(Operation *operation, ImplicitLocOpBuilder &b,
                      Value sums) const {
    auto op = cast<CallOp>(operation);
    if (Value bias = op.getTensor("bias")) {
      Sizes sizes(op.getTensor("weight").getType().getRank() - 1,
                  b.getIndexAttr(1));
      sizes.front() = getSize(b, bias, 0);
      bias = buildCall(b, "reshape", {{"self", bias}, {"shape", sizes}}, sizes,
                       getTensorType(bias).getElementType());
      sums = buildCall(b, "add.Tensor", {{"self", sums}, {"other", bias}},
                       op.getResultSizes(), getFloatType(sums));
    }
    return buildFloatCast(b, sums, getFloatType(op.getResult(0)));
  }
};

struct PoolingModel : PoolingRole::ExternalModel<PoolingModel, CallOp> {
  std::optional<Pooling> getPooling(Operation *operation) const {
    auto op = cast<CallOp>(operation);
    StringRef name = op.getTarget();
    name.consume_front("_");
    name.consume_back("_with_indices");
    Pooling pooling{nullptr, {}};
    PoolingShape &shape = pooling.shape;
    bool isAdaptive = name.consume_front("adaptive_");
    shape.isMaximum = name.consume_front("max_pool");
    if ((!shape.isMaximum && !name.consume_front("avg_pool")) ||
        !llvm::is_contained({"1d", "2d", "3d"}, name))
      return std::nullopt;

    int64_t numAxes = name.front() - '0';
    pooling.input = op.getTensorOperand("self");
    if (!pooling.input || op.getNumResults() == 0 ||
        !op.getResults().drop_front().use_empty() ||
        !getFloatType(op.getResult(0)) || !getFloatType(pooling.input->get()))
      return std::nullopt;
    int64_t rank = getTensorType(pooling.input->get()).getRank();
    if (rank < numAxes || rank != getTensorType(op.getResult(0)).getRank())
      return std::nullopt;

    shape.resultSizes = op.getResultSizes();
    shape.roundsUp = op.getBool("ceil_mode").value_or(false);
    shape.countsPadding = op.getBool("count_include_pad").value_or(true);
    shape.divisor = op.getInt("divisor_override").value_or(0);
    shape.axes.resize(numAxes);
    if (isAdaptive)
      return pooling;
    for (auto [index, axis] : llvm::enumerate(shape.axes)) {
      int64_t taps = readSetting(op, "kernel_size", index, -1);
      axis = {taps, readSetting(op, "stride", index, taps),
              readSetting(op, "padding", index, 0),
              readSetting(op, "dilation", index, 1)};
      if (taps <= 0 || axis.stride <= 0 || axis.padding < 0 ||
          axis.dilation <= 0)
        return std::nullopt;
    }
    return pooling;
  }
};
} // namespace

void qdq::attachAtenWindowModels(MLIRContext *context) {
  CallOp::attachInterface<ConvolutionModel, PoolingModel>(*context);
}

//===- TosaWindows.cpp - The role of tosa convolutions --------------------===//

#include "Models.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
template <typename OpTy>
struct TosaConvolutionModel
    : ConvolutionRole::ExternalModel<TosaConvolutionModel<OpTy>, OpTy> {
  std::optional<Convolution> getConvolution(Operation *operation) const {
    auto op = cast<OpTy>(operation);
    auto weight = dyn_cast<RankedTensorType>(op.getWeight().getType());
    auto result = dyn_cast<RankedTensorType>(op.getType());
    if (!getFloatType(op.getResult()) || !result || !weight ||
        !op.getInput().getType().hasRank() ||
        !op.getBias().getType().hasRank() || !weight.hasStaticShape() ||
        weight.getNumElements() == 0 ||
        ShapedType::isDynamicShape(result.getShape().drop_front()))
      return std::nullopt;

    AxisOrder channelsLast{{0}};
    llvm::append_range(channelsLast.standardAxes,
                       llvm::seq<int64_t>(2, result.getRank()));
    channelsLast.standardAxes.push_back(1);
    Convolution conv{
        &op.getInputMutable(), &op.getWeightMutable(), {},
        channelsLast,          channelsLast,           channelsLast};
    ConvolutionShape &shape = conv.shape;
    if (std::is_same_v<OpTy, tosa::DepthwiseConv2DOp>) {
      conv.weightOrder = {{2, 3, 0, 0}};
      shape.groups = weight.getDimSize(2);
      shape.inputChannels = 1;
      shape.outputChannels = weight.getDimSize(3);
    } else {
      shape.inputChannels = weight.getShape().back();
      shape.outputChannels = weight.getShape().front();
    }
    for (int64_t axis : llvm::seq(result.getRank() - 2)) {
      ArrayRef<int64_t> padding = op.getPad().slice(2 * axis, 2);
      shape.axes.push_back({weight.getDimSize(conv.weightOrder.find(axis + 2)),
                            op.getDilation()[axis], padding[0], 1, 0,
                            op.getStride()[axis]});
      shape.isLopsided |= padding[0] != padding[1];
    }
    for (int64_t axis : llvm::seq(result.getRank())) {
      int64_t size = result.getDimSize(channelsLast.find(axis));
      shape.resultSizes.push_back(ShapedType::isStatic(size)
                                      ? Builder(op).getIndexAttr(size)
                                      : OpFoldResult());
    }
    return conv;
  }

  Value buildFromSums(Operation *op, ImplicitLocOpBuilder &b,
                      Value sums) const {
    return buildElementwise(
        b, getSizes(b, sums), {sums, cast<OpTy>(op).getBias()},
        [&](ValueRange x) {
          Value bias = buildCast(b, x[1], x[0].getType());
          return buildCast(b, arith::AddFOp::create(b, x[0], bias),
                           getFloatType(op->getResult(0)));
        });
  }
};
} // namespace

void qdq::attachTosaConvolutionModels(MLIRContext *context) {
  using namespace tosa;
  Conv2DOp::attachInterface<TosaConvolutionModel<Conv2DOp>>(*context);
  Conv3DOp::attachInterface<TosaConvolutionModel<Conv3DOp>>(*context);
  DepthwiseConv2DOp::attachInterface<TosaConvolutionModel<DepthwiseConv2DOp>>(
      *context);
}

//===- LinalgWindows.cpp - The role of linalg convolutions ----------------===//

#include "Models.h"
#include "qdq/Interfaces/Precision.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// Reads a convolution off the loops and the indexing maps of an op.
class ConvolutionReader {
public:
  ConvolutionReader(linalg::LinalgOp op, linalg::ConvolutionDimensions loops)
      : op(op), loops(std::move(loops)), maps(op.getIndexingMapsArray()),
        ranges(op.getStaticLoopRanges()) {
    // An input may leave open the channels that the weight states.
    for (auto [index, size] : llvm::zip_equal(
             maps[1].getResults(), getTensorType(op->getOperand(1)).getShape()))
      if (auto loop = dyn_cast<AffineDimExpr>(index))
        ranges[loop.getPosition()] = size;
  }

  std::optional<Convolution> read() const;

private:
  using Loops = ArrayRef<unsigned>;

  int64_t count(Loops some) const;
  AffineExpr getLoop(unsigned index) const {
    return getAffineDimExpr(index, op->getContext());
  }
  std::optional<AxisOrder>
  readOrder(AffineMap map, ArrayRef<SmallVector<unsigned, 2>> standard) const;

  linalg::LinalgOp op;
  linalg::ConvolutionDimensions loops;
  SmallVector<AffineMap> maps;
  SmallVector<int64_t> ranges;
};
} // namespace

/// Dynamic if one of the loops is.
int64_t ConvolutionReader::count(Loops some) const {
  int64_t product = 1;
  for (unsigned loop : some) {
    if (ShapedType::isDynamic(ranges[loop]))
      return ShapedType::kDynamic;
    product *= ranges[loop];
  }
  return product;
}

/// `standard` has the loops of each standard axis, the outer one first.
std::optional<AxisOrder> ConvolutionReader::readOrder(
    AffineMap map, ArrayRef<SmallVector<unsigned, 2>> standard) const {
  AxisOrder order{SmallVector<int64_t>(map.getNumResults(), -1)};
  for (auto [axis, parts] : llvm::enumerate(standard)) {
    const AffineExpr *next = map.getResults().begin();
    for (unsigned loop : parts) {
      next = std::find_if(next, map.getResults().end(), [&](AffineExpr index) {
        return index.isFunctionOfDim(loop);
      });
      if (next == map.getResults().end())
        return std::nullopt;
      order.standardAxes[next++ - map.getResults().begin()] =
          static_cast<int64_t>(axis);
    }
  }
  if (llvm::is_contained(order.standardAxes, -1))
    return std::nullopt;
  return order;
}

std::optional<Convolution> ConvolutionReader::read() const {
  if (loops.batch.size() > 1 || loops.outputImage.empty() ||
      loops.outputImage.size() != loops.filterLoop.size() ||
      loops.strides.size() != loops.outputImage.size() ||
      loops.dilations.size() != loops.filterLoop.size() ||
      !maps[1].isProjectedPermutation() || !maps[2].isProjectedPermutation())
    return std::nullopt;
  auto inGroups = [&](Loops channels) {
    return llvm::to_vector<2>(
        llvm::concat<const unsigned>(Loops(loops.depth), channels));
  };
  SmallVector<SmallVector<unsigned, 2>> input = {loops.batch,
                                                 inGroups(loops.inputChannel)};
  SmallVector<SmallVector<unsigned, 2>> weight = {inGroups(loops.outputChannel),
                                                  loops.inputChannel};
  SmallVector<SmallVector<unsigned, 2>> result = {loops.batch, weight[0]};

  ConvolutionShape shape;
  shape.groups = count(loops.depth);
  shape.inputChannels = count(loops.inputChannel);
  shape.outputChannels = count(loops.outputChannel);
  for (auto [position, tap, stride, dilation] :
       llvm::zip_equal(loops.outputImage, loops.filterLoop, loops.strides,
                       loops.dilations)) {
    AffineExpr step = getLoop(position) * stride,
               offset = getLoop(tap) * dilation;
    if (stride <= 0 || dilation <= 0 ||
        (!llvm::is_contained(maps[0].getResults(), step + offset) &&
         !llvm::is_contained(maps[0].getResults(), offset + step)))
      return std::nullopt;
    shape.axes.push_back({ranges[tap], dilation, 0, 1, 0, stride});
    input.push_back({position});
    weight.push_back({tap});
    result.push_back({position});
  }
  for (Loops axis : result) {
    int64_t size = count(axis);
    shape.resultSizes.push_back(ShapedType::isStatic(size)
                                    ? Builder(op).getIndexAttr(size)
                                    : OpFoldResult());
  }

  std::optional<AxisOrder> orders[] = {readOrder(maps[0], input),
                                       readOrder(maps[1], weight),
                                       readOrder(maps[2], result)};
  if (!orders[0] || !orders[1] || !orders[2])
    return std::nullopt;
  ArrayRef<int64_t> sizes = getTensorType(op->getOperand(0)).getShape();
  size_t firstAxis = input.size() - shape.axes.size();
  for (auto [number, axis] : llvm::enumerate(shape.axes)) {
    int64_t size = sizes[orders[0]->find(firstAxis + number)],
            length = ranges[loops.outputImage[number]];
    shape.isLopsided |=
        ShapedType::isStaticShape({size, length, axis.taps}) &&
        size > (length - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
  }
  return Convolution{&op->getOpOperand(0), &op->getOpOperand(1), shape,
                     *orders[0],           *orders[1],           *orders[2]};
}

namespace {
struct LinalgConvolutionModel
    : ConvolutionRole::FallbackModel<LinalgConvolutionModel> {
  std::optional<Convolution> getConvolution(Operation *op) const {
    if (!sumsTensorProducts(op))
      return std::nullopt;
    auto linalgOp = cast<linalg::LinalgOp>(op);
    RankedTensorType weight = getTensorType(op->getOperand(1));
    FailureOr<linalg::ConvolutionDimensions> loops =
        linalg::inferConvolutionDims(linalgOp);
    if (failed(loops) || !weight.hasStaticShape() ||
        weight.getNumElements() == 0)
      return std::nullopt;
    return ConvolutionReader(linalgOp, *loops).read();
  }

  Value buildFromSums(Operation *op, ImplicitLocOpBuilder &b,
                      Value sums) const {
    return buildAccumulated(b, op, sums);
  }
};
} // namespace

void qdq::attachLinalgConvolutionModels(Dialect *dialect) {
  attachToOps<LinalgConvolutionModel>(dialect, [](OperationName name) {
    return name.hasInterface<linalg::ConvolutionOpInterface>() ||
           name.getTypeID() == TypeID::get<linalg::GenericOp>();
  });
}

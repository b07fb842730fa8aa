//===- Convolution.cpp - Convolutions as matrix products ------------------===//
//
// The input is laid, channels last, on a canvas of zeros that holds the
// padding. The patches that the kernel covers are then the rows of a matrix. A
// transposed convolution spreads the input out on the canvas, and mirrors the
// kernel.
//
//===----------------------------------------------------------------------===//

#include "qdq/Utils/Convolution.h"
#include "qdq/Utils/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;

/// Up to this many, the taps of a depthwise convolution are written out.
static constexpr int64_t kMaxUnrolledTaps = 128;

namespace {
class ConvolutionBuilder : ConvolutionShape {
public:
  ConvolutionBuilder(ImplicitLocOpBuilder &b, const ConvolutionShape &shape,
                     ConvolutionFactor input, ConvolutionFactor weight,
                     Type sumType)
      : ConvolutionShape(shape), b(b), input(input), weight(weight),
        sumType(sumType) {
    for (const Axis &axis : axes)
      kernel.push_back(axis.taps);
  }

  Value build();

private:
  Value times(Value index, int64_t factor, int64_t offset = 0);
  Value plus(Value lhs, Value rhs) {
    return b.createOrFold<arith::AddIOp>(lhs, rhs);
  }
  SmallVector<Value> getPositions(int64_t first, size_t count);
  Sizes getOutputSizes(ArrayRef<int64_t> trailing);
  /// Floats are widened once, but codes stay bytes.
  Type getStoredType() { return sumType.isInteger() ? b.getI8Type() : sumType; }

  Value readZeroPoint(ConvolutionFactor factor, Value index);
  Value buildTerm(ConvolutionFactor factor, Value stored, Value zeroPoint);
  Value addProduct(Value sum, Value lhs, Value rhs);

  Value buildZeros(const Sizes &sizes);
  void buildCanvas();
  Value readCanvas(ArrayRef<Value> taps, Value channel);
  Value readWeight(Value group, Value output, Value channel,
                   ArrayRef<Value> taps);
  Value buildDepthwise();
  Value buildMatrixProduct();

  ImplicitLocOpBuilder &b;
  ConvolutionFactor input, weight;
  Type sumType;
  Value canvas;
  SmallVector<int64_t> kernel;
};
} // namespace

Value ConvolutionBuilder::times(Value index, int64_t factor, int64_t offset) {
  return plus(b.createOrFold<arith::MulIOp>(index, buildIndex(b, factor)),
              buildIndex(b, offset));
}

SmallVector<Value> ConvolutionBuilder::getPositions(int64_t first,
                                                    size_t count) {
  SmallVector<Value> positions;
  while (positions.size() < count)
    positions.push_back(buildPosition(b, first++));
  return positions;
}

/// The batch and the spatial sizes of the result, and then `trailing`.
Sizes ConvolutionBuilder::getOutputSizes(ArrayRef<int64_t> trailing) {
  Sizes sizes = {getSize(b, input.values, 0)};
  llvm::append_range(sizes, ArrayRef(resultSizes).take_back(axes.size()));
  llvm::append_range(sizes, getAsIndexOpFoldResult(b.getContext(), trailing));
  return sizes;
}

Value ConvolutionBuilder::readZeroPoint(ConvolutionFactor factor, Value index) {
  if (!factor.zeroPoints)
    return nullptr;
  return tensor::ExtractOp::create(b, factor.zeroPoints, index);
}

Value ConvolutionBuilder::buildTerm(ConvolutionFactor factor, Value stored,
                                    Value zeroPoint) {
  return sumType.isInteger()
             ? buildSteps(b, stored, zeroPoint, factor.isUnsigned)
             : stored;
}

/// `sum` is null before the first term.
Value ConvolutionBuilder::addProduct(Value sum, Value lhs, Value rhs) {
  if (sumType.isInteger()) {
    Value product = arith::MulIOp::create(b, lhs, rhs);
    return sum ? arith::AddIOp::create(b, sum, product) : product;
  }
  Value product = arith::MulFOp::create(b, lhs, rhs);
  return sum ? arith::AddFOp::create(b, sum, product) : product;
}

/// Among codes, the zero point stands for zero.
Value ConvolutionBuilder::buildZeros(const Sizes &sizes) {
  if (!input.zeroPoints)
    return buildFilled(b, sizes, buildNumber(b, getStoredType(), 0));
  return buildIndexed(
      b, sizes,
      IndexedTensor{input.zeroPoints,
                    b.getMultiDimIdentityMap(sizes.size()).getMajorSubMap(1)},
      [&](ValueRange x) { return buildCast(b, x[0], getStoredType()); });
}

void ConvolutionBuilder::buildCanvas() {
  Sizes lengths = getSizes(b, input.values);
  lengths.erase(lengths.begin() + 1);
  lengths.push_back(b.getIndexAttr(groups * inputChannels));
  SmallVector<unsigned> loops = {0, static_cast<unsigned>(axes.size() + 1)};
  llvm::append_range(loops, llvm::seq<unsigned>(1, axes.size() + 1));
  canvas = buildIndexed(
      b, lengths,
      IndexedTensor{input.values, AffineMap::getMultiDimMapWithTargets(
                                      loops.size(), loops, b.getContext())},
      [&](ValueRange x) { return buildCast(b, x[0], getStoredType()); });

  Sizes sizes = lengths, outputs = getOutputSizes({});
  Sizes offsets(sizes.size(), b.getIndexAttr(0));
  Sizes strides(sizes.size(), b.getIndexAttr(1));
  for (auto [index, axis] : llvm::enumerate(axes)) {
    // It reaches as far as anything is written or read.
    Value written = times(buildIndex(b, lengths[index + 1]), axis.spread,
                          axis.inset - axis.spread + 1);
    Value read =
        times(buildIndex(b, outputs[index + 1]), axis.stride,
              axis.start + (axis.taps - 1) * axis.dilation - axis.stride + 1);
    sizes[index + 1] =
        getAsOpFoldResult(b.createOrFold<arith::MaxSIOp>(written, read));
    offsets[index + 1] = b.getIndexAttr(axis.inset);
    strides[index + 1] = b.getIndexAttr(axis.spread);
  }
  if (!llvm::equal(sizes, lengths, isSameSize) ||
      !llvm::all_of(offsets, isZeroInteger))
    canvas = tensor::InsertSliceOp::create(b, canvas, buildZeros(sizes),
                                           offsets, lengths, strides);
}

/// Within an op whose first loops are the batch and the spatial axes.
Value ConvolutionBuilder::readCanvas(ArrayRef<Value> taps, Value channel) {
  SmallVector<Value> at = getPositions(0, axes.size() + 1);
  for (auto [position, axis, tap] :
       llvm::zip_equal(llvm::drop_begin(at), axes, taps))
    position = plus(times(position, axis.stride, axis.start),
                    times(tap, axis.dilation));
  at.push_back(channel);
  return tensor::ExtractOp::create(b, canvas, at);
}

Value ConvolutionBuilder::readWeight(Value group, Value output, Value channel,
                                     ArrayRef<Value> taps) {
  SmallVector<Value> at = {plus(times(group, outputChannels), output), channel};
  if (isTransposed)
    at = {plus(times(group, inputChannels), channel), output};
  for (auto [axis, tap] : llvm::zip_equal(axes, taps))
    at.push_back(isTransposed ? times(tap, -1, axis.taps - 1) : tap);
  return buildCast(b, tensor::ExtractOp::create(b, weight.values, at),
                   getStoredType());
}

Value ConvolutionBuilder::buildDepthwise() {
  // Channels last as well, so that neighboring lanes read neighboring weights.
  Sizes sizes = getAsIndexOpFoldResult(b.getContext(), kernel);
  sizes.push_back(b.getIndexAttr(groups));
  Value filters = buildIndexed(b, sizes, {}, [&](ValueRange) {
    Value zero = buildIndex(b, 0);
    return readWeight(buildPosition(b, axes.size()), zero, zero,
                      getPositions(0, axes.size()));
  });
  return buildIndexed(b, getOutputSizes(groups), {}, [&](ValueRange) {
    Value channel = buildPosition(b, axes.size() + 1), sum;
    Value inputZero = readZeroPoint(input, buildPosition(b, 0));
    Value weightZero = readZeroPoint(weight, channel);
    SmallVector<int64_t> strides = computeStrides(kernel);
    for (int64_t tap : llvm::seq(computeProduct(kernel))) {
      SmallVector<Value> at =
          llvm::map_to_vector(delinearize(tap, strides), [&](int64_t index) {
            return buildIndex(b, index);
          });
      Value term = readCanvas(at, channel);
      at.push_back(channel);
      Value factor = tensor::ExtractOp::create(b, filters, at);
      sum = addProduct(sum, buildTerm(input, term, inputZero),
                       buildTerm(weight, factor, weightZero));
    }
    return sum;
  });
}

Value ConvolutionBuilder::buildMatrixProduct() {
  // Without an axis for one group, the weight is a matrix that can be packed.
  SmallVector<int64_t> lead(groups > 1, groups), row = kernel;
  row.push_back(inputChannels);
  auto afterLead = [&](ArrayRef<int64_t> sizes) {
    return llvm::to_vector(llvm::concat<const int64_t>(lead, sizes));
  };
  auto getGroup = [&](int64_t loop) {
    return lead.empty() ? buildIndex(b, 0) : buildPosition(b, loop);
  };
  int64_t depth = computeProduct(row);
  unsigned groupLoop = axes.size() + 1, columnLoop = groupLoop + lead.size();

  Value patches =
      buildIndexed(b, getOutputSizes(afterLead(row)), {}, [&](ValueRange) {
        SmallVector<Value> at = getPositions(columnLoop, row.size());
        Value channel = at.pop_back_val();
        return readCanvas(
            at, plus(times(getGroup(groupLoop), inputChannels), channel));
      });
  patches = buildReshape(b, patches, getOutputSizes(afterLead(depth)));

  row.insert(row.begin(), outputChannels);
  Value filters =
      buildIndexed(b, getAsIndexOpFoldResult(b.getContext(), afterLead(row)),
                   {}, [&](ValueRange) {
                     SmallVector<Value> at =
                         getPositions(lead.size(), row.size());
                     return readWeight(getGroup(0), at.front(), at.back(),
                                       ArrayRef(at).drop_front().drop_back());
                   });
  filters =
      buildReshape(b, filters,
                   getAsIndexOpFoldResult(b.getContext(),
                                          afterLead({outputChannels, depth})));

  AffineMap loops = b.getMultiDimIdentityMap(columnLoop + 2);
  AffineMap filterMap = loops.getMinorSubMap(lead.size() + 2);
  SmallVector<IndexedTensor> inputs = {{patches, loops.dropResult(columnLoop)},
                                       {filters, filterMap}};
  if (input.zeroPoints)
    inputs.push_back({input.zeroPoints, loops.getMajorSubMap(1)});
  if (weight.zeroPoints)
    inputs.push_back(
        {buildReshape(
             b, weight.zeroPoints,
             getAsIndexOpFoldResult(b.getContext(), afterLead(outputChannels))),
         filterMap.getMajorSubMap(lead.size() + 1)});
  Value zeros = buildFilled(b, getOutputSizes(afterLead(outputChannels)),
                            buildNumber(b, sumType, 0));
  Value product = buildAccumulation(
      b, inputs, {zeros, loops.dropResult(columnLoop + 1)}, [&](ValueRange x) {
        Value lhs = buildTerm(input, x[0], input.zeroPoints ? x[2] : Value());
        Value rhs = buildTerm(weight, x[1],
                              weight.zeroPoints ? x[x.size() - 2] : Value());
        return addProduct(x.back(), lhs, rhs);
      });
  return lead.empty() ? product
                      : buildReshape(b, product,
                                     getOutputSizes(groups * outputChannels));
}

Value ConvolutionBuilder::build() {
  if (!hasBatch()) {
    Sizes sizes = getSizes(b, input.values);
    sizes.insert(sizes.begin(), b.getIndexAttr(1));
    input.values = buildReshape(b, input.values, sizes);
  }
  buildCanvas();
  bool isDepthwise = inputChannels == 1 && outputChannels == 1 &&
                     computeProduct(kernel) <= kMaxUnrolledTaps;
  Value channelsLast = isDepthwise ? buildDepthwise() : buildMatrixProduct();

  SmallVector<AffineExpr> at = {hasBatch() ? b.getAffineDimExpr(0)
                                           : b.getAffineConstantExpr(0)};
  for (unsigned loop : llvm::seq<unsigned>(hasBatch() + 1, resultSizes.size()))
    at.push_back(b.getAffineDimExpr(loop));
  at.push_back(b.getAffineDimExpr(hasBatch()));
  return buildIndexed(
      b, resultSizes,
      IndexedTensor{channelsLast,
                    AffineMap::get(resultSizes.size(), 0, at, b.getContext())},
      [](ValueRange x) { return x[0]; });
}

Value qdq::buildConvolution(ImplicitLocOpBuilder &b,
                            const ConvolutionShape &shape,
                            ConvolutionFactor input, ConvolutionFactor weight,
                            Type sumType) {
  return ConvolutionBuilder(b, shape, input, weight, sumType).build();
}

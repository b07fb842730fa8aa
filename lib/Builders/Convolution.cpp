//===- Convolution.cpp - Convolutions as matmuls --------------------------===//
//
// im2col: the patches of the padded input are the rows of a matmul. A
// transposed convolution spreads its input out with zeros, and mirrors the
// kernel.
//
// Channels come last, so that a patch is a few long runs of memory.
//
//===----------------------------------------------------------------------===//

#include "qdq/Builders/Convolution.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;

/// Up to this many, the taps of a depthwise convolution are written out.
static constexpr int64_t kMaxUnrolledTaps = 128;
/// Fewer channels than this leave a vector partly empty.
static constexpr int64_t kVectorChannels = 16;

bool ConvolutionShape::isPointwise() const {
  return groups == 1 && !isTransposed && !isLopsided &&
         llvm::all_of(axes, [](const Axis &axis) {
           return axis.taps == 1 && axis.inset == 0 && axis.spread == 1 &&
                  axis.start == 0 && axis.stride == 1;
         });
}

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
  Value add(Value lhs, Value rhs);
  Value multiply(Value lhs, Value rhs);
  Value addTap(Value sum, Value lhs, Value rhs);

  Value buildZeros(const Sizes &sizes);
  Value arrangeInput();
  Value buildPaddedInput();
  SmallVector<Value> locateTap(ArrayRef<Value> taps, Value channel);
  Value readPadded(Value tensor, SmallVector<Value> at);
  Value readWeight(Value group, Value output, Value channel,
                   ArrayRef<Value> taps);
  Value buildDepthwise();
  void mergeSmallGroups();
  SmallVector<int64_t> getPatchShape() const;
  /// Splits the positions in a patch.
  std::pair<SmallVector<Value>, Value> getTapsAndChannel(int64_t firstLoop);
  Value buildPatches(ArrayRef<int64_t> lead);
  Value buildFilters(ArrayRef<int64_t> lead);
  Value buildMatrixProduct();

  ImplicitLocOpBuilder &b;
  ConvolutionFactor input, weight;
  Type sumType;
  SmallVector<int64_t> kernel;
  /// How many groups of the weight each of `groups` stands for.
  int64_t numMerged = 1;
  /// Where the channels are few, as in a photograph, the taps make longer runs.
  bool hasChannelsLast = true;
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

Value ConvolutionBuilder::add(Value lhs, Value rhs) {
  return sumType.isInteger() ? Value(arith::AddIOp::create(b, lhs, rhs))
                             : arith::AddFOp::create(b, lhs, rhs);
}

Value ConvolutionBuilder::multiply(Value lhs, Value rhs) {
  return sumType.isInteger() ? Value(arith::MulIOp::create(b, lhs, rhs))
                             : arith::MulFOp::create(b, lhs, rhs);
}

/// `sum` is null before the first tap.
Value ConvolutionBuilder::addTap(Value sum, Value lhs, Value rhs) {
  if (!sum)
    return multiply(lhs, rhs);
  return sumType.isInteger() ? add(sum, multiply(lhs, rhs))
                             : math::FmaOp::create(b, lhs, rhs, sum);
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

/// The input in the stored type, and with its channels where they are wanted.
Value ConvolutionBuilder::arrangeInput() {
  Sizes sizes = getSizes(b, input.values);
  sizes[1] = b.getIndexAttr(groups * inputChannels);
  auto loops = llvm::to_vector(llvm::seq<unsigned>(sizes.size()));
  if (hasChannelsLast) {
    std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
    std::rotate(loops.begin() + 1, loops.end() - 1, loops.end());
  }
  return buildIndexed(
      b, sizes,
      IndexedTensor{input.values, AffineMap::getMultiDimMapWithTargets(
                                      loops.size(), loops, b.getContext())},
      [&](ValueRange x) { return buildCast(b, x[0], getStoredType()); });
}

/// With its channels first.
Value ConvolutionBuilder::buildPaddedInput() {
  Value arranged = arrangeInput();
  Sizes lengths = getSizes(b, arranged), sizes = lengths,
        outputs = getOutputSizes({});
  Sizes offsets(sizes.size(), b.getIndexAttr(0));
  Sizes strides(sizes.size(), b.getIndexAttr(1));
  for (auto [index, axis] : llvm::enumerate(axes)) {
    size_t place = index + 2;
    // It reaches as far as anything is written or read.
    Value written = times(buildIndex(b, lengths[place]), axis.spread,
                          axis.inset - axis.spread + 1);
    Value read =
        times(buildIndex(b, outputs[index + 1]), axis.stride,
              axis.start + (axis.taps - 1) * axis.dilation - axis.stride + 1);
    sizes[place] =
        getAsOpFoldResult(b.createOrFold<arith::MaxSIOp>(written, read));
    offsets[place] = b.getIndexAttr(axis.inset);
    strides[place] = b.getIndexAttr(axis.spread);
  }
  if (llvm::equal(sizes, lengths, isSameSize) &&
      llvm::all_of(offsets, isZeroInteger))
    return arranged;
  return tensor::InsertSliceOp::create(b, arranged, buildZeros(sizes), offsets,
                                       lengths, strides);
}

/// The place in the padded input, within an op whose first loops are the batch
/// and the spatial axes.
SmallVector<Value> ConvolutionBuilder::locateTap(ArrayRef<Value> taps,
                                                 Value channel) {
  SmallVector<Value> at = getPositions(0, axes.size() + 1);
  for (auto [position, axis, tap] :
       llvm::zip_equal(llvm::drop_begin(at), axes, taps))
    position = plus(times(position, axis.stride, axis.start),
                    times(tap, axis.dilation));
  at.insert(hasChannelsLast ? at.end() : at.begin() + 1, channel);
  return at;
}

/// Reads a padded input that is never made, from the input with its channels
/// last.
Value ConvolutionBuilder::readPadded(Value tensor, SmallVector<Value> at) {
  Value isInside = buildNumber(b, b.getI1Type(), 1);
  auto require = [&](arith::CmpIPredicate predicate, Value lhs, Value rhs) {
    isInside = b.createOrFold<arith::AndIOp>(
        isInside, b.createOrFold<arith::CmpIOp>(predicate, lhs, rhs));
  };
  for (auto [index, axis] : llvm::enumerate(axes)) {
    Value &position = at[index + 1];
    Value distance = times(position, 1, -axis.inset),
          spread = buildIndex(b, axis.spread);
    position = b.createOrFold<arith::DivUIOp>(distance, spread);
    require(arith::CmpIPredicate::eq,
            b.createOrFold<arith::RemUIOp>(distance, spread), buildIndex(b, 0));
    // Unsigned, so that what lies before the input counts as beyond it.
    require(arith::CmpIPredicate::ult, position,
            buildIndex(b, getSize(b, tensor, index + 1)));
  }
  Value zero = buildNumber(b, getStoredType(), 0);
  if (Value zeroPoint = readZeroPoint(input, at[0]))
    zero = buildCast(b, zeroPoint, getStoredType());
  return scf::IfOp::create(
             b, isInside,
             [&](OpBuilder &then, Location loc) {
               scf::YieldOp::create(
                   then, loc,
                   tensor::ExtractOp::create(then, loc, tensor, at)
                       .getResult());
             },
             [&](OpBuilder &otherwise, Location loc) {
               scf::YieldOp::create(otherwise, loc, zero);
             })
      .getResult(0);
}

/// The channels count within one of the weight's own groups.
Value ConvolutionBuilder::readWeight(Value group, Value output, Value channel,
                                     ArrayRef<Value> taps) {
  SmallVector<Value> at = {
      plus(times(group, outputChannels / numMerged), output), channel};
  if (isTransposed)
    at = {plus(times(group, inputChannels / numMerged), channel), output};
  for (auto [axis, tap] : llvm::zip_equal(axes, taps))
    at.push_back(isTransposed ? times(tap, -1, axis.taps - 1) : tap);
  return buildCast(b, tensor::ExtractOp::create(b, weight.values, at),
                   getStoredType());
}

Value ConvolutionBuilder::buildDepthwise() {
  Value source = arrangeInput();
  // Channels last as well, so that neighboring lanes read neighboring weights.
  Sizes sizes = getAsIndexOpFoldResult(b.getContext(), kernel);
  sizes.push_back(b.getIndexAttr(groups));
  Value filters = buildIndexed(b, sizes, {}, [&](ValueRange) {
    Value zero = buildIndex(b, 0);
    return readWeight(buildPosition(b, axes.size()), zero, zero,
                      getPositions(0, axes.size()));
  });
  return buildIndexed(b, getOutputSizes(groups), {}, [&](ValueRange) {
    Value channel = buildPosition(b, axes.size() + 1);
    Value inputZero = readZeroPoint(input, buildPosition(b, 0));
    Value weightZero = readZeroPoint(weight, channel);
    SmallVector<int64_t> strides = computeStrides(kernel);
    // Each row of the filter has a sum of its own, which shortens the chain.
    SmallVector<Value> sums(computeProduct(kernel) / kernel.back());
    for (int64_t tap : llvm::seq(computeProduct(kernel))) {
      SmallVector<Value> at =
          llvm::map_to_vector(delinearize(tap, strides), [&](int64_t index) {
            return buildIndex(b, index);
          });
      // A branch for each tap costs less than a padded copy of the input.
      Value term = readPadded(source, locateTap(at, channel));
      at.push_back(channel);
      Value factor = tensor::ExtractOp::create(b, filters, at);
      Value &sum = sums[tap / kernel.back()];
      sum = addTap(sum, buildTerm(input, term, inputZero),
                   buildTerm(weight, factor, weightZero));
    }
    Value total = sums.front();
    for (Value sum : llvm::drop_begin(sums))
      total = add(total, sum);
    return total;
  });
}

/// Makes one group of several, with zeros between their weights, to fill a
/// vector. Not for floats, where an infinity would reach the other groups.
void ConvolutionBuilder::mergeSmallGroups() {
  if (!sumType.isInteger())
    return;
  numMerged = std::max<int64_t>(kVectorChannels / outputChannels, 1);
  while (groups % numMerged != 0)
    --numMerged;
  groups /= numMerged;
  inputChannels *= numMerged;
  outputChannels *= numMerged;
}

SmallVector<int64_t> ConvolutionBuilder::getPatchShape() const {
  SmallVector<int64_t> shape = kernel;
  shape.insert(hasChannelsLast ? shape.end() : shape.begin(), inputChannels);
  return shape;
}

std::pair<SmallVector<Value>, Value>
ConvolutionBuilder::getTapsAndChannel(int64_t firstLoop) {
  return {getPositions(firstLoop + !hasChannelsLast, axes.size()),
          buildPosition(b, firstLoop + (hasChannelsLast ? axes.size() : 0))};
}

static SmallVector<int64_t> join(ArrayRef<int64_t> lead,
                                 ArrayRef<int64_t> rest) {
  return llvm::to_vector(llvm::concat<const int64_t>(lead, rest));
}

/// `lead` has the number of groups, if there are several.
Value ConvolutionBuilder::buildPatches(ArrayRef<int64_t> lead) {
  if (isPointwise())
    return arrangeInput();
  // A run along the taps may cross the border, so that needs real padding.
  Value source = hasChannelsLast ? arrangeInput() : buildPaddedInput();
  auto groupLoop = static_cast<int64_t>(axes.size() + 1);
  Value patches = buildIndexed(
      b, getOutputSizes(join(lead, getPatchShape())), {},
      [&](ValueRange) -> Value {
        auto [taps, channel] = getTapsAndChannel(groupLoop + lead.size());
        if (!lead.empty())
          channel =
              plus(times(buildPosition(b, groupLoop), inputChannels), channel);
        SmallVector<Value> at = locateTap(taps, channel);
        return hasChannelsLast ? readPadded(source, at)
                               : tensor::ExtractOp::create(b, source, at);
      });
  return buildReshape(
      b, patches, getOutputSizes(join(lead, computeProduct(getPatchShape()))));
}

Value ConvolutionBuilder::buildFilters(ArrayRef<int64_t> lead) {
  auto getSizesOf = [&](ArrayRef<int64_t> patch) {
    return getAsIndexOpFoldResult(b.getContext(),
                                  join(join(lead, outputChannels), patch));
  };
  Value filters = buildIndexed(
      b, getSizesOf(getPatchShape()), {}, [&](ValueRange) -> Value {
        Value group = lead.empty() ? buildIndex(b, 0) : buildPosition(b, 0);
        Value output = buildPosition(b, lead.size());
        auto [taps, channel] = getTapsAndChannel(lead.size() + 1);
        if (numMerged == 1)
          return readWeight(group, output, channel, taps);

        Value zero = buildNumber(b, getStoredType(), 0);
        if (Value zeroPoint = readZeroPoint(
                weight, plus(times(group, outputChannels), output)))
          zero = buildCast(b, zeroPoint, getStoredType());
        auto split = [&](Value index,
                         int64_t length) -> std::pair<Value, Value> {
          Value part = buildIndex(b, length / numMerged);
          return {arith::DivUIOp::create(b, index, part),
                  arith::RemUIOp::create(b, index, part)};
        };
        auto [outputPart, ownOutput] = split(output, outputChannels);
        auto [inputPart, ownChannel] = split(channel, inputChannels);
        Value code = readWeight(plus(times(group, numMerged), outputPart),
                                ownOutput, ownChannel, taps);
        return arith::SelectOp::create(
            b,
            arith::CmpIOp::create(b, arith::CmpIPredicate::eq, outputPart,
                                  inputPart),
            code, zero);
      });
  return buildReshape(b, filters, getSizesOf(computeProduct(getPatchShape())));
}

Value ConvolutionBuilder::buildMatrixProduct() {
  mergeSmallGroups();
  const Axis &last = axes.back();
  hasChannelsLast = inputChannels >= std::min(last.taps + 1, kVectorChannels) ||
                    isPointwise() || last.dilation > 1 || last.spread > 1;
  SmallVector<int64_t> lead(groups > 1, groups);
  auto afterLead = [&](ArrayRef<int64_t> sizes) { return join(lead, sizes); };
  unsigned columnLoop = axes.size() + 1 + lead.size();
  Value patches = buildPatches(lead), filters = buildFilters(lead);

  AffineMap loops = b.getMultiDimIdentityMap(columnLoop + 2);
  AffineMap filterMap = loops.getMinorSubMap(lead.size() + 2);
  SmallVector<IndexedTensor> inputs = {{patches, loops.dropResult(columnLoop)},
                                       {filters, filterMap}};
  if (input.zeroPoints)
    inputs.push_back(
        {input.zeroPoints,
         loops.getMajorSubMap(getTensorType(input.zeroPoints).getRank())});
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
        return add(x.back(), multiply(lhs, rhs));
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
  bool isDepthwise = inputChannels == 1 && outputChannels == 1 &&
                     !isPointwise() &&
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

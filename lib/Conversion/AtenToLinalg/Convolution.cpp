//===- Convolution.cpp - Convolutions as matrix products ------------------===//
//
// The input is laid, channels last, on a canvas of zeros that holds the
// padding. The patches that the kernel covers are then the rows of a matrix. A
// transposed convolution spreads the input out on the canvas, and mirrors the
// kernel.
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// Up to this many, the taps of a depthwise convolution are written out.
static constexpr int64_t kMaxUnrolledTaps = 128;

namespace {
/// One spatial axis. Input `i` lies at `inset + i * spread` on the canvas, and
/// output `o` reads `start + o * stride + k * dilation` for each tap `k`.
struct Axis {
  int64_t taps, dilation;
  int64_t inset = 0, spread = 1, start = 0, stride = 1;
};

class Convolution {
public:
  static Value lower(Lowering &l);

private:
  explicit Convolution(Lowering &l) : l(l), b(l.b), wide(l.getComputeType()) {}

  LogicalResult readOperands();
  LogicalResult readAxes();

  Value times(Value index, int64_t factor, int64_t offset = 0);
  Value plus(Value lhs, Value rhs) {
    return b.createOrFold<arith::AddIOp>(lhs, rhs);
  }
  SmallVector<Value> getPositions(int64_t first, size_t count);
  Sizes getOutputSizes(ArrayRef<int64_t> trailing);

  void buildCanvas();
  Value readCanvas(ArrayRef<Value> taps, Value channel);
  Value readWeight(Value group, Value output, Value channel,
                   ArrayRef<Value> taps);
  Value buildDepthwise();
  Value buildMatrixProduct();
  Value buildResult(Value channelsLast);

  Lowering &l;
  ImplicitLocOpBuilder &b;
  Type wide;
  Value input, weight, canvas;
  bool isTransposed = false;
  /// The channels are those of one group.
  int64_t groups = 1, inputChannels = 0, outputChannels = 0;
  SmallVector<Axis> axes;
  SmallVector<int64_t> kernel;
};
} // namespace

LogicalResult Convolution::readOperands() {
  input = l.op.getTensor("input");
  weight = l.op.getTensor("weight");
  if (!input || !weight || !isa<FloatType>(l.type) ||
      !getTensorType(weight).hasStaticShape() ||
      getTensorType(weight).getNumElements() == 0)
    return failure();
  ArrayRef<int64_t> shape = getTensorType(weight).getShape();
  auto rank = static_cast<int64_t>(shape.size());
  if (rank < 3 || getTensorType(input).getRank() != l.getRank() ||
      (l.getRank() != rank && l.getRank() != rank - 1))
    return failure();
  if (l.getRank() < rank) {
    Sizes sizes = getSizes(b, input);
    sizes.insert(sizes.begin(), b.getIndexAttr(1));
    input = buildReshape(b, input, sizes);
  }

  isTransposed = l.op.getBaseName().starts_with("conv_transpose") ||
                 l.op.getBool("transposed").value_or(false);
  groups = l.op.getArgument("groups") ? l.op.getInt("groups").value_or(0) : 1;
  if (groups <= 0 || shape[0] % groups != 0)
    return failure();
  outputChannels = shape[0] / groups;
  inputChannels = shape[1];
  if (isTransposed)
    std::swap(inputChannels, outputChannels);
  kernel = llvm::to_vector(shape.drop_front(2));
  int64_t channels = getTensorType(input).getDimSize(1);
  return success(channels == groups * inputChannels ||
                 ShapedType::isDynamic(channels));
}

LogicalResult Convolution::readAxes() {
  auto mode = dyn_cast_if_present<StringAttr>(
      dyn_cast_if_present<Attribute>(l.op.getArgument("padding")));
  for (auto [index, taps] : llvm::enumerate(kernel)) {
    // One value stands for all axes. -1 is for what is not a constant.
    auto read = [&, index = index](StringRef name, int64_t byDefault) {
      SmallVector<OpFoldResult> list = l.op.getList(name);
      OpFoldResult item = list.empty() ? b.getIndexAttr(byDefault)
                                       : list[index < list.size() ? index : 0];
      return item ? getConstantIntValue(item).value_or(-1) : -1;
    };
    int64_t stride = read("stride", 1), dilation = read("dilation", 1);
    int64_t reach = dilation * (taps - 1);
    int64_t padding = read("padding", 0);
    if (mode)
      padding = mode == "same" ? reach / 2 : 0;
    if (stride <= 0 || dilation <= 0 || padding < 0)
      return failure();
    axes.push_back(isTransposed
                       ? Axis{taps, dilation, reach, stride, padding, 1}
                       : Axis{taps, dilation, padding, 1, 0, stride});
  }
  return success();
}

Value Convolution::times(Value index, int64_t factor, int64_t offset) {
  return plus(b.createOrFold<arith::MulIOp>(index, buildIndex(b, factor)),
              buildIndex(b, offset));
}

SmallVector<Value> Convolution::getPositions(int64_t first, size_t count) {
  SmallVector<Value> positions;
  while (positions.size() < count)
    positions.push_back(buildPosition(b, first++));
  return positions;
}

/// The batch and the spatial sizes of the result, and then `trailing`.
Sizes Convolution::getOutputSizes(ArrayRef<int64_t> trailing) {
  Sizes sizes = {getSize(b, input, 0)};
  llvm::append_range(sizes, ArrayRef(l.sizes).take_back(axes.size()));
  llvm::append_range(sizes, getAsIndexOpFoldResult(b.getContext(), trailing));
  return sizes;
}

void Convolution::buildCanvas() {
  Sizes lengths = getSizes(b, input);
  lengths.erase(lengths.begin() + 1);
  lengths.push_back(b.getIndexAttr(groups * inputChannels));
  SmallVector<unsigned> loops = {0, static_cast<unsigned>(axes.size() + 1)};
  llvm::append_range(loops, llvm::seq<unsigned>(1, axes.size() + 1));
  canvas = buildIndexed(
      b, lengths,
      IndexedTensor{input, AffineMap::getMultiDimMapWithTargets(
                               loops.size(), loops, b.getContext())},
      [&](ValueRange x) { return buildCast(b, x[0], wide); });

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
    canvas = tensor::InsertSliceOp::create(
        b, canvas, buildFilled(b, sizes, buildNumber(b, wide, 0)), offsets,
        lengths, strides);
}

/// Within an op whose first loops are the batch and the spatial axes.
Value Convolution::readCanvas(ArrayRef<Value> taps, Value channel) {
  SmallVector<Value> at = getPositions(0, axes.size() + 1);
  for (auto [position, axis, tap] :
       llvm::zip_equal(llvm::drop_begin(at), axes, taps))
    position = plus(times(position, axis.stride, axis.start),
                    times(tap, axis.dilation));
  at.push_back(channel);
  return tensor::ExtractOp::create(b, canvas, at);
}

Value Convolution::readWeight(Value group, Value output, Value channel,
                              ArrayRef<Value> taps) {
  SmallVector<Value> at = {plus(times(group, outputChannels), output), channel};
  if (isTransposed)
    at = {plus(times(group, inputChannels), channel), output};
  for (auto [axis, tap] : llvm::zip_equal(axes, taps))
    at.push_back(isTransposed ? times(tap, -1, axis.taps - 1) : tap);
  return buildCast(b, tensor::ExtractOp::create(b, weight, at), wide);
}

Value Convolution::buildDepthwise() {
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
    SmallVector<int64_t> strides = computeStrides(kernel);
    for (int64_t tap : llvm::seq(computeProduct(kernel))) {
      SmallVector<Value> at =
          llvm::map_to_vector(delinearize(tap, strides), [&](int64_t index) {
            return buildIndex(b, index);
          });
      Value term = readCanvas(at, channel);
      at.push_back(channel);
      term = mul(b, term, tensor::ExtractOp::create(b, filters, at));
      sum = sum ? add(b, sum, term) : term;
    }
    return sum;
  });
}

Value Convolution::buildMatrixProduct() {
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
  Value zeros = buildFilled(b, getOutputSizes(afterLead(outputChannels)),
                            buildNumber(b, wide, 0));
  Value product = buildAccumulation(
      b,
      {{patches, loops.dropResult(columnLoop)},
       {filters, loops.getMinorSubMap(lead.size() + 2)}},
      {zeros, loops.dropResult(columnLoop + 1)},
      [&](ValueRange x) { return add(b, x[2], mul(b, x[0], x[1])); });
  return lead.empty() ? product
                      : buildReshape(b, product,
                                     getOutputSizes(groups * outputChannels));
}

Value Convolution::buildResult(Value channelsLast) {
  unsigned channelLoop = l.getRank() - axes.size() - 1;
  SmallVector<AffineExpr> at = {channelLoop ? b.getAffineDimExpr(0)
                                            : b.getAffineConstantExpr(0)};
  for (unsigned loop : llvm::seq<unsigned>(channelLoop + 1, l.getRank()))
    at.push_back(b.getAffineDimExpr(loop));
  at.push_back(b.getAffineDimExpr(channelLoop));
  SmallVector<IndexedTensor> inputs = {
      {channelsLast, AffineMap::get(l.getRank(), 0, at, b.getContext())}};
  if (auto bias = l.op.getTensor("bias")) {
    if (bias.getType().getRank() != 1)
      return nullptr;
    inputs.push_back({bias, AffineMap::get(l.getRank(), 0, at.back())});
  }
  return buildIndexed(b, l.sizes, inputs, [&](ValueRange x) {
    Value sum = x.size() == 1 ? x[0] : add(b, x[0], buildCast(b, x[1], wide));
    return buildCast(b, sum, l.type);
  });
}

Value Convolution::lower(Lowering &l) {
  Convolution conv(l);
  if (failed(conv.readOperands()) || failed(conv.readAxes()))
    return nullptr;
  conv.buildCanvas();
  bool isDepthwise = conv.inputChannels == 1 && conv.outputChannels == 1 &&
                     computeProduct(conv.kernel) <= kMaxUnrolledTaps;
  return conv.buildResult(isDepthwise ? conv.buildDepthwise()
                                      : conv.buildMatrixProduct());
}

void aten::addConvolutionLowerings(LoweringTable &table) {
  table.add("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding "
            "conv_transpose1d conv_transpose2d.input conv_transpose3d.input "
            "convolution _convolution",
            Convolution::lower);
}

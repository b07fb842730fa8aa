//===- Resampling.cpp - Interpolation, on a scale or a grid ---------------===//

#include "Loops.h"
#include "Lowering.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

namespace {
/// In the order of `grid_sampler`'s numbers.
enum class Filter : uint8_t { Linear, Nearest, Cubic };
enum class Border : uint8_t { Zeros, Clamp, Reflect };

/// A whole coordinate, as a float, and the weight of the element there.
struct Tap {
  Scalar coordinate, weight;
};
} // namespace

/// Keys' cubic with the slope `a` at 1, for distances up to 1, and from 1 to 2.
static Scalar weighNear(Scalar distance, double a) {
  return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
}
static Scalar weighFar(Scalar distance, double a) {
  return (((distance - 5) * distance + 8) * distance - 4) * a;
}

static SmallVector<Tap> getTaps(Lowering &l, Filter filter, Scalar center) {
  constexpr double kSlope = -0.75;
  if (filter == Filter::Nearest)
    return {{center.roundEven(), l.wrap(number(l.b, center, 1))}};
  Scalar left = center.floor(), rest = center - left;
  if (filter == Filter::Linear)
    return {{left, 1 - rest}, {left + 1, rest}};
  return {{left - 1, weighFar(rest + 1, kSlope)},
          {left, weighNear(rest, kSlope)},
          {left + 1, weighNear(1 - rest, kSlope)},
          {left + 2, weighFar(2 - rest, kSlope)}};
}

/// The nearest position on an axis of `tensor`, whatever `coordinate` is.
static Scalar locateTap(Lowering &l, Value tensor, int64_t axis,
                        Scalar coordinate) {
  Scalar finite = (coordinate > 0).select(coordinate.atMost(0x1p62), 0);
  return l.convert(finite, l.b.getIndexType()).atMost(l.size(tensor, axis) - 1);
}

//===----------------------------------------------------------------------===//
// Scaling
//===----------------------------------------------------------------------===//

namespace {
/// Scales one axis of a tensor to the result's length.
struct AxisScaling {
  AxisScaling(Lowering &l, Value input, int64_t axis,
              std::optional<double> factor);

  Value buildNearest(bool isExact);
  Value buildInterpolated(Filter filter);
  Value buildAntialiased(Filter filter);

  Scalar getPosition(int64_t loop) { return l.convert(l.position(loop), type); }
  Scalar read(Scalar coordinate) {
    SmallVector<Value> at = l.positions(l.getRank());
    at[axis] = locateTap(l, input, axis, coordinate);
    return l.read(input, at);
  }

  Lowering &l;
  Value input;
  int64_t axis;
  Sizes sizes;
  /// PyTorch computes coordinates in this, and its rounding picks the elements.
  Type type;
  bool alignsCorners;
  Scalar length, step;
};
} // namespace

AxisScaling::AxisScaling(Lowering &l, Value input, int64_t axis,
                         std::optional<double> factor)
    : l(l), input(input), axis(axis), sizes(getSizes(l.b, input)),
      type(l.type.isF64() ? l.type : l.b.getF32Type()),
      alignsCorners(l.op.getBool("align_corners").value_or(false)),
      length(l.convert(l.size(input, axis), type)), step(length) {
  l.require(l.size(input, axis) > 0, "an empty axis cannot be scaled");
  sizes[axis] = l.sizes[axis];
  Scalar wanted = l.convert(l.index(sizes[axis]), type);
  if (alignsCorners)
    step = (wanted > 1).select((length - 1) / (wanted - 1), 0);
  else if (factor > 0)
    step = l.wrap(buildNumber(l.b, type, 1 / *factor));
  else
    step = length / wanted;
}

Value AxisScaling::buildNearest(bool isExact) {
  return buildIndexed(l.b, sizes, {}, [&](ValueRange) {
    return read((getPosition(axis) + (isExact ? 0.5 : 0)) * step);
  });
}

Value AxisScaling::buildInterpolated(Filter filter) {
  // A linear filter copies an axis that keeps its length, whatever the factor.
  if (filter == Filter::Linear)
    step = l.size(input, axis).equals(l.index(sizes[axis])).select(1, step);
  return buildIndexed(l.b, sizes, {}, [&](ValueRange) {
    Scalar center = alignsCorners ? getPosition(axis) * step
                                  : (getPosition(axis) + 0.5) * step - 0.5;
    if (filter == Filter::Linear)
      center = center.atLeast(0);
    Scalar sum = l.wrap(buildNumber(l.b, type, 0));
    for (auto [coordinate, weight] : getTaps(l, filter, center))
      sum = sum + weight * read(coordinate);
    return sum;
  });
}

/// The filter widens by as much as the axis shrinks.
Value AxisScaling::buildAntialiased(Filter filter) {
  constexpr double kSlope = -0.5;
  Scalar widening = step.atLeast(1);
  Scalar reach = widening * (filter == Filter::Linear ? 1 : 2);
  Value numTaps = l.convert(reach.ceil(), l.b.getIndexType()) * 2 + 1;
  auto getTap = [&]() -> Tap {
    Scalar center = (getPosition(axis) + 0.5) * step;
    Scalar coordinate =
        (center - reach + 0.5).floor().atLeast(0) + getPosition(l.getRank());
    Scalar distance = ((coordinate + 0.5 - center) / widening).abs();
    Scalar weight = filter == Filter::Linear
                        ? (1 - distance).atLeast(0)
                        : (distance < 1)
                              .select(weighNear(distance, kSlope),
                                      weighFar(distance.atMost(2), kSlope));
    return {coordinate, (coordinate < length).select(weight, 0)};
  };
  Sizes alongAxis(sizes.size(), l.b.getIndexAttr(1));
  alongAxis[axis] = sizes[axis];
  Value totals = buildFold(l.b, alongAxis, {numTaps}, Combiner::Sum, type,
                           [&] { return getTap().weight; });
  Value sums = buildFold(l.b, sizes, {numTaps}, Combiner::Sum, type, [&] {
    auto [coordinate, weight] = getTap();
    return weight * read(coordinate);
  });
  return mapTensors(l.b, {sums, totals},
                    [&](ValueRange x) { return l.wrap(x[0]) / l.wrap(x[1]); });
}

/// The factor that is stated for an axis, counted from the last.
static std::optional<double> getScaleFactor(Lowering &l, size_t fromLast) {
  SmallVector<OpFoldResult> factors = l.op.getList("scale_factors");
  if (fromLast < factors.size())
    if (auto factor = dyn_cast_if_present<FloatAttr>(
            dyn_cast_if_present<Attribute>(factors.rbegin()[fromLast])))
      return factor.getValueAsDouble();
  constexpr StringLiteral kNames[] = {"scales_w", "scales_h", "scales_d"};
  return l.op.getFloat(l.getRank() == 3 ? "scales" : kNames[fromLast]);
}

static LoweringFn scaling(Filter filter) {
  return [=](Lowering &l) -> Value {
    Value scaled = l.op.getTensor(l.op.getArgument("input") ? "input" : "self");
    if (!scaled || getTensorType(scaled).getRank() != l.getRank() ||
        l.getRank() < 3 || l.getRank() > 5 ||
        (filter != Filter::Nearest && !isa<FloatType>(l.type)))
      return nullptr;
    if (filter != Filter::Nearest)
      scaled = castTensor(l.b, scaled, l.getComputeType());
    // The last axis first, before the others grow: only its reads are gathers.
    for (int64_t axis : llvm::reverse(llvm::seq<int64_t>(2, l.getRank()))) {
      AxisScaling step(l, scaled, axis,
                       getScaleFactor(l, l.getRank() - 1 - axis));
      if (filter == Filter::Nearest)
        scaled = step.buildNearest(l.op.getBaseName().contains("exact"));
      else if (l.op.getBaseName().ends_with("_aa"))
        scaled = step.buildAntialiased(filter);
      else
        scaled = step.buildInterpolated(filter);
    }
    return l.conform(scaled);
  };
}

//===----------------------------------------------------------------------===//
// Grids
//===----------------------------------------------------------------------===//

namespace {
struct GridSampling {
  /// Brings a coordinate from beyond the border onto the axis.
  Scalar applyBorder(Scalar coordinate, Scalar length) const;
  SmallVector<Tap> getAxisTaps(int64_t axis);
  /// Sums over the taps of the axes that `at` does not have yet.
  Scalar sample(ArrayRef<SmallVector<Tap>> taps, SmallVector<Value> at,
                Scalar isInside);

  Lowering &l;
  Value input, grid;
  Filter filter;
  Border border;
  bool alignsCorners;
};
} // namespace

Scalar GridSampling::applyBorder(Scalar coordinate, Scalar length) const {
  if (border == Border::Reflect) {
    double margin = alignsCorners ? 0 : 0.5;
    Scalar period = (length - 1 + 2 * margin) * 2;
    Scalar distance = (coordinate + margin).abs();
    Scalar rest = distance - (distance / period).floor() * period;
    coordinate = (period > 0).select(rest.atMost(period - rest) - margin, 0);
  }
  return border == Border::Zeros ? coordinate : coordinate.clamp(0, length - 1);
}

SmallVector<Tap> GridSampling::getAxisTaps(int64_t axis) {
  // The grid has no channels, and lists the last axis first.
  SmallVector<Value> at = l.positions(l.getRank());
  at.erase(at.begin() + 1);
  at.push_back(l.index(l.getRank() - 1 - axis));
  Scalar unit = l.convert(l.read(grid, at), l.getComputeType()) + 1;
  Scalar length = l.convert(l.size(input, axis), l.getComputeType());
  Scalar center =
      alignsCorners ? unit * ((length - 1) / 2) : unit * (length / 2) - 0.5;
  if (filter != Filter::Cubic)
    return getTaps(l, filter, applyBorder(center, length));
  SmallVector<Tap> taps = getTaps(l, filter, center);
  for (Tap &tap : taps)
    tap.coordinate = applyBorder(tap.coordinate, length);
  return taps;
}

Scalar GridSampling::sample(ArrayRef<SmallVector<Tap>> taps,
                            SmallVector<Value> at, Scalar isInside) {
  Type type = l.getComputeType();
  if (taps.empty())
    return isInside.select(l.convert(l.read(input, at), type), 0);
  auto axis = static_cast<int64_t>(at.size());
  Scalar sum = l.wrap(buildNumber(l.b, type, 0));
  at.emplace_back();
  for (auto [coordinate, weight] : taps.front()) {
    at.back() = locateTap(l, input, axis, coordinate);
    Scalar isOnAxis =
        (coordinate >= 0) & (coordinate < l.convert(l.size(input, axis), type));
    sum = sum + weight * sample(taps.drop_front(), at, isInside & isOnAxis);
  }
  return sum;
}

static Value lowerGridSampler(Lowering &l) {
  auto input = l.op.getTensor("input"), grid = l.op.getTensor("grid");
  int64_t filter = l.op.getInt("interpolation_mode").value_or(-1);
  int64_t border = l.op.getInt("padding_mode").value_or(-1);
  int64_t rank = l.getRank();
  if (!input || !grid || !isa<FloatType>(l.type) || rank < 4 ||
      input.getType().getRank() != rank || grid.getType().getRank() != rank ||
      filter < 0 || filter > 2 || border < 0 || border > 2)
    return nullptr;
  Scalar fits = l.size(grid, 0).equals(l.size(input, 0)) &
                l.size(grid, rank - 1).equals(l.index(rank - 2));
  Sizes sizes = getSizes(l.b, input);
  for (int64_t axis : llvm::seq<int64_t>(2, rank)) {
    fits = fits & (l.size(input, axis) > 0);
    sizes[axis] = getSize(l.b, grid, axis - 1);
  }
  l.require(fits, "the grid of grid_sampler does not fit its input");

  GridSampling sampling{l,
                        input,
                        grid,
                        static_cast<Filter>(filter),
                        static_cast<Border>(border),
                        l.op.getBool("align_corners").value_or(false)};
  return l.conform(buildIndexed(l.b, sizes, {}, [&](ValueRange) {
    SmallVector<SmallVector<Tap>, 3> taps;
    for (int64_t axis : llvm::seq<int64_t>(2, rank))
      taps.push_back(sampling.getAxisTaps(axis));
    return sampling.sample(taps, l.positions(2),
                           l.wrap(buildNumber(l.b, l.b.getI1Type(), 1)));
  }));
}

void aten::addResamplingLowerings(LoweringTable &table) {
  table.add("upsample_nearest1d upsample_nearest1d.vec upsample_nearest2d "
            "upsample_nearest2d.vec upsample_nearest3d upsample_nearest3d.vec "
            "_upsample_nearest_exact1d _upsample_nearest_exact1d.vec "
            "_upsample_nearest_exact2d _upsample_nearest_exact2d.vec "
            "_upsample_nearest_exact3d _upsample_nearest_exact3d.vec",
            scaling(Filter::Nearest));
  table.add("upsample_linear1d upsample_linear1d.vec upsample_bilinear2d "
            "upsample_bilinear2d.vec upsample_trilinear3d "
            "upsample_trilinear3d.vec _upsample_bilinear2d_aa "
            "_upsample_bilinear2d_aa.vec",
            scaling(Filter::Linear));
  table.add("upsample_bicubic2d upsample_bicubic2d.vec _upsample_bicubic2d_aa "
            "_upsample_bicubic2d_aa.vec",
            scaling(Filter::Cubic));
  table.add("grid_sampler grid_sampler_2d grid_sampler_3d", lowerGridSampler);
}

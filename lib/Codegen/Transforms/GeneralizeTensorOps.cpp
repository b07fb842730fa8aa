//===- GeneralizeTensorOps.cpp - Data movement as generic ops -------------===//

#include "Normalize.h"
#include "qdq/Codegen/IR/Kernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;

static Value buildConstantTensor(ImplicitLocOpBuilder &b,
                                 ArrayRef<OpFoldResult> sizes, Value scalar) {
  return buildIndexed(b, sizes, {}, [&](ValueRange) { return scalar; });
}

/// A reshape ends a kernel, but one that only adds or drops axes of size 1 is a
/// map, which fuses.
static Value generalizeReshape(ImplicitLocOpBuilder &b, Operation *op) {
  Value source = op->getOperand(0), result = op->getResult(0);
  auto reshape = dyn_cast<tensor::ReshapeOp>(op);
  if (!isa<RankedTensorType>(source.getType()) ||
      !isa<RankedTensorType>(result.getType()) ||
      (reshape && !listsSizes(reshape.getShape())))
    return nullptr;
  Sizes from = getSizes(b, source), to = getSizes(b, result);
  auto isUnit = [](OpFoldResult size) {
    return isa<Attribute>(size) && isOneInteger(size);
  };
  SmallVector<AffineExpr> axes;
  size_t next = 0;
  auto skipUnits = [&] {
    while (next < to.size() && isUnit(to[next]))
      ++next;
  };
  // If all other sizes agree, then so does the last pair, or a check fails.
  unsigned numUnknown = 0;
  auto agree = [&](OpFoldResult lhs, OpFoldResult rhs) {
    return isSameSize(lhs, rhs) ||
           (isa<Value>(lhs) && isa<Value>(rhs) && ++numUnknown == 1);
  };
  for (OpFoldResult size : from) {
    skipUnits();
    if (isUnit(size))
      axes.push_back(b.getAffineConstantExpr(0));
    else if (next < to.size() && agree(size, to[next]))
      axes.push_back(b.getAffineDimExpr(next++));
  }
  skipUnits();
  if (axes.size() != from.size() || next != to.size())
    return buildReshape(b, source, to);
  AffineMap map = AffineMap::get(to.size(), 0, axes, b.getContext());
  return buildIndexed(b, to, IndexedTensor{source, map},
                      [](ValueRange x) { return x[0]; });
}

namespace {
/// Where the elements of a smaller tensor lie in a larger one.
struct Window {
  Window(OffsetSizeAndStrideOpInterface op, llvm::SmallBitVector dropped)
      : offsets(op.getMixedOffsets()), lengths(op.getMixedSizes()),
        strides(op.getMixedStrides()), droppedAxes(std::move(dropped)) {}
  Window(Builder &b, Sizes offsets, Sizes lengths)
      : offsets(std::move(offsets)), lengths(std::move(lengths)),
        strides(this->lengths.size(), b.getIndexAttr(1)),
        droppedAxes(strides.size()) {}

  Sizes offsets, lengths, strides;
  /// Axes of length 1 that the smaller tensor lacks.
  llvm::SmallBitVector droppedAxes;
};
} // namespace

static Value buildLocation(ImplicitLocOpBuilder &b, const Window &window,
                           size_t axis, Value position) {
  Value scaled = b.createOrFold<arith::MulIOp>(
      position, buildIndex(b, window.strides[axis]));
  return b.createOrFold<arith::AddIOp>(scaled,
                                       buildIndex(b, window.offsets[axis]));
}

static void checkBounds(ImplicitLocOpBuilder &b, Operation *op,
                        const Window &window, Value whole) {
  Value one = buildIndex(b, 1);
  for (auto [axis, length] : llvm::enumerate(window.lengths)) {
    Value last = b.createOrFold<arith::SubIOp>(buildIndex(b, length), one);
    OpFoldResult end = length;
    if (!isZeroInteger(window.offsets[axis]) ||
        !isOneInteger(window.strides[axis]))
      end = b.createOrFold<arith::AddIOp>(buildLocation(b, window, axis, last),
                                          one);
    StringRef fault = "a slice is out of range";
    checkAtMost(b, op, b.getIndexAttr(0), window.offsets[axis], fault);
    checkAtMost(b, op, end, getSize(b, whole, axis), fault);
  }
}

static Value generalizeExtractSlice(ImplicitLocOpBuilder &b,
                                    tensor::ExtractSliceOp op) {
  Window window(op, op.getDroppedDims());
  checkBounds(b, op, window, op.getSource());
  Sizes sizes;
  for (auto [axis, length] : llvm::enumerate(window.lengths))
    if (!window.droppedAxes[axis])
      sizes.push_back(length);
  if (op.getType() == op.getSourceType() &&
      llvm::all_of(window.strides, isOneInteger) &&
      llvm::equal(sizes, getSizes(b, op.getSource()), isSameSize))
    return op.getSource();
  return buildIndexed(b, sizes, {}, [&](ValueRange) {
    SmallVector<Value> location;
    int64_t loop = 0;
    for (size_t axis : llvm::seq(window.lengths.size()))
      location.push_back(buildLocation(b, window, axis,
                                       window.droppedAxes[axis]
                                           ? buildIndex(b, 0)
                                           : buildPosition(b, loop++)));
    return tensor::ExtractOp::create(b, op.getSource(), location);
  });
}

static void checkInsertion(ImplicitLocOpBuilder &b, Operation *op, Value part,
                           Value whole, const Window &window) {
  checkBounds(b, op, window, whole);
  int64_t partAxis = 0;
  for (auto [axis, length] : llvm::enumerate(window.lengths))
    if (!window.droppedAxes[axis])
      checkEqual(b, op, getSize(b, part, partAxis++), length, "sizes differ");
}

/// `whole`, with `part` in the place of `window`.
static Value buildInsertion(ImplicitLocOpBuilder &b, Operation *op, Value part,
                            Value whole, const Window &window) {
  checkInsertion(b, op, part, whole, window);
  Sizes sizes = getSizes(b, whole);
  return buildElementwise(b, sizes, whole, [&](ValueRange x) {
    Value isInside = buildNumber(b, b.getI1Type(), 1);
    auto require = [&](arith::CmpIPredicate predicate, Value lhs, Value rhs) {
      isInside = b.createOrFold<arith::AndIOp>(
          isInside, b.createOrFold<arith::CmpIOp>(predicate, lhs, rhs));
    };
    SmallVector<Value> location;
    for (auto [axis, length] : llvm::enumerate(window.lengths)) {
      Value stride = buildIndex(b, window.strides[axis]);
      Value distance = b.createOrFold<arith::SubIOp>(
          buildPosition(b, axis), buildIndex(b, window.offsets[axis]));
      Value position = b.createOrFold<arith::DivUIOp>(distance, stride);
      require(arith::CmpIPredicate::eq,
              b.createOrFold<arith::RemUIOp>(distance, stride),
              buildIndex(b, 0));
      // Unsigned, so that what lies before the window counts as beyond it.
      if (!isSameSize(length, sizes[axis]))
        require(arith::CmpIPredicate::ult, position, buildIndex(b, length));
      if (!window.droppedAxes[axis])
        location.push_back(position);
    }
    return scf::IfOp::create(
               b, isInside,
               [&](OpBuilder &then, Location loc) {
                 Value read =
                     tensor::ExtractOp::create(then, loc, part, location);
                 scf::YieldOp::create(then, loc, read);
               },
               [&](OpBuilder &otherwise, Location loc) {
                 scf::YieldOp::create(otherwise, loc, x[0]);
               })
        .getResult(0);
  });
}

/// A loop that fills a tensor step by step writes only each step's slice, and
/// so takes linear time.
static Value generalizeInsertSlice(ImplicitLocOpBuilder &b,
                                   tensor::InsertSliceOp op) {
  Window window(op, op.getDroppedDims());
  if (!mayUpdateInPlace(op.getDestMutable()))
    return buildInsertion(b, op, op.getSource(), op.getDest(), window);
  checkInsertion(b, op, op.getSource(), op.getDest(), window);
  return buildScatter(
      b, op.getDest(), getSizes(b, op.getSource()),
      [&](ValueRange point) {
        SmallVector<Value> location;
        size_t loop = 0;
        for (size_t axis : llvm::seq(window.lengths.size()))
          location.push_back(buildLocation(
              b, window, axis,
              window.droppedAxes[axis] ? buildIndex(b, 0) : point[loop++]));
        return location;
      },
      [&](ValueRange point, Value) {
        return tensor::ExtractOp::create(b, op.getSource(), point);
      });
}

static Value generalizeConcat(ImplicitLocOpBuilder &b, tensor::ConcatOp op) {
  uint64_t axis = op.getDim();
  Sizes sizes = getSizes(b, op.getInputs()[0]);
  SmallVector<Value> starts = {buildIndex(b, 0)};
  for (Value part : op.getInputs())
    starts.push_back(b.createOrFold<arith::AddIOp>(
        starts.back(), buildIndex(b, getSize(b, part, axis))));
  sizes[axis] = starts.back();
  for (auto [size, stated] : llvm::zip_equal(sizes, op.getType().getShape()))
    size = ShapedType::isDynamic(stated) ? OpFoldResult(buildIndex(b, size))
                                         : b.getIndexAttr(stated);

  Value result = buildConstantTensor(
      b, sizes, buildNumber(b, op.getType().getElementType(), 0));
  for (auto [part, start] : llvm::zip(op.getInputs(), starts)) {
    Window window(b, Sizes(sizes.size(), b.getIndexAttr(0)), sizes);
    window.offsets[axis] = start;
    window.lengths[axis] = getSize(b, part, axis);
    result = buildInsertion(b, op, part, result, window);
  }
  return result;
}

static Value generalizePad(ImplicitLocOpBuilder &b, tensor::PadOp op) {
  Value padding = op.getConstantPaddingValue();
  if (!padding)
    return nullptr;
  if (Operation *constant = padding.getDefiningOp();
      constant && op->isAncestor(constant))
    padding = b.clone(*constant)->getResult(0);
  Sizes lengths = getSizes(b, op.getSource()), sizes;
  for (auto [low, length, high, stated] :
       llvm::zip_equal(op.getMixedLowPad(), lengths, op.getMixedHighPad(),
                       op.getType().getShape())) {
    Value size = b.createOrFold<arith::AddIOp>(
        b.createOrFold<arith::AddIOp>(buildIndex(b, low),
                                      buildIndex(b, length)),
        buildIndex(b, high));
    sizes.push_back(ShapedType::isDynamic(stated) ? OpFoldResult(size)
                                                  : b.getIndexAttr(stated));
  }
  return buildInsertion(b, op, op.getSource(),
                        buildConstantTensor(b, sizes, padding),
                        Window(b, op.getMixedLowPad(), lengths));
}

/// Only between the kinds of bytes, for which `arith` has no op.
static Value generalizeBitcast(ImplicitLocOpBuilder &b, tensor::BitcastOp op) {
  Type type = getElementTypeOrSelf(op.getType());
  if (!op.getType().hasRank() || !op.getSource().getType().hasRank() ||
      !type.isInteger(8) || !getElementTypeOrSelf(op.getSource()).isInteger(8))
    return nullptr;
  return buildElementwise(
      b, getSizes(b, op.getSource()), op.getSource(), [&](ValueRange x) {
        return UnrealizedConversionCastOp::create(b, type, x[0]).getResult(0);
      });
}

/// A splat becomes part of its readers. A 0-d one, such as a scale, stays data,
/// so that kernels that differ only in it remain equal.
static Value generalizeConstant(ImplicitLocOpBuilder &b, arith::ConstantOp op) {
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  if (!splat || !isa<RankedTensorType>(op.getType()) ||
      splat.getType().getRank() == 0 ||
      llvm::any_of(op->getUsers(), llvm::IsaPred<tensor::ReshapeOp>))
    return nullptr;
  return buildConstantTensor(
      b, getSizes(b, op),
      arith::ConstantOp::create(b, splat.getSplatValue<TypedAttr>()));
}

void qdq::generalizeTensorOps(func::FuncOp function) {
  for (Operation &op : llvm::make_early_inc_range(function.front())) {
    ImplicitLocOpBuilder b(op.getLoc(), &op);
    Value replacement =
        TypeSwitch<Operation *, Value>(&op)
            .Case<tensor::CastOp, tensor::CollapseShapeOp,
                  tensor::ExpandShapeOp, tensor::ReshapeOp>(
                [&](Operation *each) { return generalizeReshape(b, each); })
            .Case([&](tensor::ExtractSliceOp slice) {
              return generalizeExtractSlice(b, slice);
            })
            .Case([&](tensor::InsertSliceOp slice) {
              return generalizeInsertSlice(b, slice);
            })
            .Case([&](tensor::ConcatOp join) {
              return generalizeConcat(b, join);
            })
            .Case([&](tensor::BitcastOp cast) {
              return generalizeBitcast(b, cast);
            })
            .Case([&](tensor::PadOp pad) { return generalizePad(b, pad); })
            .Case([&](tensor::SplatOp splat) {
              return buildConstantTensor(
                  b,
                  getMixedValues(splat.getType().getShape(),
                                 splat.getDynamicSizes(), b),
                  splat.getInput());
            })
            .Case([&](tensor::FromElementsOp one) {
              return one.getType().getRank() == 0
                         ? buildConstantTensor(b, {}, one.getElements()[0])
                         : nullptr;
            })
            .Case([&](arith::ConstantOp constant) {
              return generalizeConstant(b, constant);
            })
            .Default(Value());
    if (replacement) {
      op.getResult(0).replaceAllUsesWith(replacement);
      op.erase();
    }
  }
}

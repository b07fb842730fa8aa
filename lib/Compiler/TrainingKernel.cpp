//===- TrainingKernel.cpp - Quantizer code for single tensors -------------===//

#include "qdq/Compiler/TrainingKernel.h"
#include "qdq/Utils/LinalgBuilders.h"
#include "qdq/Utils/Ranges.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;
using Kind = TrainingKernelKind;

namespace {
class KernelBody {
public:
  KernelBody(ImplicitLocOpBuilder &b, const TrainingKernelSpec &spec)
      : b(b), entry(b.getBlock()), spec(spec), f32(b.getF32Type()),
        block(b.getDenseI64ArrayAttr(spec.block)) {
    for (auto [axis, length] : llvm::enumerate(spec.block))
      if (length == kWholeAxis)
        sharedAxes.push_back(static_cast<int64_t>(axis));
  }

  /// Adds the arguments, and returns the results.
  SmallVector<Value> build();

private:
  RankedTensorType getType(Type element) {
    return RankedTensorType::get(
        SmallVector<int64_t>(spec.block.size(), ShapedType::kDynamic), element);
  }
  Value takeTensor(Type element) {
    return entry->addArgument(getType(element), b.getLoc());
  }
  Value takeBlocks(Type element) {
    return entry->addArgument(getScaleType(getType(f32), block).clone(element),
                              b.getLoc());
  }
  bool sharesColumns() const {
    return !sharedAxes.empty() && spec.block.back() != kWholeAxis;
  }
  bool isOneBlock() const { return sharedAxes.size() == spec.block.size(); }

  template <typename CombineOp>
  Value shortenColumns(Value tensor, double neutral);

  SmallVector<Value> buildForward();
  SmallVector<Value> buildBackward();
  Value buildMaskGradient();
  SmallVector<Value> buildRange();
  SmallVector<Value> buildObserver();

  ImplicitLocOpBuilder &b;
  Block *entry;
  const TrainingKernelSpec &spec;
  Type f32;
  DenseI64ArrayAttr block;
  SmallVector<int64_t> sharedAxes;
};
} // namespace

/// A reduction down the columns reads with a stride, so this first combines
/// runs of whole rows. For an extreme, it leaves out what is not finite.
template <typename CombineOp>
Value KernelBody::shortenColumns(Value tensor, double neutral) {
  constexpr int64_t kRun = 16, kRounds = 2;
  int64_t axis = sharedAxes.back();
  for ([[maybe_unused]] int64_t round : llvm::seq(kRounds)) {
    Sizes sizes = getSizes(b, tensor);
    Value length = buildIndex(b, sizes[axis]);
    sizes[axis] =
        b.createOrFold<arith::CeilDivUIOp>(length, buildIndex(b, kRun));
    tensor = buildIndexed(b, sizes, {}, [&](ValueRange) {
      SmallVector<Value> at;
      for (int64_t each : llvm::seq<int64_t>(sizes.size()))
        at.push_back(buildPosition(b, each));
      Value first = arith::MulIOp::create(b, at[axis], buildIndex(b, kRun));
      Value none = buildNumber(b, f32, neutral), combined = none;
      for (int64_t offset : llvm::seq(kRun)) {
        Value row = arith::AddIOp::create(b, first, buildIndex(b, offset));
        Value exists =
            arith::CmpIOp::create(b, arith::CmpIPredicate::ult, row, length);
        at[axis] = arith::SelectOp::create(b, exists, row, first);
        Value element = tensor::ExtractOp::create(b, tensor, at);
        if (std::isinf(neutral))
          element = buildFiniteOr(b, element, neutral);
        combined = CombineOp::create(
            b, combined, arith::SelectOp::create(b, exists, element, none));
      }
      return combined;
    });
  }
  return tensor;
}

SmallVector<Value> KernelBody::buildForward() {
  Value x = takeTensor(spec.type), scale = takeBlocks(f32);
  Value zeroPoint = takeBlocks(b.getI32Type());
  Value y = FakeQuantOp::create(b, x.getType(), x, scale, zeroPoint,
                                spec.format, block);
  if (spec.kind == Kind::FakeQuant)
    return {y};
  // Reading `y` puts the mask into its kernel.
  return {y, buildElementwise(b, getSizes(b, x), {x, scale, zeroPoint, y},
                              [&](ValueRange v) {
                                Value passed = spec.format.emitGradient(
                                    b, buildNumber(b, f32, 1),
                                    buildCast(b, v[0], f32), {v[1], v[2]});
                                return buildCast(b, passed, b.getI1Type());
                              })};
}

Value KernelBody::buildMaskGradient() {
  Value gradient = takeTensor(spec.type), mask = takeTensor(b.getI1Type());
  return buildElementwise(
      b, getSizes(b, gradient), {gradient, mask}, [&](ValueRange v) {
        // As bits, since a select of 16-bit floats would go by f32.
        Type bits = b.getIntegerType(spec.type.getIntOrFloatBitWidth());
        Value passed = arith::SelectOp::create(
            b, v[1], arith::BitcastOp::create(b, bits, v[0]),
            buildNumber(b, bits, 0));
        return arith::BitcastOp::create(b, spec.type, passed);
      });
}

SmallVector<Value> KernelBody::buildBackward() {
  Value gradient = takeTensor(spec.type), x = takeTensor(spec.type);
  Value scale = takeBlocks(f32), zeroPoint = takeBlocks(b.getI32Type());
  Value ofInput = FakeQuantGradOp::create(b, x.getType(), gradient, x, scale,
                                          zeroPoint, spec.format, block);
  if (spec.kind == Kind::Gradient)
    return {ofInput};

  Value terms = buildElementwise(
      b, getSizes(b, x), {gradient, x, scale, zeroPoint}, [&](ValueRange v) {
        Value derivative = spec.format.emitScaleDerivative(
            b, buildCast(b, v[1], f32), {v[2], v[3]});
        return arith::MulFOp::create(b, buildCast(b, v[0], f32), derivative);
      });
  auto sum = [&](Value tensor, ArrayRef<int64_t> axes) {
    return buildReduction(
        b, tensor, axes, buildNumber(b, f32, 0),
        [&](ValueRange v) { return arith::AddFOp::create(b, v[1], v[0]); });
  };
  if (sharesColumns())
    terms = shortenColumns<arith::AddFOp>(terms, 0);
  else if (sharedAxes.size() > 1) // Rows first, which threads can share.
    terms = sum(terms, sharedAxes.back());
  return {ofInput, sum(terms, sharedAxes)};
}

SmallVector<Value> KernelBody::buildRange() {
  Value x = takeTensor(spec.type);
  auto findRange = [&](Value tensor) {
    return buildFiniteRange(b, tensor, sharedAxes, /*holdsZero=*/false);
  };
  if (sharesColumns())
    return {findRange(shortenColumns<arith::MinNumFOp>(x, INFINITY)).min,
            findRange(shortenColumns<arith::MaxNumFOp>(x, -INFINITY)).max};
  RealRange range = isOneBlock() ? buildFiniteRange(b, x) : findRange(x);
  return {range.min, range.max};
}

SmallVector<Value> KernelBody::buildObserver() {
  SmallVector<Value> inputs;
  while (inputs.size() < 4)
    inputs.push_back(takeBlocks(f32));
  inputs.push_back(
      entry->addArgument(RankedTensorType::get({}, f32), b.getLoc()));
  Sizes sizes = getSizes(b, inputs[0]);

  auto isLess = [&](Value lhs, Value rhs) -> Value {
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, lhs, rhs);
  };
  auto update = [&](bool isMax) {
    return buildElementwise(b, sizes, inputs, [&](ValueRange v) {
      Value batch = v[isMax], old = v[2 + isMax], momentum = v[4];
      Value wider = isMax ? Value(arith::MaxNumFOp::create(b, old, batch))
                          : arith::MinNumFOp::create(b, old, batch);
      Value step = arith::MulFOp::create(b, momentum,
                                         arith::SubFOp::create(b, batch, old));
      Value moved =
          arith::SelectOp::create(b, isLess(momentum, buildNumber(b, f32, 1)),
                                  arith::AddFOp::create(b, old, step), batch);
      // Widening also gives the one range if the other is empty.
      Value isEitherEmpty =
          arith::OrIOp::create(b, isLess(v[1], v[0]), isLess(v[3], v[2]));
      Value widens = arith::OrIOp::create(
          b, isEitherEmpty, isLess(momentum, buildNumber(b, f32, 0)));
      return arith::SelectOp::create(b, widens, wider, moved);
    });
  };
  SmallVector<Value> results = {update(/*isMax=*/false),
                                update(/*isMax=*/true)};
  for (bool isScale : {true, false})
    results.push_back(
        buildElementwise(b, sizes, {results[0], results[1]}, [&](ValueRange v) {
          Value zero = buildNumber(b, f32, 0);
          QuantParams params = spec.format.emitParams(
              b, arith::MinNumFOp::create(b, v[0], zero),
              arith::MaxNumFOp::create(b, v[1], zero), spec.symmetric);
          if (isScale)
            return params.scale;
          return params.zeroPoint ? params.zeroPoint
                                  : buildNumber(b, b.getI32Type(), 0);
        }));
  return results;
}

SmallVector<Value> KernelBody::build() {
  switch (spec.kind) {
  case Kind::FakeQuant:
  case Kind::FakeQuantWithMask:
    return buildForward();
  case Kind::MaskGradient:
    return {buildMaskGradient()};
  case Kind::Gradient:
  case Kind::GradientWithScale:
    return buildBackward();
  case Kind::FindRange:
    return buildRange();
  case Kind::Observe:
    return buildObserver();
  }
  llvm_unreachable("unknown kind of kernel");
}

OwningOpRef<ModuleOp> qdq::buildTrainingKernel(const TrainingKernelSpec &spec,
                                               Location loc) {
  loc.getContext()
      ->loadDialect<QDQDialect, arith::ArithDialect, func::FuncDialect,
                    linalg::LinalgDialect, math::MathDialect,
                    tensor::TensorDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  auto b = ImplicitLocOpBuilder::atBlockEnd(loc, module->getBody());
  auto function =
      func::FuncOp::create(b, "quantizer", b.getFunctionType({}, {}));
  b.setInsertionPointToStart(function.addEntryBlock());
  auto end = func::ReturnOp::create(b, KernelBody(b, spec).build());
  function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                     end.getOperandTypes()));
  return module;
}

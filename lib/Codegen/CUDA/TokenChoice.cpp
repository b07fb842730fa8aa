//===- TokenChoice.cpp - Greedy search and sampling, as IR ----------------===//

#include "TokenChoice.h"
#include "qdq/Codegen/Emit/Index.h"
#include "qdq/Codegen/Transforms/GpuBuilder.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Runtime/ABI.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// Builds one function, whose first argument has a row for each sequence.
class ChoiceBuilder {
public:
  ChoiceBuilder(func::FuncOp function, DeviceAttr gpu)
      : b(function.front().getTerminator(), gpu), rows(function.getArgument(0)),
        setting(function.getArguments().back()), sizes(getSizes(b, rows)),
        all(b.getMultiDimIdentityMap(2)), ofRow(all.getMajorSubMap(1)) {}

  Value extendMask();
  Value ban();
  Value keepTopK();
  Value keepTopP();
  Value perturb();
  Value findArgmax();

private:
  Scalar wide(int64_t number) {
    return {b, arith::ConstantOp::create(b, b.getI64IntegerAttr(number))};
  }
  Scalar getPosition(int64_t axis) {
    return {b, buildCast(b, buildPosition(b, axis), b.getI64Type())};
  }
  /// An element of the last argument.
  Scalar getSetting(int64_t number) {
    return {b, tensor::ExtractOp::create(b, setting, buildIndex(b, number))};
  }
  Scalar toKey(Value logit);
  Value keepHeaviest(Value masses, Value wanted);

  cuda::GpuBuilder b;
  Value rows, setting;
  Sizes sizes;
  AffineMap all, ofRow;
};
} // namespace

/// An i64 below 2^32 that is ordered as the logit is, with NaN as the greatest.
Scalar ChoiceBuilder::toKey(Value logit) {
  // Adding 0 makes both zeros one.
  Scalar bits = (Scalar(b, logit) + 0.0).toBits();
  Scalar ordered =
      (bits ^ (bits >> 31 & INT32_MAX)).toInteger(64) + wide(1LL << 31);
  return Scalar(b, logit).isNaN().select(wide(UINT32_MAX), ordered);
}

Value ChoiceBuilder::extendMask() {
  Index length(b, buildIndex(b, sizes[1]));
  Value longer = length + 1;
  return buildIndexed(b, {sizes[0], longer}, {}, [&](ValueRange) -> Value {
    Index position(b, buildPosition(b, 1));
    Value former = tensor::ExtractOp::create(
        b, rows, ValueRange{buildPosition(b, 0), position.min(length - 1)});
    return arith::SelectOp::create(b, position < length, former, wide(1));
  });
}

Value ChoiceBuilder::ban() {
  Value count = buildIndex(b, getSize(b, setting, 0));
  return buildIndexed(b, sizes, IndexedTensor{rows, all}, [&](ValueRange x) {
    Scalar token = getPosition(1);
    auto loop =
        scf::ForOp::create(b, buildIndex(b, 0), count, buildIndex(b, 1), x[0]);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    Scalar banned(
        b, tensor::ExtractOp::create(b, setting, loop.getInductionVar()));
    scf::YieldOp::create(b,
                         Value(token.equals(banned).select(
                             -INFINITY, Scalar(b, loop.getRegionIterArg(0)))));
    return loop.getResult(0);
  });
}

/// Keeps the greatest logits that have the `wanted` mass together, and any that
/// equal the last. That needs no sort: a radix search finds the least key that
/// stays. Masses are integers, so the order of their sums is free.
Value ChoiceBuilder::keepHeaviest(Value masses, Value wanted) {
  constexpr int64_t kDigitBits = 4, kKeyBits = 32, kChunk = 512;
  // In chunks for a warp each, of which the last is padded without mass.
  int64_t vocabulary = getTensorType(rows).getDimSize(1);
  OpFoldResult numChunks =
      b.getIndexAttr(llvm::divideCeilSigned(vocabulary, kChunk));
  auto cut = [&](Value source, function_ref<Value(Value)> convert) {
    return buildIndexed(
        b, {sizes[0], numChunks, b.getIndexAttr(kChunk)}, {},
        [&](ValueRange) -> Value {
          Index token = Index(b, buildPosition(b, 1)) * kChunk +
                        Index(b, buildPosition(b, 2));
          Value element = convert(tensor::ExtractOp::create(
              b, source,
              ValueRange{buildPosition(b, 0), token.min(vocabulary - 1)}));
          return arith::SelectOp::create(b, token < vocabulary, element,
                                         wide(0));
        });
  };
  Value keys = cut(rows, [&](Value logit) { return toKey(logit); });
  masses = cut(masses, [](Value mass) { return mass; });

  AffineMap loops = b.getMultiDimIdentityMap(4),
            three = b.getMultiDimIdentityMap(3);
  AffineMap ofToken = loops.getSubMap({0, 2, 3});
  OpFoldResult numDigits = b.getIndexAttr(1 << kDigitBits);
  auto buildZeros = [&](ArrayRef<OpFoldResult> shape) {
    return cuda::buildUniformTensor(b, shape, wide(0));
  };
  Value least = buildZeros(sizes[0]);
  for (int64_t shift = kKeyBits - kDigitBits; shift >= 0; shift -= kDigitBits) {
    auto getCandidate = [&](Value found) {
      return Scalar(b, found) + (getPosition(1) << wide(shift));
    };
    Value parts = buildAccumulation(
        b,
        {{keys, ofToken}, {masses, ofToken}, {least, loops.getMajorSubMap(1)}},
        {buildZeros({sizes[0], numDigits, numChunks}), loops.getMajorSubMap(3)},
        [&](ValueRange x) -> Value {
          return Scalar(b, x[3]) + (Scalar(b, x[0]) >= getCandidate(x[2]))
                                       .select(Scalar(b, x[1]), wide(0));
        });
    Value above = buildAccumulation(
        b, IndexedTensor{parts, three},
        {buildZeros({sizes[0], numDigits}), three.getMajorSubMap(2)},
        [&](ValueRange x) { return Scalar(b, x[1]) + Scalar(b, x[0]); });
    least = buildAccumulation(
        b, {{above, all}, {wanted, ofRow}, {least, ofRow}},
        {buildZeros(sizes[0]), ofRow}, [&](ValueRange x) -> Value {
          return arith::MaxSIOp::create(
              b, x[3],
              (Scalar(b, x[0]) >= Scalar(b, x[1]))
                  .select(getCandidate(x[2]), wide(0)));
        });
  }
  return buildIndexed(b, sizes, {{rows, all}, {least, ofRow}},
                      [&](ValueRange x) {
                        return (toKey(x[0]) < Scalar(b, x[1]))
                            .select(-INFINITY, Scalar(b, x[0]));
                      });
}

Value ChoiceBuilder::keepTopK() {
  Value count =
      buildIndexed(b, sizes[0], {}, [&](ValueRange) { return getSetting(0); });
  return keepHeaviest(cuda::buildUniformTensor(b, sizes, wide(1)), count);
}

Value ChoiceBuilder::keepTopP() {
  // The likeliest token's mass. Even 2^22 such tokens fit an i64.
  constexpr double kUnit = 0x1p40;
  Value lowest = Scalar::real(b, -INFINITY);
  Value greatest = buildAccumulation(
      b, IndexedTensor{rows, all},
      {cuda::buildUniformTensor(b, sizes[0], lowest), ofRow},
      [&](ValueRange x) { return arith::MaxNumFOp::create(b, x[1], x[0]); });
  Value masses = buildIndexed(
      b, sizes, {{rows, all}, {greatest, ofRow}}, [&](ValueRange x) {
        Scalar share =
            ((Scalar(b, x[0]) - Scalar(b, x[1])) / getSetting(0)).exp();
        return buildCast(b, share.isNaN().select(0, share) * kUnit,
                         b.getI64Type());
      });
  Value total = buildAccumulation(
      b, IndexedTensor{masses, all},
      {cuda::buildUniformTensor(b, sizes[0], wide(0)), ofRow},
      [&](ValueRange x) { return Scalar(b, x[1]) + Scalar(b, x[0]); });
  Value wanted = buildIndexed(
      b, sizes[0], IndexedTensor{total, b.getDimIdentityMap()},
      [&](ValueRange x) {
        Value share =
            arith::MulFOp::create(b, buildCast(b, x[0], b.getF64Type()),
                                  buildCast(b, getSetting(1), b.getF64Type()));
        return Scalar(b, buildCast(b, share, b.getI64Type())).atLeast(wide(1));
      });
  return keepHeaviest(masses, wanted);
}

/// The greatest logit after Gumbel noise is a sample of their softmax.
Value ChoiceBuilder::perturb() {
  return buildIndexed(b, sizes, IndexedTensor{rows, all}, [&](ValueRange x) {
    auto shiftRight = [&](Scalar bits, int64_t count) {
      return Scalar(b, arith::ShRUIOp::create(b, bits, wide(count)));
    };
    auto times = [&](Scalar bits, uint64_t factor) {
      return bits * wide(static_cast<int64_t>(factor));
    };
    // SplitMix64, at the element's place in the sequence of the seed.
    Scalar bits =
        getSetting(0) + times((getPosition(0) << wide(32)) + getPosition(1),
                              0x9E3779B97F4A7C15);
    bits = times(bits ^ shiftRight(bits, 30), 0xBF58476D1CE4E5B9);
    bits = times(bits ^ shiftRight(bits, 27), 0x94D049BB133111EB);
    Scalar uniform = (Scalar(b, buildCast(b, shiftRight(bits, 24) | wide(1),
                                          b.getF32Type())) *
                      0x1p-40)
                         .atMost(1 - 0x1p-24);
    // An unlikely token wins by a tiny draw, which `1 - uniform` would round.
    Scalar exponential =
        (uniform < 0x1p-10)
            .select(uniform + uniform * uniform * 0.5, -(1 - uniform).log());
    Scalar temperature = getSetting(1).toInteger().fromBits();
    return Scalar(b, x[0]) / temperature - exponential.log();
  });
}

/// One maximum finds both the logit and the first token that has it.
Value ChoiceBuilder::findArgmax() {
  constexpr int64_t kTokenBits = 31, kLastToken = (1LL << kTokenBits) - 1;
  Value ranks =
      buildIndexed(b, sizes, IndexedTensor{rows, all}, [&](ValueRange x) {
        return toKey(x[0]) << wide(kTokenBits) |
               (wide(kLastToken) - getPosition(1));
      });
  Value best = buildAccumulation(
      b, IndexedTensor{ranks, all},
      {cuda::buildUniformTensor(b, sizes[0], wide(0)), ofRow},
      [&](ValueRange x) { return arith::MaxSIOp::create(b, x[1], x[0]); });
  return buildIndexed(b, sizes[0], IndexedTensor{best, b.getDimIdentityMap()},
                      [&](ValueRange x) {
                        return wide(kLastToken) -
                               (Scalar(b, x[0]) & wide(kLastToken));
                      });
}

void cuda::addTokenChoice(ModuleOp module, DeviceAttr gpu,
                          int64_t vocabularySize) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  auto add = [&](StringRef name, TypeRange inputs,
                 Value (ChoiceBuilder::*build)()) {
    auto function =
        func::FuncOp::create(b, name, b.getFunctionType(inputs, {}));
    for (unsigned number : llvm::seq(function.getNumArguments()))
      function.setArgAttr(number, kDeviceAttrName, gpu);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(function.addEntryBlock());
    auto end = func::ReturnOp::create(b);
    end->setOperands((ChoiceBuilder(function, gpu).*build)());
    function.setType(b.getFunctionType(inputs, end.getOperandTypes()));
  };
  constexpr int64_t kAny = ShapedType::kDynamic;
  Type i64 = b.getI64Type(), f32 = b.getF32Type();
  Type logits = RankedTensorType::get({kAny, vocabularySize}, f32);
  add(qdqrt::kExtendMaskSymbol, RankedTensorType::get({kAny, kAny}, i64),
      &ChoiceBuilder::extendMask);
  add(qdqrt::kBanSymbol, {logits, RankedTensorType::get({kAny}, i64)},
      &ChoiceBuilder::ban);
  add(qdqrt::kTopKSymbol, {logits, RankedTensorType::get({1}, i64)},
      &ChoiceBuilder::keepTopK);
  add(qdqrt::kTopPSymbol, {logits, RankedTensorType::get({2}, f32)},
      &ChoiceBuilder::keepTopP);
  add(qdqrt::kPerturbSymbol, {logits, RankedTensorType::get({2}, i64)},
      &ChoiceBuilder::perturb);
  add(qdqrt::kArgmaxSymbol, logits, &ChoiceBuilder::findArgmax);
}

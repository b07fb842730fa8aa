//===- Codebooks.cpp - Kernels for FSQ and LFQ ----------------------------===//
//
// LFQ's softmax over all codes is a product of one sigmoid for each bit. So a
// code's probability is that of its first bits times that of its last ones, and
// two small tables for each token stand in for one entry for each code.
//
//===----------------------------------------------------------------------===//

#include "KernelBody.h"
#include "qdq/Builders/Packing.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

/// The logarithm of 1e-5, the least probability that an entropy takes as it is.
static constexpr double kLogOfFloor = -11.512925464970229;
/// What is less likely counts as 0, so that no product of two is subnormal.
static constexpr double kLogOfNothing = -40;

Value KernelBody::buildToIndices() {
  Value x = takeRow(spec.type);
  Value codes = QuantizeOp::create(
      b, getTensorType(x).clone(spec.format.getStorageType()), x,
      buildUnitScale(), nullptr, spec.format, nullptr);
  auto length = static_cast<int64_t>(spec.format.getDigits().radices.size());
  Value numRuns = Scalar(b, buildIndex(b, getSize(b, x, 0))) / length;
  return buildIndices(b,
                      buildReshape(b, codes, {numRuns, b.getIndexAttr(length)}),
                      spec.format);
}

Value KernelBody::buildFromIndices() {
  Value codes = buildCodesOfIndices(b, takeRow(b.getI64Type()), spec.format);
  return DequantizeOp::create(b, getTensorType(codes).clone(f32), codes,
                              buildUnitScale(), nullptr, spec.format, nullptr);
}

namespace {
/// For each token, the distribution over the codes of some adjacent bits.
struct BitRun {
  int64_t first, length;
  Value logs, probabilities;
};
} // namespace

/// The logarithms of the probabilities that each bit is 0, and that it is 1.
static std::array<Value, 2> buildBitLogs(ImplicitLocOpBuilder &b,
                                         Value logits) {
  Sizes sizes = getSizes(b, logits);
  Value norms = buildElementwise(b, sizes, logits, [&](ValueRange v) {
    return (1 + (-Scalar(b, v[0]).abs()).atLeast(kLogOfNothing).exp()).log();
  });
  auto buildFor = [&](double sign) {
    return buildElementwise(b, sizes, {logits, norms}, [&](ValueRange v) {
      return (Scalar(b, v[0]) * sign).atMost(0) - Scalar(b, v[1]);
    });
  };
  return {buildFor(-1), buildFor(1)};
}

static Scalar emitProbability(Scalar log) {
  return (log < kLogOfNothing).select(0, log.atLeast(kLogOfNothing).exp());
}

static BitRun buildBitRun(ImplicitLocOpBuilder &b, std::array<Value, 2> bitLogs,
                          int64_t first, int64_t length) {
  Sizes sizes = {getSizes(b, bitLogs[0])[0],
                 b.getIndexAttr(int64_t{1} << length)};
  Value logs = buildIndexed(b, sizes, {}, [&](ValueRange) {
    Scalar code = Scalar(b, buildPosition(b, 1)).toInteger(),
           sum = Scalar::real(b, 0);
    for (int64_t bit : llvm::seq(length)) {
      Value at[] = {buildPosition(b, 0), buildIndex(b, first + bit)};
      Scalar ifZero(b, tensor::ExtractOp::create(b, bitLogs[0], at));
      Scalar ifOne(b, tensor::ExtractOp::create(b, bitLogs[1], at));
      sum = sum +
            (code & 1 << (length - 1 - bit)).equals(0).select(ifZero, ifOne);
    }
    return sum;
  });
  return {first, length, logs,
          buildElementwise(b, sizes, logs, [&](ValueRange v) {
            return emitProbability({b, v[0]});
          })};
}

/// Sums `-probability * weigh(log)` over the codes of `inner`, and over those
/// of `outer` too unless it `keepsOuter`.
static Value sumOverCodes(ImplicitLocOpBuilder &b, const BitRun &outer,
                          const BitRun &inner, bool keepsOuter,
                          function_ref<Scalar(Scalar)> weigh) {
  AffineMap loops = b.getMultiDimIdentityMap(3);
  AffineMap ofOuter = loops.dropResult(2), ofInner = loops.dropResult(1);
  Sizes sizes = getSizes(b, outer.logs);
  sizes.truncate(1 + keepsOuter);
  return buildAccumulation(
      b,
      {{outer.probabilities, ofOuter},
       {inner.probabilities, ofInner},
       {outer.logs, ofOuter},
       {inner.logs, ofInner}},
      {buildFilled(b, sizes, Scalar::real(b, 0)),
       loops.getMajorSubMap(sizes.size())},
      [&](ValueRange v) {
        Scalar probability = Scalar(b, v[0]) * Scalar(b, v[1]);
        return Scalar(b, v[4]) +
               probability * -weigh(Scalar(b, v[2]) + Scalar(b, v[3]));
      });
}

SmallVector<Value> KernelBody::buildEntropy() {
  Value logits =
      take(f32, {ShapedType::kDynamic, spec.block[0] + spec.block[1]});
  std::array<Value, 2> bitLogs = buildBitLogs(b, logits);
  BitRun high = buildBitRun(b, bitLogs, 0, spec.block[0]);
  BitRun low = buildBitRun(b, bitLogs, high.length, spec.block[1]);
  Value entropies =
      sumOverCodes(b, high, low, /*keepsOuter=*/false,
                   [](Scalar log) { return log.atLeast(kLogOfFloor); });
  return {entropies, high.probabilities, low.probabilities};
}

/// The gradient of a run's logits, given that of the logarithms of its codes.
static Value buildBitGradients(ImplicitLocOpBuilder &b, const BitRun &run,
                               Value ofLogs,
                               std::array<Value, 2> bitProbabilities) {
  AffineMap loops = b.getMultiDimIdentityMap(3);
  Sizes sizes = {getSizes(b, ofLogs)[0], b.getIndexAttr(run.length)};
  return buildAccumulation(
      b, IndexedTensor{ofLogs, loops.dropResult(1)},
      {buildFilled(b, sizes, Scalar::real(b, 0)), loops.dropResult(2)},
      [&](ValueRange v) {
        Scalar bit(b, buildPosition(b, 1));
        Value at[] = {buildPosition(b, 0), bit + run.first};
        Scalar ofZero(b, tensor::ExtractOp::create(b, bitProbabilities[0], at));
        Scalar ofOne(b, tensor::ExtractOp::create(b, bitProbabilities[1], at));
        Scalar code = Scalar(b, buildPosition(b, 2)).toInteger();
        Scalar isZero =
            (code & 1 << (run.length - 1 - bit.toInteger())).equals(0);
        return Scalar(b, v[1]) +
               Scalar(b, v[0]) * isZero.select(-ofOne, ofZero);
      });
}

Value KernelBody::buildEntropyGradient() {
  Value logits =
      take(f32, {ShapedType::kDynamic, spec.block[0] + spec.block[1]});
  Value ofEntropies = take(f32, {ShapedType::kDynamic, 1});
  std::array<Value, 2> bitLogs = buildBitLogs(b, logits), bitProbabilities;
  for (auto [probabilities, logs] : llvm::zip_equal(bitProbabilities, bitLogs))
    probabilities =
        buildElementwise(b, getSizes(b, logits), logs, [&](ValueRange v) {
          return emitProbability({b, v[0]});
        });
  BitRun runs[] = {buildBitRun(b, bitLogs, 0, spec.block[0]),
                   buildBitRun(b, bitLogs, spec.block[0], spec.block[1])};

  SmallVector<Value> parts;
  for (auto [run, other] : llvm::zip_equal(runs, llvm::reverse(runs))) {
    Value ofProbabilities = take(f32, getTensorType(run.logs).getShape());
    if (run.length == 0)
      continue;
    Value slopes =
        sumOverCodes(b, run, other, /*keepsOuter=*/true, [](Scalar log) {
          return (log < kLogOfFloor).select(kLogOfFloor, log + 1);
        });
    Value ofLogs = buildElementwise(
        b, getSizes(b, slopes),
        {slopes, ofEntropies, run.probabilities, ofProbabilities},
        [&](ValueRange v) {
          return Scalar(b, v[0]) * Scalar(b, v[1]) +
                 Scalar(b, v[2]) * Scalar(b, v[3]);
        });
    parts.push_back(buildBitGradients(b, run, ofLogs, bitProbabilities));
  }
  return parts.size() == 1
             ? parts[0]
             : tensor::ConcatOp::create(b, logits.getType(), 1, parts);
}

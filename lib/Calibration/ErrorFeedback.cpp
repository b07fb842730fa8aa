//===- ErrorFeedback.cpp - The arithmetic of GPTQ -------------------------===//

#include "ErrorFeedback.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Execution/Executable.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace mlir::qdq;

/// Rows are updated one by one within a block, and by one product between them.
static constexpr int64_t kBlockRows = 64;
static constexpr size_t kPendingRows = 1024;
/// The share of the mean diagonal that is added to it. The first makes it
/// definite. The second is for each feature per input: with few inputs,
/// rounding would fit their accidents.
static constexpr double kLeastDamping = 0.01, kDampingPerFeature = 0.2;
/// Each diagonal element grows by this share of itself too. Features go
/// together differently in text on another topic, however much data there is on
/// this one.
static constexpr float kShrinkage = 0.2;
/// The share of the drift that a layer makes up for. More fits the data better,
/// and other inputs worse.
static constexpr double kDriftShare = 0.25;

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

using FunctionBody = function_ref<Value(ImplicitLocOpBuilder &, ValueRange)>;

/// Compiles a function of `count` f32 tensors of one rank.
static std::unique_ptr<qdqrt::Model>
compileFunction(Location loc, size_t count, size_t rank, FunctionBody body,
                const qdqrt::RunOptions &options) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  auto b = ImplicitLocOpBuilder::atBlockEnd(loc, module->getBody());
  Type type = RankedTensorType::get(
      SmallVector<int64_t>(rank, ShapedType::kDynamic), b.getF32Type());
  auto function = func::FuncOp::create(
      b, "main", b.getFunctionType(SmallVector<Type>(count, type), type));
  b.setInsertionPointToEnd(function.addEntryBlock());
  func::ReturnOp::create(b, body(b, function.getArguments()));
  FailureOr<Executable> executable = Executable::create(std::move(module));
  return succeeded(executable) ? executable->load({}, options) : nullptr;
}

static Value buildTransposedProduct(ImplicitLocOpBuilder &b, ValueRange x) {
  auto read = [&](ArrayRef<unsigned> loops) {
    return AffineMap::getMultiDimMapWithTargets(3, loops, b.getContext());
  };
  Value zeros = buildFilled(b, {getSize(b, x[0], 1), getSize(b, x[1], 1)},
                            buildNumber(b, b.getF32Type(), 0));
  return buildAccumulation(b, {{x[0], read({2, 0})}, {x[1], read({2, 1})}},
                           {zeros, read({0, 1})}, [&](ValueRange terms) {
                             Value product =
                                 arith::MulFOp::create(b, terms[0], terms[1]);
                             return arith::AddFOp::create(b, terms[2], product);
                           });
}

FailureOr<FeedbackKernels>
FeedbackKernels::create(FakeQuantOp like, const qdqrt::RunOptions &options) {
  auto buildRounding = [&](ImplicitLocOpBuilder &b, ValueRange x) -> Value {
    Value zeroPoints;
    if (like.getZeroPoint())
      zeroPoints =
          buildElementwise(b, getSizes(b, x[2]), x[2], [&](ValueRange z) {
            return buildCast(b, z[0], b.getI32Type());
          });
    return FakeQuantOp::create(b, x[0].getType(), x[0], x[1], zeroPoints,
                               like.getFormat(), b.getDenseI64ArrayAttr(1));
  };
  FeedbackKernels kernels;
  kernels.options = options;
  kernels.product =
      compileFunction(like.getLoc(), 2, 2, buildTransposedProduct, options);
  if (kernels.product)
    kernels.rounding =
        compileFunction(like.getLoc(), 3, 1, buildRounding, options);
  if (!kernels.rounding)
    return failure();
  return kernels;
}

/// `values` as a vector, or as a matrix of `rows`.
static qdqrt::Tensor borrowFloats(ArrayRef<float> values,
                                  std::optional<int64_t> rows = std::nullopt) {
  std::vector<int64_t> shape = {static_cast<int64_t>(values.size())};
  if (rows)
    shape = {*rows, shape[0] / *rows};
  return qdqrt::Tensor::borrow({qdqrt::DType::F32, shape},
                               const_cast<float *>(values.data()));
}

qdqrt::Tensor FeedbackKernels::multiply(ArrayRef<float> lhs,
                                        ArrayRef<float> rhs,
                                        int64_t depth) const {
  return product->run({{"input0", borrowFloats(lhs, depth)},
                       {"input1", borrowFloats(rhs, depth)}},
                      options)[0];
}

qdqrt::Tensor FeedbackKernels::round(ArrayRef<float> values,
                                     ArrayRef<float> scales,
                                     ArrayRef<float> zeroPoints) const {
  return rounding->run({{"input0", borrowFloats(values)},
                        {"input1", borrowFloats(scales)},
                        {"input2", borrowFloats(zeroPoints)}},
                       options)[0];
}

//===----------------------------------------------------------------------===//
// The Gram matrix and its factor
//===----------------------------------------------------------------------===//

static void addMultiple(MutableArrayRef<float> sum, float factor,
                        ArrayRef<float> terms) {
  float *next = sum.data();
  for (float term : terms)
    *next++ += factor * term;
}

static double sumSquares(ArrayRef<float> values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

void MomentCollector::add(Floats inputs, ArrayRef<float> exact, int64_t axis) {
  size_t stride = inputs.getStride(axis), size = sums.gram.rows;
  bool hasDrift = exact.size() == inputs.values.size();
  if (hasDrift && sums.drift.values.empty())
    sums.drift = Matrix(sums.gram.rows, sums.gram.rows);
  std::vector<float> x(size), drift(size);
  for (size_t row = 0; row * size < inputs.values.size(); ++row) {
    for (size_t feature = 0; feature < size; ++feature) {
      size_t place = (row / stride * size + feature) * stride + row % stride;
      x[feature] =
          std::isfinite(inputs.values[place]) ? inputs.values[place] : 0;
      drift[feature] = hasDrift ? exact[place] - x[feature] : 0;
    }
    // So far off, it is another token, as when a router has changed its mind.
    if (!(sumSquares(drift) <= sumSquares(x) / 2))
      llvm::fill(drift, 0);
    llvm::append_range(pending, x);
    llvm::append_range(pendingDrifts, drift);
    // At a fixed count, so that the sums do not depend on the batches.
    if (pending.size() == kPendingRows * size)
      flush();
  }
}

void MomentCollector::flush() {
  auto numRows = static_cast<int64_t>(pending.size()) / sums.gram.rows;
  for (auto [sum, factor] : {std::pair(&sums.gram, &pending),
                             std::pair(&sums.drift, &pendingDrifts)})
    if (numRows > 0 && !sum->values.empty())
      addMultiple(sum->values, 1,
                  Floats(kernels.multiply(*factor, pending, numRows)).values);
  sums.numInputs += numRows;
  pending.clear();
  pendingDrifts.clear();
}

Moments MomentCollector::finish() {
  flush();
  pending.shrink_to_fit();
  pendingDrifts.shrink_to_fit();
  return std::move(sums);
}

/// Cholesky's method, in place: afterwards the upper triangle is `R`, where
/// `transpose(R) * R` is the matrix. No pivot falls below `leastPivot`.
static void factorize(Matrix &matrix, float leastPivot,
                      const FeedbackKernels &kernels) {
  for (int64_t start = 0; start < matrix.rows; start += kBlockRows) {
    int64_t count = std::min(kBlockRows, matrix.rows - start);
    if (start > 0) {
      std::vector<float> above, beside;
      for (int64_t row = 0; row < start; ++row) {
        llvm::append_range(above, matrix[row].slice(start, count));
        llvm::append_range(beside, matrix[row].drop_front(start));
      }
      qdqrt::Tensor known = kernels.multiply(above, beside, start);
      int64_t width = matrix.columns - start;
      for (int64_t row = 0; row < count; ++row)
        addMultiple(matrix[start + row].drop_front(start), -1,
                    Floats(known).values.slice(row * width, width));
    }
    for (int64_t row = start; row < start + count; ++row) {
      MutableArrayRef<float> own = matrix[row].drop_front(row);
      for (int64_t earlier = start; earlier < row; ++earlier)
        addMultiple(own, -matrix[earlier][row],
                    matrix[earlier].drop_front(row));
      own[0] = std::max(own[0], leastPivot);
      float inverse = 1 / std::sqrt(own[0]);
      for (float &value : own)
        value *= inverse;
    }
  }
}

/// What gives `gram` a mean diagonal of 1. Where nothing does, it is 0, and
/// nothing is fed back.
static double findNormalizer(Matrix &gram) {
  double trace = 0;
  for (int64_t row = 0; row < gram.rows; ++row)
    trace += gram[row][row];
  return std::isnormal(trace) ? static_cast<double>(gram.rows) / trace : 0;
}

/// `gram` times `normalizer`, with its rows and columns in `order`, and
/// damping.
static Matrix normalize(Matrix gram, double normalizer, float damping,
                        ArrayRef<int64_t> order) {
  Matrix result(gram.rows, gram.columns);
  for (int64_t row = 0; row < gram.rows; ++row) {
    if (normalizer > 0)
      for (auto [value, column] : llvm::zip_equal(result[row], order))
        value = static_cast<float>(gram[order[row]][column] * normalizer);
    result[row][row] += kShrinkage * result[row][row] + damping;
  }
  return result;
}

/// Replaces `values` by the `X` for which `transpose(factor) * X` gives them.
static void substitute(Matrix &values, Matrix &factor,
                       const FeedbackKernels &kernels) {
  for (int64_t start = 0; start < values.rows; start += kBlockRows) {
    int64_t count = std::min(kBlockRows, values.rows - start);
    MutableArrayRef<float> all = values.values;
    if (start > 0) {
      std::vector<float> above;
      for (int64_t row = 0; row < start; ++row)
        llvm::append_range(above, factor[row].slice(start, count));
      addMultiple(
          all.drop_front(start * values.columns), -1,
          Floats(kernels.multiply(above, all.take_front(start * values.columns),
                                  start))
              .values);
    }
    for (int64_t row = start; row < start + count; ++row) {
      for (int64_t earlier = start; earlier < row; ++earlier)
        addMultiple(values[row], -factor[earlier][row], values[earlier]);
      for (float &value : values[row])
        value /= factor[row][row];
    }
  }
}

//===----------------------------------------------------------------------===//
// Rounding
//===----------------------------------------------------------------------===//

/// Rounding goes backwards through this order. The largest inputs are rounded
/// first, while many rows can make up for them. Each run of `length` rows stays
/// together.
static SmallVector<int64_t> orderRows(Matrix &gram, int64_t length) {
  SmallVector<float> means(llvm::divideCeil(gram.rows, length));
  for (int64_t row = 0; row < gram.rows; ++row)
    means[row / length] +=
        gram[row][row] /
        static_cast<float>(std::min(length, gram.rows - row / length * length));
  auto getKey = [&](int64_t row) {
    return std::tuple(means[row / length], row / length, gram[row][row], row);
  };
  auto order = llvm::to_vector(llvm::seq(gram.rows));
  llvm::sort(order, [&](int64_t lhs, int64_t rhs) {
    return getKey(lhs) < getKey(rhs);
  });
  return order;
}

/// What a search multiplies a scale by. The first wins a tie.
static constexpr float kScaleFactors[] = {1,    0.97, 1.03, 0.94,
                                          1.06, 0.91, 1.09, 1.13};

static float roundToBF16(float x) {
  return llvm::bit_cast<float>((llvm::bit_cast<uint32_t>(x) + 0x8000) &
                               ~0xFFFF);
}

/// Rounds the rows `start` to `end` of `order`, for which `errors` holds what
/// they have to make up for, and afterwards their own errors. A search rounds
/// them with each of its scales, side by side, and each column keeps its best.
static void roundBlock(Matrix &weight, Matrix &errors, Matrix &factor,
                       ArrayRef<int64_t> order, int64_t start, int64_t end,
                       Grid &grid, const FeedbackKernels &kernels) {
  int64_t width = weight.columns,
          numTries = grid.searchesScales ? std::size(kScaleFactors) : 1;
  auto repeat = [&](ArrayRef<float> values) {
    std::vector<float> copies;
    while (copies.size() < values.size() * numTries)
      llvm::append_range(copies, values);
    return copies;
  };
  Matrix rounded(end - start, numTries * width), misses(rounded);
  std::vector<float> losses(numTries * width), scales, zeroPoints;
  for (int64_t row = end - 1; row >= start; --row) {
    if (!grid.searchesScales || scales.empty()) {
      scales = repeat(grid.scales[order[row] / grid.groupLength]);
      zeroPoints = repeat(grid.zeroPoints[order[row] / grid.groupLength]);
      for (int64_t each = width; each < numTries * width; ++each)
        scales[each] = roundToBF16(scales[each] * kScaleFactors[each / width]);
    }
    std::vector<float> owed = repeat(errors[row]),
                       target = repeat(weight[order[row]]);
    for (int64_t later = row + 1; later < end; ++later)
      addMultiple(owed, factor[row][later], misses[later - start]);
    MutableArrayRef<float> values = rounded[row - start],
                           miss = misses[row - start];
    llvm::copy(target, miss.begin());
    float pivot = factor[row][row];
    addMultiple(target, 1 / pivot, owed);
    llvm::copy(Floats(kernels.round(target, scales, zeroPoints)).values,
               values.begin());
    for (size_t each = 0; each < losses.size(); ++each) {
      float loss = pivot * (target[each] - values[each]);
      losses[each] += loss * loss;
      miss[each] -= values[each];
    }
  }

  SmallVector<int64_t> best = llvm::to_vector(llvm::seq(width));
  for (int64_t each = width; each < numTries * width; ++each)
    if (int64_t &kept = best[each % width]; losses[each] < losses[kept])
      kept = each;
  auto keepBest = [&](ArrayRef<float> tries, MutableArrayRef<float> result) {
    for (auto [value, kept] : llvm::zip_equal(result, best))
      value = tries[kept];
  };
  for (int64_t row = start; row < end; ++row) {
    keepBest(rounded[row - start], weight[order[row]]);
    keepBest(misses[row - start], errors[row]);
  }
  keepBest(scales, grid.scales[order[start] / grid.groupLength]);
}

/// The layer's error is `|R * E|` for the errors `E` of the rows. Row `k` of
/// that holds only the errors from `k` on, so going backwards, each can cancel
/// those after it. That is GPTQ's update, without the inverse of the Gram
/// matrix. Against the float model's outputs the error is `|R * E + B|`, where
/// `transpose(R) * B` is `transpose(drift) * weight`, as in GPTAQ.
void qdq::roundWithFeedback(Matrix &weight, Moments moments, Grid &grid,
                            const FeedbackKernels &kernels) {
  Matrix &gram = moments.gram;
  SmallVector<int64_t> order =
      orderRows(gram, grid.searchesScales ? grid.groupLength : 1);
  double normalizer = findNormalizer(gram);
  auto damping = static_cast<float>(
      kLeastDamping +
      kDampingPerFeature * static_cast<double>(gram.rows) /
          static_cast<double>(std::max<int64_t>(moments.numInputs, 1)));
  Matrix factor = normalize(std::move(gram), normalizer, damping, order);
  factorize(factor, damping, kernels);

  // Until it is rounded, a row of `errors` holds what it has to make up for.
  Matrix errors(weight.rows, weight.columns);
  if (!moments.drift.values.empty() && normalizer > 0) {
    qdqrt::Tensor missed =
        kernels.multiply(moments.drift.values, weight.values, weight.rows);
    for (int64_t row = 0; row < weight.rows; ++row)
      addMultiple(errors[row], static_cast<float>(kDriftShare * normalizer),
                  Floats(missed).values.slice(order[row] * weight.columns,
                                              weight.columns));
    substitute(errors, factor, kernels);
  }
  for (int64_t end = weight.rows, start; end > 0; end = start) {
    // A search takes one group at a time, of which the last may be short.
    int64_t length = grid.groupLength, first = order[end - 1] / length * length;
    start = end - (grid.searchesScales ? std::min(length, weight.rows - first)
                                       : std::min(kBlockRows, end));
    if (end < weight.rows) {
      std::vector<float> coupling;
      for (int64_t later = end; later < weight.rows; ++later)
        for (int64_t row = start; row < end; ++row)
          coupling.push_back(factor[row][later]);
      qdqrt::Tensor owed = kernels.multiply(
          coupling, ArrayRef(errors.values).drop_front(end * errors.columns),
          weight.rows - end);
      addMultiple(
          MutableArrayRef(errors.values).drop_front(start * errors.columns), 1,
          Floats(owed).values);
    }
    roundBlock(weight, errors, factor, order, start, end, grid, kernels);
  }
}

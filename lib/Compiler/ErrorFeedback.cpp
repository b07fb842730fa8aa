//===- ErrorFeedback.cpp - The arithmetic of GPTQ -------------------------===//

#include "ErrorFeedback.h"
#include "Executable.h"
#include "qdq/Utils/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qdq;

/// Rows are updated one by one within a block, and by one product between them.
static constexpr int64_t kBlockRows = 64;
static constexpr size_t kPendingRows = 1024;
/// The share of the mean diagonal that is added to it, to make it definite.
static constexpr float kDamping = 0.01F;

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

void GramMatrix::add(Floats inputs, int64_t axis) {
  int64_t stride = inputs.getStride(axis);
  for (const float *plane = inputs.values.begin(); plane != inputs.values.end();
       plane += stride * sum.rows) {
    for (int64_t offset = 0; offset < stride; ++offset) {
      for (int64_t feature = 0; feature < sum.rows; ++feature) {
        float x = plane[feature * stride + offset];
        pending.push_back(std::isfinite(x) ? x : 0);
      }
      // At a fixed count, so that the sum does not depend on the batches.
      if (pending.size() == kPendingRows * sum.rows)
        flush();
    }
  }
}

void GramMatrix::flush() {
  if (pending.empty())
    return;
  qdqrt::Tensor product = kernels.multiply(
      pending, pending, static_cast<int64_t>(pending.size()) / sum.rows);
  addMultiple(sum.values, 1, Floats(product).values);
  pending.clear();
}

Matrix GramMatrix::finish() {
  flush();
  pending.shrink_to_fit();
  return std::move(sum);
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

/// `gram` with its rows and columns in `order`, a mean diagonal of 1, and
/// damping. The identity, which feeds nothing back, if it has no such mean.
static Matrix normalize(Matrix gram, ArrayRef<int64_t> order) {
  double trace = 0;
  for (int64_t row : order)
    trace += gram[row][row];
  Matrix result(gram.rows, gram.columns);
  for (int64_t row = 0; row < gram.rows; ++row) {
    if (std::isnormal(trace))
      for (auto [value, column] : llvm::zip_equal(result[row], order))
        value = static_cast<float>(gram[order[row]][column] / trace *
                                   static_cast<double>(gram.rows));
    result[row][row] += kDamping;
  }
  return result;
}

//===----------------------------------------------------------------------===//
// Rounding
//===----------------------------------------------------------------------===//

/// The layer's error is `|R * E|` for the errors `E` of the rows. Row `k` of
/// that holds only the errors from `k` on, so going backwards, each can cancel
/// those after it. That is GPTQ's update, without the inverse of the Gram
/// matrix.
void qdq::roundWithFeedback(Matrix &weight, Matrix gram, ParamsOfRow getParams,
                            const FeedbackKernels &kernels) {
  // The largest inputs are rounded first, while many rows can make up for them.
  auto order = llvm::to_vector(llvm::seq(weight.rows));
  llvm::sort(order, [&](int64_t lhs, int64_t rhs) {
    return std::pair(gram[lhs][lhs], lhs) < std::pair(gram[rhs][rhs], rhs);
  });
  Matrix factor = normalize(std::move(gram), order);
  factorize(factor, kDamping, kernels);

  Matrix errors(weight.rows, weight.columns);
  std::vector<float> scales(weight.columns), zeroPoints(weight.columns);
  for (int64_t end = weight.rows; end > 0; end -= kBlockRows) {
    int64_t start = std::max<int64_t>(end - kBlockRows, 0);
    // Until it is rounded, a row of `errors` holds what it has to make up for.
    if (end < weight.rows) {
      std::vector<float> coupling;
      for (int64_t later = end; later < weight.rows; ++later)
        for (int64_t row = start; row < end; ++row)
          coupling.push_back(factor[row][later]);
      qdqrt::Tensor owed = kernels.multiply(
          coupling, ArrayRef(errors.values).drop_front(end * errors.columns),
          weight.rows - end);
      llvm::copy(Floats(owed).values, errors[start].begin());
    }
    for (int64_t row = end - 1; row >= start; --row) {
      MutableArrayRef<float> error = errors[row], values = weight[order[row]];
      for (int64_t later = row + 1; later < end; ++later)
        addMultiple(error, factor[row][later], errors[later]);
      std::vector<float> target = values.vec();
      addMultiple(target, 1 / factor[row][row], error);
      getParams(order[row], scales, zeroPoints);
      qdqrt::Tensor rounded = kernels.round(target, scales, zeroPoints);
      llvm::copy(values, error.begin());
      llvm::copy(Floats(rounded).values, values.begin());
      addMultiple(error, -1, values);
    }
  }
}

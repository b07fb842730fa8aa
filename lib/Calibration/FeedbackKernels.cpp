//===- FeedbackKernels.cpp - The generated code that GPTQ calls -----------===//

#include "FeedbackKernels.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Execution/Executable.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace mlir::qdq;

using FunctionBody = function_ref<Value(ImplicitLocOpBuilder &, ValueRange)>;

/// Compiles a function of `count` f32 tensors of one rank.
static std::unique_ptr<qdqrt::Model>
compileFunction(Location loc, size_t count, size_t rank, FunctionBody body,
                const qdqrt::RunOptions &options, DeviceAttr gpu = nullptr) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  auto b = ImplicitLocOpBuilder::atBlockEnd(loc, module->getBody());
  Type type = RankedTensorType::get(
      SmallVector<int64_t>(rank, ShapedType::kDynamic), b.getF32Type());
  auto function = func::FuncOp::create(
      b, "main", b.getFunctionType(SmallVector<Type>(count, type), type));
  b.setInsertionPointToEnd(function.addEntryBlock());
  func::ReturnOp::create(b, body(b, function.getArguments()));
  for (unsigned number : llvm::seq<unsigned>(gpu ? count : 0))
    function.setArgAttr(number, kDeviceAttrName, gpu);
  std::optional<int> arch = getDefaultArch(*module);
  FailureOr<Executable> executable =
      Executable::create(std::move(module), arch);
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
FeedbackKernels::create(FakeQuantOp like, DeviceAttr gpu,
                        const qdqrt::RunOptions &options) {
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
  if (kernels.rounding && gpu)
    kernels.productOnGpu = compileFunction(
        like.getLoc(), 2, 2, buildTransposedProduct, options, gpu);
  if (!kernels.rounding || (gpu && !kernels.productOnGpu))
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
                                        int64_t sizeK) const {
  // Each element that is copied then takes part in hundreds of products.
  constexpr size_t kLeastGpuColumns = 1024;
  bool isLarge = std::min(lhs.size(), rhs.size()) >= kLeastGpuColumns * sizeK;
  const qdqrt::Model &model =
      productOnGpu && isLarge ? *productOnGpu : *product;
  return model.run({{"input0", borrowFloats(lhs, sizeK)},
                    {"input1", borrowFloats(rhs, sizeK)}},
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

//===- KernelBody.cpp - What the quantizers' kernels share ----------------===//

#include "KernelBody.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

KernelBody::KernelBody(ImplicitLocOpBuilder &b, const TrainingKernelSpec &spec)
    : b(b), entry(b.getBlock()), spec(spec), f32(b.getF32Type()),
      block(b.getDenseI64ArrayAttr(spec.block)) {
  for (auto [axis, length] : llvm::enumerate(spec.block))
    if (length == kWholeAxis)
      sharedAxes.push_back(static_cast<int64_t>(axis));
}

Value KernelBody::take(Type element, ArrayRef<int64_t> shape) {
  return entry->addArgument(RankedTensorType::get(shape, element), b.getLoc());
}

Value KernelBody::takeTensor(Type element) {
  return take(element,
              SmallVector<int64_t>(spec.block.size(), ShapedType::kDynamic));
}

Value KernelBody::takeBlocks(Type element) {
  return take(element, llvm::map_to_vector(spec.block, [](int64_t length) {
                return length == kWholeAxis ? 1 : ShapedType::kDynamic;
              }));
}

/// A reduction down the columns reads with a stride, so this first combines
/// runs of whole rows. For an extreme, it leaves out what is not finite.
Value KernelBody::shortenColumns(Value tensor, double neutral,
                                 function_ref<Value(Scalar, Scalar)> combine) {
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
        combined =
            combine({b, combined},
                    {b, arith::SelectOp::create(b, exists, element, none)});
      }
      return combined;
    });
  }
  return tensor;
}

Value KernelBody::sumBlocks(Value terms) {
  if (sharesColumns())
    terms = shortenColumns(terms, 0, std::plus<>());
  else if (sharedAxes.size() > 1) // Rows first, which threads can share.
    terms = buildSum(b, terms, sharedAxes.back());
  return sharedAxes.empty() ? terms : buildSum(b, terms, sharedAxes);
}

//===- KeepState.cpp - Generation that stays on the GPU -------------------===//

#include "TokenChoice.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Transforms/GpuBuilder.h"
#include "qdq/Runtime/ABI.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qdq::cuda {
#define GEN_PASS_DEF_KEEPSTATEPASS
#include "qdq/Codegen/CUDA/Passes.h.inc"
} // namespace mlir::qdq::cuda

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

static bool isStep(func::FuncOp function) {
  return llvm::any_of(
      llvm::seq(function.getNumResults()), [&](unsigned number) {
        return function.getResultAttr(number, kStateAttrName) != nullptr;
      });
}

/// The size of the vocabulary, or 0 if `step` cannot keep its state on `gpu`.
static int64_t findVocabulary(func::FuncOp step, DeviceAttr gpu) {
  ValueRange results = step.front().getTerminator()->getOperands();
  auto isThere = [&](Value tensor) { return getGPU(tensor) == gpu; };
  if (!gpu || !llvm::all_of(step.getArguments(), isThere) ||
      !llvm::all_of(results, isThere))
    return 0;
  int64_t size = 0;
  for (auto [number, result] : llvm::enumerate(results)) {
    if (step.getResultAttr(number, kStateAttrName))
      continue;
    if (getTensorType(result).getRank() != 2)
      return 0;
    size = getTensorType(result).getDimSize(1);
  }
  return std::max<int64_t>(size, 0);
}

/// Copies each addition where it is made, so that the copy joins that kernel.
static void appendInPlace(func::FuncOp step, DeviceAttr gpu) {
  Operation *end = step.front().getTerminator();
  for (OpOperand &result : end->getOpOperands()) {
    auto state = step.getResultAttrOfType<StateAttr>(result.getOperandNumber(),
                                                     kStateAttrName);
    if (!state)
      continue;
    cuda::GpuBuilder b(end, gpu);
    b.setInsertionPointAfterValue(result.get());
    Sizes sizes = getSizes(b, result.get());
    // The state's capacity takes its place in the launch.
    sizes[state.getAxis()] = buildIndex(b, sizes[state.getAxis()]);
    result.set(buildIndexed(
        b, sizes,
        IndexedTensor{result.get(), b.getMultiDimIdentityMap(sizes.size())},
        [](ValueRange x) { return x[0]; }));
    Operation *copy = result.get().getDefiningOp();
    copy->setDiscardableAttr(kAppendsAttrName,
                             b.getI64IntegerAttr(state.getAxis()));
    copy->setDiscardableAttr(kStoredAttrName, b.getUnitAttr());
  }
  step.setType(FunctionType::get(step.getContext(), step.getArgumentTypes(),
                                 end->getOperandTypes()));
}

namespace {
struct KeepStatePass : cuda::impl::KeepStatePassBase<KeepStatePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto steps = llvm::filter_to_vector(module.getOps<func::FuncOp>(), isStep);
    if (steps.empty() || module.lookupSymbol(qdqrt::kArgmaxSymbol))
      return;
    DeviceAttr gpu = findGPU(steps[0]);
    int64_t vocabulary = findVocabulary(steps[0], gpu);
    if (vocabulary == 0 || llvm::any_of(steps, [&](func::FuncOp step) {
          return findVocabulary(step, gpu) != vocabulary;
        }))
      return;
    for (func::FuncOp step : steps)
      appendInPlace(step, gpu);
    cuda::addTokenChoice(module, gpu, vocabulary);
  }
};
} // namespace

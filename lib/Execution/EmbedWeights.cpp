//===- EmbedWeights.cpp - Weights for the passes that run IR --------------===//

#include "qdq/Execution/EmbedWeights.h"
#include "qdq/Codegen/Pipelines.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Execution/FoldWeights.h"
#include "qdq/Program/RuntimeTypes.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/ScopeExit.h"

using namespace mlir;
using namespace mlir::qdq;

void qdq::addDialectsForRunning(DialectRegistry &registry) {
  OpPassManager pm;
  buildCpuPipeline(pm, /*isa=*/"");
  pm.getDependentDialects(registry);
}

FailureOr<qdqrt::TensorMap> qdq::readWeights(ModuleOp module, StringRef path) {
  if (auto stated = module->getAttrOfType<StringAttr>(kWeightsAttrName);
      stated && path.empty())
    path = stated;
  qdqrt::TensorMap weights;
  if (!path.empty() && failed(callRuntime(module.getLoc(), [&] {
        weights = qdqrt::readSafetensors(path.str());
      })))
    return failure();
  return weights;
}

static DenseElementsAttr toAttribute(ShapedType type,
                                     const qdqrt::Bytes &bytes) {
  ArrayRef<char> data(bytes.data(), bytes.size());
  if (!type.getElementType().isInteger(1))
    return DenseElementsAttr::getFromRawBuffer(type, data);
  return DenseElementsAttr::get(type,
                                ArrayRef<bool>(llvm::to_vector_of<bool>(data)));
}

void qdq::embedNewWeights(ModuleOp module, const qdqrt::TensorMap &all,
                          const qdqrt::TensorMap &known) {
  for (GlobalOp global : module.getOps<GlobalOp>())
    if (auto weight = all.find(global.getSymName().str());
        weight != all.end() && known.count(weight->first) == 0)
      global.setValueAttr(toAttribute(global.getType(), weight->second.bytes));
}

LogicalResult qdq::embedWeights(ModuleOp module, StringRef path) {
  FailureOr<qdqrt::TensorMap> weights = readWeights(module, path);
  if (failed(weights))
    return failure();
  Program program{module, std::move(*weights)};
  llvm::scope_exit keepModule([&] { program.module.release(); });
  program.extractConstants();
  program.eraseUnusedWeights();
  if (failed(verifyHasWeights(program)) || failed(foldWeights(program, {})))
    return failure();
  embedNewWeights(module, program.weights, {});
  module->removeDiscardableAttr(kWeightsAttrName);
  return success();
}

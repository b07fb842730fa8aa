//===- Pipelines.cpp - The passes that every back end runs ----------------===//

#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Conversion/Passes.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

void qdq::buildNormalizationPipeline(OpPassManager &pm, bool keepsDevices) {
  // Lowering drops the regions.
  pm.addPass(createAutocastPass({/*dtype=*/"none", /*repair=*/false}));
  pm.addPass(createVerifyDTypesPass({/*lenient=*/true}));
  pm.addPass(createLowerToLinalgPass({keepsDevices}));
  pm.addPass(createInlinerPass({}, [](OpPassManager &) {}));
  pm.addPass(createSymbolDCEPass());
  pm.addPass(createOutlineControlFlowPass());
  pm.addPass(createNormalizeLinalgPass());
}

void qdq::buildLayoutPipeline(OpPassManager &pm) {
  pm.addPass(createNarrowToSlicesPass());
  pm.addPass(createSinkViewsPass());
  // Only now is no transpose left between a convolution and its norm.
  pm.addPass(createFoldBatchNormPass());
}

void qdq::buildOutliningPipeline(OpPassManager &pm) {
  pm.addPass(createHoistConstantsPass());
  pm.addPass(createFormKernelsPass());
  // What is left of the weights and fallbacks makes up the signature.
  pm.addPass(createSymbolDCEPass());
}

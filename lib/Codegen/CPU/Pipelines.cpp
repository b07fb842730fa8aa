//===- Pipelines.cpp - From kernels to loops ------------------------------===//

#include "qdq/Codegen/CPU/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::qdq;

void cpu::buildEmissionPipeline(OpPassManager &pm, StringRef isa,
                                StringRef tiles) {
  pm.addPass(createEmitKernelsPass({tiles.str()}));
  pm.addPass(createLowerDotsToX86Pass({isa.str()}));
  pm.addPass(createLowerDotsToArmPass({isa.str()}));
  pm.addPass(createExpandDotsPass());
}

//===- EmitKernels.cpp - Picks the generator for each kernel --------------===//

#include "HostKernel.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_EMITKERNELSPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

static void emitKernel(HostKernel &kernel) {
  if (kernel.scatter)
    return emitScatterKernel(kernel, *kernel.scatter);
  linalg::GenericOp first = kernel.members.front();
  SmallVector<ArrayRef<linalg::GenericOp>> stages = kernel.getStages();
  if (stages.size() > 1 && !matchContraction(stages[1].front()))
    emitAttentionKernel(kernel);
  else if (matchContraction(first))
    emitContractionKernel(kernel);
  else if (hasEncodedResult(first))
    emitPackKernel(kernel);
  else if (failed(emitColumnKernel(kernel)))
    emitRowKernel(kernel);
}

namespace {
struct EmitKernelsPass : cpu::impl::EmitKernelsPassBase<EmitKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    TileLibrary tiles(symbols, isa);
    for (auto source : llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (!getFirstMember(source))
        continue;
      auto target = source.cloneWithoutRegions();
      target.getBody().emplaceBlock();
      HostKernel kernel(source, target, tiles);
      emitKernel(kernel);
      func::ReturnOp::create(kernel.b);

      Block::iterator position = std::next(source->getIterator());
      symbols.erase(source);
      symbols.insert(target, position);
    }
  }
};
} // namespace

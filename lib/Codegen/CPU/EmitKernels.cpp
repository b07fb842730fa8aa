//===- EmitKernels.cpp - Picks the generator for each kernel --------------===//

#include "HostKernel.h"
#include "Multiply.h"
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

namespace {
struct EmitKernelsPass : cpu::impl::EmitKernelsPassBase<EmitKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    std::map<std::pair<bool, std::optional<int64_t>>, func::FuncOp> multiplies;
    for (auto source : llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      linalg::GenericOp root = getFirstMember(source);
      if (!root)
        continue;
      auto target = source.cloneWithoutRegions();
      target.getBody().emplaceBlock();
      HostKernel kernel(source, target);
      if (std::optional<TiledContraction> contraction =
              matchContraction(root)) {
        Tile tile = getTile(isa, contraction->isInteger);
        auto getMultiply = [&](std::optional<int64_t> rowStride) {
          func::FuncOp &multiply = multiplies[{tile.isInteger, rowStride}];
          if (!multiply) {
            multiply = buildMultiply(getOperation().getLoc(), tile, rowStride);
            symbols.insert(multiply);
          }
          return multiply;
        };
        emitContractionKernel(kernel, tile, *contraction, getMultiply);
      } else if (hasEncodedResult(root)) {
        bool isInteger = getElementTypeOrSelf(root.getResult(0)).isInteger();
        emitPackKernel(kernel, getTile(isa, isInteger));
      } else {
        emitRowKernel(kernel);
      }
      func::ReturnOp::create(kernel.b);

      Block::iterator position = std::next(source->getIterator());
      symbols.erase(source);
      symbols.insert(target, position);
    }
  }
};
} // namespace

//===- EmitKernels.cpp - Runs the emitter that a configuration names ------===//

#include "CpuKernel.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/Transforms/TargetOptions.h"
#include "qdq/Runtime/ABI.h"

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

static LogicalResult emitKernel(CpuKernel &k, kernel::FuncOp source) {
  Operation *stage = source.getStages().front();
  Attribute config = source.findCpuConfig(k.target.name);
  if (auto pack = dyn_cast<kernel::PackOp>(stage))
    emitPackKernel(k, pack);
  else if (!config)
    return source.emitOpError() << "has no configuration for " << k.target.name
                                << "; run qdq-configure-kernels first";
  else if (auto gemm = dyn_cast<kernel::CpuGemmAttr>(config))
    emitMatmulKernel(k, llvm::to_vector(source.getOps<kernel::MatmulOp>()),
                     gemm);
  else if (auto attention = dyn_cast<kernel::CpuAttentionAttr>(config))
    emitAttentionKernel(k, cast<kernel::AttentionOp>(stage), attention);
  else if (auto rows = dyn_cast<kernel::CpuRowsAttr>(config))
    emitRowKernel(k, cast<kernel::RowsOp>(stage), rows);
  else if (isa<kernel::CpuStencilAttr>(config))
    emitStencilKernel(k, cast<kernel::RowsOp>(stage));
  else if (auto columns = dyn_cast<kernel::CpuColumnsAttr>(config))
    emitColumnKernel(k, cast<kernel::RowsOp>(stage), columns);
  else
    emitScatterKernel(k, cast<kernel::ScatterOp>(stage),
                      cast<kernel::CpuScatterAttr>(config));
  if (k.usesTiles) {
    TileReleaseOp::create(k.b);
    OpBuilder start = OpBuilder::atBlockBegin(k.b.getBlock());
    TileConfigureOp::create(start, source.getLoc());
  }
  func::ReturnOp::create(k.b);
  return success();
}

namespace {
struct EmitKernelsPass : cpu::impl::EmitKernelsPassBase<EmitKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    const qdqrt::CpuTarget *target =
        parseCpuTarget(isa, UnknownLoc::get(&getContext()));
    if (!target)
      return signalPassFailure();
    SymbolTable symbols(getOperation());
    Routines routines(symbols);
    auto emit = [&](kernel::FuncOp source, func::FuncOp function) {
      CpuKernel k(source, function, *target, routines);
      return emitKernel(k, source);
    };
    for (auto source : llvm::to_vector(getOperation().getOps<kernel::FuncOp>()))
      if (!getGPU(source) && failed(replaceKernel(symbols, source, emit)))
        return signalPassFailure();
    if (target->checksItself && !symbols.lookup(qdqrt::kSelfCheckSymbol))
      defineSelfCheck(symbols, routines, *target);
  }
};
} // namespace

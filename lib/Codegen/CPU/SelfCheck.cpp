//===- SelfCheck.cpp - A microkernel beside scalar loops ------------------===//

#include "Microkernel.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Runtime/ABI.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// Enough for each height of tile, and for two tiles along K.
static constexpr int64_t kCheckedRows = 47, kCheckedK = 128;

/// The element at `position`: any byte, or a small integer as bf16, whose sums
/// are exact in any order.
static Value buildElement(LoopBuilder &k, Index position, Type type) {
  ImplicitLocOpBuilder &b = k.b;
  Index scrambled = position * position * 2654435761 / 8192;
  if (type.isInteger(8))
    return arith::IndexCastOp::create(b, type, scrambled);
  Value real = arith::SIToFPOp::create(
      b, b.getBF16Type(),
      arith::IndexCastOp::create(b, b.getI32Type(), scrambled % 15 - 7));
  return arith::BitcastOp::create(b, type, real);
}

static void checkProduct(LoopBuilder &k, Routines &routines,
                         const PanelLayout &layout, RegisterTile tile) {
  ImplicitLocOpBuilder &b = k.b;
  auto allocate = [&](int64_t bytes) {
    return host::callService(b, host::Service::Allocate,
                             host::getBytesType(b.getContext()),
                             {k.index(bytes)});
  };
  Type element = layout.getRhsType(b), sumType = layout.getAccumulatorType(b);
  int64_t width = getByteWidth(element), count = kPanelColumns * kCheckedK;
  Value panel = allocate(count * width);
  Value rhs = k.view(panel, k.index(0), element, k.index(count));
  Value lhs =
      k.view(allocate(count * width), k.index(0), element, k.index(count));
  Value sums = k.view(allocate(count * 4), k.index(0), sumType, k.index(count));
  k.forRange(k.index(count), 1, [&](Index at) {
    memref::StoreOp::create(b, buildElement(k, at, element), lhs, Value(at));
    memref::StoreOp::create(b, buildElement(k, at + count, element), rhs,
                            Value(at));
  });

  int64_t columns = layout.microPanelColumns, stepK = layout.stepK;
  Index none = k.index(0), sizeK = k.index(kCheckedK);
  emitMicrokernel(k, routines, layout, tile,
                  {{lhs, none, sizeK},
                   k.index(kCheckedRows),
                   panel,
                   k.index(kPanelColumns),
                   sizeK,
                   sizeK * (columns * width),
                   sums,
                   panel,
                   none,
                   none,
                   none,
                   nullptr,
                   0,
                   nullptr,
                   kPanelColumns});

  auto read = [&](Value memory, Index at) -> Value {
    Value value = memref::LoadOp::create(b, memory, Value(at));
    if (value.getType().isInteger(8) && memory == lhs)
      return arith::ExtUIOp::create(b, b.getI32Type(), value);
    if (value.getType().isInteger(16))
      value = arith::BitcastOp::create(b, b.getBF16Type(), value);
    if (isa<FloatType>(value.getType()))
      return arith::FPToSIOp::create(b, b.getI32Type(), value);
    return buildCast(b, value, b.getI32Type());
  };
  k.forRange(k.index(kCheckedRows * kPanelColumns), 1, [&](Index result) {
    Index row = result / kPanelColumns, column = result % kPanelColumns;
    Index first =
        column / columns * (columns * kCheckedK) + column % columns * stepK;
    Value expected = k.forRange(
        none, sizeK, 1, k.zero(b.getI32Type()),
        [&](Index at, ValueRange soFar) -> SmallVector<Value> {
          Value left = read(lhs, row * kCheckedK + at);
          Value right =
              read(rhs, first + at / stepK * (columns * stepK) + at % stepK);
          return {arith::AddIOp::create(b, soFar[0],
                                        arith::MulIOp::create(b, left, right))};
        })[0];
    cf::AssertOp::create(b,
                         arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                               read(sums, result), expected),
                         "the microkernel gives a wrong sum");
  });
}

void cpu::defineSelfCheck(SymbolTable &symbols, Routines &routines,
                          const qdqrt::CpuTarget &target) {
  Location loc = symbols.getOp()->getLoc();
  auto function =
      func::FuncOp::create(loc, qdqrt::kSelfCheckSymbol,
                           FunctionType::get(loc.getContext(), {}, {}));
  symbols.insert(function);
  LoopBuilder k(loc, function.addEntryBlock());
  if (target.weightDot != qdqrt::WeightDot::Tiles) {
    checkProduct(k, routines, {target, Operands::Int8},
                 {target.tileM, target.tileN});
  } else {
    TileConfigureOp::create(k.b);
    for (Operands operands : {Operands::Int8, Operands::BF16Pairs}) {
      PanelLayout layout(target, operands);
      layout.weightDot = target.weightDot;
      checkProduct(k, routines, layout,
                   {target.weightTileM, target.weightTileN});
    }
    TileReleaseOp::create(k.b);
  }
  func::ReturnOp::create(k.b);
}

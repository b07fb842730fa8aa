//===- LowerTiles.cpp - The tile ops as AMX -------------------------------===//
//
// Upstream's `amx` dialect leaves the registers to LLVM, which configures them
// in each call of the microkernel. Here a kernel does so once.
//
//===----------------------------------------------------------------------===//

#include "LowerTiles.h"
#include "../PanelLayout.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// The palette is the first byte. The bytes of each tile's rows follow from 16
/// on, in 16 bits, and the numbers of rows from 48 on.
static Value buildTileConfiguration(ImplicitLocOpBuilder &b) {
  SmallVector<int8_t> bytes(64);
  bytes[0] = 1;
  for (int64_t tile : llvm::seq(kNumTiles)) {
    bytes[16 + 2 * tile] = kTileRowBytes;
    bytes[48 + tile] = kTileRows;
  }
  auto type = VectorType::get({64}, b.getI8Type());
  Value contents = arith::ConstantOp::create(
      b, DenseElementsAttr::get(cast<ShapedType>(type), ArrayRef(bytes)));
  Value memory =
      LLVM::AllocaOp::create(b, b.getType<LLVM::LLVMPointerType>(), type,
                             arith::ConstantIntOp::create(b, 1, 64));
  LLVM::StoreOp::create(b, contents, memory);
  return memory;
}

/// The tile, the address of its first row, and the stride in bytes.
template <typename Op>
static SmallVector<Value> buildTransferOperands(ImplicitLocOpBuilder &b,
                                                Op op) {
  int64_t width = getByteWidth(getElementTypeOrSelf(op.getMemory()));
  auto toWord = [&](Value index) -> Value {
    return arith::IndexCastOp::create(b, b.getI64Type(), index);
  };
  Index base(b,
             memref::ExtractAlignedPointerAsIndexOp::create(b, op.getMemory()));
  Value address = toWord(base + Index(b, op.getFirst()) * width);
  return {
      arith::ConstantOp::create(b, op.getTileAttr()),
      LLVM::IntToPtrOp::create(b, b.getType<LLVM::LLVMPointerType>(), address),
      toWord(Index(b, op.getStride()) * width)};
}

void cpu::lowerTilesToAMX(ModuleOp module) {
  module.walk([](Operation *op) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    auto replace = [&](StringRef name, ValueRange operands) {
      LLVM::CallIntrinsicOp::create(b, b.getStringAttr("llvm.x86." + name),
                                    operands);
      op->erase();
    };
    auto name = [&](IntegerAttr tile) -> Value {
      return arith::ConstantOp::create(b, tile);
    };
    TypeSwitch<Operation *>(op)
        .Case([&](TileConfigureOp) {
          replace("ldtilecfg", buildTileConfiguration(b));
        })
        .Case([&](TileReleaseOp) { replace("tilerelease", {}); })
        .Case([&](TileZeroOp zero) {
          replace("tilezero", name(zero.getTileAttr()));
        })
        .Case([&](TileLoadOp load) {
          replace("tileloadd64", buildTransferOperands(b, load));
        })
        .Case([&](TileStoreOp store) {
          replace("tilestored64", buildTransferOperands(b, store));
        })
        .Case([&](TileDotOp dot) {
          replace(dot.getBf16() ? "tdpbf16ps" : "tdpbusd",
                  {name(dot.getSumsAttr()), name(dot.getLhsAttr()),
                   name(dot.getRhsAttr())});
        });
  });
}

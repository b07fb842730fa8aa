//===- Convert.cpp - From fake quantization to the real thing -------------===//

#include "IntegerContraction.h"
#include "IntegerWindows.h"
#include "Transfers.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Utils/Sizes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_CONVERTPASS
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

/// Makes all quantizer state read-only.
static void freezeState(ModuleOp module, ArrayRef<GlobalOp> state) {
  SmallVector<GlobalOp> uncalibrated;
  Attribute emptyRange = ObserveOp::getEmptyRange(module.getContext());
  for (GlobalOp global : state) {
    if (global.getValueAttr() == emptyRange) {
      // An empty range would give a scale, and with it wrong numbers.
      global.removeValueAttr();
      uncalibrated.push_back(global);
    }
    global.setIsMutable(false);
  }
  if (!uncalibrated.empty())
    emitWarning(uncalibrated[0].getLoc())
        << "ranges that were never calibrated are left without a value: '"
        << uncalibrated[0].getSymName() << "', " << uncalibrated.size()
        << " in all; run qdq-calibrate first";
}

static void splitFakeQuant(FakeQuantOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  FormatAttr format = op.getFormat();
  Type codeType = RankedTensorType::get(
      format.getPackedShape(op.getType().getShape()), format.getStorageType());
  auto codes = QuantizeOp::create(b, codeType, op.getInput(), op.getScale(),
                                  op.getZeroPoint(), format, op.getBlockAttr());
  auto real =
      DequantizeOp::create(b, op.getType(), codes, op.getScale(),
                           op.getZeroPoint(), format, op.getBlockAttr());
  codes->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  real->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  op.replaceAllUsesWith(real.getResult());
  op.erase();
  poolCodes(codes);
}

/// Decodes right before the readers: after any transfer, and to the type that
/// autocast wants.
static void decodeLate(Operation *op, Transfers &transfers) {
  auto decoded = op->getOperand(0).getDefiningOp<DequantizeOp>();
  if (!decoded)
    return;
  if (auto transfer = dyn_cast<TransferOp>(op))
    return transfers.adopt(transfer);
  Type type = getFloatType(op->getResult(0));
  if (!isHalf(type) && !type.isF32())
    return;
  Operation *copy = OpBuilder(op).clone(*decoded);
  copy->getResult(0).setType(op->getResult(0).getType());
  op->replaceAllUsesWith(copy);
  op->erase();
}

/// Builds a lookup in the codes of a dequantized table, and decodes the rows.
static Value buildCodeLookup(ImplicitLocOpBuilder &b, LookupRole op) {
  OpOperand *operand = op.getTable();
  auto table = operand ? operand->get().getDefiningOp<DequantizeOp>() : nullptr;
  if (!table || !table.getType().hasStaticShape())
    return nullptr;
  DenseI64ArrayAttr block = table.getBlockAttr();
  if (block && block[0] != 1)
    return nullptr;

  Value codes = op.buildLookup(b, table.getInput());
  Value scale = table.getScale();
  Value zeroPoint = table.getZeroPoint();
  if (block) {
    scale = op.buildLookup(b, scale);
    zeroPoint = zeroPoint ? op.buildLookup(b, zeroPoint) : nullptr;
    SmallVector<int64_t> lengths(getTensorType(codes).getRank(), 1);
    lengths.back() = block[1];
    block = b.getDenseI64ArrayAttr(lengths);
  }
  auto rows = DequantizeOp::create(b, op->getResult(0).getType(), codes, scale,
                                   zeroPoint, table.getFormat(), block);
  rows->setDiscardableAttrs(table->getDiscardableAttrDictionary());
  return rows;
}

static void moveOntoCodes(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Value replacement;
  if (auto contraction = dyn_cast<ContractionRole>(op))
    replacement = buildIntegerContraction(b, contraction);
  if (auto conv = dyn_cast<ConvolutionRole>(op); conv && !replacement)
    replacement = buildIntegerConvolution(b, conv);
  if (auto lookup = dyn_cast<LookupRole>(op); lookup && !replacement)
    replacement = buildCodeLookup(b, lookup);
  if (!replacement)
    return;
  if (Attribute device = op->getDiscardableAttr(kDeviceAttrName))
    replacement.getDefiningOp()->setDiscardableAttr(kDeviceAttrName, device);
  op->getResult(0).replaceAllUsesWith(replacement);
  op->erase();
}

namespace {
struct ConvertPass : qdq::impl::ConvertPassBase<ConvertPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SmallVector<GlobalOp> state;
    Transfers transfers(getDeclaredDevice);
    // In one walk, each op finds its operands converted, and still in the
    // cache.
    module.walk([&](Operation *op) {
      if (auto global = dyn_cast<GlobalOp>(op); global && global.getIsMutable())
        state.push_back(global);
      else if (auto load = dyn_cast<LoadOp>(op))
        load.setIsMutable(false);
      else if (isa<ObserveOp>(op))
        op->erase();
      else if (auto quantizer = dyn_cast<FakeQuantOp>(op))
        splitFakeQuant(quantizer);
      else if (isa<TransferOp>(op) || isImplicitCast(op))
        decodeLate(op, transfers);
      else
        moveOntoCodes(op);
    });
    freezeState(module, state);
    transfers.eraseUnused();
    module.walk([](DequantizeOp op) {
      if (op->use_empty())
        op.erase();
    });
  }
};
} // namespace

//===- Convert.cpp - From fake quantization to the real thing -------------===//

#include "IntegerContraction.h"
#include "IntegerWindows.h"
#include "NaNRows.h"
#include "Transfers.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Builders/Sizes.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Dialect/QDQ/Transforms/Layers.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"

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

static bool isPackable(FormatAttr format) {
  return hasCodes(format) && format.getTraits().codeWidth < 8;
}

/// The quantizers of weights that can be stored in less than codes and f32.
static DenseSet<Operation *> findCompactWeights(ModuleOp module,
                                                const OriginAnalysis &origins) {
  DenseSet<Operation *> weights;
  module.walk([&](FakeQuantOp op) {
    if (!isPackable(op.getFormat()) && !op.getFormat().getScaleFormat() &&
        !isSearchedScale(op.getScale()))
      return;
    if (origins.lookup(op).isConstant && op.getType().hasStaticShape() &&
        op.getType().getRank() > 0)
      weights.insert(op);
  });
  return weights;
}

/// The longest of the axes that share a scale. Those run along the sum, and so
/// rows stay apart for a lookup.
static int64_t choosePackingAxis(DequantizeOp op) {
  ArrayRef<int64_t> shape = op.getType().getShape();
  std::optional<int64_t> best;
  for (auto [axis, length] :
       llvm::enumerate(op.getBlock().value_or(ArrayRef<int64_t>())))
    if (length != 1 && (!best || shape[axis] >= shape[*best]))
      best = axis;
  // Without blocks, the second axis is a table's width or a kernel's channels.
  return best.value_or(shape.size() > 1);
}

/// Puts what undoes it behind each step that shrinks an operand of `op`.
/// Folding the weights then stores what lies between.
static void storeCompactly(DequantizeOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto place = [&](Operation *step) {
    step->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    return step->getResult(0);
  };
  FormatAttr format = op.getFormat();
  if (isPackable(format)) {
    int64_t axis = choosePackingAxis(op);
    Value bytes = place(PackOp::create(b, op.getInput(), format, axis));
    op.getInputMutable().assign(place(
        UnpackOp::create(b, op.getInput().getType(), bytes, format, axis)));
  }
  // Only the scales that the format chose itself are sure to fit.
  auto chosen = op.getScale().getDefiningOp<ChooseParamsOp>();
  FormatAttr ofScales = format.getScaleFormat();
  if (!ofScales && chosen && chosen.getSearch()) {
    Value narrow = buildFloatCast(b, op.getScale(), b.getBF16Type());
    op.getScaleMutable().assign(buildFloatCast(b, narrow, b.getF32Type()));
  }
  if (!ofScales || !chosen || chosen.getFormat() != format)
    return;
  Value unit = hasTensorScale(format)
                   ? place(ChooseParamsOp::create(b, op.getScale(), ofScales,
                                                  /*symmetric=*/true, nullptr))
                   : Value(arith::ConstantOp::create(
                         b, DenseElementsAttr::get(
                                getScaleType(op.getType(), nullptr), 1.0F)));
  RankedTensorType type = op.getScale().getType();
  Value codes = place(
      QuantizeOp::create(b, type.clone(ofScales.getStorageType()),
                         op.getScale(), unit, nullptr, ofScales, nullptr));
  op.getScaleMutable().assign(place(
      DequantizeOp::create(b, type, codes, unit, nullptr, ofScales, nullptr)));
}

DequantizeOp qdq::splitFakeQuant(FakeQuantOp op) {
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
  return real;
}

static void convertFakeQuant(FakeQuantOp op, bool isCompact,
                             DenseMap<Operation *, RowParams> &rowParams) {
  std::optional<RowParams> rows;
  if (auto found = rowParams.find(op); found != rowParams.end()) {
    rows = found->second;
    rowParams.erase(found);
  }
  // Where no layer takes the codes, they would only lose NaN.
  if (!hasCodes(op.getFormat()) || (rows && !rows->scale))
    return;
  DequantizeOp real = splitFakeQuant(op);
  if (rows) {
    real.getScaleMutable().assign(rows->scale);
    if (rows->zeroPoint)
      real.getZeroPointMutable().assign(rows->zeroPoint);
    real.setBlockAttr(rows->block);
  }
  if (isCompact)
    storeCompactly(real);
  else
    poolCodes(real.getInput().getDefiningOp<QuantizeOp>());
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

/// Builds the lookup in what `table` is unpacked or decoded from, if that keeps
/// its rows apart, and then unpacks or decodes only those rows.
static Value buildStoredLookup(ImplicitLocOpBuilder &b, LookupRole op,
                               Value table) {
  auto unpack = table.getDefiningOp<UnpackOp>();
  auto decode = table.getDefiningOp<DequantizeOp>();
  int64_t lastAxis = getTensorType(table).getRank() - 1;
  bool keepsRows = unpack ? static_cast<int64_t>(unpack.getAxis()) == lastAxis
                          : decode && !decode.getBlockAttr();
  if (!keepsRows)
    return op.buildLookup(b, table);
  Value stored = op.buildLookup(b, table.getDefiningOp()->getOperand(0));
  SmallVector<int64_t> shape(getTensorType(stored).getShape());
  shape.back() = getTensorType(table).getDimSize(lastAxis);
  Operation *rows = b.clone(*table.getDefiningOp());
  rows->setOperand(0, stored);
  rows->getResult(0).setType(getTensorType(table).clone(shape));
  if (unpack)
    cast<UnpackOp>(rows).setAxis(shape.size() - 1);
  return rows->getResult(0);
}

/// Builds a lookup in the codes of a dequantized table, and decodes the rows.
static Value buildCodeLookup(ImplicitLocOpBuilder &b, LookupRole op) {
  OpOperand *operand = op.getTable();
  auto table = operand ? operand->get().getDefiningOp<DequantizeOp>() : nullptr;
  // The GEMV decodes the weights of experts as it reads them.
  if (!table || !table.getType().hasStaticShape() || isChoiceOfExperts(op))
    return nullptr;
  DenseI64ArrayAttr block = table.getBlockAttr();
  if (block && block[block.size() - 2] != 1)
    return nullptr;

  Value codes = buildStoredLookup(b, op, table.getInput());
  Value scale = table.getScale();
  Value zeroPoint = table.getZeroPoint();
  if (block) {
    scale = buildStoredLookup(b, op, scale);
    zeroPoint = zeroPoint ? op.buildLookup(b, zeroPoint) : nullptr;
    SmallVector<int64_t> lengths(getTensorType(codes).getRank(), 1);
    lengths.back() = block.asArrayRef().back();
    block = b.getDenseI64ArrayAttr(lengths);
  }
  auto rows = DequantizeOp::create(b, op->getResult(0).getType(), codes, scale,
                                   zeroPoint, table.getFormat(), block);
  rows->setDiscardableAttrs(table->getDiscardableAttrDictionary());
  return rows;
}

static void moveOntoCodes(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  // Or else the parts of the replacement might copy it.
  Attribute label = op->removeDiscardableAttr(kLayerAttrName);
  Value replacement;
  if (auto contraction = dyn_cast<ContractionRole>(op))
    replacement = buildIntegerContraction(b, contraction);
  if (auto conv = dyn_cast<ConvolutionRole>(op); conv && !replacement)
    replacement = buildIntegerConvolution(b, conv);
  if (auto lookup = dyn_cast<LookupRole>(op); lookup && !replacement)
    replacement = buildCodeLookup(b, lookup);
  if (label)
    (replacement ? replacement.getDefiningOp() : op)
        ->setDiscardableAttr(kLayerAttrName, label);
  if (!replacement)
    return;
  if (Attribute device = op->getDiscardableAttr(kDeviceAttrName))
    replacement.getDefiningOp()->setDiscardableAttr(kDeviceAttrName, device);
  op->getResult(0).replaceAllUsesWith(replacement);
  op->erase();
}

static WalkResult refuseUnfinished(FakeQuantOp op) {
  if (!op->hasAttr(kSmoothingAttrName) && !op->hasAttr(kGPTQAttrName))
    return WalkResult::advance();
  return emitError(op.getLoc())
         << "a quantizer" << describeModule(op)
         << " still waits for smoothing or GPTQ; run qdq-calibrate first";
}

namespace {
struct ConvertPass : qdq::impl::ConvertPassBase<ConvertPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module.walk(refuseUnfinished).wasInterrupted())
      return signalPassFailure();
    SmallVector<GlobalOp> state;
    OriginAnalysis origins(module);
    DenseSet<Operation *> compactWeights = findCompactWeights(module, origins);
    DenseMap<Operation *, RowParams> rowParams =
        buildRowParams(module, origins);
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
        convertFakeQuant(quantizer, compactWeights.erase(op), rowParams);
      else if (isa<TransferOp>(op) || isImplicitCast(op))
        decodeLate(op, transfers);
      else
        moveOntoCodes(op);
    });
    freezeState(module, state);
    transfers.eraseUnused();
    module.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
      if (isa<DequantizeOp, UnpackOp>(op) && op->use_empty())
        op->erase();
    });
  }
};
} // namespace

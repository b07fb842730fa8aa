//===- Packing.cpp - Operands, as the microkernel reads them --------------===//

#include "Packing.h"
#include "Excess.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/Emit/LaneEmitter.h"
#include "qdq/Codegen/IR/Reads.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

/// Rounds f32 to the nearest bf16, and leaves it f32, by Veltkamp's splitting.
/// That takes three instructions for eight, but only numbers under 2^111.
static Value roundWeightToBFloat16(ImplicitLocOpBuilder &b, Value real) {
  Value factor = createScalarOrSplatConstant(b, b.getLoc(), real.getType(),
                                             APFloat(0x1p16F + 1));
  Value raised = arith::MulFOp::create(b, real, factor);
  return arith::SubFOp::create(b, raised,
                               arith::SubFOp::create(b, raised, real));
}

Value OperandLines::read(CpuKernel &k, ArrayRef<Value> point, unsigned laneLoop,
                         const VectorStep &step) const {
  LaneEmitter lanes(k, step);
  lanes.setPoint(point, laneLoop);
  Value elements = lanes.toVector(lanes.read(values));
  auto type = cast<VectorType>(elements.getType());
  if (keepsBits)
    return arith::BitcastOp::create(k.b, type.clone(k.b.getI16Type()),
                                    elements);
  Operation *producer = lookThroughStages(values.tensor).getDefiningOp();
  if (auto rounding = elements.getDefiningOp<arith::TruncFOp>();
      rounding && producer && producer->hasAttr(kDequantizesAttrName) &&
      type.getElementType().isBF16() &&
      getElementTypeOrSelf(rounding.getIn()).isF32())
    return roundWeightToBFloat16(k.b, rounding.getIn());
  if (isa<FloatType>(type.getElementType()))
    return type.getElementType().isF32()
               ? elements
               : arith::ExtFOp::create(k.b, type.clone(k.b.getF32Type()),
                                       elements);
  if (!shifts)
    return elements;
  return arith::XOrIOp::create(
      k.b, elements,
      createScalarOrSplatConstant(k.b, k.b.getLoc(), type, -128));
}

/// Whether reading `tensor` only moves bytes that lie side by side.
static bool isPlainBytes(CpuKernel &k, Value tensor) {
  if (!isa<TensorType>(tensor.getType()) ||
      !getElementTypeOrSelf(tensor).isInteger(8))
    return false;
  auto op = tensor.getDefiningOp<GenericOp>();
  return !op || k.getBuffer(tensor) ||
         llvm::all_of(getReads(op), [&](const Read &read) {
           return !llvm::is_contained(read.loops, getInnermostLoop(op)) ||
                  (read.getInnermostLoop() == getInnermostLoop(op) &&
                   isPlainBytes(k, read.tensor));
         });
}

void OperandLines::copy(CpuKernel &k, ArrayRef<Value> point, Value elements,
                        Index offset) const {
  Index length = k.getLoopSize(nest, kLoop);
  int64_t numLanes = kLanes;
  if (isPlainBytes(k, values.tensor) &&
      getRead(values).getInnermostLoop() == kLoop)
    numLanes = std::max(kLanes, std::gcd(length.getConstant().value_or(1),
                                         k.target.vectorLanes * 16));
  llvm::SaveAndRestore wider(k.numLanes, numLanes);
  auto type = VectorType::get({numLanes}, getElementTypeOrSelf(elements));
  k.forEachVector(k.index(0), length, length, [&](const VectorStep &step) {
    Value part = read(k, point, kLoop, step);
    if (step.mask)
      part =
          arith::SelectOp::create(k.b, step.mask, part, k.zero(part.getType()));
    if (part.getType() != type)
      part = arith::ExtUIOp::create(k.b, type, part);
    if (keepsBits)
      part = vector::ShuffleOp::create(
          k.b, part, part,
          llvm::map_to_vector(llvm::seq(numLanes),
                              [](int64_t lane) { return lane ^ 1; }));
    k.keep(part, elements, offset + step.start);
  });
}

/// The loop along which `read` meets neighbors in memory, through the producers
/// that are computed in place.
static std::optional<unsigned> findContiguousLoop(CpuKernel &k,
                                                  const Read &read) {
  auto op = read.tensor.getDefiningOp<GenericOp>();
  std::optional<Read> source;
  if (op && !k.getBuffer(read.tensor) &&
      op.getIndexingMapsArray().back().isIdentity())
    source = findFullRead(op);
  if (!source)
    return read.getInnermostLoop();
  for (std::optional<unsigned> &loop : source->loops)
    loop = loop ? read.loops[*loop] : std::nullopt;
  return findContiguousLoop(k, *source);
}

PanelPacker::PanelPacker(CpuKernel &kernel, const PanelLayout &layout,
                         const OperandLines &operand, unsigned nLoop,
                         bool isDequantized)
    : k(kernel), b(kernel.b), layout(layout), operand(operand), nLoop(nLoop),
      sizeN(k.getLoopSize(operand.nest, nLoop)),
      sizeK(k.getLoopSize(operand.nest, operand.kLoop)),
      panelElements(layout.getElementBytes(sizeK) /
                    getByteWidth(layout.getRhsType(b))),
      lineElements(sizeK.roundUp(kCacheLine) + kCacheLine) {
  if (!isDequantized && isa<TensorType>(operand.values.tensor.getType()) &&
      findContiguousLoop(k, getRead(operand.values)) == operand.kLoop)
    lines = k.reserve(layout.getRhsType(b), lineElements * kLanes);
}

/// Where a step starts, for a column of the panel.
Index PanelPacker::locate(Index column, Index position) {
  return column / layout.microPanelColumns *
             (panelElements / (kPanelColumns / layout.microPanelColumns)) +
         column % layout.microPanelColumns * layout.stepK +
         position * layout.microPanelColumns;
}

/// For an operand whose columns lie side by side.
void PanelPacker::interleave(SmallVector<Value> point,
                             const VectorStep &columns, Index column,
                             Value microPanels) {
  bool isRagged = sizeK.getConstant().value_or(1) % layout.stepK != 0;
  k.forRange(sizeK, layout.stepK, [&](Index first) {
    SmallVector<Value> elements;
    for (int64_t i : llvm::seq(layout.stepK)) {
      point[operand.kLoop] = isRagged ? (first + i).min(sizeK - 1) : first + i;
      // K varies faster than the columns here, so nothing is hoisted.
      Value element =
          operand.read(k, point, nLoop, {columns.start, columns.mask, {}});
      elements.push_back(
          isRagged ? arith::SelectOp::create(b, first + i < sizeK, element,
                                             k.zero(element.getType()))
                   : element);
    }
    if (operand.keepsBits)
      std::swap(elements[0], elements[1]);
    // Pairing the halves each time leaves every column's elements in order.
    for (size_t half = elements.size() / 2; half > 0; half /= 2)
      for (size_t i : llvm::seq(half))
        elements[i] =
            vector::InterleaveOp::create(b, elements[i], elements[i + half]);
    k.keep(elements[0], microPanels, locate(column, first));
  });
}

/// Each round swaps one bit of the row with that of the lane. Unlike a perfect
/// shuffle, only one of them crosses the halves of an AVX2 register.
static SmallVector<Value> transposeSquare(ImplicitLocOpBuilder &b,
                                          SmallVector<Value> rows) {
  for (int64_t bit = kLanes / 2; bit > 0; bit /= 2) {
    SmallVector<Value> before = rows;
    for (int64_t row : llvm::seq(kLanes))
      rows[row] = vector::ShuffleOp::create(
          b, before[row & ~bit], before[row | bit],
          llvm::map_to_vector(llvm::seq(kLanes), [&](int64_t lane) {
            return ((lane & bit) ? kLanes : 0) + (lane & ~bit) + (row & bit);
          }));
  }
  return rows;
}

/// For an operand whose elements lie side by side. `first` counts all its
/// columns.
void PanelPacker::transpose(SmallVector<Value> point, Index first, Index column,
                            Value microPanels) {
  k.forRange((sizeN - first).min(kLanes), 1, [&](Index line) {
    point[nLoop] = first + line;
    operand.copy(k, point, lines, line * lineElements);
  });
  int64_t squareElements = kLanes * layout.stepK;
  auto vectorType = VectorType::get({squareElements}, layout.getRhsType(b));
  VectorType stepType = getVectorType(
      b.getIntegerType(vectorType.getElementTypeBitWidth() * layout.stepK));
  k.forRange(sizeK, squareElements, [&](Index position) {
    SmallVector<Value> square;
    for (int64_t line : llvm::seq(kLanes))
      square.push_back(vector::BitCastOp::create(
          b, stepType,
          k.recall(vectorType, lines, lineElements * line + position)));
    for (auto [step, elements] : llvm::enumerate(transposeSquare(b, square))) {
      Index at = position + static_cast<int64_t>(step) * layout.stepK;
      auto store = [&, elements = elements] {
        k.keep(vector::BitCastOp::create(b, vectorType, elements), microPanels,
               locate(column, at));
      };
      if (sizeK.getConstant().value_or(1) % squareElements == 0)
        store();
      else
        k.when(at < sizeK, store);
    }
  });
}

void PanelPacker::sumColumns(Index numUsed, Value microPanels, Value sums) {
  auto vectorType =
      VectorType::get({layout.lanes * layout.stepK}, layout.getLhsType(b));
  Value ones = createScalarOrSplatConstant(b, b.getLoc(), vectorType, 1);
  k.forRange(numUsed, layout.lanes, [&](Index column) {
    auto addStep = [&](Index position, ValueRange soFar) -> SmallVector<Value> {
      Value elements = k.recall(vectorType.clone(b.getI8Type()), microPanels,
                                locate(column, position));
      if (elements.getType() != vectorType)
        elements = arith::ExtSIOp::create(b, vectorType, elements);
      return {
          DotOp::create(b, soFar[0], ones, elements, layout.isRhsUnsigned())};
    };
    Value none = k.zero(VectorType::get({layout.lanes}, b.getI32Type()));
    k.keep(k.forRange(k.index(0), sizeK, layout.stepK, none, addStep)[0], sums,
           column);
  });
}

void PanelPacker::pack(ArrayRef<Value> point, Index firstColumn, Index begin,
                       Index end, Value panel) {
  Value microPanels =
      k.view(panel, k.index(0), layout.getRhsType(b), panelElements);
  end = sizeN.min(firstColumn + end);
  // Whatever follows a row of the left side then counts for nothing.
  int64_t reach = layout.getReach();
  if (reach > layout.stepK && sizeK.getConstant().value_or(1) % reach != 0)
    k.when((sizeK % reach).differsFrom(0), [&] {
      int64_t width = layout.microPanelColumns;
      k.forRange(k.index(kPanelColumns), width, [&](Index column) {
        k.keep(k.zero(VectorType::get({width * reach}, layout.getRhsType(b))),
               microPanels, locate(column, sizeK / reach * reach));
      });
    });
  if (lines)
    k.forRange(end - firstColumn - begin, kLanes, [&](Index offset) {
      Index column = begin + offset;
      transpose(llvm::to_vector(point), firstColumn + column, column,
                microPanels);
    });
  else
    k.forEachVector(firstColumn + begin, end, sizeN,
                    [&](const VectorStep &columns) {
                      interleave(llvm::to_vector(point), columns,
                                 columns.start - firstColumn, microPanels);
                    });
  if (layout.isInteger())
    sumColumns(
        end - firstColumn, microPanels,
        k.view(panel, panelElements, b.getI32Type(), k.index(kPanelColumns)));
}

Value cpu::getPanel(CpuKernel &k, const PanelLayout &layout, Value packed,
                    Index sizeK, Index number) {
  Index bytes = layout.getPanelBytes(sizeK);
  return k.view(packed, number * bytes, k.b.getI8Type(), bytes);
}

/// Puts each two steps of a panel of bytes into one.
static void joinNibbles(CpuKernel &k, const PanelLayout &layout, Value from,
                        Value to, Index numBytes) {
  int64_t stepBytes = layout.microPanelColumns * layout.stepK;
  auto type = VectorType::get({stepBytes}, k.b.getI8Type());
  auto number = [&](int64_t value) {
    return createScalarOrSplatConstant(k.b, k.b.getLoc(), type, value);
  };
  k.forRange(numBytes, stepBytes, [&](Index position) {
    Value lower = arith::AndIOp::create(k.b, k.recall(type, from, position * 2),
                                        number(15));
    Value upper = arith::ShLIOp::create(
        k.b, k.recall(type, from, position * 2 + stepBytes), number(4));
    Value both = arith::OrIOp::create(k.b, lower, upper);
    if (layout.hasUnsignedNibbles())
      both =
          arith::XOrIOp::create(k.b, both, number(static_cast<int8_t>(0x88)));
    k.keep(both, to, position);
  });
}

void cpu::emitPackKernel(CpuKernel &k, kernel::PackOp pack) {
  GenericOp op = getMembers(pack.getRegion()).front();
  RankedTensorType type = getTensorType(op.getResult(0));
  PanelLayout layout(k.target, type);
  // Nibbles start out as signed bytes, in the same steps.
  PanelLayout plain = layout;
  bool shifts = cast<PackedAttr>(type.getEncoding()).getIsUnsigned() !=
                layout.isRhsUnsigned();
  if (layout.hasNibbles()) {
    plain.operands = Operands::Int8;
    plain.byteDot = qdqrt::ByteDot::Quads;
    plain.readsLanes = false;
    plain.weightDot = qdqrt::WeightDot::None;
    shifts = false;
  }
  unsigned nLoop = op.getNumLoops() - 2, kLoop = nLoop + 1;
  auto batchLoops = llvm::to_vector(llvm::seq(nLoop));
  PanelPacker packer(k, plain,
                     {op,
                      {op.getInputs()[0], op.getIndexingMapsArray()[0]},
                      kLoop,
                      shifts,
                      layout.hasPairs()},
                     nLoop);
  Index sizeK = k.getLoopSize(op, kLoop);
  Value bytes = layout.hasNibbles()
                    ? k.reserve(k.b.getI8Type(), plain.getPanelBytes(sizeK))
                    : nullptr;

  std::optional<ExcessLister> excess;
  if (layout.hasExcess())
    excess.emplace(k, layout, sizeK);

  Index sizeN = k.getLoopSize(op, nLoop),
        numPanels = sizeN.ceilDiv(kPanelColumns);
  k.forEachTask(
      k.countPoints(op, batchLoops) * numPanels, [&](Index task, Index) {
        SmallVector<Value> point(op.getNumLoops());
        k.locate(op, batchLoops, task / numPanels.max(1), point);
        Value panel =
            getPanel(k, layout, k.getBuffer(op.getResult(0)), sizeK, task);
        Index firstColumn = task % numPanels.max(1) * kPanelColumns;
        packer.pack(point, firstColumn, k.index(0), k.index(kPanelColumns),
                    bytes ? bytes : panel);
        if (excess)
          excess->list(panel, (sizeN - firstColumn).min(kPanelColumns));
        if (bytes)
          joinNibbles(k, layout, bytes, panel, layout.getPanelBytes(sizeK));
        return task;
      });
}

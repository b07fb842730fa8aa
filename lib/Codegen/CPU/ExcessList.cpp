//===- ExcessList.cpp - Finds a panel's excess ----------------------------===//

#include "Excess.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// 255 times this fits 16 bits.
static constexpr int64_t kMostQuadSum = 128;
/// Those that four times -128 takes.
static constexpr int64_t kMostQuadEntries = 7;

Value cpu::getExcessHeader(LoopBuilder &k, const PanelLayout &layout,
                           Value panel, Index sizeK) {
  return k.view(panel, layout.getElementBytes(sizeK) + 4 * kPanelColumns,
                k.b.getIndexType(), k.index(2));
}

namespace {
/// Builds a function of a panel, its used columns, its K and the records.
class ListBuilder : LoopBuilder {
public:
  ListBuilder(Block &block, const PanelLayout &layout)
      : LoopBuilder(block.getParentOp()->getLoc(), &block), layout(layout),
        panel(block.getArgument(0)), records(block.getArgument(3)),
        numColumns(index(block.getArgument(1))),
        sizeK(index(block.getArgument(2))) {}

  void emit();

private:
  Value findOverfullQuads(Index offset);
  void listQuad(Index offset, Index column, Index position, int64_t sign);
  void append(Index column, Index position, Scalar amount);
  Index load(Value memory, Index at) {
    return index(memref::LoadOp::create(b, memory, Value(at)));
  }
  void store(Value value, Value memory, Index at) {
    memref::StoreOp::create(b, value, memory, Value(at));
  }

  const PanelLayout &layout;
  Value panel, records;
  Index numColumns, sizeK;
  int64_t stepBytes = layout.microPanelColumns * layout.stepK;
  /// For each column, its latest record and the number of its entries.
  Value latest = memref::AllocaOp::create(
      b, MemRefType::get({kPanelColumns}, b.getIndexType()));
  Value counts = memref::AllocaOp::create(
      b, MemRefType::get({kPanelColumns}, b.getIndexType()));
  Value header = getExcessHeader(*this, layout, panel, sizeK);
};
} // namespace

/// A bit for each of the 16 quads in the vectors of two steps.
Value ListBuilder::findOverfullQuads(Index offset) {
  auto bytesType = VectorType::get({32}, b.getI8Type());
  auto sumSide = [&](bool isPositive) -> Value {
    auto sumStep = [&](Index at) -> Value {
      Value weights = loadVector(b.getI8Type(), 32, panel, at),
            none = zero(bytesType);
      weights = isPositive ? Value(arith::MaxSIOp::create(b, weights, none))
                           : arith::MinSIOp::create(b, weights, none);
      return ShortDotOp::create(b, splat(bytesType, 1), weights);
    };
    Value first = sumStep(offset);
    return arith::AddIOp::create(b, first, sumStep(offset + stepBytes));
  };
  Value above = sumSide(true), below = sumSide(false);
  Value most = arith::MaxSIOp::create(
      b, above, arith::SubIOp::create(b, zero(below.getType()), below));
  Value flags = arith::CmpIOp::create(b, arith::CmpIPredicate::sgt, most,
                                      splat(most.getType(), kMostQuadSum));
  return vector::ExtractOp::create(
      b,
      vector::BitCastOp::create(b, VectorType::get({1}, b.getI16Type()), flags),
      0);
}

void ListBuilder::append(Index column, Index position, Scalar amount) {
  Index count = load(counts, column), entry = count % ExcessRecord::kEntries;
  when(entry < 1, [&] {
    Index end = load(header, index(1));
    vector::StoreOp::create(b, zero(VectorType::get({16}, b.getI8Type())),
                            records, Value(end));
    store(arith::IndexCastOp::create(b, b.getI8Type(), column), records,
          end + ExcessRecord::kColumn);
    store(end, latest, column);
    store(end + ExcessRecord::kBytes, header, index(1));
  });
  Index record = load(latest, column);
  store(arith::IndexCastOp::create(b, b.getI16Type(), position),
        view(records, record + ExcessRecord::kPositions, b.getI16Type(),
             index(ExcessRecord::kEntries)),
        entry);
  store(amount.toInteger(8), records, record + ExcessRecord::kAmounts + entry);
  store(count + 1, counts, column);
}

/// Takes from the greatest weight of one `sign`, until they all fit.
void ListBuilder::listQuad(Index offset, Index column, Index position,
                           int64_t sign) {
  SmallVector<Value> sizes;
  for (int64_t number : llvm::seq(4)) {
    Scalar weight(
        b,
        memref::LoadOp::create(
            b, panel, Value(offset + (number / 2 * stepBytes + number % 2))));
    sizes.push_back((weight.toInteger() * sign).atLeast(0));
  }
  auto getExcess = [&](ValueRange all) {
    return Scalar(b, all[0]) + Scalar(b, all[1]) + Scalar(b, all[2]) +
           Scalar(b, all[3]) - kMostQuadSum;
  };
  auto takeSome = [&](ValueRange all) {
    Scalar greatest(b, all[0]), chosen = Scalar::integer(b, 0);
    for (int64_t number : llvm::seq(1, 4)) {
      Scalar size(b, all[number]);
      chosen = (size > greatest).select(Scalar::integer(b, number), chosen);
      greatest = greatest.atLeast(size);
    }
    Scalar amount =
        getExcess(all).atMost(greatest).atMost(ExcessRecord::kMostAmount);
    Index place = index(Value(chosen.toIndex()));
    append(column, position + place / 2 * layout.stepK + place % 2,
           amount * sign);
    return llvm::map_to_vector(llvm::seq(4), [&](int number) -> Value {
      Scalar size(b, all[number]);
      return Scalar(b, place.differsFrom(number)).select(size, size - amount);
    });
  };
  repeatWhile(
      sizes, [&](ValueRange all) -> Value { return getExcess(all) > 0; },
      [&](ValueRange all) -> SmallVector<Value> { return takeSome(all); });
}

void ListBuilder::emit() {
  store(index(0), header, index(1));
  forRange(index(kPanelColumns), 1,
           [&](Index column) { store(index(0), counts, column); });
  int64_t width = layout.microPanelColumns;
  Index microPanelBytes =
      layout.getElementBytes(sizeK) / (kPanelColumns / width);
  // In the order of K, so that the correction streams through the rows.
  forRange(sizeK, 2 * layout.stepK, [&](Index position) {
    forRange(numColumns, layout.lanes, [&](Index column) {
      Index offset = column / width * microPanelBytes + position * width +
                     column % width * layout.stepK;
      auto listNext = [&](ValueRange flags) -> SmallVector<Value> {
        Index quad = index(arith::IndexCastOp::create(
            b, b.getIndexType(),
            math::CountTrailingZerosOp::create(b, flags[0])));
        when(column + quad / 2 < numColumns, [&] {
          for (int64_t sign : {1, -1})
            listQuad(offset + quad * 2, column + quad / 2,
                     position + quad % 2 * 2, sign);
        });
        return {arith::AndIOp::create(b, flags[0], Scalar(b, flags[0]) - 1)};
      };
      repeatWhile(
          findOverfullQuads(offset),
          [&](ValueRange flags) -> Value {
            return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, flags[0],
                                         zero(b.getI16Type()));
          },
          listNext);
    });
  });
}

ExcessLister::ExcessLister(CpuKernel &k, const PanelLayout &layout, Index sizeK)
    : k(k), layout(layout), sizeK(sizeK) {
  Index mostRecords = (sizeK.ceilDiv(8) * (2 * kMostQuadEntries))
                          .ceilDiv(ExcessRecord::kEntries);
  records = k.reserve(k.b.getI8Type(),
                      mostRecords * (kPanelColumns * ExcessRecord::kBytes) +
                          kCacheLine);
}

void ExcessLister::list(Value panel, Index numColumns) {
  ImplicitLocOpBuilder &b = k.b;
  k.routines.call(b, "list_excess", {}, {panel, numColumns, sizeK, records},
                  [&](Block &block) { ListBuilder(block, layout).emit(); });
  Value header = getExcessHeader(k, layout, panel, sizeK);
  Index size = k.index(k.recall(b.getIndexType(), header, k.index(1)));
  Value kept = host::callService(b, host::Service::Allocate, panel.getType(),
                                 {size.roundUp(kCacheLine)});
  auto lineType = VectorType::get({kCacheLine}, b.getI8Type());
  k.forRange(size, kCacheLine, [&](Index at) {
    k.keep(k.recall(lineType, records, at), kept, at);
  });
  k.keep(memref::ExtractAlignedPointerAsIndexOp::create(b, kept), header,
         k.index(0));
}

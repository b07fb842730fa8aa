//===- Excess.cpp - Multiplies a panel's excess apart ---------------------===//

#include "Excess.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// AVX2 shuffles quickly only within each half of a vector.
static constexpr int64_t kHalfBytes = 16;

namespace {
/// Builds one of the routines. Its vectors have 32 bytes.
class CorrectionBuilder : LoopBuilder {
public:
  explicit CorrectionBuilder(Block &block)
      : LoopBuilder(block.getParentOp()->getLoc(), &block),
        arguments(block.getArguments()) {}

  void transposeRows();
  void clipPanel(const PanelLayout &layout);
  void addExcess();

private:
  Index at(size_t number) { return index(arguments[number]); }
  Value interleave(Value first, Value second, int64_t width, int64_t part);
  SmallVector<Value> shufflePerfectly(SmallVector<Value> rows, int64_t width);
  Index readPosition(Value list, Index record, int64_t entry);
  Index readColumn(Value list, Index record);
  void addTo(Value memory, Index offset, function_ref<Value(Value)> add);

  ValueRange arguments;
  VectorType bytesType = VectorType::get({2 * kHalfBytes}, b.getI8Type());
  VectorType sumType = VectorType::get({8}, b.getI32Type());
};
} // namespace

/// In each half, takes turns between the lower or the upper `part` of the two,
/// by `width` bytes.
Value CorrectionBuilder::interleave(Value first, Value second, int64_t width,
                                    int64_t part) {
  int64_t count = kHalfBytes / width;
  auto type = VectorType::get({2 * count}, b.getIntegerType(8 * width));
  auto picked = llvm::map_to_vector(llvm::seq(2 * count), [&](int64_t lane) {
    return lane % 2 * 2 * count + lane / count * count + part * count / 2 +
           lane % count / 2;
  });
  Value left = b.createOrFold<vector::BitCastOp>(type, first);
  Value right = b.createOrFold<vector::BitCastOp>(type, second);
  return vector::ShuffleOp::create(b, left, right, picked);
}

/// Transposes the square of elements of `width` bytes in each half.
SmallVector<Value> CorrectionBuilder::shufflePerfectly(SmallVector<Value> rows,
                                                       int64_t width) {
  size_t half = rows.size() / 2;
  for (size_t round = 1; round < rows.size(); round *= 2) {
    SmallVector<Value> next;
    for (size_t i : llvm::seq(half))
      for (int64_t part : {0, 1})
        next.push_back(interleave(rows[i], rows[i + half], width, part));
    rows = std::move(next);
  }
  return rows;
}

Index CorrectionBuilder::readPosition(Value list, Index record, int64_t entry) {
  Value positions = view(list, record + ExcessRecord::kPositions,
                         b.getI16Type(), index(ExcessRecord::kEntries));
  return index(arith::IndexCastUIOp::create(
      b, b.getIndexType(),
      memref::LoadOp::create(b, positions, Value(index(entry)))));
}

Index CorrectionBuilder::readColumn(Value list, Index record) {
  return index(arith::IndexCastUIOp::create(
      b, b.getIndexType(),
      memref::LoadOp::create(b, list, Value(record + ExcessRecord::kColumn))));
}

void CorrectionBuilder::addTo(Value memory, Index offset,
                              function_ref<Value(Value)> add) {
  vector::StoreOp::create(b, add(loadVector(b.getI32Type(), 8, memory, offset)),
                          memory, Value(offset));
}

/// Takes the rows with their first element, stride and number; K; and the
/// columns. Rows past the last repeat it.
void CorrectionBuilder::transposeRows() {
  Value rows = arguments[0], columns = arguments[5];
  auto starts =
      llvm::map_to_vector(llvm::seq(ExcessCorrector::kRows), [&](int64_t row) {
        return at(1) + (at(3) - 1).min(row) * at(2);
      });
  forRange(at(4), kHalfBytes, [&](Index position) {
    auto load = [&](int64_t row) {
      return loadVector(b.getI8Type(), kHalfBytes, rows,
                        starts[row] + position);
    };
    SmallVector<Value> square;
    for (int64_t row : llvm::seq(kHalfBytes)) {
      Value lower = load(row);
      square.push_back(vector::ShuffleOp::create(
          b, lower, load(row + kHalfBytes),
          llvm::to_vector(llvm::seq(2 * kHalfBytes))));
    }
    for (auto [number, column] : llvm::enumerate(shufflePerfectly(square, 1)))
      vector::StoreOp::create(
          b, column, columns,
          Value((position + number) * ExcessCorrector::kRows));
  });
}

/// Takes the list and its bytes, the panel and its bytes, and the copy.
void CorrectionBuilder::clipPanel(const PanelLayout &layout) {
  Value list = arguments[0], panel = arguments[2], copy = arguments[4];
  forRange(at(3), 2 * kCacheLine, [&](Index offset) {
    vector::StoreOp::create(
        b, loadVector(b.getI8Type(), 2 * kCacheLine, panel, offset), copy,
        Value(offset));
  });
  int64_t width = layout.microPanelColumns, stepK = layout.stepK;
  Value starts = memref::AllocaOp::create(
      b, MemRefType::get({kPanelColumns}, b.getIndexType()));
  forRange(index(kPanelColumns), 1, [&](Index column) {
    memref::StoreOp::create(b,
                            column / width * (at(3) / (kPanelColumns / width)) +
                                column % width * stepK,
                            starts, Value(column));
  });
  forRange(at(1), ExcessRecord::kBytes, [&](Index record) {
    Index start = index(
        memref::LoadOp::create(b, starts, Value(readColumn(list, record))));
    for (int64_t entry : llvm::seq(ExcessRecord::kEntries)) {
      Index position = readPosition(list, record, entry);
      Value place =
          start + position / stepK * (stepK * width) + position % stepK;
      Value amount = memref::LoadOp::create(
          b, list, Value(record + (ExcessRecord::kAmounts + entry)));
      Value weight = memref::LoadOp::create(b, copy, place);
      memref::StoreOp::create(b, arith::SubIOp::create(b, weight, amount), copy,
                              place);
    }
  });
}

/// Takes the list and its bytes, the columns of some rows, and their
/// accumulators with the first of them.
void CorrectionBuilder::addExcess() {
  constexpr int64_t kRows = ExcessCorrector::kRows;
  Value list = arguments[0], columns = arguments[2],
        accumulators = arguments[3];
  // Four vectors for each column. One has four rows of each half of the rows.
  Value sums = memref::AllocaOp::create(
      b, MemRefType::get({kPanelColumns * kRows}, b.getI32Type()),
      b.getI64IntegerAttr(kCacheLine));
  forRange(index(kPanelColumns * kRows), kRows, [&](Index offset) {
    vector::StoreOp::create(b, zero(VectorType::get({kRows}, b.getI32Type())),
                            sums, Value(offset));
  });

  forRange(at(1), ExcessRecord::kBytes, [&](Index record) {
    auto entries = llvm::map_to_vector(
        llvm::seq(ExcessRecord::kEntries), [&](int64_t entry) {
          return loadVector(b.getI8Type(), kRows, columns,
                            readPosition(list, record, entry) * kRows);
        });
    Value word = vector::BitCastOp::create(
        b, VectorType::get({1}, b.getI32Type()),
        loadVector(b.getI8Type(), ExcessRecord::kEntries, list,
                   record + ExcessRecord::kAmounts));
    Value amounts = vector::BitCastOp::create(
        b, bytesType,
        vector::BroadcastOp::create(b, sumType,
                                    vector::ExtractOp::create(b, word, 0)));
    Index first = readColumn(list, record) * kRows;
    for (int64_t part : llvm::seq(4)) {
      Value lower = interleave(entries[0], entries[1], 1, part / 2);
      Value upper = interleave(entries[2], entries[3], 1, part / 2);
      Value quads = vector::BitCastOp::create(
          b, bytesType, interleave(lower, upper, 2, part % 2));
      Value shorts = ShortDotOp::create(b, quads, amounts);
      addTo(sums, first + part * 8, [&](Value soFar) {
        return DotOp::create(b, soFar, shorts, splat(shorts.getType(), 1));
      });
    }
  });

  forRange(index(kPanelColumns), 8, [&](Index column) {
    forRange(index(4), 1, [&](Index part) {
      auto transposeFour = [&](int64_t skipped) {
        return shufflePerfectly(
            llvm::map_to_vector(llvm::seq(4),
                                [&](int64_t j) {
                                  return loadVector(b.getI32Type(), 8, sums,
                                                    (column + (skipped + j)) *
                                                            kRows +
                                                        part * 8);
                                }),
            4);
      };
      SmallVector<Value> left = transposeFour(0), right = transposeFour(4);
      for (int64_t row : llvm::seq(4))
        for (int64_t half : {0, 1}) {
          auto picked =
              llvm::map_to_vector(llvm::seq<int64_t>(8), [&](int64_t j) {
                return j / 4 * 8 + half * 4 + j % 4;
              });
          Value excess =
              vector::ShuffleOp::create(b, left[row], right[row], picked);
          addTo(accumulators,
                at(4) + (part * 4 + (half * kHalfBytes + row)) * kPanelColumns +
                    column,
                [&](Value soFar) {
                  return arith::AddIOp::create(b, soFar, excess);
                });
        }
    });
  });
}

ExcessCorrector::ExcessCorrector(CpuKernel &k, const PanelLayout &layout,
                                 Index sizeK, Index blockRows,
                                 int64_t chunkRows)
    : clipped(k.reserve(k.b.getI8Type(), layout.getElementBytes(sizeK))), k(k),
      layout(layout), sizeK(sizeK), chunkRows(chunkRows),
      columns(
          k.reserve(k.b.getI8Type(),
                    locateColumns(blockRows.roundUp(chunkRows), k.index(0)))) {}

Index ExcessCorrector::locateColumns(Index chunkSlot, Index row) {
  return (chunkSlot / chunkRows * llvm::alignTo(chunkRows, kRows) + row) *
         sizeK.roundUp(kHalfBytes);
}

/// The list, and its bytes.
SmallVector<Value> ExcessCorrector::findList(Value panel) {
  ImplicitLocOpBuilder &b = k.b;
  Value header = getExcessHeader(k, layout, panel, sizeK);
  auto read = [&](int64_t number) {
    return k.index(k.recall(b.getIndexType(), header, k.index(number)));
  };
  Index own = k.index(memref::ExtractAlignedPointerAsIndexOp::create(b, panel));
  Index size = read(1);
  return {k.view(panel, read(0) - own, b.getI8Type(), size), size};
}

void ExcessCorrector::prepareRows(const PackedRows &rows, Index numRows) {
  k.forRange(numRows, chunkRows, [&](Index slot) {
    Index count = (numRows - slot).min(chunkRows);
    k.forRange(count, kRows, [&](Index row) {
      Value own = k.view(columns, locateColumns(slot, row), k.b.getI8Type(),
                         sizeK * kRows);
      k.routines.call(
          k.b, "transpose_rows", {},
          {rows.elements, rows.first + (slot + row) * rows.stride, rows.stride,
           count - row, sizeK, own},
          [](Block &block) { CorrectionBuilder(block).transposeRows(); });
    });
  });
}

void ExcessCorrector::preparePanel(Value panel) {
  SmallVector<Value> arguments = findList(panel);
  arguments.append({panel, layout.getElementBytes(sizeK), clipped});
  k.routines.call(k.b, "clip_panel", {}, arguments, [&](Block &block) {
    CorrectionBuilder(block).clipPanel(layout);
  });
}

void ExcessCorrector::correct(Value panel, const Rows &chunk,
                              Value accumulators) {
  SmallVector<Value> list = findList(panel);
  // Codes of a few bits have no excess at all.
  k.when(k.index(list[1]).differsFrom(0), [&] {
    k.forRange(chunk.count, kRows, [&](Index row) {
      Value own = k.view(columns, locateColumns(chunk.slot, row),
                         k.b.getI8Type(), sizeK * kRows);
      k.routines.call(
          k.b, "add_excess", {},
          {list[0], list[1], own, accumulators, row * kPanelColumns},
          [](Block &block) { CorrectionBuilder(block).addExcess(); });
    });
  });
}

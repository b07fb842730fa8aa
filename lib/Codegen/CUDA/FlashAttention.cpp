//===- FlashAttention.cpp - The main loop of attention --------------------===//

#include "Attention.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;
using linalg::GenericOp;

namespace {
/// What a thread carries from tile to tile, for its two rows.
struct RunningState {
  explicit RunningState(ValueRange all)
      : max(all.take_front(2)), sum(all.slice(2, 2)),
        accumulators(all.drop_front(4)) {}
  SmallVector<Value> flatten() const {
    return llvm::to_vector(
        llvm::map_range(llvm::concat<const Value>(max, sum, accumulators),
                        [](Value x) { return x; }));
  }

  /// The sums are of the thread's own keys, and not yet of its quad's.
  SmallVector<Value> max, sum, accumulators;
};

/// Scores and accumulators are lists of fragments as `mma.sync` has them: of
/// four elements, the first two are in the thread's first row.
class FlashAttention : AttentionBuilder {
public:
  FlashAttention(DeviceKernel &k, kernel::AttentionOp op,
                 kernel::GpuAttentionAttr config);

  void emit();

private:
  /// Brings `count` rows to shared memory. `goTo` takes `matmul` to one, and
  /// returns whether it exists.
  void stageRows(MatmulBuilder &matmul, const MatmulOperand &operand,
                 unsigned loop, const AttentionLayout::Matrix &matrix,
                 Index byte, int64_t count, function_ref<Value(Index)> goTo);
  void stageQueries();
  void stageTile(Index tile, bool withValues);
  Index getStage(Index tile) const;

  SmallVector<Value> multiplyKeys(Index keyByte);
  SmallVector<Value> multiplyF32Keys(Index queryByte, Index keyByte);
  void multiplyValues(Index valueByte, ArrayRef<Value> weights,
                      MutableArrayRef<Value> accumulators);
  void multiplyF32Values(Index valueByte, ArrayRef<Value> weights,
                         MutableArrayRef<Value> accumulators);

  Index getKey(Index firstKey, int64_t element) const;
  void goToScore(LaneEmitter &lanes, Operation *member, int64_t element,
                 Index key);
  Value isVisible(Index firstKey, int64_t element);
  Value finishScore(Index firstKey, int64_t element, Value product);
  void updateSoftmax(MutableArrayRef<Value> elements, RunningState &state);

  /// Takes a tile's scores, the first of its keys, and where their values are.
  using TileStep =
      function_ref<void(MutableArrayRef<Value> scores, Index firstKey,
                        Index valueByte, RunningState &state)>;
  SmallVector<Value> addTile(Index tile, ValueRange carried, TileStep step);
  /// It stages the values too if `start` has accumulators.
  RunningState sweep(const RunningState &start, TileStep step);
  void addQuantized(RunningState &state);

  void storeParts(const RunningState &state);
  void finishRows(const RunningState &state);

  std::optional<Masking> masking;
  int64_t numThreads, numScores;
  Index quad, inQuad, warpRow, keyWarp;
  Index firstRow, split, kvHead;
  /// Of the heads and queries of the thread's rows.
  SmallVector<Value> rowPoints[2];
};
} // namespace

FlashAttention::FlashAttention(DeviceKernel &k, kernel::AttentionOp op,
                               kernel::GpuAttentionAttr config)
    : AttentionBuilder(k, op, config), masking(Masking::match(softmax.scores)),
      numThreads(config.getRows() / kMmaM * config.getKeyWarps() *
                 kWarpThreads),
      numScores(config.getKeys() / kMmaN * 4), quad(k.laneId / kQuadThreads),
      inQuad(k.laneId % kQuadThreads),
      warpRow(k.warp / config.getKeyWarps() * kMmaM),
      keyWarp(k.warp % config.getKeyWarps()),
      // Under a causal mask the last rows take longest, so they start first.
      firstRow((numRowTiles - 1 - k.block % numRowTiles) * config.getRows()),
      split(k.block / numRowTiles % numSplits),
      kvHead(k.block / numRowTiles / numSplits) {
  for (int64_t half : {0, 1})
    rowPoints[half] =
        locateRow(kvHead, firstRow + warpRow + quad + half * 8, 0);
}

//===----------------------------------------------------------------------===//
// Loading
//===----------------------------------------------------------------------===//

void FlashAttention::stageRows(MatmulBuilder &matmul,
                               const MatmulOperand &operand, unsigned loop,
                               const AttentionLayout::Matrix &matrix,
                               Index byte, int64_t count,
                               function_ref<Value(Index)> goTo) {
  int64_t length = countChunkElements(matrix.type);
  int64_t rowChunks = matrix.paddedWidth / length;
  // Eight neighbors take the same chunk of eight rows, and so all banks once.
  k.forRange(k.thread, k.index(count * rowChunks), numThreads, {},
             [&](Index number, ValueRange) {
               Index row = number / (8 * rowChunks) * 8 + number % 8;
               Index chunk = number / 8 % rowChunks;
               Index to = byte + row * matrix.rowBytes + chunk * kChunkBytes;
               Value exists = goTo(row);
               k.stageChunk(
                   to, matmul.readOrZeros(operand, loop, chunk * length, length,
                                          matrix.type,
                                          matrix.width % length != 0, exists));
               return SmallVector<Value>();
             });
}

void FlashAttention::stageQueries() {
  stageRows(scores, scores.lhs, scores.kLoop, layout.keys, k.index(0),
            layout.numRows, [&](Index row) {
              scores.point = locateRow(kvHead, firstRow + row, 2);
              return firstRow + row < numRows;
            });
}

Index FlashAttention::getStage(Index tile) const {
  return tile % 2 * layout.getStageBytes() + layout.getQueryBytes();
}

void FlashAttention::stageTile(Index tile, bool withValues) {
  auto goToKey = [&](MatmulBuilder &matmul, unsigned loop) {
    matmul.point = locateRow(kvHead, k.index(0), 2);
    return [&, loop](Index key) {
      matmul.point[loop] = key = tile * layout.tileKeys + key;
      return key < numKeys;
    };
  };
  stageRows(scores, scores.rhs, scores.kLoop, layout.keys, getStage(tile),
            layout.tileKeys, goToKey(scores, scores.nLoop));
  if (withValues)
    stageRows(output, output.rhs, output.nLoop, layout.values,
              getStage(tile) + layout.getKeyBytes(), layout.tileKeys,
              goToKey(output, output.kLoop));
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

/// Tensor cores would round f32, so that takes plain multiply-adds.
SmallVector<Value> FlashAttention::multiplyF32Keys(Index queryByte,
                                                   Index keyByte) {
  Type f32 = b.getF32Type();
  int64_t rowBytes = layout.keys.rowBytes;
  return k.forRange(
      k.index(0), k.index(layout.keys.paddedWidth * 4), kChunkBytes,
      SmallVector<Value>(numScores, k.zero(f32)),
      [&](Index byte, ValueRange soFar) {
        SmallVector<Value> sums = soFar;
        auto load = [&](Index base, Index row) {
          return k.split(k.loadShared(base + row * rowBytes + byte, f32, 4));
        };
        SmallVector<Value> queries[] = {load(queryByte, quad),
                                        load(queryByte, quad + 8)};
        for (int64_t column : llvm::seq(numScores / 2)) {
          int64_t element = column / 2 * 4 + column % 2;
          SmallVector<Value> key = load(keyByte, getKey(k.index(0), element));
          for (int64_t half : {0, 1})
            for (auto [left, right] : llvm::zip_equal(queries[half], key))
              k.fma(left, right, sums[element + half * 2]);
        }
        return sums;
      });
}

SmallVector<Value> FlashAttention::multiplyKeys(Index keyByte) {
  Type type = layout.keys.type;
  int64_t rowBytes = layout.keys.rowBytes;
  Index queryByte = warpRow * rowBytes;
  if (type.isF32())
    return multiplyF32Keys(queryByte, keyByte);
  queryByte =
      queryByte + k.laneId % 16 * rowBytes + k.laneId / 16 * kChunkBytes;
  keyByte = keyByte + (k.laneId / 16 * 8 + k.laneId % 8) * rowBytes +
            k.laneId / 8 % 2 * kChunkBytes;
  SmallVector<Value> sums(numScores, k.zero(b.getF32Type()));
  for (int64_t byte = 0; byte < layout.keys.paddedWidth * 2;
       byte += 2 * kChunkBytes) {
    SmallVector<Value> queries = k.loadMatrices(queryByte + byte);
    for (int64_t key = 0; key < config.getKeys(); key += 2 * kMmaN) {
      SmallVector<Value> keys =
          k.loadMatrices(keyByte + (key * rowBytes + byte));
      for (int64_t half : {0, 1})
        k.mma(type, queries, type, ArrayRef(keys).slice(half * 2, 2),
              MutableArrayRef(sums).slice(key / 2 + half * 4, 4));
    }
  }
  return sums;
}

/// Each thread of a quad hands its weights to the others in turn.
void FlashAttention::multiplyF32Values(Index valueByte, ArrayRef<Value> weights,
                                       MutableArrayRef<Value> accumulators) {
  auto addKeysOf = [&](Index owner, ValueRange soFar) {
    SmallVector<Value> sums = soFar;
    for (int64_t column : llvm::seq(numScores / 2)) {
      int64_t element = column / 2 * 4 + column % 2;
      Index source = quad * kQuadThreads + owner;
      Value rows[] = {k.shuffle(weights[element], source),
                      k.shuffle(weights[element + 2], source)};
      Index byte = valueByte +
                   (owner * 2 + (column / 2 * kMmaN + column % 2)) *
                       layout.values.rowBytes +
                   inQuad * 8;
      for (size_t first = 0; first < sums.size(); first += 4) {
        SmallVector<Value> values = k.split(k.loadShared(
            byte + static_cast<int64_t>(first) * kMmaN, b.getF32Type(), 2));
        for (size_t i : llvm::seq(4))
          k.fma(rows[i / 2], values[i % 2], sums[first + i]);
      }
    }
    return sums;
  };
  llvm::copy(k.forRange(k.index(0), k.index(kQuadThreads), 1,
                        ArrayRef<Value>(accumulators), addKeysOf),
             accumulators.begin());
}

/// Two fragments of scores are, once rounded, the A operand for 16 keys.
void FlashAttention::multiplyValues(Index valueByte, ArrayRef<Value> weights,
                                    MutableArrayRef<Value> accumulators) {
  Type type = layout.values.type;
  if (type.isF32())
    return multiplyF32Values(valueByte, weights, accumulators);
  int64_t rowBytes = layout.values.rowBytes;
  valueByte =
      valueByte + k.laneId % 16 * rowBytes + k.laneId / 16 * kChunkBytes;
  for (int64_t key = 0; key < config.getKeys(); key += 2 * kMmaN) {
    SmallVector<Value> pairs;
    for (int64_t element = key / 2; element < key / 2 + 8; element += 2)
      pairs.push_back(k.packPair(weights[element], weights[element + 1], type));
    for (int64_t column = 0; column < layout.values.paddedWidth;
         column += 2 * kMmaN) {
      SmallVector<Value> values = k.loadMatrices(
          valueByte + (key * rowBytes + column * 2), /*transposed=*/true);
      for (int64_t half : {0, 1})
        k.mma(type, pairs, type, ArrayRef(values).slice(half * 2, 2),
              accumulators.slice(column / 2 + half * 4, 4));
    }
  }
}

//===----------------------------------------------------------------------===//
// The online softmax
//===----------------------------------------------------------------------===//

Index FlashAttention::getKey(Index firstKey, int64_t element) const {
  return firstKey + inQuad * 2 + (element / 4 * kMmaN + element % 2);
}

/// In the loops of the stage that has `member`. Past the last key, it is that.
void FlashAttention::goToScore(LaneEmitter &lanes, Operation *member,
                               int64_t element, Index key) {
  SmallVector<Value> point = rowPoints[element / 2 % 2];
  bool isInSoftmax = isa<kernel::RowsOp>(member->getParentOp());
  point.resize(point.size() + (isInSoftmax ? 1 : 2));
  point[isInSoftmax ? point.size() - 1 : scores.nLoop] = key.min(numKeys - 1);
  lanes.setPoint(point, std::nullopt);
}

Value FlashAttention::isVisible(Index firstKey, int64_t element) {
  Index key = getKey(firstKey, element);
  if (!masking)
    return key < numKeys;
  LaneEmitter lanes(k);
  goToScore(lanes, masking->op, element, key);
  Value mask =
      k.split(lanes.toVector(lanes.read(masking->op, *masking->mask)))[0];
  return arith::AndIOp::create(b, key < numKeys, mask);
}

/// Runs all that comes before the softmax, but for the masking.
Value FlashAttention::finishScore(Index firstKey, int64_t element,
                                  Value product) {
  Index key = getKey(firstKey, element);
  LaneEmitter lanes(k);
  goToScore(lanes, scores.op, element, key);
  scores.defineAccumulators(lanes, product);
  SmallVector<GenericOp> members = getMembers(scores.op.getEpilogue());
  llvm::append_range(members, getMembers(op.getSoftmax().getRegion()));
  for (GenericOp member : members) {
    if (member == softmax.max)
      break;
    goToScore(lanes, member, element, key);
    lanes.bind(member.getResult(0),
               lanes.compute(member, masking && member == masking->op
                                         ? masking->score
                                         : Value()));
  }
  goToScore(lanes, softmax.max, element, key);
  return k.split(
      lanes.toVector(lanes.read(softmax.max, softmax.max->getOpOperand(0))))[0];
}

/// Turns scores into weights that are relative to the new maximum.
void FlashAttention::updateSoftmax(MutableArrayRef<Value> elements,
                                   RunningState &state) {
  for (size_t half : {0, 1}) {
    auto forEachInRow = [&](MutableArrayRef<Value> fragments,
                            function_ref<void(Value &)> visit) {
      for (auto [number, element] : llvm::enumerate(fragments))
        if (number / 2 % 2 == half)
          visit(element);
    };
    Value max = state.max[half];
    forEachInRow(elements, [&](Value &score) {
      max = arith::MaxNumFOp::create(b, max, score);
    });
    max = foldThreads(max, kQuadThreads, /*takesMax=*/true);
    Scalar shift = getShift(max);
    Scalar decay =
        (Scalar(b, std::exchange(state.max[half], max)) - shift).exp();
    Scalar sum = Scalar(b, state.sum[half]) * decay;
    forEachInRow(elements, [&](Value &score) {
      score = (Scalar(b, score) - shift).exp();
      sum = sum + Scalar(b, score);
    });
    state.sum[half] = sum;
    forEachInRow(state.accumulators,
                 [&](Value &total) { total = Scalar(b, total) * decay; });
  }
}

/// A warp skips the keys that its mask hides altogether.
SmallVector<Value> FlashAttention::addTile(Index tile, ValueRange carried,
                                           TileStep step) {
  llvm::SaveAndRestore width(k.numLanes, int64_t{1});
  Index ownKeys = keyWarp * config.getKeys();
  Index firstKey = tile * layout.tileKeys + ownKeys;
  SmallVector<Value> visible;
  Value seesAny = buildNumber(b, b.getI1Type(), 0);
  for (int64_t element : llvm::seq(numScores))
    seesAny = arith::OrIOp::create(
        b, seesAny, visible.emplace_back(isVisible(firstKey, element)));
  auto attend = [&] {
    SmallVector<Value> elements =
        multiplyKeys(getStage(tile) + ownKeys * layout.keys.rowBytes);
    for (int64_t element : llvm::seq(numScores))
      elements[element] = Scalar(b, visible[element])
                              .select(Scalar(b, finishScore(firstKey, element,
                                                            elements[element])),
                                      -INFINITY);
    RunningState state(carried);
    step(elements, firstKey,
         getStage(tile) + layout.getKeyBytes() +
             ownKeys * layout.values.rowBytes,
         state);
    return state.flatten();
  };
  return k.ifElse(k.holdsAnywhereInWarp(seesAny), attend,
                  [&] { return SmallVector<Value>(carried); });
}

RunningState FlashAttention::sweep(const RunningState &start, TileStep step) {
  Index share = numKeyTiles.ceilDiv(numSplits);
  Index begin = split * share, end = (begin + share).min(numKeyTiles);
  auto startTile = [&](Index tile) {
    k.when(tile < end, [&] { stageTile(tile, !start.accumulators.empty()); });
    k.commitCopies();
  };
  startTile(begin);
  RunningState state(k.forRange(begin, end, 1, start.flatten(),
                                [&](Index tile, ValueRange carried) {
                                  // The barrier also says that every warp has
                                  // left the other stage.
                                  k.waitForCopies(0);
                                  k.waitForBlock();
                                  startTile(tile + 1);
                                  return addTile(tile, carried, step);
                                }));
  k.waitForCopies(0);
  return state;
}

/// The second sweep, with the final maxima and sums.
void FlashAttention::addQuantized(RunningState &state) {
  RowValues rows[2];
  for (int64_t half : {0, 1})
    rows[half] = describeRow(rowPoints[half], state.max[half], state.sum[half]);
  k.waitForBlock();
  state = sweep(state, [&](MutableArrayRef<Value> elements, Index firstKey,
                           Index valueByte, RunningState &running) {
    for (int64_t element : llvm::seq(numScores)) {
      int64_t half = element / 2 % 2;
      LaneEmitter lanes(k);
      goToScore(lanes, softmax.exp, element, getKey(firstKey, element));
      elements[element] =
          quantizeWeight(lanes, elements[element], state.max[half],
                         state.sum[half], rows[half]);
    }
    multiplyValues(valueByte, elements, running.accumulators);
  });
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

void FlashAttention::storeParts(const RunningState &state) {
  for (int64_t half : {0, 1}) {
    Index row = firstRow + warpRow + quad + half * 8;
    Index part =
        locatePart(kvHead, row, split * config.getKeyWarps() + keyWarp);
    auto store = [&](Index offset, ValueRange pair) {
      vector::StoreOp::create(b, k.join(pair), k.scratch, Value(part + offset));
    };
    k.when(row < numRows, [&] {
      for (int64_t column = 0; column < layout.values.paddedWidth;
           column += kMmaN)
        store(inQuad * 2 + column,
              ArrayRef(state.accumulators).slice(column / 2 + half * 2, 2));
      k.when(inQuad < 1, [&] {
        store(k.index(layout.values.paddedWidth),
              {state.max[half], state.sum[half]});
      });
    });
  }
}

/// Through shared memory, so that a thread gets adjacent columns, and the
/// epilogue is built only once.
void FlashAttention::finishRows(const RunningState &state) {
  int64_t rowBytes = layout.getResultRowBytes();
  k.waitForBlock();
  // The padding of a row takes its maximum and its sum.
  int64_t totalsByte = layout.values.paddedWidth * 4;
  for (int64_t half : {0, 1}) {
    Index byte = (warpRow + quad + half * 8) * rowBytes + inQuad * 8;
    for (int64_t column = 0; column < layout.values.paddedWidth;
         column += kMmaN) {
      Value pair =
          k.join(ArrayRef(state.accumulators).slice(column / 2 + half * 2, 2));
      k.storeShared(byte + column * 4, softmax.isQuantized
                                           ? pair
                                           : normalize(pair, state.sum[half]));
    }
    if (softmax.isQuantized)
      k.storeShared(byte + totalsByte,
                    k.join({state.max[half], state.sum[half]}));
  }
  k.waitForWarp();
  int64_t rowVectors = layout.values.width / k.numLanes;
  Type f32 = b.getF32Type();
  auto finishVector = [&](Index number, ValueRange) {
    Index row = warpRow + number / rowVectors;
    Index column = number % rowVectors * k.numLanes;
    output.point = locateRow(kvHead, firstRow + row, 2);
    RowValues ofRow;
    if (softmax.isQuantized) {
      SmallVector<Value> totals =
          k.split(k.loadShared(row * rowBytes + totalsByte, f32, 2));
      ofRow = describeRow(output.point, totals[0], totals[1]);
    }
    output.finishRow(column,
                     k.loadShared(row * rowBytes + column * 4, f32, k.numLanes),
                     firstRow + row < numRows, &ofRow);
    return SmallVector<Value>();
  };
  k.forRange(k.laneId, k.index(kMmaM * rowVectors), kWarpThreads, {},
             finishVector);
}

void FlashAttention::emit() {
  stageQueries();
  Value none = Scalar::real(b, -INFINITY), zero = k.zero(b.getF32Type());
  SmallVector<Value> cleared(layout.values.paddedWidth / 2, zero);
  RunningState state({none, none, zero, zero});
  if (!softmax.isQuantized)
    state.accumulators = cleared;
  state = sweep(state, [&](MutableArrayRef<Value> elements, Index,
                           Index valueByte, RunningState &running) {
    updateSoftmax(elements, running);
    if (!softmax.isQuantized)
      multiplyValues(valueByte, elements, running.accumulators);
  });
  for (Value &sum : state.sum)
    sum = foldThreads(sum, kQuadThreads, /*takesMax=*/false);
  if (softmax.isQuantized) {
    state.accumulators = cleared;
    addQuantized(state);
  }
  if (config.getSplitBlocks() > 0)
    storeParts(state);
  else
    finishRows(state);
}

void cuda::emitFlashAttention(DeviceKernel &k, kernel::AttentionOp op,
                              kernel::GpuAttentionAttr config) {
  FlashAttention(k, op, config).emit();
}

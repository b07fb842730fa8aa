//===- LaneMemory.cpp - Loads and stores of a vector step -----------------===//

#include "qdq/Codegen/Emit/LaneEmitter.h"
#include "qdq/Codegen/Emit/RowPlan.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;

Value LaneEmitter::getMask() {
  return mask ? mask : toVector(constant(b.getI1Type(), 1));
}

Lanes LaneEmitter::getOffset(Value tensor, const Point &indices) {
  if (const RowWindow *window = k.getWindow(tensor)) {
    Lanes row =
        binary<arith::SubIOp>(indices[indices.size() - 2], window->firstRow);
    return binary<arith::AddIOp>(binary<arith::MulIOp>(row, window->rowStride),
                                 indices.back());
  }
  Lanes offset = constant(b.getIndexType(), 0);
  for (auto [axis, index] : llvm::enumerate(indices)) {
    auto position = static_cast<int64_t>(axis);
    Value size = buildUniform([&] { return k.getExtent(tensor, position); });
    offset = binary<arith::AddIOp>(binary<arith::MulIOp>(offset, size), index);
  }
  return offset;
}

/// Reads the few adjacent elements that runs of lanes share.
Value LaneEmitter::loadRuns(Value buffer, VectorType type, Lanes offset) {
  if (offset.run == numLanes)
    return toVector(Value(memref::LoadOp::create(b, buffer, offset.value)));
  Value few = k.loadVector(type.getElementType(), numLanes / offset.run, buffer,
                           offset.value);
  return vector::ShuffleOp::create(
      b, few, few, mapLanes([&](int64_t lane) { return lane / offset.run; }));
}

Lanes LaneEmitter::load(Value tensor, const Point &indices) {
  Value buffer = k.getBuffer(tensor);
  Lanes offset = getOffset(tensor, indices);
  Type element = getTensorType(tensor).getElementType();
  VectorType type = getVectorType(getStorageType(element));
  auto loadScalar = [&](Value at) -> Value {
    return memref::LoadOp::create(b, buffer, at);
  };

  RankedTensorType whole = getTensorType(tensor);
  int64_t size = whole.hasStaticShape() ? whole.getNumElements() : 0;

  if (offset.isVector() && element.isF32() && size > 0 &&
      size <= kMostTableEntries)
    if (Value entries = k.lookUp(buffer, size, offset.value, outside))
      return entries;

  auto position =
      static_cast<uint64_t>(getConstantIntValue(offset.value).value_or(-1));
  Value loaded;
  if (offset.isUniform() &&
      (!isConditional || position < static_cast<uint64_t>(size))) {
    loaded = buildUniform([&] { return loadScalar(offset.value); });
  } else if (offset.isUniform() && k.branchesAroundLoads) {
    Value isRead =
        vector::ReductionOp::create(b, vector::CombiningKind::OR, getMask());
    // As a vector, since a uniform value would move out of the loop.
    loaded = toVector(k.ifElse(
        isRead,
        [&]() -> SmallVector<Value> { return {loadScalar(offset.value)}; },
        [&]() -> SmallVector<Value> {
          return {k.zero(type.getElementType())};
        })[0]);
  } else if ((offset.step && offset.run == numLanes && !isConditional) ||
             (offset.run > 1 && isOneInteger(offset.step) && !mask)) {
    loaded = loadRuns(buffer, type, offset);
  } else if (offset.isAdjacent()) {
    loaded = mask ? Value(vector::MaskedLoadOp::create(
                        b, type, buffer, offset.value, mask, k.zero(type)))
                  : vector::LoadOp::create(b, type, buffer, offset.value);
  } else if (offset.step && !mask) {
    // Faster than a gather, which moves each address out of a vector.
    SmallVector<Value> elements;
    for (int64_t lane : llvm::seq(numLanes))
      elements.push_back(loadScalar(
          k.index(offset.value) + k.index(offset.step) * (lane / offset.run)));
    loaded = vector::FromElementsOp::create(b, type, elements);
  } else {
    loaded =
        vector::GatherOp::create(b, type, buffer, {k.index(0)},
                                 toVector(offset), getMask(), k.zero(type));
  }
  if (!element.isInteger(1))
    return loaded;
  auto predicate =
      arith::CmpIPredicateAttr::get(b.getContext(), arith::CmpIPredicate::ne);
  return apply(OperationName(arith::CmpIOp::getOperationName(), b.getContext()),
               {loaded, constant(b.getI8Type(), 0)}, element,
               b.getDictionaryAttr({{"predicate", predicate}}));
}

void LaneEmitter::store(Value tensor, const Point &indices, Lanes value) {
  Value buffer = k.getBuffer(tensor);
  Lanes offset = getOffset(tensor, indices);
  if (getTensorType(tensor).getElementType().isInteger(1))
    value =
        apply(OperationName(arith::ExtUIOp::getOperationName(), b.getContext()),
              value, b.getI8Type(), nullptr);
  if (offset.isUniform()) {
    // The loop across the lanes has length 1, or there is none.
    Value scalar = value.isVector()
                       ? Value(vector::ExtractOp::create(b, value.value, 0))
                       : value.value;
    memref::StoreOp::create(b, scalar, buffer, offset.value);
  } else if (!offset.isAdjacent()) {
    vector::ScatterOp::create(b, Type(), buffer, {k.index(0)}, toVector(offset),
                              getMask(), toVector(value));
  } else if (mask) {
    vector::MaskedStoreOp::create(b, buffer, offset.value, mask,
                                  toVector(value));
  } else {
    vector::StoreOp::create(b, toVector(value), buffer, offset.value);
  }
}

void LaneEmitter::raiseFlags(linalg::GenericOp member) {
  Value isSet = toVector(compute(member, getReducedElement(member)));
  if (storeGuard)
    isSet = arith::AndIOp::create(b, isSet, toVector(storeGuard));
  Value flags = member.getResult(0);
  k.when(vector::ReductionOp::create(b, vector::CombiningKind::OR, isSet), [&] {
    llvm::SaveAndRestore narrowed(mask, isSet);
    store(flags,
          getIndices(member.getIndexingMapsArray().back(), getPoint(member)),
          constant(b.getI1Type(), 1));
  });
}

//===- DeviceKernel.cpp - The threads and memory of a GPU kernel ----------===//

#include "DeviceKernel.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

/// A static size lets a kernel take a bare pointer. Views state the true one.
static MemRefType getBytesType(MLIRContext *context,
                               NVVM::NVVMMemorySpace space) {
  return MemRefType::get({0}, IntegerType::get(context, 8), AffineMap(),
                         llvm::to_underlying(space));
}

MemRefType cuda::getSharedMemoryType(MLIRContext *context) {
  return getBytesType(context, NVVM::NVVMMemorySpace::Shared);
}

DeviceKernel::DeviceKernel(kernel::FuncOp source, Block *entry,
                           int64_t numLanes)
    : KernelBuilder(
          source, entry,
          getBytesType(source.getContext(), NVVM::NVVMMemorySpace::Global),
          numLanes),
      block(b, gpu::BlockIdOp::create(b, gpu::Dimension::x)),
      thread(b, gpu::ThreadIdOp::create(b, gpu::Dimension::x)),
      warp(thread / kWarpThreads), laneId(thread % kWarpThreads) {}

/// Each thread holds one entry, and each segment of the warp the whole table.
Value DeviceKernel::lookUp(Value table, int64_t size, Value indices,
                           OpBuilder::InsertPoint) {
  if (!isConverged)
    return nullptr;
  int64_t segment = llvm::PowerOf2Ceil(size);
  Value entry =
      memref::LoadOp::create(b, table, ValueRange{laneId % segment % size});
  Type i32 = b.getI32Type();
  Value control =
      buildNumber(b, i32, (kWarpThreads - segment) << 8 | (kWarpThreads - 1));
  return join(llvm::map_to_vector(split(indices), [&](Value at) -> Value {
    return NVVM::ShflOp::create(b, entry.getType(), buildNumber(b, i32, -1),
                                entry, buildCast(b, at, i32), control,
                                NVVM::ShflKind::idx, UnitAttr());
  }));
}

LaneEmitter DeviceKernel::getLanes(SmallVector<Value> point,
                                   std::optional<unsigned> loop, Index start) {
  LaneEmitter lanes(*this, {start, nullptr, {}});
  if (loop && numLanes == 1)
    point[*std::exchange(loop, std::nullopt)] = start;
  lanes.setPoint(point, loop);
  return lanes;
}

Value DeviceKernel::viewGlobal(Value tensor, Index byte, Type elementType) {
  Value bytes = getBuffer(tensor).getDefiningOp<memref::ViewOp>().getSource();
  return view(bytes, byte, elementType,
              index(kChunkBytes / getByteWidth(elementType)));
}

static Value getSharedMemory(ImplicitLocOpBuilder &b) {
  return memref::GetGlobalOp::create(b, getSharedMemoryType(b.getContext()),
                                     kSharedMemoryName);
}

Value DeviceKernel::viewShared(Index byte, Type elementType) {
  return view(getSharedMemory(b), byte, elementType,
              index(kChunkBytes / getByteWidth(elementType)));
}

Index DeviceKernel::getSharedAddress() {
  return index(
      memref::ExtractAlignedPointerAsIndexOp::create(b, getSharedMemory(b)));
}

static uint64_t countBytes(VectorType type) {
  return type.getNumElements() * getByteWidth(type.getElementType());
}

Value DeviceKernel::loadShared(Index byte, Type elementType, int64_t length) {
  auto load = vector::LoadOp::create(b, VectorType::get({length}, elementType),
                                     viewShared(byte, elementType),
                                     ValueRange{index(0)});
  load.setAlignment(countBytes(load.getVectorType()));
  return load;
}

void DeviceKernel::storeShared(Index byte, Value vector) {
  auto type = cast<VectorType>(vector.getType());
  vector::StoreOp::create(b, vector, viewShared(byte, type.getElementType()),
                          ValueRange{index(0)})
      .setAlignment(countBytes(type));
}

SmallVector<Value> DeviceKernel::split(Value vector) {
  return vector::ToElementsOp::create(b, vector).getResults();
}

Value DeviceKernel::join(ValueRange elements) {
  auto type = VectorType::get({static_cast<int64_t>(elements.size())},
                              elements[0].getType());
  return vector::FromElementsOp::create(b, type, elements);
}

Value DeviceKernel::shuffle(Value value, Index source) {
  Type type = value.getType(), i32 = b.getI32Type();
  auto shuffleAll = [&](Value vector) {
    return join(llvm::map_to_vector(
        split(vector), [&](Value each) { return shuffle(each, source); }));
  };
  if (isa<VectorType>(type))
    return shuffleAll(value);
  if (type.isF32() || type == i32)
    return gpu::ShuffleOp::create(b, value, buildCast(b, source, i32),
                                  buildNumber(b, i32, kWarpThreads),
                                  gpu::ShuffleMode::IDX)
        .getShuffleResult();
  if (getByteWidth(type) < 4)
    return buildCast(
        b,
        shuffle(buildCast(b, value, type.isInteger() ? i32 : b.getF32Type()),
                source),
        type);
  Value halves =
      vector::BitCastOp::create(b, VectorType::get({2}, i32), join(value));
  return split(vector::BitCastOp::create(b, VectorType::get({1}, type),
                                         shuffleAll(halves)))[0];
}

void DeviceKernel::waitForWarp() {
  NVVM::SyncWarpOp::create(b, buildNumber(b, b.getI32Type(), -1));
}

void DeviceKernel::waitForBlock() { gpu::BarrierOp::create(b); }

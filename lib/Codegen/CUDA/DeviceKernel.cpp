//===- DeviceKernel.cpp - The threads and memory of a GPU kernel ----------===//

#include "DeviceKernel.h"
#include "Float8.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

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
                           int64_t numLanes, const qdqrt::GpuTarget &target)
    : KernelBuilder(
          source, entry,
          getBytesType(source.getContext(), NVVM::NVVMMemorySpace::Global),
          numLanes),
      block(b, gpu::BlockIdOp::create(b, gpu::Dimension::x)),
      thread(b, gpu::ThreadIdOp::create(b, gpu::Dimension::x)),
      warp(thread / kWarpThreads), laneId(thread % kWarpThreads),
      target(target) {}

void DeviceKernel::addScratch(Block &entry) {
  Value bytes = entry.addArgument(
      getBytesType(b.getContext(), NVVM::NVVMMemorySpace::Global), b.getLoc());
  scratch = view(bytes, index(0), b.getF32Type(), index(0));
}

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
                                   std::optional<unsigned> loop, Index start,
                                   Value mask) {
  LaneEmitter lanes(*this, {start, mask, {}});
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
  return viewShared(byte, elementType, kChunkBytes / getByteWidth(elementType));
}

Value DeviceKernel::viewShared(Index byte, Type elementType, int64_t count) {
  return view(getSharedMemory(b), byte, elementType, index(count));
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

SmallVector<Value> DeviceKernel::loadMatrices(Index byte, bool transposed) {
  // Only pairs of 16 bits can be transposed, whatever they stand for.
  Type element = transposed ? Type(b.getF16Type()) : b.getI32Type();
  Value matrices = nvgpu::LdMatrixOp::create(
      b, VectorType::get({4, transposed ? 2 : 1}, element),
      viewShared(byte, element), ValueRange{index(0)}, transposed,
      /*numTiles=*/4);
  return llvm::map_to_vector(llvm::seq(4), [&](int64_t matrix) -> Value {
    return LLVM::BitcastOp::create(
        b, b.getI32Type(), vector::ExtractOp::create(b, matrices, matrix));
  });
}

void DeviceKernel::prefetch(Value tensor, Index byte) {
  Index address = index(
      memref::ExtractAlignedPointerAsIndexOp::create(b, getBuffer(tensor)));
  // Every GPU has the instruction, but LLVM selects it only from sm_90 on.
  LLVM::InlineAsmOp::create(
      b, TypeRange(), buildCast(b, address + byte, b.getI64Type()),
      "prefetch.global.L2 [$0];", "l", /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::TailCallKind::None,
      /*asm_dialect=*/nullptr, /*operand_attrs=*/nullptr);
}

void DeviceKernel::startCopy(Index to, Value from, Value size) {
  Value first = index(0);
  nvgpu::DeviceAsyncCopyOp::create(b, viewShared(to, b.getI8Type()), first,
                                   from, first, b.getIndexAttr(kChunkBytes),
                                   size,
                                   /*bypassL1=*/b.getUnitAttr());
}

/// A power of two up to 16 that divides `number`.
static int64_t findFactor(Value number) {
  if (std::optional<int64_t> constant = getConstantIntValue(number))
    return std::gcd(*constant, kChunkBytes);
  Operation *op = number.getDefiningOp();
  if (!isa_and_present<arith::MulIOp, arith::AddIOp, arith::SubIOp,
                       arith::RemUIOp, arith::MinUIOp>(op))
    return 1;
  int64_t right = findFactor(op->getOperand(1));
  if (isa<arith::MulIOp>(op))
    return right == kChunkBytes
               ? right
               : std::min(right * findFactor(op->getOperand(0)), kChunkBytes);
  return right == 1 ? 1 : std::min(right, findFactor(op->getOperand(0)));
}

void DeviceKernel::stageChunk(Index to, Value chunk) {
  if (auto branch = chunk.getDefiningOp<scf::IfOp>();
      branch && branch->getBlock() == b.getInsertionBlock()) {
    OpBuilder::InsertionGuard guard(b);
    for (scf::YieldOp end : {branch.thenYield(), branch.elseYield()}) {
      b.setInsertionPoint(end);
      stageChunk(to, end.getOperand(cast<OpResult>(chunk).getResultNumber()));
    }
    return;
  }
  auto load = chunk.getDefiningOp<vector::LoadOp>();
  int64_t width = getByteWidth(getElementTypeOrSelf(chunk));
  if (!load || findFactor(load.getIndices()[0]) * width < kChunkBytes)
    return storeShared(to, chunk);
  Value bytes = load.getBase().getDefiningOp<memref::ViewOp>().getSource();
  startCopy(to, view(bytes, index(load.getIndices()[0]) * width, b.getI8Type(),
                     index(kChunkBytes)));
}

void DeviceKernel::commitCopies() { NVVM::CpAsyncCommitGroupOp::create(b); }

void DeviceKernel::waitForCopies(int64_t numPending) {
  NVVM::CpAsyncWaitGroupOp::create(b, numPending);
}

/// Not through `nvgpu.mma.sync`, which has no unsigned codes, and saturates.
void DeviceKernel::mma(Type typeA, ValueRange wordsA, Type typeB,
                       ValueRange wordsB, MutableArrayRef<Value> accumulators) {
  using NVVM::MMATypes;
  if (isa<Float8E4M3FNType>(typeA) && !target.float8PtxFeature)
    return multiplyFloat8AsF16(*this, wordsA, wordsB, accumulators);
  if (isa<Float8E4M3FNType>(typeA)) {
    usesFloat8Mma = true;
    return multiplyFloat8(*this, wordsA, wordsB, accumulators);
  }
  auto getType = [](Type type) {
    if (type.isInteger())
      return type.isUnsignedInteger() ? MMATypes::u8 : MMATypes::s8;
    return type.isF16() ? MMATypes::f16 : MMATypes::bf16;
  };
  auto getFragment = [&](ValueRange words) {
    return llvm::map_to_vector(words, [&](Value word) -> Value {
      return typeA.isF16()
                 ? LLVM::BitcastOp::create(b, VectorType::get({2}, typeA), word)
                 : word;
    });
  };
  SmallVector<Value> fragmentA = getFragment(wordsA);
  Value result = NVVM::MmaOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(),
          SmallVector<Type>(accumulators.size(), accumulators[0].getType())),
      fragmentA, getFragment(wordsB), ValueRange(ArrayRef<Value>(accumulators)),
      {kMmaM, kMmaN, 2 * kChunkBytes / getByteWidth(typeA)},
      /*b1Op=*/std::nullopt,
      typeA.isInteger() ? std::optional(NVVM::MMAIntOverflow::wrapped)
                        : std::nullopt,
      std::array{getType(typeA), getType(typeB)},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [number, accumulator] : llvm::enumerate(accumulators))
    accumulator = LLVM::ExtractValueOp::create(b, result, number);
}

void DeviceKernel::fma(Value left, Value right, Value &accumulator) {
  left = b.createOrFold<arith::BitcastOp>(b.getF32Type(), left);
  accumulator = math::FmaOp::create(
      b, left, b.createOrFold<arith::BitcastOp>(b.getF32Type(), right),
      accumulator);
}

Value DeviceKernel::packPair(Value first, Value second, Type type) {
  first = buildCast(b, first, type);
  return LLVM::BitcastOp::create(b, b.getI32Type(),
                                 join({first, buildCast(b, second, type)}));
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

Value DeviceKernel::holdsAnywhereInWarp(Value condition) {
  return NVVM::VoteSyncOp::create(b, b.getI1Type(),
                                  buildNumber(b, b.getI32Type(), -1), condition,
                                  NVVM::VoteSyncKind::any);
}

void DeviceKernel::waitForWarp() {
  NVVM::SyncWarpOp::create(b, buildNumber(b, b.getI32Type(), -1));
}

void DeviceKernel::waitForBlock() { gpu::BarrierOp::create(b); }

//===- Arena.cpp - Slots for the intermediates of a call ------------------===//

#include "Arena.h"
#include "TensorBytes.h"
#include "qdq/Codegen/Host/HostDialect.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::host;

/// A warp's read of adjacent words then stays in one line of the cache.
static constexpr int64_t kDeviceAlignment = 128;

namespace {
struct Slot {
  /// Numbers of lifetimes.
  SmallVector<size_t> tenants;
  double estimate = 0;
};
} // namespace

/// A guess at a tensor's bytes, to put tensors of like size in one slot.
static double estimateBytes(Value tensor) {
  constexpr int64_t kTypicalSize = 32;
  RankedTensorType type = getTensorType(tensor);
  auto bytes = static_cast<double>(getByteWidth(type.getElementType()));
  for (int64_t size : type.getShape())
    bytes *=
        static_cast<double>(ShapedType::isDynamic(size) ? kTypicalSize : size);
  return bytes;
}

/// Each tensor takes the free slot that is nearest to it in size.
static std::vector<Slot> assignSlots(ArrayRef<Lifetime> lifetimes) {
  std::vector<Slot> slots;
  for (auto [number, lifetime] : llvm::enumerate(lifetimes)) {
    double estimate = estimateBytes(lifetime.tensor);
    Slot *best = nullptr;
    for (Slot &slot : slots)
      if (lifetimes[slot.tenants.back()].lastReader->isBeforeInBlock(
              lifetime.tensor.getDefiningOp()) &&
          (!best || std::abs(slot.estimate - estimate) <
                        std::abs(best->estimate - estimate)))
        best = &slot;
    best = best ? best : &slots.emplace_back();
    best->tenants.push_back(number);
    best->estimate = std::max(best->estimate, estimate);
  }
  return slots;
}

SmallVector<Value> host::planArena(ImplicitLocOpBuilder &b,
                                   Convention &convention, DeviceAttr gpu,
                                   ArrayRef<Lifetime> lifetimes) {
  std::vector<Slot> slots = assignSlots(lifetimes);
  SmallVector<Index> offsets = {Index(b, 0)};
  for (const Slot &slot : slots) {
    Index bytes(b, 0);
    for (size_t tenant : slot.tenants)
      bytes = bytes.max(getTensorBytes(b, lifetimes[tenant].tensor));
    offsets.push_back(offsets.back() +
                      bytes.roundUp(gpu ? kDeviceAlignment : kCacheLine));
  }
  Value arena = convention.getArena(b, offsets.back(), gpu);
  SmallVector<Value> buffers(lifetimes.size());
  for (auto [index, slot] : llvm::enumerate(slots)) {
    Value view =
        memref::ViewOp::create(b, arena.getType(), arena, offsets[index],
                               {offsets[index + 1] - offsets[index]});
    for (size_t tenant : slot.tenants)
      buffers[tenant] = view;
  }
  return buffers;
}

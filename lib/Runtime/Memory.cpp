//===- Memory.cpp - Where a model's large buffers come from ---------------===//

#include "Memory.h"

#include <algorithm>
#include <cmath>
#include <utility>

using namespace qdqrt;

Bytes SlabAllocator::allocate(size_t size) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kSmallModel = size_t{1} << 20;
  constexpr size_t kSlab = size_t{32} << 20;
  total += size;
  if (total < kSmallModel || size > kSlab / 4)
    return Bytes::allocate(size);
  size_t padded = (size / kAlignment + 1) * kAlignment;
  if (rest.size() < padded)
    rest = Bytes::allocate(kSlab);
  Bytes piece = rest.slice(0, size);
  rest = rest.slice(padded, rest.size() - padded);
  return piece;
}

Bytes OutputRecycler::allocate(size_t output, size_t size) {
  // Below this, `malloc` keeps freed memory too.
  constexpr size_t kLeastRecycled = 128 << 10;
  if (size < kLeastRecycled)
    return Bytes::allocate(size);
  // By the power of two, so that a small batch does not evict a large one.
  std::pair place(output, std::ilogb(size));
  Bytes memory;
  {
    std::scoped_lock lock(shelf->mutex);
    std::swap(memory, shelf->idle[place]);
  }
  if (memory.size() < size) {
    memory = Bytes(); // Free the old memory first.
    memory = Bytes::allocate(size);
  }
  auto release = [memory, place, home = std::weak_ptr(shelf)](void *) mutable {
    if (std::shared_ptr<Shelf> shelf = home.lock()) {
      std::scoped_lock lock(shelf->mutex);
      std::swap(memory, shelf->idle[place]);
    }
  };
  return Bytes::adopt(memory.data(), size, std::move(release));
}

//===- Memory.h - Where a model's large buffers come from -------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_MEMORY_H
#define QDQ_LIB_RUNTIME_MEMORY_H

#include "Fork.h"
#include "qdq/Runtime/Files.h"

namespace qdqrt {

/// Puts buffers that last equally long side by side. They then share huge
/// pages, though most packed weights are smaller than one.
class SlabAllocator {
public:
  Bytes allocate(size_t size);

private:
  Bytes rest;
  size_t total = 0;
};

/// For each output of a model and each order of size, keeps the memory that a
/// caller last let go of.
/// New memory would cost a page fault for every page, in every call.
class OutputRecycler {
public:
  Bytes allocate(size_t output, size_t size);

private:
  /// Outputs may outlast the model.
  struct Shelf {
    std::mutex &mutex = getForkSafeMutex();
    std::map<std::pair<size_t, int>, Bytes> idle;
  };
  std::shared_ptr<Shelf> shelf = std::make_shared<Shelf>();
};

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_MEMORY_H

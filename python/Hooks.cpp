//===- Hooks.cpp - PyTorch's streams and allocator, for the runtime -------===//

#include "Native.h"

#include <unordered_map>

namespace {
struct Lender {
  nb::module_ functions = nb::module_::import_("qdq._cuda");
  /// The tensors whose memory the runtime holds. The GIL guards it.
  std::unordered_map<void *, nb::object> buffers;
};
} // namespace

/// Never destroyed, since the interpreter is gone by then.
static Lender &getLender() {
  static Lender *lender = nullptr;
  if (!lender)
    lender = new Lender();
  return *lender;
}

/// Null if `action` raises, which `check` then raises again.
template <typename Action>
static void *callPython(Action action) {
  nb::gil_scoped_acquire acquire;
  try {
    return action(getLender());
  } catch (...) {
    raisedByHook = std::current_exception();
    return nullptr;
  }
}

static void *getStream(int device, void *) {
  return callPython([&](Lender &lender) {
    return toPointer(
        nb::cast<uintptr_t>(lender.functions.attr("get_stream")(device)));
  });
}

static void *allocate(int device, size_t size, void *) {
  return callPython([&](Lender &lender) {
    nb::object buffer = lender.functions.attr("allocate")(device, size);
    void *memory = toPointer(nb::cast<uintptr_t>(buffer.attr("data_ptr")()));
    lender.buffers[memory] = buffer;
    return memory;
  });
}

static void release(void *memory, void *) {
  nb::gil_scoped_acquire acquire;
  getLender().buffers.extract(memory);
}

const QdqCudaHooks *getHooks(bool sharesGpus) {
  static constexpr QdqCudaHooks kHooks = {getStream, allocate, release,
                                          nullptr};
  return sharesGpus ? &kHooks : nullptr;
}

nb::object getBuffer(void *memory) { return getLender().buffers.at(memory); }

//===- ABI.h - Between generated code and the runtime -----------*- C++ -*-===//
//
// Saved artifacts hold code that was built against this file. Services may be
// added at the end; nothing else may change.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_RUNTIME_ABI_H
#define QDQ_RUNTIME_ABI_H

#include <cstdint>

namespace qdqrt {

/// One thread of one call. It starts with a pointer to an array of `Service`,
/// in the order of `ServiceId`.
struct Worker;

/// Every argument and result is a word: an integer, an address, or the bits of
/// a float. A service may throw.
using Service = int64_t (*)(Worker *, const int64_t *words);
using Kernel = void (*)(Worker *, const int64_t *words);
using EntryPoint = void (*)(Worker *);

/// Runs once, when the code is loaded.
inline constexpr char kInitializerSymbol[] = "qdq_initialize";

enum class ServiceId : uint8_t {
  /// (input) -> its address
  Input,
  /// (input, axis) -> its size
  InputSize,
  /// (weight) -> its address
  Weight,
  /// (buffer, bytes) -> memory that lasts as long as the model; the initializer
  /// asks for each buffer first
  Buffer,
  /// (bytes) -> memory that lasts for this call
  Arena,
  /// (output, sizes...) -> a new output tensor
  Output,
  /// (kernel, bytes touched, words...): runs the kernel on one or all threads
  Launch,
  /// (bytes) -> this thread's memory, which lasts for this kernel
  Scratch,
  /// (count) -> a task below `count` that no thread took yet, or `count`
  NextTask,
  /// (message, number of values, values...): ends the call with an error
  Fail,
  /// The same, for sizes that another entry may take
  Reject,
  /// (fallback, inputs, outputs, {address, dtype, rank, sizes...}...)
  Fallback,
};

} // namespace qdqrt

#endif // QDQ_RUNTIME_ABI_H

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

/// Runs before that, if the code has it. It fails if the CPU's instructions do
/// not give the results of their portable definitions.
inline constexpr char kSelfCheckSymbol[] = "qdq_check_itself";

// Code whose steps append to their state on a GPU also has these entries, whose
// tensors are there too. Logits are f32 [batch, vocabulary].

/// (i64 mask [batch, length]) -> the mask, and a column of ones
inline constexpr char kExtendMaskSymbol[] = "qdq_extend_mask";
/// (logits, i64 tokens [count]) -> logits, with -inf for those tokens
inline constexpr char kBanSymbol[] = "qdq_ban";
/// (logits, i64 {k}) -> logits, with -inf below the k greatest
inline constexpr char kTopKSymbol[] = "qdq_top_k";
/// (logits, f32 {temperature, p}) -> logits, with -inf below the greatest whose
/// probabilities add up to p
inline constexpr char kTopPSymbol[] = "qdq_top_p";
/// (logits, i64 {seed, bits of the f32 temperature}) -> logits whose greatest
/// is a sample
inline constexpr char kPerturbSymbol[] = "qdq_perturb";
/// (logits) -> i64 [batch]: the first of the greatest, or the first NaN
inline constexpr char kArgmaxSymbol[] = "qdq_argmax";
inline constexpr const char *kGenerationSymbols[] = {
    kExtendMaskSymbol, kBanSymbol,     kTopKSymbol,
    kTopPSymbol,       kPerturbSymbol, kArgmaxSymbol};

/// Text for profiles, which older code lacks. Each line has the symbol of a
/// kernel, a tab, and the modules that launch it.
inline constexpr char kKernelListSymbol[] = "qdq_kernels";

/// Generated code and the C API use these values.
enum class DType : uint8_t { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64 };

/// A device is the ordinal of a GPU, or this.
inline constexpr int kHost = -1;

/// Host memory in which a GPU's kernel leaves the first check that failed.
struct DeviceFault {
  /// A host address; null until then.
  const char *message;
  /// 2 if the check compared these numbers, or else 0.
  int64_t numValues;
  int64_t values[2];
};

/// A kernel in the portable PTX of code with checks. It takes (memory, bytes,
/// `DeviceFault`), and after a fault fills the memory with NaN, as one block.
inline constexpr char kPoisonKernel[] = "qdq_poison";
inline constexpr int64_t kPoisonThreads = 256;

/// The traits of a GPU's kernel. One that overlaps may start before the kernel
/// ahead of it has ended, by programmatic dependent launch.
inline constexpr int64_t kHasChecks = 1, kOverlaps = 2;

/// The rounds of tasks that a CPU's kernel may have.
inline constexpr int kMostPhases = 2;

enum class ServiceId : uint8_t {
  /// (input) -> its address, on the device that the signature names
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
  /// (buffer, bytes, device) -> a `Buffer` on a GPU
  DeviceBuffer,
  /// (bytes, device) -> an `Arena` on a GPU
  DeviceArena,
  /// (to, its device, from, its device, bytes), where a device is a GPU
  Copy,
  /// (text, device, blocks, threads, shared bytes, traits, number of words,
  /// words...): queues the GPU kernel whose name starts `text`. One with checks
  /// also gets a `DeviceFault`, or null if it has to trap, and then `text`.
  LaunchGrid,
  /// (device) -> the capability of the specific `GpuTarget` whose kernels are
  /// loaded there, or 0
  SpecificCapability,
  /// () -> whether the CPU has the `bf16DotFeature` of its target
  HasBF16Dot,
  /// (body, words...): runs the body of a loop or a branch, which is a `Kernel`
  /// that launches others
  Call,
  /// (body's number, bytes, device) -> an `Arena` that lasts until that body
  /// asks again. The number -1 is for what one launch leaves to the next.
  BodyArena,
  /// (bytes, device) -> a `DeviceArena` full of zeros
  ClearedArena,
  /// (length) -> the size that the memory of an output has along its growing
  /// axis: that of the state in which it lies, or else its own length
  Capacity,
  /// (device) -> the capability of the portable `GpuTarget`, later than the
  /// artifact's own, whose kernels are loaded there, or 0
  LaterCapability,
  /// () -> the number of threads that run this kernel
  NumThreads,
  /// (bytes) -> new memory, for any thread. It lasts as long as the model if
  /// the initializer asks, and else for this call.
  Allocate,
  /// (bytes) -> memory of all threads, which lasts for this kernel
  SharedScratch,
  /// (count): waits until the tasks are done, of which `NextTask` has none
  /// left.
  /// That then hands out the next phase's.
  FinishPhase,
};

} // namespace qdqrt

#endif // QDQ_RUNTIME_ABI_H

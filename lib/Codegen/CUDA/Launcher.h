//===- Launcher.h - Host code that starts a kernel's variants ---*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_LAUNCHER_H
#define QDQ_LIB_CODEGEN_CUDA_LAUNCHER_H

#include "DeviceKernel.h"
#include "qdq/Codegen/IR/Prologue.h"
#include "qdq/Target/Target.h"

#include <map>

namespace mlir::qdq::cuda {

/// The host's module, and in it a `gpu.module` for each target.
class Modules {
public:
  Modules(ModuleOp host, const qdqrt::GpuTarget &portable);

  /// Creates it on first use.
  SymbolTable &getModule(const qdqrt::GpuTarget &target);
  void requireFloat8(const qdqrt::GpuTarget &target);

  SymbolTable host;
  const qdqrt::GpuTarget &portable;

private:
  std::map<const qdqrt::GpuTarget *, SymbolTable> modules;
};

/// The launch of one of a kernel's configurations.
struct Variant {
  /// The launch after this one that adds up the parts in its scratch.
  Variant getMerge(Index blocks, int64_t threads) const {
    Variant merge{"merge", nullptr, blocks, threads, numLanes};
    merge.scratchLength = scratchLength;
    merge.continuesLast = true;
    if (overlaps)
      merge.overlapOn(arch);
    return merge;
  }
  /// Does nothing for null.
  void overlapOn(const qdqrt::GpuTarget *target) {
    overlaps = target != nullptr;
    arch = overlaps ? target : arch;
  }

  StringRef name;
  /// It runs if this holds, and no earlier one ran. Null for always.
  Value condition;
  Index numBlocks;
  int64_t numThreads;
  int64_t numLanes;
  int64_t sharedBytes = 0;
  /// The target that it needs, if the portable one will not do.
  const qdqrt::GpuTarget *arch = nullptr;
  /// On one multiprocessor, which bounds the registers of a thread.
  int64_t leastResidentBlocks = 1;
  /// How many f32 its `scratch` has.
  std::optional<Index> scratchLength = std::nullopt;
  /// Whether it is a further launch of the last variant, and runs if that does.
  bool continuesLast = false;
  /// Whether it starts before the kernel ahead has ended, and waits by itself.
  bool overlaps = false;
  /// Builds what it does before that wait, which may only fill the cache.
  function_ref<void(DeviceKernel &)> prefetch = nullptr;
};

/// The target of a configuration's `overlaps_on`, or null.
inline const qdqrt::GpuTarget *findTarget(StringAttr name) {
  return name ? qdqrt::findGpuTarget(name.getValue()) : nullptr;
}

/// Builds the host's function for a kernel, which gets the kernel's arguments.
class Launcher final : public KernelBuilder {
public:
  /// `firstEqual` has, for each argument, the first one that always equals it.
  Launcher(kernel::FuncOp source, func::FuncOp function, Modules &modules,
           ArrayRef<unsigned> firstEqual);

  /// Says which stages the next variants run.
  void setStages(StageRange range) { stages = range; }
  /// `emit` builds the variant's body. It may return a size that the condition
  /// makes a multiple of the lanes, so that vector accesses are known aligned.
  LogicalResult add(const Variant &variant,
                    function_ref<Value(DeviceKernel &)> emit);
  /// Fails if some sizes would run no variant.
  LogicalResult finish();

private:
  /// Builds whether a variant runs. Null if it never does.
  Value claim(const Variant &variant);
  SmallVector<Value> mergeArguments(Block &entry, Value multiple,
                                    int64_t factor);

  kernel::FuncOp source;
  func::FuncOp function;
  Modules &modules;
  ArrayRef<unsigned> firstEqual;
  StageRange stages{0, 0};
  /// For each stage, whether no variant so far runs it.
  SmallVector<Value> isOpen;
  Value lastRuns;
};

/// Each adds the variant that a configuration describes.
LogicalResult addGemm(Launcher &launcher, kernel::FuncOp function,
                      kernel::GpuGemmAttr config);
LogicalResult addGemv(Launcher &launcher, kernel::FuncOp function,
                      kernel::GpuGemvAttr config);
LogicalResult addAttention(Launcher &launcher, kernel::FuncOp function,
                           kernel::GpuAttentionAttr config);
LogicalResult addRows(Launcher &launcher, kernel::FuncOp function,
                      kernel::GpuRowsAttr config);
LogicalResult addScatter(Launcher &launcher, kernel::FuncOp function,
                         kernel::GpuScatterAttr config);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_LAUNCHER_H

//===- Launcher.h - Host code that starts a kernel's variants ---*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_LAUNCHER_H
#define QDQ_LIB_CODEGEN_CUDA_LAUNCHER_H

#include "DeviceKernel.h"
#include "qdq/Target/Target.h"

#include <map>

namespace mlir::qdq::cuda {

/// The host's module, and in it a `gpu.module` for each target.
class Modules {
public:
  Modules(ModuleOp host, const qdqrt::GpuTarget &portable);

  /// Creates it on first use.
  SymbolTable &getModule(const qdqrt::GpuTarget &target);

  SymbolTable host;
  const qdqrt::GpuTarget &portable;

private:
  std::map<const qdqrt::GpuTarget *, SymbolTable> modules;
};

/// The launch of one of a kernel's configurations.
struct Variant {
  StringRef name;
  /// It runs if this holds, and no earlier one ran. Null for always.
  Value condition;
  Index numBlocks;
  int64_t numThreads;
  int64_t numLanes;
  int64_t sharedBytes = 0;
  /// The specific target that it needs, if any.
  const qdqrt::GpuTarget *specific = nullptr;
  /// On one multiprocessor, which bounds the registers of a thread.
  int64_t leastResidentBlocks = 1;
};

/// Builds the host's function for a kernel, which gets the kernel's arguments.
class Launcher final : public KernelBuilder {
public:
  /// `firstEqual` has, for each argument, the first one that always equals it.
  Launcher(kernel::FuncOp source, func::FuncOp function, Modules &modules,
           ArrayRef<unsigned> firstEqual);

  /// `emit` builds the variant's body. It may return a size that the condition
  /// makes a multiple of the lanes, so that vector accesses are known aligned.
  LogicalResult add(const Variant &variant,
                    function_ref<Value(DeviceKernel &)> emit);
  /// Fails if some sizes would run no variant.
  LogicalResult finish();

private:
  SmallVector<Value> mergeArguments(Block &entry, Value multiple,
                                    int64_t factor);

  kernel::FuncOp source;
  func::FuncOp function;
  Modules &modules;
  ArrayRef<unsigned> firstEqual;
  /// Whether no variant so far runs.
  Value isOpen;
};

/// Each adds the variant that a configuration describes.
LogicalResult addGemm(Launcher &launcher, kernel::MatmulOp op,
                      kernel::GpuGemmAttr config);
LogicalResult addGemv(Launcher &launcher, kernel::MatmulOp op,
                      kernel::GpuGemvAttr config);
LogicalResult addRows(Launcher &launcher, kernel::RowsOp op,
                      kernel::GpuRowsAttr config);
LogicalResult addScatter(Launcher &launcher, kernel::ScatterOp op,
                         kernel::GpuScatterAttr config);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_LAUNCHER_H

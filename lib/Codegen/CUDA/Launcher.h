//===- Launcher.h - Host code that starts a kernel's variants ---*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_LAUNCHER_H
#define QDQ_LIB_CODEGEN_CUDA_LAUNCHER_H

#include "DeviceKernel.h"

namespace mlir::qdq::cuda {

/// The modules that receive the kernels, and their host.
struct Modules {
  SymbolTable host, portable;
  /// For the kernels that run on compute capability 9.0 alone, if any are to.
  std::optional<SymbolTable> hopper;
};

struct Variant {
  StringRef name;
  /// It runs if this holds, and no earlier one ran. Null for always.
  Value condition;
  Index numBlocks;
  int64_t numThreads;
  int64_t numLanes;
  int64_t sharedBytes = 0;
  bool needsHopper = false;
  /// On one multiprocessor, which bounds the registers of a thread.
  int32_t leastResidentBlocks = 1;
};

/// Builds the host's function for a kernel, which gets the kernel's arguments.
class Launcher final : public KernelBuilder {
public:
  /// `firstEqual` has, for each argument, the first one that always equals it.
  Launcher(func::FuncOp source, func::FuncOp target, Modules &modules,
           ArrayRef<unsigned> firstEqual);

  /// `emit` builds the variant's body. It may return a size that the condition
  /// makes a multiple of the lanes, so that vector accesses are known aligned.
  void add(const Variant &variant, function_ref<Value(DeviceKernel &)> emit);

private:
  SmallVector<Value> mergeArguments(Block &entry, Value multiple,
                                    int64_t factor);

  func::FuncOp source, target;
  Modules &modules;
  ArrayRef<unsigned> firstEqual;
  /// Whether no variant so far runs.
  Value isOpen;
};

/// Add the variants of each kind of kernel.
void emitRowKernel(Launcher &launcher);
void emitScatterKernel(Launcher &launcher, const ScatterNest &nest);
void emitContractionKernel(Launcher &launcher, const TiledContraction &loops);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_LAUNCHER_H

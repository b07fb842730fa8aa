//===- NativeCode.h - From kernels to a shared library ----------*- C++ -*-===//

#ifndef QDQ_CODEGEN_HOST_NATIVECODE_H
#define QDQ_CODEGEN_HOST_NATIVECODE_H

#include "qdq/Runtime/Files.h"
#include "qdq/Target/Target.h"

#include "mlir/IR/BuiltinOps.h"

#include <future>

namespace mlir::qdq::host {

/// Starts to compile a module in the LLVM dialect to an object file for
/// `target`, on another thread. It needs the module no longer once this
/// returns. Only `entryPoints` and the kernels are visible.
FailureOr<std::future<std::string>>
startCompiling(ModuleOp module, const qdqrt::CpuTarget &target,
               ArrayRef<std::string> entryPoints);

/// Links an object file in process.
FailureOr<qdqrt::Bytes> linkSharedLibrary(Location loc, StringRef object,
                                          qdqrt::Architecture architecture);

} // namespace mlir::qdq::host

#endif // QDQ_CODEGEN_HOST_NATIVECODE_H

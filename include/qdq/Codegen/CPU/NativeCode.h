//===- NativeCode.h - From kernels to a shared library ----------*- C++ -*-===//

#ifndef QDQ_CODEGEN_CPU_NATIVECODE_H
#define QDQ_CODEGEN_CPU_NATIVECODE_H

#include "qdq/Runtime/Files.h"
#include "qdq/Runtime/InstructionSet.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::qdq::cpu {

/// Optimizes a module in the LLVM dialect for `isa`, and links it in process.
/// The library exports only `entryPoints`.
FailureOr<qdqrt::Bytes> emitSharedLibrary(ModuleOp module,
                                          qdqrt::InstructionSet isa,
                                          ArrayRef<std::string> entryPoints);

} // namespace mlir::qdq::cpu

#endif // QDQ_CODEGEN_CPU_NATIVECODE_H

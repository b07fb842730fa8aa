/*===- Dialect.h - QDQ in a host that uses MLIR's C API -----------*- C -*-===*\
|*                                                                            *|
|* Passes are added by name, with `mlirOpPassManagerAddPipeline`.             *|
|*                                                                            *|
\*===----------------------------------------------------------------------===*/

#ifndef QDQ_C_DIALECT_H
#define QDQ_C_DIALECT_H

#include "mlir-c/IR.h"
#include "qdq-c/Compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(QDQ, qdq);

/// Adds QDQ's dialects and roles, and the upstream dialects that it reads.
void qdqRegisterDialects(MlirDialectRegistry registry);
/// Registers QDQ's passes and pipelines. Calls after the first do nothing.
void qdqRegisterPasses(void);

bool qdqAttributeIsADevice(MlirAttribute attribute);
/// `name` is `cpu`, `cuda`, `cuda:N` or `meta`. For another, the result is
/// null.
MlirAttribute qdqDeviceAttrGet(MlirContext context, MlirStringRef name);

bool qdqAttributeIsAFormat(MlirAttribute attribute);
/// `name` is as in a recipe, such as `int8`. For an unknown one, the result is
/// null and an error is emitted at `location`.
MlirAttribute qdqFormatAttrGet(MlirLocation location, MlirStringRef name);

/// Like `qdqCompilerCreateWithOptions`, from a copy of `module`. The `weights`
/// are those of its globals without a value, and have to outlast the compiler.
/// `options` may be null.
QdqError *qdqCompilerCreateFromModule(MlirModule module,
                                      const QdqTensor *weights,
                                      size_t numWeights,
                                      const QdqCompilerOptions *options,
                                      QdqStringCallback warn, void *userData,
                                      QdqCompiler **compiler);

#ifdef __cplusplus
}
#endif

#endif // QDQ_C_DIALECT_H

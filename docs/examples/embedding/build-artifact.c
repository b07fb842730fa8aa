// Quantizes a module of MLIR's C API, and writes it as an artifact.

#include "mlir-c/Pass.h"
#include "qdq-c/Dialect.h"

#include <stdio.h>
#include <stdlib.h>

static const char kSource[] =
    "qdq.global @fc.weight : tensor<2x1xf32>\n"
    "func.func @main(%x: tensor<1x2xf32> {qdq.name = \"x\"}) -> "
    "tensor<1x1xf32> {\n"
    "  %w = qdq.load @fc.weight : tensor<2x1xf32>\n"
    "  %0 = arith.constant dense<0.0> : tensor<1x1xf32>\n"
    "  %y = linalg.matmul ins(%x, %w : tensor<1x2xf32>, tensor<2x1xf32>)\n"
    "      outs(%0 : tensor<1x1xf32>) -> tensor<1x1xf32>\n"
    "  return %y : tensor<1x1xf32>\n"
    "}";

static void check(QdqError *error) {
  if (!error)
    return;
  fprintf(stderr, "error: %s\n", qdqErrorGetMessage(error));
  exit(1);
}

static void print(MlirStringRef text, void *file) {
  fwrite(text.data, 1, text.length, file);
}

int main(int argc, char **argv) {
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  qdqRegisterDialects(registry);
  qdqRegisterPasses();
  MlirContext context = mlirContextCreateWithRegistry(registry, false);
  mlirDialectRegistryDestroy(registry);
  MlirModule module =
      mlirModuleCreateParse(context, mlirStringRefCreateFromCString(kSource));

  MlirAttribute device =
      qdqDeviceAttrGet(context, mlirStringRefCreateFromCString("cuda:1"));
  MlirAttribute format = qdqFormatAttrGet(
      mlirLocationUnknownGet(context), mlirStringRefCreateFromCString("int4"));
  if (!qdqAttributeIsADevice(device) || !qdqAttributeIsAFormat(format))
    return 1;
  mlirAttributePrint(device, print, stdout);
  mlirAttributePrint(format, print, stdout);

  MlirPassManager passes = mlirPassManagerCreate(context);
  MlirStringRef pipeline = mlirStringRefCreateFromCString(
      "qdq-insert-fake-quant{recipe=w8a8-dynamic}");
  if (mlirLogicalResultIsFailure(mlirOpPassManagerAddPipeline(
          mlirPassManagerGetAsOpPassManager(passes), pipeline, print,
          stderr)) ||
      mlirLogicalResultIsFailure(
          mlirPassManagerRunOnOp(passes, mlirModuleGetOperation(module))))
    return 1;

  float values[] = {127.5F, 3};
  QdqTensor weight = {"fc.weight", QdqDTypeF32, 2, (int64_t[]){2, 1}, values};
  QdqCompiler *compiler = NULL;
  QdqArtifact *artifact = NULL;
  check(qdqCompilerCreateFromModule(module, &weight, 1, NULL, NULL, NULL,
                                    &compiler));
  check(qdqCompilerFinish(compiler, NULL, &artifact));
  check(qdqArtifactWrite(artifact, argc > 1 ? argv[1] : "model.qdq"));

  qdqArtifactDestroy(artifact);
  qdqCompilerDestroy(compiler);
  mlirPassManagerDestroy(passes);
  mlirModuleDestroy(module);
  mlirContextDestroy(context);
}

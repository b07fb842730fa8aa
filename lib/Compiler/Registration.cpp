//===- Registration.cpp - Everything that QDQ adds to MLIR ----------------===//

#include "qdq/Compiler/Registration.h"
#include "qdq/Calibration/Passes.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Host/HostDialect.h"
#include "qdq/Codegen/Pipelines.h"
#include "qdq/Compiler/Passes.h"
#include "qdq/Conversion/Passes.h"
#include "qdq/Dialect/Aten/Aten.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"

using namespace mlir;

void qdq::registerDialects(DialectRegistry &registry) {
  registry.insert<QDQDialect, aten::AtenDialect, kernel::KernelDialect,
                  host::HostDialect, cpu::CPUDialect, affine::AffineDialect,
                  arith::ArithDialect, cf::ControlFlowDialect,
                  func::FuncDialect, linalg::LinalgDialect, math::MathDialect,
                  ml_program::MLProgramDialect, quant::QuantDialect,
                  scf::SCFDialect, tensor::TensorDialect, tosa::TosaDialect>();
  registerRoles(registry);
  cuda::registerExtensions(registry);
  func::registerInlinerExtension(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

void qdq::registerPasses() {
  registerQDQTransformsPasses();
  registerQDQCalibrationPasses();
  registerQDQCompilerPasses();
  registerQDQConversionPasses();
  registerCodegenPasses();
}

//===- KernelDialect.cpp - The dialect, and its attributes on other ops ---===//

#include "qdq/Codegen/IR/Kernel.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::kernel;

#include "qdq/Codegen/IR/KernelDialect.cpp.inc"
#include "qdq/Codegen/IR/KernelInterfaces.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "qdq/Codegen/IR/KernelConfigs.cpp.inc"

#define GET_OP_CLASSES
#include "qdq/Codegen/IR/KernelOps.cpp.inc"

void KernelDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "qdq/Codegen/IR/KernelConfigs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "qdq/Codegen/IR/KernelOps.cpp.inc"
      >();
}

LogicalResult KernelDialect::verifyOperationAttribute(Operation *op,
                                                      NamedAttribute named) {
  StringRef name = named.getName();
  Attribute value = named.getValue();
  auto require = [&](bool holds, StringRef what) -> LogicalResult {
    return holds ? success()
                 : op->emitOpError() << "has '" << name << "', which " << what;
  };
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (name == kGPUAttrName) {
    auto device = dyn_cast<DeviceAttr>(value);
    return require(device && device.getKind() == DeviceKind::CUDA,
                   "has to be a CUDA device");
  }
  if (name == kLoopsAttrName) {
    auto loops = dyn_cast<DenseI64ArrayAttr>(value);
    return require(generic && loops && generic.getNumResults() == 1 &&
                       loops.size() == generic.getNumLoops(),
                   "needs an entry for each loop of a generic op");
  }
  if (name == kBodyAttrName) {
    auto function = dyn_cast<func::FuncOp>(op);
    return require(
        function && function.isPrivate() && function.getBody().hasOneBlock() &&
            function.getArgumentTypes().take_back(function.getNumResults()) ==
                function.getResultTypes(),
        "is for a private function of one block, whose last "
        "arguments have the types of its results");
  }
  if (name == kIndependentSamplesAttrName)
    return require(isa<FunctionOpInterface>(op) && isa<UnitAttr>(value),
                   "is a unit attribute of functions");
  if (name == kFlagsAttrName)
    return require(generic && generic.getNumDpsInputs() > 0 &&
                       generic.getNumResults() == 1 &&
                       getElementTypeOrSelf(op->getResult(0)).isInteger(1) &&
                       isa_and_present<arith::OrIOp>(matchCombiner(generic)),
                   "is for a generic op that is an 'or' of truth values");
  if (name == kUniformAttrName)
    return require(generic && generic.getNumResults() == 1 &&
                       matchCombiner(generic),
                   "is for a generic op that is a reduction");
  if (name == kAppendsAttrName) {
    auto axis = dyn_cast<IntegerAttr>(value);
    auto type = generic && generic.getNumResults() == 1
                    ? dyn_cast<RankedTensorType>(op->getResult(0).getType())
                    : nullptr;
    return require(type && axis && axis.getValue().ult(type.getRank()) &&
                       type.isDynamicDim(axis.getValue().getZExtValue()),
                   "has to be a dynamic axis of a generic op's result");
  }
  if (name == kRaggedAttrName)
    return require((generic || isa<MatmulOp>(op)) && isa<UnitAttr>(value),
                   "is a unit attribute of matmuls");
  if (llvm::is_contained({kStoredAttrName, kRepacksAttrName,
                          kDequantizesAttrName, kFragmentsAttrName},
                         name))
    return require(generic && isa<UnitAttr>(value),
                   "is a unit attribute of generic ops");
  return require(false, "the dialect does not define");
}

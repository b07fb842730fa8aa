//===- CPUDialect.cpp - Instructions of the CPU's kernels -----------------===//

#include "qdq/Codegen/CPU/CPUDialect.h"
#include "PanelLayout.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

#include "qdq/Codegen/CPU/CPUDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "qdq/Codegen/CPU/CPUAttrs.cpp.inc"

#define GET_OP_CLASSES
#include "qdq/Codegen/CPU/CPUOps.cpp.inc"

void CPUDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "qdq/Codegen/CPU/CPUAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "qdq/Codegen/CPU/CPUOps.cpp.inc"
      >();
}

LogicalResult DotOp::verify() {
  auto countBits = [](VectorType type) {
    return type.getNumElements() * type.getElementTypeBitWidth();
  };
  // (C1)
  if (countBits(getLhs().getType()) != countBits(getType()))
    return emitOpError() << "needs factors of " << countBits(getType())
                         << " bits, but has " << getLhs().getType();
  return success();
}

int64_t PackedAttr::countBytes(RankedTensorType type) const {
  // One memory plan serves all targets.
  ArrayRef<int64_t> shape = type.getShape();
  int64_t panelBytes = 0;
  for (const qdqrt::CpuTarget &target : qdqrt::getCpuTargets())
    panelBytes = std::max(
        panelBytes,
        PanelLayout(target, getOperands(type)).getPanelBytes(shape.back()));
  return panelBytes *
         llvm::divideCeilSigned(shape[shape.size() - 2], kPanelColumns) *
         llvm::product_of(shape.drop_back(2));
}

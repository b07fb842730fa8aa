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
  VectorType type = getLhs().getType();
  bool isBytes = type.getElementType().isInteger(8);
  auto hasPerLane = [&](int64_t count) {
    return type.getNumElements() == count * getType().getNumElements();
  };
  // (C1)
  if (!hasPerLane(2) && !(isBytes && (hasPerLane(4) || hasPerLane(8))))
    return emitOpError() << "needs " << (isBytes ? "2, 4 or 8" : "2")
                         << " factors for each sum, but has " << type;
  // (C2)
  if (getIsUnsigned() && !isBytes)
    return emitOpError("takes only bytes as unsigned");
  return success();
}

LogicalResult TileDotOp::verify() {
  // (C1)
  if (getSums() == getLhs() || getSums() == getRhs() || getLhs() == getRhs())
    return emitOpError("needs three different tiles");
  return success();
}

int64_t PackedAttr::countBytes(RankedTensorType type) const {
  // One memory plan serves all targets.
  ArrayRef<int64_t> shape = type.getShape();
  int64_t panelBytes = 0;
  for (const qdqrt::CpuTarget &target : qdqrt::getCpuTargets())
    panelBytes = std::max(
        panelBytes, PanelLayout(target, type).getPanelBytes(shape.back()));
  return panelBytes *
         llvm::divideCeilSigned(shape[shape.size() - 2], kPanelColumns) *
         llvm::product_of(shape.drop_back(2));
}

//===- CPUDialect.cpp - Ops between kernels and LLVM ----------------------===//

#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Runtime/ABI.h"
#include "qdq/Utils/Sizes.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

#include "qdq/Codegen/CPU/CPUDialect.cpp.inc"
#include "qdq/Codegen/CPU/CPUEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "qdq/Codegen/CPU/CPUAttrs.cpp.inc"

#define GET_OP_CLASSES
#include "qdq/Codegen/CPU/CPUOps.cpp.inc"

static_assert(getMaxEnumValForService() ==
              llvm::to_underlying(qdqrt::ServiceId::HasBFloatDot));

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

LogicalResult ServiceOp::verifySymbolUses(SymbolTableCollection &symbols) {
  // (C1)
  FlatSymbolRefAttr symbol = getSymbolAttr();
  if (symbol && !symbols.lookupNearestSymbolFrom(*this, symbol))
    return emitOpError() << "refers to " << symbol << ", which is not defined";
  return success();
}

MemRefType cpu::getBytesType(MLIRContext *context) {
  return MemRefType::get({ShapedType::kDynamic}, IntegerType::get(context, 8));
}

Value cpu::callService(ImplicitLocOpBuilder &b, Service service, Type type,
                       ValueRange words, FlatSymbolRefAttr symbol) {
  return ServiceOp::create(b, type, service, symbol, words).getResult();
}

Value cpu::buildDeviceNumber(ImplicitLocOpBuilder &b, DeviceAttr gpu) {
  return buildIndex(b, gpu ? int64_t{gpu.getOrdinal()} : qdqrt::kHost);
}

//===- HostDialect.cpp - Calls of the runtime -----------------------------===//

#include "qdq/Codegen/Host/HostDialect.h"
#include "qdq/Builders/Sizes.h"
#include "qdq/Runtime/ABI.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::host;

#include "qdq/Codegen/Host/HostDialect.cpp.inc"
#include "qdq/Codegen/Host/HostEnums.cpp.inc"

#define GET_OP_CLASSES
#include "qdq/Codegen/Host/HostOps.cpp.inc"

static_assert(getMaxEnumValForService() ==
              llvm::to_underlying(qdqrt::ServiceId::FinishPhase));

void HostDialect::initialize() { addOperations<ServiceOp>(); }

LogicalResult ServiceOp::verifySymbolUses(SymbolTableCollection &symbols) {
  // (C1)
  FlatSymbolRefAttr symbol = getSymbolAttr();
  if (symbol && !symbols.lookupNearestSymbolFrom(*this, symbol))
    return emitOpError() << "refers to " << symbol << ", which is not defined";
  return success();
}

MemRefType host::getBytesType(MLIRContext *context) {
  return MemRefType::get({ShapedType::kDynamic}, IntegerType::get(context, 8));
}

Value host::callService(ImplicitLocOpBuilder &b, Service service, Type type,
                        ValueRange words, FlatSymbolRefAttr symbol) {
  return ServiceOp::create(b, type, service, symbol, words).getResult();
}

Value host::buildDeviceNumber(ImplicitLocOpBuilder &b, DeviceAttr gpu) {
  return buildIndex(b, gpu ? int64_t{gpu.getOrdinal()} : qdqrt::kHost);
}

//===- Dialect.cpp - QDQ in a host that uses MLIR's C API -----------------===//

#include "qdq-c/Dialect.h"
#include "qdq/Compiler/Registration.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Registration.h"

#include <mutex>

using namespace mlir;
using namespace mlir::qdq;

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(QDQ, qdq, QDQDialect)

void qdqRegisterDialects(MlirDialectRegistry registry) {
  registerDialects(*unwrap(registry));
}

void qdqRegisterPasses() {
  static std::once_flag once;
  std::call_once(once, registerPasses);
}

bool qdqAttributeIsADevice(MlirAttribute attribute) {
  return isa<DeviceAttr>(unwrap(attribute));
}

MlirAttribute qdqDeviceAttrGet(MlirContext context, MlirStringRef name) {
  unwrap(context)->loadDialect<QDQDialect>();
  return wrap(DeviceAttr::fromString(unwrap(context), unwrap(name)));
}

bool qdqAttributeIsAFormat(MlirAttribute attribute) {
  return isa<FormatAttr>(unwrap(attribute));
}

MlirAttribute qdqFormatAttrGet(MlirLocation location, MlirStringRef name) {
  unwrap(location).getContext()->loadDialect<QDQDialect>();
  return wrap(lookupFormat(unwrap(name), unwrap(location)));
}

//===- DeviceAttr.cpp - Syntax and rules of #qdq.device -------------------===//

#include "qdq/Dialect/QDQ/IR/QDQ.h"

using namespace mlir;
using namespace mlir::qdq;

LogicalResult DeviceAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 DeviceKind kind, unsigned ordinal) {
  // (C1)
  if (kind != DeviceKind::CUDA && ordinal != 0)
    return emitError() << "only 'cuda' has an ordinal, but got "
                       << stringifyDeviceKind(kind) << ":" << ordinal;
  return success();
}

std::string DeviceAttr::str() const {
  std::string text = stringifyDeviceKind(getKind()).str();
  if (getKind() == DeviceKind::CUDA)
    text += ":" + std::to_string(getOrdinal());
  return text;
}

DeviceAttr DeviceAttr::fromString(MLIRContext *context, StringRef text) {
  auto [name, number] = text.split(':');
  std::optional<DeviceKind> kind = symbolizeDeviceKind(name.lower());
  unsigned ordinal = 0;
  if (!kind || (text.contains(':') && number.getAsInteger(10, ordinal)) ||
      !llvm::isUInt<31>(ordinal) || (kind != DeviceKind::CUDA && ordinal != 0))
    return nullptr;
  return get(context, *kind, ordinal);
}

Attribute DeviceAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseLess() || parser.parseKeyword(&name))
    return {};
  std::optional<DeviceKind> kind = symbolizeDeviceKind(name);
  if (!kind) {
    parser.emitError(loc) << "unknown device '" << name
                          << "'; expected cpu, cuda:N or meta";
    return {};
  }
  int32_t ordinal = 0;
  if (succeeded(parser.parseOptionalColon())) {
    if (parser.parseInteger(ordinal))
      return {};
  } else if (kind == DeviceKind::CUDA) {
    ordinal = -1;
  }
  if (ordinal < 0) {
    parser.emitError(loc) << "expected an ordinal from 0, as in cuda:0";
    return {};
  }
  if (parser.parseGreater())
    return {};
  return parser.getChecked<DeviceAttr>(loc, parser.getContext(), *kind,
                                       static_cast<unsigned>(ordinal));
}

void DeviceAttr::print(AsmPrinter &printer) const {
  printer << '<' << str() << '>';
}

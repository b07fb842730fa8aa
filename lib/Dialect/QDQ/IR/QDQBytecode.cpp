//===- QDQBytecode.cpp - Versioned bytecode of the qdq dialect ------------===//
//
// Released bytecode must open in every later release. A change to an op or an
// attribute raises kVersion and upgrades old IR in `upgradeFromVersion`; a
// changed attribute takes a new code, and the reader keeps the old one. An
// attribute without a code is stored as its text, so that syntax has to stay.
//
//===----------------------------------------------------------------------===//

#include "QDQBytecode.h"
#include "qdq/Dialect/QDQ/IR/Generation.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;

static constexpr uint64_t kVersion = 5;

namespace {
enum AttributeCode : uint8_t { Device = 0, IntFormat = 1 };

struct QDQVersion : DialectVersion {
  explicit QDQVersion(uint64_t number) : number(number) {}
  uint64_t number;
};
} // namespace

static LogicalResult readField(DialectBytecodeReader &reader, unsigned &field) {
  uint64_t value = 0;
  if (failed(reader.readVarInt(value)))
    return failure();
  if (!llvm::isUInt<31>(value))
    return reader.emitError() << "attribute field is out of range: " << value;
  field = value;
  return success();
}

Attribute
QDQBytecodeInterface::readAttribute(DialectBytecodeReader &reader) const {
  unsigned code = 0, first = 0, second = 0;
  if (failed(readField(reader, code)) || failed(readField(reader, first)) ||
      failed(readField(reader, second)))
    return {};
  auto emitError = [&] { return reader.emitError(); };
  if (code == IntFormat)
    return IntFormatAttr::getChecked(emitError, getContext(), first,
                                     second != 0);
  if (std::optional<DeviceKind> kind = symbolizeDeviceKind(first);
      kind && code == Device)
    return DeviceAttr::getChecked(emitError, getContext(), *kind, second);
  emitError() << "unknown qdq attribute with code " << code;
  return {};
}

LogicalResult
QDQBytecodeInterface::writeAttribute(Attribute attribute,
                                     DialectBytecodeWriter &writer) const {
  auto write = [&](AttributeCode code, uint64_t first, uint64_t second) {
    writer.writeVarInt(code);
    writer.writeVarInt(first);
    writer.writeVarInt(second);
    return success();
  };
  return TypeSwitch<Attribute, LogicalResult>(attribute)
      .Case([&](DeviceAttr device) {
        return write(Device, llvm::to_underlying(device.getKind()),
                     device.getOrdinal());
      })
      .Case([&](IntFormatAttr format) {
        return write(IntFormat, format.getWidth(), format.getIsUnsigned());
      })
      .Default(failure());
}

std::unique_ptr<DialectVersion>
QDQBytecodeInterface::readVersion(DialectBytecodeReader &reader) const {
  uint64_t number = 0;
  if (failed(reader.readVarInt(number)))
    return nullptr;
  if (number > kVersion) {
    reader.emitError() << "the bytecode has version " << number
                       << " of the qdq dialect, but this release reads up to "
                       << kVersion;
    return nullptr;
  }
  return std::make_unique<QDQVersion>(number);
}

void QDQBytecodeInterface::writeVersion(DialectBytecodeWriter &writer) const {
  writer.writeVarInt(kVersion);
}

LogicalResult
QDQBytecodeInterface::upgradeFromVersion(Operation *root,
                                         const DialectVersion &version) const {
  constexpr uint64_t kFirstVersionWithState = 5;
  if (static_cast<const QDQVersion &>(version).number < kFirstVersionWithState)
    root->walk(
        [](FunctionOpInterface function) { declareGenerationStep(function); });
  return success();
}

LogicalResult ChooseParamsOp::readProperties(DialectBytecodeReader &reader,
                                             OperationState &state) {
  constexpr uint64_t kFirstVersionWithSearch = 4;
  auto &properties = state.getOrAddProperties<Properties>();
  if (failed(reader.readOptionalAttribute(properties.block)) ||
      failed(reader.readAttribute(properties.format)) ||
      failed(reader.readOptionalAttribute(properties.symmetric)))
    return failure();
  const DialectVersion *version =
      reader.getDialectVersion<QDQDialect>().value_or(nullptr);
  if (!version || static_cast<const QDQVersion *>(version)->number <
                      kFirstVersionWithSearch)
    return success();
  return reader.readOptionalAttribute(properties.search);
}

void ChooseParamsOp::writeProperties(DialectBytecodeWriter &writer) {
  writer.writeOptionalAttribute(getBlockAttr());
  writer.writeAttribute(getFormat());
  writer.writeOptionalAttribute(getSymmetricAttr());
  writer.writeOptionalAttribute(getSearchAttr());
}

//===- QDQBytecode.h - Versioned bytecode of the qdq dialect ----*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_IR_QDQBYTECODE_H
#define QDQ_LIB_DIALECT_QDQ_IR_QDQBYTECODE_H

#include "mlir/Bytecode/BytecodeImplementation.h"

namespace mlir::qdq {

struct QDQBytecodeInterface : BytecodeDialectInterface {
  explicit QDQBytecodeInterface(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  Attribute readAttribute(DialectBytecodeReader &reader) const override;
  LogicalResult writeAttribute(Attribute attribute,
                               DialectBytecodeWriter &writer) const override;
  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const override;
  void writeVersion(DialectBytecodeWriter &writer) const override;
  LogicalResult
  upgradeFromVersion(Operation *root,
                     const DialectVersion &version) const override;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_IR_QDQBYTECODE_H

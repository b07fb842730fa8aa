//===- GlobalMemory.h - Memory that outlasts a call -------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_HOST_GLOBALMEMORY_H
#define QDQ_LIB_CODEGEN_HOST_GLOBALMEMORY_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::qdq::host {

/// Finds the bytes of constants and globals. Weights and hoisted results come
/// from the runtime; what has a value in the IR lives in the library.
class GlobalMemory {
public:
  explicit GlobalMemory(ModuleOp module);

  /// Null after an error.
  Value getConstant(ImplicitLocOpBuilder &b, Attribute value);
  /// `tensor` is a value of the global's type.
  Value getGlobal(ImplicitLocOpBuilder &b, SymbolRefAttr name, Value tensor);
  /// Whether the global has a value that functions go on to change.
  bool isState(SymbolRefAttr name) const;
  /// The position among the module's fallbacks, or nothing for another callee.
  std::optional<int64_t> findFallback(func::CallOp call) const;

private:
  Value getData(ImplicitLocOpBuilder &b, Attribute key, Attribute value);

  SymbolTable symbols;
  /// Weights, buffers and fallbacks each count from 0, in the module's order.
  DenseMap<Operation *, int64_t> positions;
  DenseMap<Attribute, memref::GlobalOp> data;
};

} // namespace mlir::qdq::host

#endif // QDQ_LIB_CODEGEN_HOST_GLOBALMEMORY_H

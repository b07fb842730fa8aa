//===- ServiceTable.h - Calls of the runtime, as data -----------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_HOST_SERVICETABLE_H
#define QDQ_LIB_CODEGEN_HOST_SERVICETABLE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/SymbolTable.h"

namespace mlir::qdq::host {

/// A list of calls that one generated loop makes. A model has thousands, which
/// as straight code would take LLVM longer than all of its kernels.
///
/// Words that vary, and results, are in an array of slots.
class ServiceTable {
public:
  /// Takes the result of a call that has none.
  static constexpr int32_t kSpareSlot = 0;

  /// The word that is in a slot.
  static int32_t encodeSlot(int32_t slot) { return 2 * slot + 1; }
  /// Nothing for a number that needs a slot.
  static std::optional<int32_t> encodeConstant(int64_t value);

  /// Adds the loop to the module of `symbols`.
  static func::FuncOp defineRunner(SymbolTable &symbols);

  bool empty() const { return entries.empty(); }
  void append(int32_t service, int32_t resultSlot, ArrayRef<int32_t> words);

  /// Emits the calls so far, and empties the table. `words` is an array with
  /// room for those of any call.
  void flush(ImplicitLocOpBuilder &b, SymbolTable &symbols, func::FuncOp runner,
             Value worker, Value slots, Value words);

private:
  /// For each call: its service, its result's slot, the number of its words,
  /// and those.
  SmallVector<int32_t> entries;
  int32_t numCalls = 0;
};

/// Calls a service by its number, an `i32`, through the table of `worker`.
Value emitServiceCall(ImplicitLocOpBuilder &b, Value worker, Value service,
                      Value words);

} // namespace mlir::qdq::host

#endif // QDQ_LIB_CODEGEN_HOST_SERVICETABLE_H

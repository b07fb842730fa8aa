//===- Routines.h - Functions that kernels share ----------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_ROUTINES_H
#define QDQ_LIB_CODEGEN_CPU_ROUTINES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

namespace mlir::qdq::cpu {

/// Defines each function once for a module, when it is first called.
class Routines {
public:
  explicit Routines(SymbolTable &symbols) : symbols(symbols) {}

  /// `variant` has all that `fill` depends on, beside the types of the
  /// arguments. That gets the empty block of a new function.
  void call(ImplicitLocOpBuilder &b, const Twine &name,
            ArrayRef<int64_t> variant, ValueRange arguments,
            function_ref<void(Block &)> fill);

private:
  SymbolTable &symbols;
  std::map<std::tuple<std::string, std::vector<int64_t>, const void *>,
           func::FuncOp>
      functions;
};

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_ROUTINES_H

//===- ReplaceEach.h - Lowers all ops of one kind ---------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_REPLACEEACH_H
#define QDQ_LIB_CODEGEN_CPU_REPLACEEACH_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Builders.h"

namespace mlir::qdq::cpu {

/// Replaces each op under `root` by what `emit` builds, unless that is null.
template <typename OpTy, typename... Arguments>
void replaceEach(Operation *root,
                 Value (*emit)(ImplicitLocOpBuilder &, OpTy,
                               const Arguments &...),
                 const Arguments &...arguments) {
  root->walk([&](OpTy op) {
    ImplicitLocOpBuilder b(op.getLoc(), op);
    if (Value result = emit(b, op, arguments...)) {
      op.replaceAllUsesWith(result);
      op.erase();
    }
  });
}

/// For an instruction whose result has `type`.
inline Value callIntrinsic(ImplicitLocOpBuilder &b, Type type, StringRef name,
                           ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(b, type, b.getStringAttr(name), operands)
      .getResult(0);
}

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_REPLACEEACH_H

//===- Session.h - A context, and what it reported --------------*- C++ -*-===//

#ifndef QDQ_COMPILER_SESSION_H
#define QDQ_COMPILER_SESSION_H

#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/MLIRContext.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qdq {

/// A context with all that QDQ needs, for a front end. Each distinct diagnostic
/// is reported once, as text that names the module and the source line.
class Session {
public:
  using Reporter = std::function<void(DiagnosticSeverity, StringRef)>;

  explicit Session(Reporter report);
  /// Reports to standard error, under the name of a tool.
  explicit Session(StringRef toolName);

  MLIRContext *getContext() { return &context; }

private:
  MLIRContext context;
  llvm::StringSet<> warnings;
};

} // namespace mlir::qdq

#endif // QDQ_COMPILER_SESSION_H

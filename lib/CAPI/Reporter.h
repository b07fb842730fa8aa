//===- Reporter.h - Diagnostics as errors of the C API ----------*- C++ -*-===//

#ifndef QDQ_LIB_CAPI_REPORTER_H
#define QDQ_LIB_CAPI_REPORTER_H

#include "qdq-c/Compiler.h"
#include "qdq/Compiler/Session.h"
#include "qdq/Runtime/Error.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::qdq {

/// A session that collects its errors, and passes warnings on.
struct Reporter {
  explicit Reporter(QdqStringCallback warn = nullptr, void *userData = nullptr)
      : session([this, warn, userData](DiagnosticSeverity severity,
                                       StringRef text) {
          if (severity == DiagnosticSeverity::Error)
            errors.insert(text.str());
          else if (warn)
            warn(text.data(), text.size(), userData);
        }) {}

  /// Throws the errors that were reported for a failure.
  void check(LogicalResult result) {
    if (failed(result))
      qdqrt::fail(llvm::join(errors.takeVector(), "\n"));
  }

  Location getLoc() { return UnknownLoc::get(session.getContext()); }

  /// Each once, though every variant of a function has it.
  llvm::SetVector<std::string, std::vector<std::string>, llvm::StringSet<>>
      errors;
  Session session;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_CAPI_REPORTER_H

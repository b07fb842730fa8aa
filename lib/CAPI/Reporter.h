//===- Reporter.h - Diagnostics as errors of the C API ----------*- C++ -*-===//

#ifndef QDQ_LIB_CAPI_REPORTER_H
#define QDQ_LIB_CAPI_REPORTER_H

#include "Wrap.h"
#include "qdq-c/Compiler.h"
#include "qdq/Compiler/Session.h"
#include "qdq/Import/Importer.h"
#include "qdq/Runtime/Error.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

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

  Program import(ArrayRef<QdqExportedProgram> programs) {
    if (programs.empty())
      qdqrt::fail("there is no program to compile");
    std::vector<ExportedProgram> sources;
    for (const QdqExportedProgram &each : programs)
      sources.push_back({each.json,
                         qdqrt::unwrap(each.tensors, each.numTensors),
                         each.hasExactRanges});
    FailureOr<Program> program = importPrograms(sources, getLoc());
    check(program);
    return std::move(*program);
  }

  Location getLoc() { return UnknownLoc::get(session.getContext()); }

  /// Each once, though every variant of a function has it.
  llvm::SetVector<std::string, std::vector<std::string>, llvm::StringSet<>>
      errors;
  Session session;
};

inline void printJson(const llvm::json::Value &value, QdqStringCallback print,
                      void *userData) {
  std::string text = llvm::formatv("{0}", value);
  print(text.data(), text.size(), userData);
}

} // namespace mlir::qdq

#endif // QDQ_LIB_CAPI_REPORTER_H

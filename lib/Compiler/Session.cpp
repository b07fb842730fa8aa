//===- Session.cpp - A context, and what it reported ----------------------===//

#include "qdq/Compiler/Session.h"
#include "qdq/Compiler/Registration.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::qdq;

static std::string format(const Diagnostic &diagnostic) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  Location loc = diagnostic.getLocation();
  if (auto place = loc->findInstanceOf<FileLineColLoc>()) {
    stream << place.getFilename().getValue();
    if (place.getLine() != 0)
      stream << ':' << place.getLine();
    stream << ": ";
  }
  std::string message = diagnostic.str();
  std::string module = ("module '" + getModulePath(loc) + "'").str();
  stream << message;
  if (!getModulePath(loc).empty() && !StringRef(message).contains(module))
    stream << " (in " << module << ")";
  for (const Diagnostic &note : diagnostic.getNotes())
    stream << "\n  note: "
           << (note.getLocation() == loc ? note.str() : format(note));
  return text;
}

Session::Session(Reporter report) : context(MLIRContext::Threading::DISABLED) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  // A model is lowered for calibration and again for the artifact.
  context.getDiagEngine().registerHandler(
      [this, report = std::move(report)](Diagnostic &diagnostic) {
        std::string text = format(diagnostic);
        if (diagnostic.getSeverity() == DiagnosticSeverity::Error ||
            warnings.insert(text).second)
          report(diagnostic.getSeverity(), text);
      });
}

Session::Session(StringRef toolName)
    : Session([=](DiagnosticSeverity severity, StringRef text) {
        (severity == DiagnosticSeverity::Error
             ? llvm::WithColor::error(llvm::errs(), toolName)
             : llvm::WithColor::warning(llvm::errs(), toolName))
            << text << '\n';
      }) {}

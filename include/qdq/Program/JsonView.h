//===- JsonView.h - Reading JSON that may be malformed ----------*- C++ -*-===//

#ifndef QDQ_PROGRAM_JSONVIEW_H
#define QDQ_PROGRAM_JSONVIEW_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/JSON.h"

namespace mlir::qdq {

class JsonView;

/// Parsed JSON. Only its first fault is reported: after that, reads give empty
/// values, so that a reader checks `hasFailed` where it matters, not each time.
class JsonDocument {
public:
  /// `what` names the document in errors, which point at `loc`.
  JsonDocument(StringRef text, StringRef what, Location loc);

  JsonView getRoot();
  bool hasFailed() const { return failed; }
  /// Starts the document's one error; later ones are dropped.
  InFlightDiagnostic emitError(Location at);

private:
  friend JsonView;

  llvm::json::Value root = nullptr;
  std::string what;
  Location loc;
  bool failed = false;
};

/// A place in a document.
class JsonView {
public:
  JsonView operator[](StringRef key) const;
  JsonView operator[](size_t index) const;
  /// The member `key`, if there is one that is not null.
  std::optional<JsonView> find(StringRef key) const;
  /// The one member of an object that stands for a tagged union.
  std::pair<StringRef, JsonView> getCase() const;
  std::vector<JsonView> getItems() const;
  /// Sorted, so that results do not depend on a hash.
  std::vector<StringRef> getKeys() const;

  StringRef getString() const;
  int64_t getInt() const;
  /// Also reads "Infinity", "-Infinity" and "NaN".
  double getFloat() const;
  bool getBool() const;
  const llvm::json::Value &getValue() const { return *value; }

  /// Fails the document, since this is not what was `expected`.
  void reject(const Twine &expected) const;

private:
  friend JsonDocument;
  JsonView(JsonDocument &document, const llvm::json::Value *value,
           std::string path);

  template <typename T>
  T require(std::optional<T> read, StringRef expected) const;

  JsonDocument *document;
  const llvm::json::Value *value;
  std::string path;
};

} // namespace mlir::qdq

#endif // QDQ_PROGRAM_JSONVIEW_H

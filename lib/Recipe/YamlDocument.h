//===- YamlDocument.h - YAML with variables, as in SparseML -----*- C++ -*-===//

#ifndef QDQ_LIB_RECIPE_YAMLDOCUMENT_H
#define QDQ_LIB_RECIPE_YAMLDOCUMENT_H

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringMap.h"

#include <yaml-cpp/yaml.h>

namespace mlir::qdq {

struct YamlEntry {
  YAML::Node key, value;

  StringRef getName() const { return key.Scalar(); }
};

/// Only the first fault is reported. After it, reads give empty values, so that
/// a reader checks `hasFailed` once.
class YamlDocument {
public:
  /// Of a Markdown file, it reads the front matter.
  YamlDocument(MLIRContext *context, StringRef text, StringRef path);

  const YAML::Node &getRoot() const { return root; }
  bool hasFailed() const { return failed; }
  Location locate(const YAML::Mark &mark) const;
  void fail(const YAML::Node &node, const Twine &message);

  /// Lets `eval(...)` name the entries of `mapping`, before any known so far.
  void addVariables(const YAML::Node &mapping);

  /// Null counts as an empty mapping or list. `what` is for the error.
  std::vector<YamlEntry> readEntries(const YAML::Node &node, StringRef what);
  std::vector<YAML::Node> readNames(const YamlEntry &entry);
  double readNumber(const YamlEntry &entry);
  bool readBool(const YamlEntry &entry);

private:
  llvm::Expected<double> evaluate(const YAML::Node &node);
  llvm::Expected<double> evaluateVariable(StringRef name);
  /// The variable that `eval(name)` stands for, or else `node`.
  YAML::Node resolve(const YAML::Node &node);

  MLIRContext *context;
  StringRef path;
  YAML::Node root;
  llvm::StringMap<YAML::Node> variables;
  llvm::StringMap<double> values;
  int depth = 0;
  bool failed = false;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_RECIPE_YAMLDOCUMENT_H

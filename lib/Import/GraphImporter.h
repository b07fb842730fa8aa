//===- GraphImporter.h - The nodes of one graph -----------------*- C++ -*-===//

#ifndef QDQ_LIB_IMPORT_GRAPHIMPORTER_H
#define QDQ_LIB_IMPORT_GRAPHIMPORTER_H

#include "Mutation.h"
#include "SizeScope.h"

#include "llvm/ADT/StringSet.h"

namespace mlir::qdq {

/// What the graphs of one program share.
struct ImportContext {
  ImportContext(JsonDocument &document, SizeScope &sizes,
                ImplicitLocOpBuilder &b, bool onlyChecks)
      : document(document), sizes(sizes), b(b), onlyChecks(onlyChecks) {}

  JsonDocument &document;
  SizeScope &sizes;
  ImplicitLocOpBuilder &b;
  /// The IR will be checked, not compiled.
  bool onlyChecks;
  llvm::StringSet<> ambiguousPaths;
  AliasTracker aliases;
  /// Where each tensor was while the model was traced.
  DenseMap<Value, DeviceAttr> devices;
  /// Inputs and weights, until they get the place of their first reader.
  DenseSet<Value> unread;
};

/// Builds the nodes of a graph at the builder's position. Errors go to the
/// document, and leave nulls behind.
class GraphImporter {
public:
  GraphImporter(ImportContext &context, JsonView graph)
      : context(context), b(context.b), graph(std::move(graph)) {}

  void bind(StringRef name, Value tensor);
  void importNodes();

  /// An `Argument` of the schema.
  aten::NamedArgument readArgument(StringRef name, const JsonView &argument);
  Value readTensor(StringRef name);

private:
  OpFoldResult readItem(StringRef tag, const JsonView &payload);
  SmallVector<StringRef> readResultNames(const JsonView &node);
  void addLayout(StringRef tensor,
                 SmallVectorImpl<aten::NamedArgument> &arguments);
  void importCall(StringRef target, const JsonView &node);
  Value recordMutation(aten::CallOp op, StringRef target);
  SmallVector<Value> importNestedGraph(const JsonView &argument,
                                       ArrayRef<StringRef> operands);
  void importCond(const JsonView &node);
  void importWrapper(StringRef name, const JsonView &node);

  InFlightDiagnostic emitError() {
    return context.document.emitError(b.getLoc());
  }

  ImportContext &context;
  ImplicitLocOpBuilder &b;
  JsonView graph;
  llvm::StringMap<Value> tensors;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_IMPORT_GRAPHIMPORTER_H

//===- SizeScope.h - The symbolic sizes of one function ---------*- C++ -*-===//

#ifndef QDQ_LIB_IMPORT_SIZESCOPE_H
#define QDQ_LIB_IMPORT_SIZESCOPE_H

#include "qdq/Program/JsonView.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::qdq {

/// Computes every symbolic size from the inputs, once, at the top of a
/// function, and checks there what the export assumed about them.
class SizeScope {
public:
  /// Builds before `anchor`, which the caller keeps first among its own ops.
  SizeScope(JsonDocument &document, Operation *anchor)
      : document(document), b(anchor->getLoc(), anchor) {}

  /// `path` leads to the input from the arguments of `forward`, and `sizes` is
  /// its list of `SymInt`.
  void addInput(Value input, StringRef name, ArrayRef<std::string> path,
                const JsonView &sizes);

  /// A `SymInt`, `SymFloat` or `SymBool`; null after an error at `user`.
  OpFoldResult get(const JsonView &symbolic, Location user);

  /// Asserts the program's ranges and guards, for all inputs but the `ignored`.
  void buildGuards(const JsonView &program, bool hasExactRanges,
                   const DenseSet<Value> &ignored);

private:
  struct InputAxis {
    Value input;
    int64_t axis;
    std::string description;
    std::string expression;
  };

  Value getAxisSize(Value input, int64_t axis);
  Value build(StringRef text);
  void buildInputGuard(StringRef text);
  void assertSize(Value size, arith::CmpIPredicate predicate, Value bound,
                  const Twine &message);

  JsonDocument &document;
  ImplicitLocOpBuilder b;
  std::vector<InputAxis> dynamicAxes;
  /// Positions in `dynamicAxes`.
  llvm::StringMap<size_t> symbols;
  /// By path, joined with underscores as PyTorch names variadic arguments.
  llvm::StringMap<Value> inputs;
  llvm::StringMap<Value> expressions;
  DenseMap<std::pair<Value, int64_t>, Value> axisSizes;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_IMPORT_SIZESCOPE_H

//===- Importer.h - From torch.export to aten and qdq -----------*- C++ -*-===//

#ifndef QDQ_IMPORT_IMPORTER_H
#define QDQ_IMPORT_IMPORTER_H

#include "qdq/Program/JsonView.h"
#include "qdq/Program/Program.h"

namespace mlir::qdq {

/// What `torch.export` made of a model.
struct ExportedProgram {
  /// The graph in PyTorch's serialization schema, as in `models/model.json`.
  std::string json;
  /// Parameters, buffers and constants by name. Tied ones share their bytes.
  /// Those on `meta` need no entry.
  qdqrt::TensorMap tensors;
  /// PyTorch states 2 as the least of most sizes, and lets 0 and 1 pass. Set
  /// this if the export was size-oblivious, so that a 2 is a real limit.
  bool hasExactRanges = false;
};

/// Imports the first program as `@forward`. Each further one is the same model
/// exported for other sizes, and becomes a variant.
FailureOr<Program> importPrograms(ArrayRef<ExportedProgram> programs,
                                  Location loc);

/// Imports programs only to look at them: without the data of their weights,
/// and whatever they change in place or return.
FailureOr<OwningOpRef<ModuleOp>>
importForChecking(ArrayRef<ExportedProgram> programs, Location loc);
FailureOr<OwningOpRef<ModuleOp>>
importForChecking(const ExportedProgram &program, Location loc);

/// Reads a `ScalarType` of the schema; rejects one that QDQ cannot hold.
qdqrt::DType readDType(const JsonView &number);

} // namespace mlir::qdq

#endif // QDQ_IMPORT_IMPORTER_H

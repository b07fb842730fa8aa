//===- ReadPt2.h - The program inside a .pt2 --------------------*- C++ -*-===//

#ifndef QDQ_IMPORT_READPT2_H
#define QDQ_IMPORT_READPT2_H

#include "qdq/Import/Importer.h"

namespace mlir::qdq {

/// Reads what `torch.export.save` wrote. Nothing is unpickled: a tensor that is
/// stored as a pickle is an error, and the sample inputs are not read.
FailureOr<ExportedProgram> readPt2(const std::string &path, Location loc);

} // namespace mlir::qdq

#endif // QDQ_IMPORT_READPT2_H

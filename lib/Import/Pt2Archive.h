//===- Pt2Archive.h - The records of a .pt2 ---------------------*- C++ -*-===//

#ifndef QDQ_LIB_IMPORT_PT2ARCHIVE_H
#define QDQ_LIB_IMPORT_PT2ARCHIVE_H

#include "LibTorch.h"
#include "qdq/Import/Allowance.h"

#include "llvm/ADT/StringMap.h"

#include <optional>

namespace mlir::qdq {

/// It throws as the runtime does.
class Pt2Archive {
public:
  explicit Pt2Archive(const std::string &path);

  std::vector<std::string> listRecords() const {
    return reader->getAllRecords();
  }
  bool hasRecord(const std::string &name) const {
    return checksums.contains(name);
  }
  /// Reads a record once, and checks it against its CRC.
  const qdqrt::Bytes &read(const std::string &name);
  Allowance &getAllowance() { return allowance; }

private:
  std::optional<TorchStreamReader> reader;
  llvm::StringMap<uint32_t> checksums;
  qdqrt::FileMap records;
  Allowance allowance{0};
};

/// Refuses a layout that holds its tensors in pickles, and says what to do.
[[noreturn]] void refuseOlderPt2Layout(llvm::StringRef release);

} // namespace mlir::qdq

#endif // QDQ_LIB_IMPORT_PT2ARCHIVE_H
